"""The commands with real processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import vbl_bs
from tests.support.common import VBL_BS, eventually, gone, small_frames
from tests.support.saving import observations

TRAPS = Path(__file__).parents[1] / "support" / "traps.py"


def test_help_loads_no_numerical_library():
    script = (
        "import sys; from vbl_bs.cli import main, _COMMANDS\n"
        "assert not any(main([*name.split(), '--help']) for name in ['', *_COMMANDS])\n"
        "assert not sys.modules.keys() & {'numpy', 'scipy', 'zmq', 'matplotlib', 'h5py'}"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_five_processes_survive_two_faults_with_the_same_answer(cli):
    line = "run small.toml --algorithm dvbl"
    summary = cli.json(f"{line} --pus 4 --fault kill:1@3 --fault kill:2@4")
    assert summary["nmse_db"] == pytest.approx(cli.json(line)["nmse_db"], abs=0.01)
    assert len({os.getpid(), summary["ccu_pid"], *summary["pu_pids"]}) == 6
    assert [event["pu"] for event in summary["events"] if event["kind"] == "pu-lost"] == [1, 2]
    assert gone(summary["ccu_pid"], *summary["pu_pids"])


def test_dropped_users_are_on_the_screen_and_in_the_result(cli):
    line = "run small.toml --frames 1 --algorithm dvbl --pus 4 --fault kill:1@3 --policy drop"
    text = cli.text(f"{line} -o out.npz")
    assert "2 of 8 channels not estimated, of users 2, 3" in text
    assert "round 3: pu-lost" in text
    assert all(f"PU {number}      pid" in text for number in range(4))
    with np.load("out.npz") as result:
        assert np.flatnonzero(~result["estimated"]).tolist() == [2, 3]


def test_a_frame_that_fails_leaves_the_others_in_the_result(cli):
    arrays = observations(small_frames(3))
    arrays["R"][0] *= 1e6  # the plug-in's cue to raise
    np.savez("in.npz", **arrays)
    line = f"estimate in.npz -o out.npz --pus 2 --json --algorithm fragile --plugin {TRAPS}"
    done = subprocess.run([*VBL_BS, *line.split()], capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["failed_frames"]) == (1, 1)
    assert "1 of 3 frames failed" in done.stderr
    with np.load("out.npz") as result:
        assert result["estimated"].any(axis=1).tolist() == [False, True, True]
        assert vbl_bs.nmse_db(result["H_hat"][1:], arrays["H"][1:]) < -12


@pytest.fixture
def long_run(cli):
    """A run that has finished some of its frames, and its processes."""
    if not hasattr(psutil.Process, "io_counters"):
        pytest.skip("this system does not count a process's writes")
    Path("out.npz").write_text("an earlier result")
    line = "run small.toml --frames 5000 --algorithm dvbl --pus 1 -o out.npz"
    with psutil.Popen(
        [sys.executable, "-B", "-m", "vbl_bs", *line.split()], stderr=subprocess.PIPE, text=True
    ) as command:
        try:
            eventually(lambda: command.io_counters().write_chars > 1e6)  # frames on their spools
            yield command, command.children(recursive=True)
        finally:
            if command.poll() is None:
                command.kill()


def test_a_lost_station_leaves_the_finished_frames(long_run):
    command, (supervisor, *_) = long_run
    supervisor.kill()
    assert command.wait(60) == 1
    with np.load("out.npz") as result:
        assert f"{len(result['H_hat'])} of 5000 frames finished" in command.stderr.read()
        assert vbl_bs.nmse_db(result["H_hat"], result["H"]) < -12


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_and_no_half_written_file(long_run, sent):
    command, children = long_run
    command.send_signal(sent)
    assert (command.wait(60), command.stderr.read()) == (1, f"vbl-bs: stopped by {sent.name}\n")
    assert eventually(lambda: gone(*(child.pid for child in children)))
    assert sorted(path.name for path in Path().iterdir()) == ["out.npz", "small.toml"]
    assert Path("out.npz").read_text() == "an earlier result"
