"""A plug-in whose algorithms misbehave on cue, inside real PUs."""

import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import scipy.linalg

import vbl_bs
from vbl_bs.estimators.dvbl import Dvbl
from vbl_bs.estimators.registry import DEFAULT, lookup

POISON = 1e3  # the received amplitude that marks a frame as poisoned


def trapped(base):
    class Trapped(base):
        class Options(base.Options, frozen=True, kw_only=True):
            traps: str = (
                ""  # "HOST CLUSTER ROUND TARGET SIGNAL;...", with hosts and targets as pids
            )

        def step(self):
            self.steps_taken = getattr(self, "steps_taken", 0) + 1
            for trap in filter(None, self.options.traps.split(";")):
                host, cluster, number, target, sent = map(int, trap.split())
                here = host == os.getpid() and cluster in self.problem.clusters
                if here and number == self.steps_taken:
                    with suppress(ProcessLookupError):
                        os.kill(target, sent)
            return super().step()

    return Trapped


for name in ("dvbl", DEFAULT):
    vbl_bs.register(f"trapped-{name}")(trapped(lookup(name)))


@vbl_bs.register("fragile")
class Fragile(Dvbl):
    batch = 3

    class Options(Dvbl.Options, frozen=True, kw_only=True):
        ailment: str = "raise"
        only_on: int = 0  # a pid; otherwise it strikes on poisoned frames

    def step(self):
        poisoned = self.problem.scale.max() > POISON
        if self.rounds == 2 and (poisoned or self.options.only_on == os.getpid()):
            if self.options.ailment == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.options.ailment == "spin":
                re.match("(a+)+b", "a" * 80)  # never ends, and holds the GIL
            if self.options.ailment == "sleep":
                time.sleep(1e6)
            while self.options.ailment == "loop":
                super().step()
            raise ArithmeticError("on cue")
        return super().step()


@vbl_bs.register("one-long-job")
def one_long_job(R, Q, noise_var, way="loop"):
    """It is healthy, and takes 1.5 s or more."""
    if way == "loop":
        compute()
    elif way == "thread":
        with ThreadPoolExecutor() as pool:
            pool.submit(compute).result()
    elif way == "program":
        subprocess.run(["sleep", "1.5"], check=True)
    else:  # one call that holds the GIL
        scipy.linalg.eigh(np.random.default_rng(0).normal(size=(2000, 2000)))
    return R @ Q.conj().T


def compute():
    """A loop that shows no sign of ending until it does."""
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        pass
