"""The page on sweeps, followed as a user would."""

import re
from pathlib import Path

from vbl_bs.lab.metrics import METRICS, Scoring
from vbl_bs.lab.study import STUDY_KEYS, Plot

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8")


def blocks(language):
    return "".join(re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL))


def test_the_examples_run(lab, no_plots):
    Path("examples").symlink_to(ROOT / "examples")
    Path("page.toml").write_text(blocks("toml"))
    for line in [*blocks("sh").splitlines(), "sweep page.toml -o page"]:
        status, err = lab.status(f"{line.removeprefix('vbl-bs')} --trials 1 --set max_rounds=2")
        assert status == 0, err


def test_every_key_and_metric_is_described():
    names = (*STUDY_KEYS, *METRICS, *Plot.__struct_fields__, *Scoring.__struct_fields__)
    assert not [name for name in names if not re.search(f"`\\[?{name}\\]?`", PAGE)]
