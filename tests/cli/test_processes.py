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
        "import sys; from vbl_bs.cli import main\n"
        "from vbl_bs.cli.commands import _COMMANDS\n"
        "assert not any(main([*name.split(), '--help']) for name in ['', *_COMMANDS])\n"
        "assert not sys.modules.keys() & {'numpy', 'scipy', 'zmq', 'matplotlib', 'h5py'}"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


PRESS = """
import _signal, sys
_signal.signal(2, _signal.default_int_handler)  # a background job starts with it ignored
class Finalizer:
    def __del__(self): _signal.raise_signal(2)
presses = [Finalizer if {swallowed} else lambda: _signal.raise_signal(2)]
def hook(event, details):
    if event == "import" and presses and ({when}):
        presses.pop()()
sys.addaudithook(hook)
from vbl_bs.cli import main; sys.exit(main(["run", "--pus", "0", "--frames", "1000"]))
"""


@pytest.mark.parametrize(
    ("when", "swallowed"),
    [
        ("not details[0].startswith('vbl_bs')", False),  # the very first library
        *((f"details[0] == {name!r}", False) for name in ("click", "datetime", "msgspec")),
        ("details[0] == 'click'", True),
    ],
)
def test_ctrl_c_while_a_library_loads_stops_the_run_without_a_traceback(when, swallowed):
    script = PRESS.format(when=when, swallowed=swallowed)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "vbl-bs: stopped by SIGINT\n")


def test_the_draft_of_a_killed_writer_is_removed_and_a_live_ones_is_not(cli):
    script = (
        "from pathlib import Path; from vbl_bs.files.paths import atomic\n"
        "with atomic(Path('a.npz')) as draft: draft.touch(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as writer:
        writer.stdout.readline()
        cli.text("run small.toml -o out.npz")
        assert list(Path().glob(".*.part.npz"))
        writer.kill()
    cli.text("run small.toml -o out.npz")
    assert sorted(path.name for path in Path().iterdir()) == ["out.npz", "small.toml"]


def test_patience_reaches_the_station(cli, monkeypatch):
    seen, start = [], vbl_bs.BaseStation.__init__
    monkeypatch.setattr(
        vbl_bs.BaseStation, "__init__", lambda *a, **k: seen.append(k["patience"]) or start(*a, **k)
    )
    Path("slow.toml").write_text(Path("small.toml").read_text() + "[station]\npatience = 40")
    cli.text("run slow.toml --pus 1")
    cli.text("run slow.toml --pus 1 --patience 90")
    assert seen == [40, 90]


def test_many_lost_users_are_counted(cli):
    line = "run small.toml --frames 1 --set users=400 --set max_rounds=4 --algorithm dvbl --pus 2"
    text = cli.text(f"{line} --fault kill:1@2 --policy drop")
    assert "200 of 400 channels not estimated" in text
    assert "and 190 more" in text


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


WINDOWS = """
import os, signal, sys
import numpy, psutil, filelock  # they choose their own ways by the platform's name
for name in ("fork", "sysconf", "killpg", "setsid", "getppid", "sched_getaffinity", "getuid"):
    delattr(os, name)
for name in ("SIGKILL", "SIGSTOP", "SIGHUP", "SIGCHLD", "pthread_sigmask"):
    delattr(signal, name)
sys.modules.update(fcntl=None, resource=None)
fsync = os.fsync
os.fsync = lambda descriptor: (os.write(descriptor, b""), fsync(descriptor))  # it must be writable
from vbl_bs.cli import main
lines = "run paper --frames 1 -o a.mat", "estimate a.mat -o b.h5 --algorithm sbl", "inspect a.mat"
print([main(line.split()) for line in (*lines, "run --pus 2")])
"""


def test_without_what_windows_lacks_the_commands_run_in_process(cli):
    done = subprocess.run([sys.executable, "-c", WINDOWS], capture_output=True, text=True)
    assert done.stdout.endswith("[0, 0, 0, 2]\n"), done.stderr
    assert done.stderr.count("\n") == 1
