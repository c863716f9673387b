"""Small things that many tests need."""

import json
import subprocess
import sys
import time

import psutil

import vbl_bs
from vbl_bs.estimators.registry import DEFAULT

SMALL = {"antennas": 64, "pilots": 20, "users": 8, "common_rows": 3, "cluster_rows": 2}
MAIN_ALGORITHMS = ["dvbl", DEFAULT]
VBL_BS = [sys.executable, "-m", "vbl_bs"]


def small_frames(count=1, seed=0, **changes):
    return list(vbl_bs.Scenario(**{**SMALL, "user_rows": 1, **changes}).frames(count, seed))


def inputs(frame):
    return frame.R, frame.Q, frame.noise_var, frame.groups


def apart_db(a, b):
    return vbl_bs.nmse_db(a.H_hat, b.H_hat)


def kinds(estimate):
    return [event["kind"] for event in estimate.events]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def gone(*pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, pids))


class Service:
    """A process whose JSON log goes to a file."""

    def __init__(self, command, log):
        self.log = log
        with log.open("w") as stream:
            self.process = subprocess.Popen(command, stderr=stream, stdout=stream)

    def events(self, name):
        lines = self.log.read_text().split("\n")[:-1]
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return [record for record in records if record.get("event") == name]

    def wait_for(self, name, count=1):
        return eventually(lambda: self.events(name)[count - 1 :])[0]

    def close(self):
        self.process.kill()
        self.process.wait()
