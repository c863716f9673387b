import csv
import shlex
from pathlib import Path

import pytest

from vbl_bs.cli import main
from vbl_bs.estimators import registry

CELL = """
[scenario]
antennas = 32
users = 4
clusters = 2
pilots = 16
common_rows = 2
cluster_rows = 1
user_rows = 1
"""


class Lab:
    """The commands, run in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def write(self, head="", tables="", name="study.toml", cell=CELL):
        Path(name).write_text(f"{head}\n{cell}\n{tables}\n", encoding="utf-8")

    def status(self, line):
        arguments = shlex.split(line)
        if not {"-j", "--scheduler"} & set(arguments):
            arguments += ["-j", "1"]
        return main(arguments), self._capsys.readouterr().err

    def sweep(self, options="", folder="out"):
        """The rows of results.csv."""
        status, err = self.status(f"sweep study.toml -o {folder} {options}")
        assert status == 0, err
        return self.rows(f"{folder}/results.csv")

    def refusal(self, options="", folder="out"):
        status, err = self.status(f"sweep study.toml -o {folder} {options}")
        assert (status, err.count("\n")) == (2, 1), err
        return err

    def rows(self, path):
        with Path(path).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def tables(self, folder):
        return [Path(folder, name).read_bytes() for name in ("results.csv", "trials.csv")]


@pytest.fixture
def lab(tmp_path, monkeypatch, capsys):
    """It works in an empty folder, and plug-ins that a test loads are forgotten after it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "plugins", [])
    monkeypatch.setattr(registry, "_registered", {})
    return Lab(capsys)


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a small sweep."""
    monkeypatch.setattr("vbl_bs.lab.drawing.plots.write_plot", lambda results, paths: None)


PLUGIN = """
import time
from pathlib import Path

import vbl_bs
from vbl_bs.estimators.node import Outcome
from vbl_bs.estimators.sbl import Sbl

CALLS, GATE = Path(__file__).with_name("calls"), Path(__file__).with_name("gate")


@vbl_bs.register("mine")
class Mine(Sbl):
    def result(self):
        with CALLS.open("a") as calls:
            calls.write(".")
        for _ in range(1200):
            if not (GATE.exists() and CALLS.stat().st_size > 6):
                break
            time.sleep(0.05)
        return Outcome(super().result().X * {gain})
"""


@pytest.fixture
def write_plugin(lab):
    """SBL times a gain. It counts its calls, and stalls after six while the gate file exists."""
    return lambda gain="1": Path("mine.py").write_text(PLUGIN.format(gain=gain))
