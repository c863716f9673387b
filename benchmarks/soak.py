"""A station under random faults and under load: python benchmarks/soak.py

Exits with status 1 if a frame is lost or wrong, a healthy PU is declared dead, or memory, time or
error grows.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from faulthandler import dump_traceback_later
from itertools import tee

import click
import numpy as np
import psutil

import vbl_bs

SCENARIO = vbl_bs.Scenario()
MOVING = vbl_bs.Scenario(
    channel="multipath",
    speed_kmh=10,
    users=4,
    clusters=4,
    antennas=16,
    subbands=2,
    pilots=4,
    fresh_pilots=True,
    port_phase_deg=20,  # from here on, the radio of the config nr-real
    port_gain_db=1,
    port_delay_ns=3,
    sounding_phase_deg=360,
    sounding_timing_ns=30,
    sounding_gain_db=1,
    lost_reports=0.1,
)
FAULTS = {"kill": 0.75, "freeze": 0.1, "pause": 0.1, "kill-ccu": 0.05}
GROWTH = 1.5  # the most that the last quarter of a stream may have over the first
HUNG = 120  # seconds without a finished frame


class Saboteur:
    """Sends real signals from outside, at moments that owe nothing to the rounds."""

    def __init__(self, station: vbl_bs.BaseStation, seed: int) -> None:
        self.done: Counter[str] = Counter()
        self._station, self._rng = station, np.random.default_rng(seed)

    def strike(self, spare_ccu: bool) -> None:
        time.sleep(self._rng.uniform(0, 0.03))
        kind = str(self._rng.choice(list(FAULTS), p=list(FAULTS.values())))
        kind = "kill" if kind == "kill-ccu" and spare_ccu else kind
        # PU 0 is spared too, so that one PU's memory is followed through the whole run.
        pids = [self._station.ccu_pid] if kind == "kill-ccu" else self._station.pu_pids[1:]
        with suppress(ProcessLookupError):
            pid = int(self._rng.choice(pids))
            os.kill(pid, signal.SIGKILL if "kill" in kind else signal.SIGSTOP)
            self.done[kind] += 1
            if "kill" not in kind:
                time.sleep(1.8 if kind == "freeze" else 0.2)  # a pause is too short to be noticed
                os.kill(pid, signal.SIGCONT)


def footprint(station: vbl_bs.BaseStation) -> dict[str, float]:
    ccu = psutil.Process(station.ccu_pid)
    processes = {"client": psutil.Process(), "supervisor": ccu.parent(), "CCU": ccu}
    processes["PU 0"] = psutil.Process(station.pu_pids[0])
    sizes = {f"{name} MB": each.memory_info().rss / 1e6 for name, each in processes.items()}
    return sizes | {f"{name} fds": each.num_fds() for name, each in processes.items()}


def measures(found: vbl_bs.Estimate, frame: vbl_bs.Frame) -> dict[str, float]:
    return {
        "PU ms": 1e3 * sum(usage.seconds for usage in found.pus),
        "error %": 100 * 10 ** (vbl_bs.nmse_db(found.H_hat[None], frame.H[None]) / 10),
        "state kB": found.memory_bytes / 1e3,
    }


def apart_db(found: vbl_bs.Estimate, expected: vbl_bs.Estimate) -> float:
    if (found.estimated != expected.estimated).any():
        return np.inf
    return vbl_bs.nmse_db(found.H_hat, expected.H_hat) if expected.H_hat.any() else -np.inf


def soak(frames: int, faults: int, seed: int, track: bool) -> bool:
    worst, events, count, history = -np.inf, Counter[str](), 0, defaultdict(list)
    with ExitStack() as stack:
        station = stack.enter_context(vbl_bs.BaseStation())
        calm = stack.enter_context(vbl_bs.BaseStation()) if track else vbl_bs
        saboteur, thread = Saboteur(station, seed), None
        truth, *given = tee((MOVING if track else SCENARIO).frames(frames, seed), 3)
        streams = (d.stream(f, track=track) for d, f in zip((station, calm), given, strict=True))
        for count, (frame, found, expected) in enumerate(zip(truth, *streams, strict=True), 1):
            dump_traceback_later(HUNG, exit=True)
            worst = max(worst, apart_db(found, expected))
            events.update(event["kind"] for event in found.events)
            news = measures(found, frame)
            if count * faults // frames > (count - 1) * faults // frames:
                if thread:
                    thread.join()
                with suppress(psutil.NoSuchProcess):
                    news |= footprint(station)
                # The CCU lives through the second half, or its memory would prove nothing.
                thread = threading.Thread(target=saboteur.strike, args=(count > frames // 2,))
                thread.start()
            for name, value in news.items():
                history[name].append(value)
        if thread:
            thread.join()
    print(f"{count} frames, {saboteur.done.total()} faults {dict(saboteur.done)}")
    print(f"  events {dict(events)}; the worst frame is {worst:.0f} dB from the fault-free one")
    flat = True
    for name, values in history.items():
        quarters = [np.median(part) for part in np.array_split(values, 4)]
        print(f"  {name:15}{''.join(f'{median:8.2f}' for median in quarters)}  (median by quarter)")
        flat &= quarters[-1] <= GROWTH * quarters[0]
    return worst < -40 and count == frames and flat


def cost_of_faults(algorithm: str) -> None:
    frame = SCENARIO.frame(1, 0)
    with vbl_bs.BaseStation() as station:

        def milliseconds(faults: list[str]) -> float:
            pids = station.pu_pids
            start = time.perf_counter()
            station.estimate(
                frame.R, frame.Q, frame.noise_var, frame.groups, algorithm=algorithm, faults=faults
            )
            elapsed = time.perf_counter() - start
            with suppress(ProcessLookupError):
                os.kill(pids[1], signal.SIGCONT)
            return 1e3 * elapsed

        cases = {"no fault": ([], 21), "kill": (["kill:1@5"], 21), "freeze": (["freeze:1@5"], 5)}
        for name, (faults, repeats) in cases.items():
            times = [milliseconds(faults) for _ in range(1 + repeats)][1:]
            print(f"{algorithm}, {name}: median {np.median(times):.0f} ms, most {max(times):.0f}")


def under_load(frames: int) -> bool:
    with ExitStack() as stack:
        for _ in range(2 * (os.cpu_count() or 1)):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
            stack.callback(spinner.kill)
        station = stack.enter_context(vbl_bs.BaseStation())
        dump_traceback_later(20 * HUNG, exit=True)
        events = [
            event
            for f in SCENARIO.frames(frames, seed=2)
            for event in station.estimate(f.R, f.Q, f.noise_var, f.groups).events
        ]
    print(f"{frames} frames with two busy loops on each core: {len(events)} events {events or ''}")
    return not events


@click.command(help=__doc__)
@click.option("--frames", default=2000, show_default=True)
@click.option("--faults", default=220, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--track", is_flag=True, help="Soak only a tracked stream, on a real radio.")
def main(frames: int, faults: int, seed: int, track: bool) -> None:
    sound = soak(frames, faults, seed, track)
    if track:
        sys.exit(not sound)
    for algorithm in ("dvbl-plus", "dvbl"):
        cost_of_faults(algorithm)
    sys.exit(not (under_load(frames // 4) and sound))


if __name__ == "__main__":
    main()
