"""The shipped figures, their drawing, and the page."""

import base64
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from scipy.spatial.distance import pdist

from vbl_bs.estimators import registry
from vbl_bs.files.paths import CONFIGS
from vbl_bs.lab.drawing.plots import draw
from vbl_bs.lab.drawing.styles import styles_of
from vbl_bs.lab.labels import ALGORITHMS
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.reproduction import load_figures
from vbl_bs.lab.study import Study
from vbl_bs.lab.sweep import Sweep
from vbl_bs.lab.workers import open_workers


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def figure_of(lab, head, tables):
    lab.write(f"trials = 2\n{head}", tables)
    with open_workers(1) as workers:
        figure = draw(Sweep(Study.load(Path("study.toml"))).run(Path("out"), workers))
    figure.draw_without_rendering()
    return figure


def test_every_shipped_config_is_a_valid_sweep():
    figures = load_figures([])
    assert len(figures) == len(list((CONFIGS / "figures").iterdir()))
    assert list(figures)[:12] == [number + letter for number in "4567" for letter in "abc"]
    for name, sweep in figures.items():
        assert sweep.study.title and sweep.study.caption  # noqa: PT018
        assert "dvbl-plus" in {case.algorithm for case in sweep.cases}
        assert all(case.on_station == (name in ("5b", "6a")) for case in sweep.cases)
    for path in (CONFIGS / "sweeps").glob("*.toml"):
        assert len(Sweep(Study.load(path)).cases) > 1


def test_the_curves_of_a_figure_differ_in_hue_and_have_solid_markers():
    assert set(registry._BUILT_IN) <= set(ALGORITHMS)
    rng = np.random.default_rng(0)
    for _ in range(100):
        styles = styles_of(["dvbl-plus", *rng.permutation([*ALGORITHMS, "mine", "yours"])[:7]])
        colours = np.array([to_rgb(style["color"]) for style in styles.values()])
        assert pdist(colours).min() > 0.25
        assert len(
            {style["marker"] for style in styles.values()} & {*Line2D.filled_markers}
        ) == len(styles)
        assert styles["dvbl-plus"] == {"color": "#d7191c", "marker": "o"}


def test_reproduce_gathers_figures_on_a_page_that_loads_nothing(lab):
    for name in ("6b", "slides-1-message-size"):
        assert lab.status(f"reproduce {name} --trials 1 -o out")[0] == 0
    page = Page("out/index.html")
    assert all(link.startswith(("data:", "#")) for link in page.links)
    embedded = {base64.b64decode(link.partition(",")[2]) for link in page.links}
    files = [*Path("out").glob("*.png"), *Path("out").glob("*.csv")]
    assert len(files) == 4
    assert all(file.read_bytes() in embedded for file in files)


def test_labels_stay_text(lab):
    labels = ["<b>x</b>", "=1+1", '@a,"b"', r"_$\frac$"]
    curves = ", ".join(f"{{ algorithm = 'sbl', label = '{label}' }}" for label in labels)
    head = f"title = '<b>x</b> $^$'\ncaption = '<script>y</script>'\ncurves = [{curves}]"
    figure = figure_of(lab, f"metrics = []\n{head}", "[grid]\nsnr_db = [-5]")
    assert [text.get_text().replace(r"\$", "$") for text in figure.legends[0].texts] == labels
    assert lab.status("reproduce study.toml -o page")[0] == 0
    page = Page("page/index.html")
    assert not {"b", "script"} & page.tags
    assert "<b>x</b>" in page.text
    rows = lab.rows("page/study.csv")
    assert [row["label"] for row in rows] == ["<b>x</b>", "'=1+1", '\'@a,"b"', labels[3]]
    assert rows[0]["snr_db"] == "-5"


def test_panels_are_labelled_and_the_legend_covers_none(lab, no_plots):
    grid = "[grid]\nalgorithm = ['sbl', 'dvbl']\nsnr_db = [20, 0]\nbits = [3, 'none']"
    figure = figure_of(lab, "", f"{grid}\n[plot]\ny = ['nmse_db', 'rounds']\npanels = 'bits'")
    assert [axes.get_title() for axes in figure.axes] == ["q = 3", "unquantized"] * 2
    for axes, metric in zip(figure.axes, ["nmse_db"] * 2 + ["rounds"] * 2, strict=True):
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("SNR (dB)", METRICS[metric].label)
        assert not figure.legends[0].get_window_extent().overlaps(axes.get_tightbbox())
        assert [list(line.get_xdata()) for line in axes.lines] == [[0, 20]] * 2
        assert [line.get_color() for line in axes.lines] == [
            styles_of([name])[name]["color"] for name in ("sbl", "dvbl")
        ]


@pytest.mark.parametrize(
    ("tables", "ticks"),
    [
        ("[grid]\nalgorithm = ['sbl', 'dvbl']", ["Per-user SBL", "D-VBL"]),
        ("[grid]\nalgorithm = ['sbl']\nbits = [2, 'none']", ["2", "none"]),
    ],
)
def test_settings_that_are_not_numbers_are_categories(lab, no_plots, tables, ticks):
    (axes,) = figure_of(lab, "", tables).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ticks


def test_help_loads_no_numerical_library():
    code = "import sys, vbl_bs.cli.sweep; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
