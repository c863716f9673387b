"""Real worker processes: local ones, and a dask cluster on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from joblib.externals.loky import get_reusable_executor

from tests.support.common import eventually, gone
from vbl_bs import BaseStation
from vbl_bs.lab.workers import _ctrl_c_held

pytestmark = pytest.mark.usefixtures("no_plots")

CURVES = "curves = [{ algorithm = 'dvbl', grouping = 'random' }, { algorithm = 'mine' }]"
HEAD = f"trials = 8\nplugins = ['mine.py']\n{CURVES}"
GRID = "[grid]\nsnr_db = [10, 20]"


@contextmanager
def started(line):
    process = subprocess.Popen([sys.executable, "-m", *line.split()], stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def cluster(folder, workers):
    """The address of a scheduler, and its process."""
    record = folder / "scheduler.json"
    local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    local += f" --scheduler-file {record}"
    worker = f"dask worker {local} --nthreads 1 --no-nanny --local-directory {folder}"
    with ExitStack() as stack:
        scheduler = stack.enter_context(started(f"dask scheduler {local} --port 0"))
        eventually(lambda: record.exists() and record.read_text().rstrip().endswith("}"))
        for _ in range(workers):
            stack.enter_context(started(worker))
        yield json.loads(record.read_text())["address"], scheduler


@pytest.fixture(params=["local", "dask"])
def two_workers(request, tmp_path):
    if request.param == "dask":
        with cluster(tmp_path, 2) as (address, _):
            yield f"--scheduler {address}"
    else:
        yield "-j 2"
        get_reusable_executor().shutdown()


def test_a_killed_sweep_resumes_to_the_numbers_of_one_worker(lab, write_plugin, two_workers):
    write_plugin()
    lab.write(HEAD, GRID)
    journal, gate = Path("out/journal.jsonl"), Path("gate")
    gate.touch()
    with started(f"vbl_bs sweep study.toml -o out {two_workers}") as sweep:
        eventually(lambda: journal.exists() and journal.read_text().count("\n") >= 8)
        assert "a sweep is running" in lab.refusal()
        workers = [child.pid for child in psutil.Process(sweep.pid).children()]
    eventually(lambda: gone(*workers))
    gate.unlink()
    saved = journal.read_text()
    assert saved.count("\n") < 32

    lab.sweep(two_workers)
    assert journal.read_text().startswith(saved)
    assert journal.read_text().count("\n") == 32
    lab.sweep("-j 1", "whole")
    assert lab.tables("out") == lab.tables("whole")

    # The same workers then take up an edited plug-in, and report its failure.
    write_plugin("0.0")
    rows = lab.sweep(f"{two_workers} --redo mine")
    assert {r["mean"] for r in rows if (r["label"], r["metric"]) == ("mine", "nmse_db")} == {"0"}
    write_plugin("float('nan')")
    status, err = lab.status(f"sweep study.toml -o out {two_workers} --redo mine")
    assert status == 1
    assert "mine returned NaN" in err


def test_a_worker_with_an_old_import_is_refused(lab, write_plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    lab.write("trials = 1\nalgorithm = 'mine'\nplugins = 'mine'")
    statuses = []
    with cluster(tmp_path, 1) as (address, _):
        for gain in ("1", "0.5"):
            write_plugin(gain)
            with started(f"vbl_bs sweep study.toml -o {gain} --scheduler {address}") as sweep:
                statuses.append(sweep.wait())
    assert statuses == [0, 1]
    assert not Path("0.5/journal.jsonl").read_text()


def test_a_scheduler_that_dies_is_reported(lab, tmp_path):
    lab.write()
    with cluster(tmp_path, 0) as (address, scheduler):
        killer = threading.Thread(
            target=lambda: eventually(Path("out/journal.jsonl").exists) and scheduler.kill()
        )
        killer.start()
        status, err = lab.status(f"sweep study.toml -o out --scheduler {address}")
        killer.join()
    assert status == 1
    assert "the scheduler was lost" in err


def test_a_worker_that_dies_is_reported(lab, write_plugin):
    write_plugin("__import__('os')._exit(1)")
    lab.write(HEAD)
    status, err = lab.status("sweep study.toml -o out -j 2")
    assert status == 1
    assert "a worker died" in err


def test_ctrl_c_cannot_strike_a_worker_that_is_starting():
    interrupted = "import os, signal; os.kill(os.getpid(), signal.SIGINT); print('alive')"
    with _ctrl_c_held():
        said = subprocess.check_output([sys.executable, "-c", interrupted], text=True)
    assert said == "alive\n"
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


# It runs at the start of the sweep's process and of each worker. Libraries have branches of their
# own for Windows, so they keep the calls, and only this package is denied them.
WITHOUT_POSIX = """
import os, signal, sys, types

def denied(names):
    def look_up(module, attribute):
        if attribute in names and sys._getframe(1).f_globals["__name__"].startswith("vbl_bs"):
            raise AttributeError(attribute)
        return types.ModuleType.__getattribute__(module, attribute)
    return type("Module", (types.ModuleType,), {"__getattribute__": look_up})

import fcntl
os.__class__ = denied({"getppid", "fork", "killpg", "sysconf"})
signal.__class__ = denied({"pthread_sigmask", "SIGKILL"})
fcntl.__class__ = denied({"lockf", "flock"})
"""


def test_a_sweep_needs_no_call_that_windows_lacks(lab, tmp_path, monkeypatch):
    Path("sitecustomize.py").write_text(WITHOUT_POSIX)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    lab.write("trials = 4\nalgorithm = 'sbl'")
    command = [sys.executable, "-m", "vbl_bs", "sweep", "study.toml", "-o", "there", "-j", "2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert lab.rows("there/results.csv") == lab.sweep()


def test_a_frame_that_fails_on_a_station_is_not_scored(lab, write_plugin):
    write_plugin("(1 // 0)")
    lab.write(f"{HEAD}\npus = 1")
    status, err = lab.status("sweep study.toml -o out")
    assert status == 1
    assert "ZeroDivisionError" in err
    assert not Path("out/journal.jsonl").read_text().strip()


def test_a_sweep_gives_its_station_the_patience_and_keeps_its_trials(lab, no_plots, monkeypatch):
    patiences = []

    def station(*arguments, **keywords):
        patiences.append(keywords["patience"])
        return BaseStation(*arguments, **keywords)

    monkeypatch.setattr("vbl_bs.lab.sweep.BaseStation", station)
    lab.write("algorithm = 'ls'\npus = 1")
    lab.sweep("--trials 1")
    assert lab.sweep("--trials 2 --set patience=60")[0]["trials"] == "2"
    assert patiences == [10, 60]
