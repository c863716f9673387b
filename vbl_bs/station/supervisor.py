"""The parent of a local station's processes: ``python -m vbl_bs.station.supervisor``.

It imports the libraries once and then forks, so a process starts, or is replaced, in
milliseconds. Its plan comes on standard input, and it ends them all when its owner ends.
"""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import msgspec

from ccu.broker import Setup
from ccu.server import Server
from pu.service import serve
from vbl_bs.estimators import registry
from vbl_bs.station.launcher import Plan

RESTART_INTERVAL = 0.05  # seconds: a process that dies at once must not spin the machine
FROZEN = 1.5  # seconds between looks for frozen processes
_PR_SET_PDEATHSIG = 1


def main() -> None:
    plan = msgspec.json.decode(sys.stdin.buffer.readline(), type=Plan)
    sys.path += [entry for entry in plan.path if entry not in sys.path]
    for plugin in plan.plugins:
        registry.load_plugin(plugin)
    registry.names()
    registry.lookup(registry.DEFAULT)
    gc.freeze()  # the children's collectors then leave the shared pages alone

    _supervise(plan)
    os._exit(0)


def _supervise(plan: Plan) -> None:
    ccu = partial(_ccu, plan)
    roles = [ccu, *(partial(_pu, plan, number) for number in range(plan.pus))]
    children = {_start(role): (role, time.monotonic()) for role in roles}
    owner, blocked = sys.stdin.fileno(), set[BaseProcess]()
    while owner not in (ended := wait([owner, *(c.sentinel for c in children)], FROZEN)):
        if os.getppid() != plan.owner:  # a fork of the owner may still hold the pipe open
            break
        for child in [child for child in children if child.sentinel in ended]:
            role, born = children.pop(child)
            child.join()
            child.close()
            if plan.replace or role is ccu:
                time.sleep(max(0, born + RESTART_INTERVAL - time.monotonic()))
                children[_start(role)] = role, time.monotonic()
        # A frozen PU is left to wake and rejoin, unless nothing can go on without it.
        pus = {child for child, (role, _) in children.items() if role is not ccu}
        frozen = set(filter(_is_frozen, children))
        earlier, blocked = blocked, frozen if plan.replace and pus <= frozen else frozen - pus
        for child in earlier & blocked:
            child.kill()
    for child in children:
        child.kill()  # they hold nothing worth saving, and a frozen one hears no other signal
    for child in children:
        child.join()


def _is_frozen(child: BaseProcess) -> bool:
    if sys.platform != "linux" or child.pid is None or not child.is_alive():
        return False
    state = os.waitid(os.P_PID, child.pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return state is not None and state.si_code == os.CLD_STOPPED


def _start(role: Callable[[], object]) -> BaseProcess:
    child = multiprocessing.get_context("fork").Process(target=_child, args=(role, os.getpid()))
    child.start()
    return child


def _child(role: Callable[[], object], supervisor: int) -> None:
    if sys.platform == "linux":  # die with the supervisor, even if frozen or stuck
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == supervisor:
        role()


def _ccu(plan: Plan) -> None:
    setup = Setup(plan.pus, plan.patience, on_stuck=_kill_sibling)
    Server(plan.address._replace(port=0), plan.ccu_keys, setup, plan.listener).serve()


def _kill_sibling(pid: int) -> None:
    """A stuck PU would spin for ever. Dead, it is replaced."""
    with suppress(ProcessLookupError):
        if os.getpgid(pid) == os.getpgid(0):
            os.kill(pid, signal.SIGKILL)


def _pu(plan: Plan, number: int) -> None:
    os.close(plan.listener)
    serve(plan.address, plan.pu_keys, number, allow_faults=True)


if __name__ == "__main__":
    main()
