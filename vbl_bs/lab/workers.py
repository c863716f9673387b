"""Where trials run: on this machine's cores, or on a dask.distributed cluster."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from inspect import getfile
from itertools import islice
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import psutil

from vbl_bs.errors import InputError, StationError
from vbl_bs.estimators import registry
from vbl_bs.lab.cases import CODE, code_digest, file_digest
from vbl_bs.lab.manifest import this_release
from vbl_bs.lab.trial import Record, Trial

# Runs trials, and yields each one's records as it ends.
Workers = Callable[[Iterable[Trial]], Iterator[list[Record]]]

CONNECT_SECONDS = 10
_QUEUED = 4  # trials in flight for each of a cluster's threads


@contextmanager
def open_workers(count: int | None = None, scheduler: str | None = None) -> Iterator[Workers]:
    """``count`` local processes (by default one a core), or the cluster of a ``scheduler``."""
    if scheduler is None:
        yield partial(_run_locally, count or -1)
    elif count is not None:
        raise InputError("a cluster has its own workers: give --workers or --scheduler, not both")
    else:
        with _connect(scheduler) as client:
            yield partial(_run_on_cluster, client)


def _run_locally(count: int, trials: Iterable[Trial]) -> Iterator[list[Record]]:
    import joblib
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    # A worker that has grown large is replaced between trials, which loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    with joblib.parallel_config(
        "loky", inner_max_num_threads=1, initializer=_end_with, initargs=(os.getpid(),)
    ):
        parallel = joblib.Parallel(count, return_as="generator_unordered", batch_size=1)
    task = joblib.delayed(_task())
    try:
        with _ctrl_c_held():
            results = parallel(map(task, trials))
        yield from results
    except TerminatedWorkerError:
        raise StationError(
            "a worker died, perhaps for want of memory: run the sweep again to resume it"
        ) from None


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Workers started meanwhile inherit the mask, so Ctrl-C cannot strike amid their imports."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows has no masks
        yield
        return
    resource_tracker.ensure_running()  # starting it would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with(parent: int) -> None:
    """A worker would otherwise outlive a sweep that is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            sweep = psutil.Process(parent)
            while sweep.is_running() and sweep.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs dask: pip install 'dask[distributed]'") from None
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise InputError(f"bad scheduler {scheduler!r} ({error}): give tcp://HOST:PORT") from None
    except OSError:
        raise StationError(f"no scheduler answers at {scheduler}: start one there") from None


def _run_on_cluster(client: Any, trials: Iterable[Trial]) -> Iterator[list[Record]]:
    """The window of trials in flight follows the cluster as workers come and go."""
    from distributed import KilledWorker, as_completed
    from distributed.comm.core import CommClosedError

    task = _task()
    trials = iter(trials)
    running: Any = as_completed(loop=client.loop)  # type: ignore[no-untyped-call]
    try:
        while True:
            room = _QUEUED * max(sum(client.nthreads().values()), 1) - running.count()
            running.update(client.submit(task, t, pure=False) for t in islice(trials, max(room, 0)))
            if running.is_empty():
                return
            for future in running.next_batch():
                yield future.result()
    except KilledWorker:
        raise StationError("a trial kills each worker that runs it: see their logs") from None
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise StationError("the scheduler was lost: run the sweep again to resume it") from None


def _task() -> Callable[[Trial], list[Record]]:
    plugins = {p: file_digest(Path(p)) if p.endswith(".py") else "" for p in registry.plugins}
    return partial(_run, this_release(), plugins)


def _run(release: str, plugins: dict[str, str], trial: Trial) -> list[Record]:
    """A worker may outlast a sweep. It takes up an edited file, but not an edited module."""
    if (here := this_release()) != release:
        raise StationError(f"a worker has vbl-bs {here}, and this sweep {release}: install one")
    for plugin, digest in plugins.items():
        registry.load_plugin(plugin)
        if digest and file_digest(Path(plugin)) != digest:
            raise StationError(f"a worker's {plugin} is not the one that the sweep began with")
    for case in trial.cases:
        node = case.users_node
        if node and getfile(node) not in plugins and code_digest(node) != case.settings[CODE]:
            raise StationError(f"a worker has other code for {case.algorithm}: restart it")
    return trial.run()
