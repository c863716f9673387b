"""The manual's pages on the command line, followed as a user would."""

import re
from pathlib import Path

import click
import matplotlib
import numpy as np
import scipy.io
from matplotlib.image import imread

import vbl_bs
from tests.support.common import small_frames
from tests.support.saving import save_mat5
from vbl_bs import Scenario, limits, nmse_db
from vbl_bs.cli.run import estimate, run
from vbl_bs.station.settings import Settings

ROOT = Path(__file__).parents[2]


def follow(cli, page, names, config=None):
    """Run a page's Python, commands and configs, in order. A ``config`` is only saved."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
        if language == "toml":
            Path(config or "page.toml").write_text(code)
        if language == "toml" and not config:
            cli.text("run page.toml")
        for line in code.splitlines() if language == "sh" else ():
            cli.text(line.partition("#")[0].removeprefix("vbl-bs"))
    return text


def test_the_tutorial_tracks_predicts_and_draws(cli, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "backend", "agg")
    names = {}
    follow(cli, "tutorial.md", names, "street.toml")
    settled = (nmse_db(guess[4:], names["H"][4:]) for guess in names["channels"].values())
    alone, tracked, kept, predicted = settled
    assert tracked < alone - 4
    assert predicted < kept - 4
    assert imread("tutorial.png").shape == imread(ROOT / "docs/images/tutorial.png").shape


def test_every_option_and_public_name_is_described():
    pages = {name: (ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("cli", "api")}
    options = [p.opts for c in (run, estimate) for p in c.params if isinstance(p, click.Option)]
    assert not [o for o in options if not any(re.search(f"`{x}[` ]", pages["cli"]) for x in o)]
    names = {*vbl_bs.__all__, *Settings.__struct_fields__, *vbl_bs.Frame.__dataclass_fields__}
    described = set(re.findall(r"`(?:vbl_bs\.)?(\w+)", pages["api"]))
    assert names - described == {"options"}  # which stands for the algorithm's own


def test_a_sionna_user_and_a_matlab_user_reach_a_result(cli):
    (frame,) = small_frames(pilots=24)
    save_mat5("my feedback.mat", Y=frame.R.transpose(1, 2, 0), P=frame.Q, sigma2=0.01)
    with np.load(ROOT / "tests/files/fixtures/sionna.npz") as file:
        names = {"h": file["H"]}
    follow(cli, "your-data.md", names)
    assert nmse_db(*(x.transpose(0, 1, 4, 2, 3) for x in (names["est"].H_hat, names["H"]))) < -5
    assert nmse_db(scipy.io.loadmat("result.mat")["H_hat"].transpose(2, 0, 1), frame.H) < -15


def test_the_reference_runs_and_names_every_key_variable_and_limit(cli):
    text = follow(cli, "cli.md", {})
    summary, result = cli.result("run small.toml")
    assert not [
        key for key in (*summary, *result, *Scenario.__struct_fields__) if f"`{key}`" not in text
    ]
    assert all(f"| {limit:,} " in text for limit in limits.LIMITS.values())


def test_the_readmes_python_runs_and_every_link_in_the_manual_leads_somewhere():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1], names)
    assert nmse_db(names["est"].H_hat, names["frame"].H) < -19
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")):
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in slugs, (page.name, path, anchor)
