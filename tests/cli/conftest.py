import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from tests.support.common import SMALL
from vbl_bs.cli import main


class Cli:
    """The command line, run in this process, and without PUs unless a test asks for them."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line):
        arguments = shlex.split(line)
        if "--pus" not in arguments and arguments[0] != "inspect":
            arguments += ["--pus", "0"]
        return main(arguments), *self._capsys.readouterr()

    def text(self, line):
        status, out, err = self(line)
        assert status == 0, err
        return out

    def json(self, line):
        return json.loads(self.text(f"{line} --json"), parse_constant=pytest.fail)

    def result(self, line):
        """The summary and the result file."""
        summary = self.json(f"{line} -o result.npz")
        with np.load("result.npz") as file:
            return summary, dict(file)

    def refusal(self, line):
        status, out, err = self(line)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """It works in an empty folder but for small.toml, a quick scenario."""
    monkeypatch.chdir(tmp_path)
    keys = "\n".join(f"{key} = {value}" for key, value in SMALL.items())
    Path("small.toml").write_text(f"frames = 2\n[scenario]\nuser_rows = 1\n{keys}\n")
    return Cli(capsys)
