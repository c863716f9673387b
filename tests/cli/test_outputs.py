"""Results are written whatever becomes of the terminal, and a failed write is one line."""

import errno
import os
import pty
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.common import VBL_BS, eventually
from vbl_bs.cli import main

HELD = """
import time
from pathlib import Path

import vbl_bs


@vbl_bs.register("held")
def held(R, Q, noise_var):
    Path("begun").touch()
    while not Path("go").exists():
        time.sleep(0.02)
    print("a plug-in may print too")
    return R @ Q.conj().T
"""
TINY = "small.toml --set users=4 --set user_antennas=1"
SWEEP = "trials = 1\ncurves = [{ algorithm = 'ls', label = 'α = 1' }]\n"  # noqa: RUF001


@pytest.mark.parametrize("options", ["", "--watch"])
def test_the_result_is_written_when_the_terminal_has_gone(cli, options):
    Path("held.py").write_text(HELD)
    line = f"run small.toml --pus 0 --plugin held.py --algorithm held -o out.npz {options}"
    ours, theirs = pty.openpty()
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([*VBL_BS, *line.split()], **streams) as command:
        os.close(theirs)
        eventually(lambda: Path("begun").exists() or command.poll() is not None)
        os.close(ours)
        Path("go").touch()
    assert (command.returncode, Path("out.npz").exists()) == (0, True)


@pytest.mark.parametrize(
    "option",
    [
        "--plot x.pdf",
        "--plot x.svg",
        "--timeline x.pdf",
        "-o x.h5",
        "-o x.mat --mat73",
        "-o x.mat",
        "-o x.npz",
    ],
)
def test_a_write_that_fails_is_one_line(cli, option):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9_000, 9_000))

    line = f"run --pus 0 --algorithm ls --frames 1 {TINY} {option}"
    cli.text(line)  # it fills matplotlib's caches
    Path(option.split()[1]).unlink()
    done = subprocess.run(
        [*VBL_BS, *line.split()], capture_output=True, text=True, preexec_fn=limit
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert f"cannot write {option.split()[1]}" in done.stderr
    assert [path.name for path in Path().iterdir()] == ["small.toml"]


def test_a_mount_without_locks_takes_results_and_sweeps(cli, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    (others := Path(".0123456789ab.part.npz")).touch()  # nothing tells that its writer is dead
    cli.text("run small.toml -o out.h5")
    assert {path.name for path in Path().iterdir()} == {others.name, "out.h5", "small.toml"}
    Path("study.toml").write_text(SWEEP + Path("small.toml").read_text(), "utf-8")
    assert main(["sweep", "study.toml", "-o", "out", "-j", "1"]) == 0


def test_a_function_gets_the_trained_covariance_and_its_nan_fails_the_run(cli):
    Path("mine.py").write_text(
        "import numpy as np, vbl_bs\n"
        "@vbl_bs.register('mine')\n"
        "def mine(R, Q, noise_var, covariances):\n"
        "    np.save('seen.npy', covariances)\n"
        "    return R @ Q.conj().T * np.nan\n"
    )
    np.save("site.npy", np.ones((3, 2, 64), complex))
    line = "run small.toml --pus 0 --plugin mine.py --algorithm mine --train site.npy"
    done = subprocess.run([*VBL_BS, *line.split()], capture_output=True, text=True)
    assert (done.returncode, "mine returned NaN" in done.stdout) == (1, True), done.stderr
    np.testing.assert_allclose(np.load("seen.npy").reshape(-1, 64, 64)[0], np.ones((64, 64)))


def test_a_stream_that_lacks_a_letter_gets_its_code(cli):
    Path("study.toml").write_text(SWEEP + Path("small.toml").read_text(), "utf-8")
    line, windows = "sweep study.toml -o out -j 1", os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*VBL_BS, *line.split()], capture_output=True, env=windows)
    assert (done.returncode, rb"\u03b1 = 1" in done.stdout) == (0, True), done.stderr
