"""However a station's owner ends, its processes end too."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import vbl_bs
from tests.support.common import VBL_BS, eventually, gone, inputs, small_frames

SCRIPT = """
import os, signal, vbl_bs
station = vbl_bs.BaseStation(pus=2)
frame = vbl_bs.Scenario().frame(0, 0)
found = station.estimate(frame.R, frame.Q, frame.noise_var, frame.groups)
assert vbl_bs.nmse_db(found.H_hat, frame.H) < -17
pids = station.pu_pids
print(station.ccu_pid, *pids)
os.kill(pids[0], signal.SIGSTOP)
"""


def test_a_script_needs_no_main_guard_and_no_close(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "pu.py").write_text("raise SystemExit('a namesake was imported')")
    command = [sys.executable, tmp_path / "script.py"]
    run = subprocess.run(command, cwd=tmp_path / "work", capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert gone(*map(int, run.stdout.split()))


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_a_signal_to_the_command_leaves_nothing_behind(sent):
    command = subprocess.Popen([*VBL_BS, "run", "--frames", "100000"], stderr=subprocess.PIPE)
    try:
        owner = psutil.Process(command.pid)
        family = eventually(lambda: len(found := owner.children(recursive=True)) == 6 and found)
        family[-1].suspend()
        command.send_signal(sent)
        assert b"Traceback" not in command.communicate(timeout=60)[1]
        eventually(lambda: gone(*(process.pid for process in family)))
    finally:
        command.kill()


FORKING = """
import os, sys, vbl_bs
station = vbl_bs.BaseStation(pus=1)
pids = station.ccu_pid, *station.pu_pids
if os.fork():
    print(*pids, flush=True)
sys.stdin.read()
os._exit(0)
"""


def test_a_station_ends_with_its_owner_though_a_fork_lives_on():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKING], **pipes) as owner:
        pids = list(map(int, owner.stdout.readline().split()))
        owner.kill()
        assert len(pids) == 2
        eventually(lambda: gone(*pids), 20)


WITHOUT_POSIX = """
import os, signal, sys
import psutil  # first, as it has a backend of its own for each system
for name in "fork sysconf killpg getpgid getppid waitid register_at_fork".split():
    delattr(os, name)
del signal.SIGKILL, signal.SIGSTOP, signal.pthread_sigmask
sys.modules["fcntl"] = sys.modules["resource"] = None
import vbl_bs
frame = vbl_bs.Scenario().frame()
assert vbl_bs.nmse_db(vbl_bs.estimate(frame.R, frame.Q).H_hat, frame.H) < -15
assert len(list(vbl_bs.stream([frame] * 2, track=True))) == 2
try:
    vbl_bs.BaseStation()
except vbl_bs.InputError as error:
    print(error)
"""


def test_without_posix_estimates_run_in_process_and_a_local_station_is_one_line():
    said = subprocess.check_output([sys.executable, "-c", WITHOUT_POSIX], text=True)
    assert said.count("\n") == 1
    assert "--pus 0" in said


def test_a_killed_supervisor_takes_its_processes_with_it_and_the_caller_is_told():
    with vbl_bs.BaseStation(pus=2) as station:
        pids = [station.ccu_pid, *station.pu_pids]
        os.kill(psutil.Process(pids[0]).ppid(), signal.SIGKILL)
        if sys.platform == "linux":
            eventually(lambda: gone(*pids))
            with pytest.raises(vbl_bs.StationError, match="launcher ended"):
                station.estimate(*inputs(small_frames()[0]))
    eventually(lambda: gone(*pids))
    with pytest.raises(vbl_bs.StationError, match="closed"):
        station.estimate(*inputs(small_frames()[0]))


def test_a_local_station_listens_on_loopback_alone(station):
    sockets = psutil.Process(station.ccu_pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"] * 3


def test_a_pu_loads_no_plotting_file_or_command_line_code():
    code = "import sys, vbl_bs.station.supervisor; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"click", "rich", "matplotlib", "h5py", "vbl_bs.files", "vbl_bs.cli"}
