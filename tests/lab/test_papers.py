"""Figures and tables that go into a paper."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from benchmarks import claims as evidence
from tests.lab.test_figures import Page, figure_of
from vbl_bs.lab.drawing.tables import WideTable, latex, markdown
from vbl_bs.lab.reproduction import load_figures

HEAD = "trials = 2\nmetrics = []\ntitle = 'My title'"
GRID = "[grid]\nalgorithm = ['sbl', 'oracle-ls']\nsnr_db = [20, -5]"
AWKWARD = [r"a|b \input{x} 5%", "<b>x</b> & *y*", "[z](u) $1 `c` $2", "_a_ #~^", "two\nlines"]


def cells(text):
    """Of Markdown tables, as a parser of CommonMark reads them."""
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inline = [token.children for token in tokens if token.type == "inline"][1:]
    assert {child.type for children in inline for child in children} == {"text"}
    return ["".join(child.content for child in children) for children in inline]


def test_a_pdf_has_the_width_asked_for_and_embedded_truetype(lab):
    lab.write(HEAD, GRID)
    lab.sweep("--format PDF --set plot.width=3.5 --set plot.font=serif")
    pdf = Path("out/plot.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 252 ", pdf)
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf


def test_reproduce_gives_the_format_and_the_tables_by_name(lab):
    lab.write(HEAD, GRID)
    assert lab.status("reproduce study.toml -o out --format svg --set plot.title=false")[0] == 0
    names = {path.name for path in Path("out").glob("study.*")}
    assert names == {f"study.{end}" for end in ("png", "svg", "csv", "md", "tex")}
    svg = Path("out/study.svg").read_text()
    assert "Oracle LS" in svg
    assert "My title" not in svg


@pytest.mark.parametrize(("command", "mine"), [("sweep", "plot.pdf"), ("reproduce", "study.pdf")])
def test_a_new_format_does_not_overwrite_a_users_file(lab, command, mine):
    lab.write(HEAD, GRID)
    assert lab.status(f"{command} study.toml -o out")[0] == 0
    Path("out", mine).write_text("mine")
    assert "would be lost" in lab.status(f"{command} study.toml -o out --format pdf")[1]
    assert Path("out", mine).read_text() == "mine"


def test_a_narrow_figure_holds_its_legend_and_a_curve_has_its_own_look(lab, no_plots):
    mine = r"{ label = '$\alpha$', algorithm = 'sbl', colour = 'teal', marker = 'v', dash = ':' }"
    head = f"curves = [{mine}, {{ algorithm = 'oracle-ls' }}, {{ algorithm = 'genie-lmmse' }}]"
    figure = figure_of(lab, head, "[grid]\nsnr_db = [0, 9]\n[plot]\nwidth = 3.5\nmath = true")
    (axes,), (legend,) = figure.axes, figure.legends
    line, box = axes.lines[0], legend.get_window_extent()
    assert (line.get_color(), line.get_marker(), line.get_linestyle()) == ("teal", "v", ":")
    assert legend.texts[0].get_text() == r"$\alpha$"
    assert 0 <= box.x0 < box.x1 <= figure.bbox.width == 3.5 * figure.dpi
    assert not box.overlaps(axes.get_tightbbox())


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("curves = [{ color = 'bleu' }]", "bleu"),
        ("curves = [{ marker = 'round' }]", "round"),
        ("curves = [{ dash = 'wavy' }]", "wavy"),
        ("colour = 'red'", "belongs to one curve"),
        ("title = '$\\nonsense$'\nplot.math = true", "not mathematics"),
    ],
)
def test_what_cannot_be_drawn_is_refused_before_any_work(lab, head, cause):
    lab.write(head)
    assert cause in lab.refusal()
    assert not Path("out").exists()


def test_the_wide_table_has_the_means_and_is_printed(lab, no_plots, monkeypatch):
    lab.write(HEAD, GRID)
    monkeypatch.setattr("click.echo", lambda text, **_: printed.append(text))
    printed = []
    a, b, c, d = (f"{float(row['mean']):.1f}" for row in lab.sweep())
    table = Path("out/table.md").read_text()
    assert cells(table) == ["SNR (dB)", "-5", "20", "Per-user SBL", b, a, "Oracle LS", d, c]
    assert printed[0] == table
    last = lab.rows("out/results.csv")[-1]
    half = float(last["ci_high"]) - float(last["mean"])
    tex = Path("out/table.tex").read_text()
    assert rf"Oracle LS & {d} \ensuremath{{\pm}} {half:.1f} & ".replace("& -", "& $-$") in tex
    assert "\\label{tab:out}" in tex


def test_each_format_that_is_asked_for_is_written(lab):
    lab.write(HEAD, GRID)
    lab.sweep("--format pdf --format svg")
    assert {path.suffix for path in Path("out").glob("plot.*")} == {".png", ".pdf", ".svg"}


def test_latex_is_given_no_letter_that_it_lacks():
    (row,) = latex(
        [WideTable("h", ["x"], [["\u03b1\u039b\u0391 \u2264 5\u00b0 \u4e2d"]])]
    ).splitlines()[8:9]
    assert row == (
        r"\ensuremath{\alpha}\ensuremath{\Lambda}A \ensuremath{\leq} 5"
        r"\ensuremath{^\circ} (U+4E2D) \\"
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="it needs pdflatex")
def test_pdflatex_sets_any_label(tmp_path):
    codes = [*range(0xA0, 0x500), *range(0x2000, 0x2300), 0x4E2D, 0x1F4E1]
    labels = [*AWKWARD, *(f"a{chr(code)}" for code in codes)]
    tables = latex(
        [
            WideTable("h", ["x"], [[label] for label in labels[n : n + 30]])
            for n in range(0, len(labels), 30)
        ]
    ).replace(r"\end{table}", r"\end{table}\clearpage")
    tables += latex(
        [WideTable("$\u03b1_1 \u2264 \u00e9$", ["x"], [])], math=True, name="my_study #2"
    )
    page = rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "a.tex").write_text(page, encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "a"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, re.findall(rb"\n!.*", done.stdout)


def test_labels_stay_text_in_tables():
    tables = [WideTable("h", ["x"], [[label] for label in AWKWARD])]
    assert cells(markdown(tables))[1:] == [label.replace("\n", " ") for label in AWKWARD]
    rows = latex(tables).splitlines()[8:13]
    assert rows[0] == r"a\textbar{}b \textbackslash{}input\{x\} 5\% \\"
    assert not re.search(r"(?<!\\)[$&%#_^~<]|^\[", "".join(rows))
    assert r"$\alpha_1$ \& b" in latex([WideTable("h", [r"$\alpha_1$ & b"], [])], math=True)


def test_the_page_has_the_verdicts_of_the_manual(lab):
    manual = (Path(__file__).parents[2] / "docs/reproduction.md").read_text(encoding="utf-8")
    rows = [
        line.replace("**", "").split(" | ") for line in re.findall(r"(?m)^\| (\d.*) \|$", manual)
    ]
    claims = [claim for sweep in load_figures([]).values() for claim in sweep.study.claims]
    assert {(c.claim, c.verdict) for c in claims} == {(row[1], row[3]) for row in rows}
    lab.write(f"{HEAD}\nclaims = [{{ claim = '<i>It works', verdict = 'Nearly' }}]", GRID)
    assert lab.status("reproduce study.toml -o out")[0] == 0
    assert "<i>It worksNearly" in Page("out/index.html").text


def test_the_evidence_covers_every_claim_and_has_the_means_of_the_sweep(lab, no_plots):
    claimed = {name for name, sweep in load_figures([]).items() if sweep.study.claims}
    assert claimed <= {name for table in evidence.TABLES for name in table}
    assert lab.status("sweep graphs -o out --trials 2 --set algorithm=dcsp")[0] == 0
    rows = [row for row in lab.rows("out/results.csv") if row["metric"] == "nmse_db"]
    means = evidence.Figure("graphs", 2).means("DCSP", graph=[row["graph"] for row in rows])
    assert means == pytest.approx([float(row["mean"]) for row in rows])


def test_a_curve_with_nothing_to_draw_has_no_row(lab, no_plots):
    lab.write(HEAD, "[grid]\nalgorithm = ['ls', 'perfect']\nsnr_db = [0, 9]")
    lab.sweep()
    assert cells(Path("out/table.md").read_text())[::3] == ["SNR (dB)", "LS"]
