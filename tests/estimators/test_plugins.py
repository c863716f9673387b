"""A user's estimator: the worked example on each driver, and each way to register one."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import vbl_bs
from vbl_bs.cli import main
from vbl_bs.estimators import registry
from vbl_bs.estimators.node import Node

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "shared_sbl.py"
SIZES = {"antennas": 64, "pilots": 24, "users": 8, "common_rows": 8, "cluster_rows": 2}
FRAME = vbl_bs.Scenario(**SIZES, user_rows=1).frame()


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    for name, empty in {"_registered": {}, "_sources": {}, "plugins": []}.items():
        monkeypatch.setattr(registry, name, empty)


def run(driver=vbl_bs, **settings):
    (est,) = driver.stream([FRAME], algorithm="shared-sbl", **settings)
    return est


def test_the_example_gains_from_its_messages():
    vbl_bs.load_plugin(EXAMPLE)
    est, alone = run(), run(exchange=False)
    assert est.message_bytes == est.rounds * 4 * 64 * 4
    assert vbl_bs.nmse_db(est.H_hat, FRAME.H) < vbl_bs.nmse_db(alone.H_hat, FRAME.H) - 0.5
    assert vbl_bs.nmse_db(run(graph="ring", link_loss=0.3).H_hat, FRAME.H) < -15
    with pytest.raises(vbl_bs.InputError, match="did you mean 'strong'"):
        run(stron=1)


def test_the_example_runs_on_pus_and_survives_a_kill():
    vbl_bs.load_plugin(EXAMPLE)
    with vbl_bs.BaseStation(pus=2) as station:
        calm, pids = run(station, strong=1.5), station.pu_pids
        struck = run(station, strong=1.5, faults="kill:1@5")
        assert station.pu_pids[1] != pids[1]
    here = run(strong=1.5)
    assert struck.events
    for there in (calm, struck):
        assert vbl_bs.nmse_db(there.H_hat, here.H_hat) < -70
        assert (there.rounds, there.message_bytes) == (here.rounds, here.message_bytes)


def test_entry_points_reach_the_pus_and_a_broken_one_harms_no_other(tmp_path):
    source = EXAMPLE.read_text().replace('@vbl_bs.register("shared-sbl")\n', "")
    (tmp_path / "my_package.py").write_text(source)
    info = tmp_path / "my_package-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[vbl_bs.algorithms]\nmine = my_package:SharedSbl\nbroken = my_package:Missing\n"
    )

    def command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "vbl_bs", *arguments, "--json"],
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            capture_output=True,
            text=True,
            check=True,
            timeout=120,
        )

    listing = command("algorithms")
    assert json.loads(listing.stdout)["mine"]["options"]["strong"]["default"] == 2
    assert "entry point broken = my_package:Missing did not load" in listing.stderr
    report = json.loads(command("run", "--algorithm=mine", "--pus=2", "--frames=1").stdout)
    assert len(report["pu_pids"]) == 2
    assert report["nmse_db"] < -15


def test_a_module_loads_by_name(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    vbl_bs.load_plugin("shared_sbl")
    del sys.modules["shared_sbl"]
    assert registry.plugins == ["shared_sbl"]
    assert np.isfinite(run().H_hat).all()


def test_a_file_runs_again_only_when_it_has_changed(tmp_path):
    path, classes = tmp_path / "mine.py", []
    for default in ("2.0", "2.0", "3.0"):
        path.write_text(EXAMPLE.read_text().replace("float = 2.0", f"float = {default}"))
        vbl_bs.load_plugin(path)
        classes.append(registry.lookup("Shared_SBL"))
    assert classes[0] is classes[1]
    assert classes[2].Options().strong == 3
    assert registry.plugins == [str(path.resolve())]


@pytest.mark.parametrize(("text", "cause"), [(None, "FileNotFoundError"), ("def (", "SyntaxError")])
def test_a_plug_in_that_fails_is_named(tmp_path, text, cause):
    if text:
        (tmp_path / "mine.py").write_text(text)
    with pytest.raises(vbl_bs.InputError, match=rf"mine\.py did not load \({cause}"):
        vbl_bs.load_plugin(tmp_path / "mine.py")
    assert registry.plugins == []


@pytest.mark.parametrize(
    ("name", "node", "message"),
    [
        ("dvbl", Node, "built-in"),
        (Node, Node, "needs a name"),
        ("mine", int, "is no Node"),
        ("mine", Node, "define result and step"),
    ],
)
def test_a_bad_registration_is_refused(name, node, message):
    with pytest.raises(vbl_bs.InputError, match=message):
        vbl_bs.register(name)(node)


def test_the_command_lists_every_algorithm_with_its_options(capsys):
    assert main(["algorithms", "--plugin", str(EXAMPLE), "--json"]) == 0
    listing = json.loads(capsys.readouterr().out)
    assert list(listing) == registry.names()
    assert [name for name, entry in listing.items() if entry["default"]] == [registry.DEFAULT]
    assert listing["fb-dsbl"]["options"]["false_alarm"]["default"] == 1e-4
    assert listing["jomp"]["centralized"]
    assert all(entry["summary"] for entry in listing.values())

    assert main(["algorithms", "shared-sbl", "dcomp"]) == 0
    text = capsys.readouterr().out
    assert "strong=2.0" in text
    assert "required" in text
    assert main(["algorithms", "dvlb"]) == 2


@pytest.mark.parametrize("page", ["algorithms.md", "adding-an-algorithm.md", "api.md"])
def test_the_examples_in_the_docs_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text, names = (ROOT / "docs" / page).read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    assert vbl_bs.nmse_db(names["est"].H_hat, names["frame"].H) < 0
    for command in re.findall(r"^vbl-bs (.*)", text, re.MULTILINE):
        assert main(command.split()) == 0
