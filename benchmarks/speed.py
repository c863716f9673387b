"""Time every algorithm and feature through every interface, and check the speed targets.

    python benchmarks/speed.py [targets | nr-target] [doors] [formats] [--size NAME] [--case NAME]

It prints Markdown. Memory is the peak of the summed resident sizes of all processes, so it
counts the libraries that they share once for each.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from statistics import median

import click
import h5py
import numpy as np
import psutil
from scipy.io import savemat

import vbl_bs
from vbl_bs.estimators import registry
from vbl_bs.files.config import Config, leaves, read_toml
from vbl_bs.files.paths import find_config
from vbl_bs.files.sources import Source, open_source
from vbl_bs.lab.estimation import estimate_frames
from vbl_bs.station.driver import Driver
from vbl_bs.station.in_process import InProcess
from vbl_bs.station.settings import Settings

VBL_BS = [sys.executable, "-m", "vbl_bs"]
SEED = 20270102
SMALL_ROWS = {"common_rows": 2, "cluster_rows": 1, "user_rows": 1}
LARGE_ROWS = {"common_rows": 56, "cluster_rows": 24, "user_rows": 16}
HALF_LARGE = {"antennas": 512, "pilots": 104, "common_rows": 28, "cluster_rows": 12}
NR = {key.partition(".")[2]: value for key, value in leaves(read_toml(find_config("nr")))}
SIZES = {  # the scenario, and the frames to time
    "small": ({"antennas": 32, "users": 4, "pilots": 12, "clusters": 2, **SMALL_ROWS}, 16),
    "paper": ({}, 8),
    "200-users": ({"users": 200, "clusters": 40}, 2),
    "large": ({"antennas": 1024, "users": 80, "pilots": 208, **LARGE_ROWS}, 1),
    "1000-frames": ({}, 1000),
    "nr-small": (NR | {"array": "upa:4x2x2", "subbands": 11, "pilots": 3}, 4),
    "nr": (NR, 4),
    "nr-large": (NR | {"array": "upa:16x4x2", "subbands": 133}, 4),
}
FEATURES = {
    "multipath": {"channel": "multipath"},
    "panel": {"channel": "multipath", "array": "upa:{columns}x4x2"},
    "4 subbands": {"channel": "multipath", "subbands": 4},
    "blind": {"learn_noise": True, "grouping": "learned"},
    "tracking": {"track": True, "support_frames": 0},
    "1 bit": {"bits": 1},
}
WALKING = {"channel": "multipath", "speed_kmh": 3.0, "fresh_pilots": True, "track": True}
MOTION = {
    "tracked": WALKING,
    "predicting": WALKING | {"predict": 1},
    "designed": WALKING | {"pilot_kind": "designed"},
}
PORTS = {"port_phase_deg": 20, "port_gain_db": 1, "port_delay_ns": 3}
DRIFT = {"sounding_phase_deg": 180, "sounding_timing_ns": 30, "sounding_gain_db": 1}
RADIO = {
    "unequal ports": PORTS,
    "unknown ports": PORTS | {"port_phase_deg": 180},
    "comb": {"comb": 2},
    "8 horizons": WALKING | {"predict": [n / 8 for n in range(1, 9)]},
    "real radio": WALKING | PORTS | DRIFT | {"lost_reports": 0.1, "predict": 1},
}
BASELINES = ("sbl", "msbl")  # for each user, and for each cluster
NR_BASELINES = ("lmmse", "omp")
ALGORITHMS = {name: {"algorithm": name} for name in (*BASELINES, *registry.names())}
CASES = ALGORITHMS | FEATURES | MOTION | RADIO
NR_CASES = ["dvbl-plus", "ls", *NR_BASELINES, "blind", "1 bit", *MOTION, *RADIO]
# The other cases take many minutes on the big sizes: ask for them with --case.
USUAL = {
    "200-users": ["dvbl-plus", "dvbl", "ls", *NR_BASELINES, *FEATURES, *MOTION],
    "large": ["dvbl-plus", "multipath", "blind", "1 bit"],
    "1000-frames": ["dvbl-plus"],
    "nr-small": NR_CASES,
    "nr": NR_CASES,
    "nr-large": ["dvbl-plus", "ls", *NR_BASELINES, "predicting"],
}


def watch(command: list[str | Path]) -> tuple[float, float, str]:
    """A command's seconds, its peak megabytes in all, and its output."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        seconds, output = time.perf_counter() - start, process.communicate()[0].decode()
    if process.returncode:
        raise click.ClickException(output)
    return seconds, peak / 1e6, output


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm(door: str, keys: dict, count: int) -> float:
    """Seconds a frame through the Python API, after one frame to warm up."""
    source = open_source(Config.load(None, keys))
    first, *frames = source.frames(1 + count, SEED)
    with vbl_bs.BaseStation() if door == "station" else nullcontext(InProcess()) as driver:
        list(driver.stream([first], **source.keywords | {"max_rounds": 3}))
        if source.designed:
            return closed_loop(source, driver, count) / count
        return seconds_of(lambda: sum(1 for _ in driver.stream(frames, **source.keywords))) / count


def closed_loop(source: Source, driver: Driver, count: int) -> float:
    """Seconds to design pilots and estimate, without those of simulating the frames between."""
    pairs = estimate_frames(source, SEED, range(count), driver, Settings.parse(**source.keywords))
    pilots = []
    whole = seconds_of(lambda: pilots.extend(frame.Q for frame, _ in pairs))
    return whole - seconds_of(lambda: [source.frame(SEED, *each) for each in enumerate(pilots)])


def keys_of(scenario: dict, case: str) -> dict:
    keys = scenario | CASES[case]
    if "channels" in keys:  # a file of rays, in place of a simulated channel
        keys.pop("channel", None)
    if "array" in keys:
        keys["array"] = keys["array"].format(columns=keys.get("antennas", 256) // 8)
    return keys


def through_every_door(keys: dict, count: int) -> list[tuple[float, float]]:
    """Milliseconds a frame, and megabytes. The two commands include their start."""
    cells = []
    for door in ("estimate", "station"):
        _, peak, output = watch(
            [sys.executable, __file__, "--warm", json.dumps([door, keys, count])]
        )
        cells.append((1e3 * float(output), peak))
    flags = [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        trials, frames = (1, count) if keys.get("track") else (count, 1)
        study.write_text(f"trials = {trials}\nframes = {frames}\n[grid]\nsnr_db = [20]\n")
        run = "run", f"--frames={count}", f"--seed={SEED}"
        for command in (run, ("sweep", study, "-o", Path(folder, "sweep"))):
            seconds, peak, _ = watch([*VBL_BS, *command, *flags])
            cells.append((1e3 * seconds / count, peak))
    return cells


def doors(sizes: list[str], cases: list[str]) -> None:
    for size in sizes or SIZES:
        scenario, count = SIZES[size]
        print(f"\n{size}, {count} frames: ms a frame (peak MB)\n")
        names = NR_BASELINES if "channels" in scenario else BASELINES
        versus = " | ".join(f"x `{name}`" for name in names)
        print(f"| case | `estimate` | {versus} | warm station | cold `run` | `sweep` |")
        print("|---|---|---|---|---|---|---|")
        baselines = [1e3 * warm("estimate", scenario | CASES[b], min(count, 8)) for b in names]
        for case in cases or USUAL.get(size, ALGORITHMS | FEATURES | MOTION):
            cells = through_every_door(keys_of(scenario, case), count)
            own, *others = (f"{ms:,.1f} ({megabytes:.0f})" for ms, megabytes in cells)
            ratios = [f"{baseline / cells[0][0]:.2f}" for baseline in baselines]
            print("|", " | ".join([case, own, *ratios, *others]), "|", flush=True)


def formats() -> None:
    print("\n`vbl-bs estimate` on 200 of the paper's frames, in and out in one format\n")
    print("| format | seconds | peak MB |\n|---|---|---|")
    frames = list(vbl_bs.Scenario().frames(200, SEED))
    data = {name: getattr(frames[0], name) for name in ("Q", "noise_var", "groups")}
    data["R"] = np.array([frame.R for frame in frames])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "in.npz", **data)
        savemat(folder / "in.mat", data)
        with h5py.File(folder / "in.h5", "w") as file:
            file.update(data)
        for label, *extra in ((".npz",), (".mat",), (".mat", "--mat73"), (".h5",)):
            paths = folder / f"in{label}", "-o", folder / f"out{len(extra)}{label}"
            seconds, peak, _ = watch([*VBL_BS, "estimate", *paths, *extra])
            print(f"| {' '.join([label, *extra])} | {seconds:.2f} | {peak:.0f} |", flush=True)


def compare(name: str, first: Callable[[], object], second: Callable[[], object], n: int) -> None:
    """Time the two in turn, so that the machine's mood cancels in their ratio."""
    pairs = [(seconds_of(first), seconds_of(second)) for _ in range(1 + n)][1:]
    a, b = (1e3 * median(times) for times in zip(*pairs, strict=True))
    ratio = median(x / y for x, y in pairs)
    print(f"| {name} | {a:,.1f} | {b:,.1f} | {ratio:.2f} |", flush=True)


def nr_target() -> None:
    """The first row of the targets: how many times quicker a station is on a 5G-sized frame."""
    print("\n| first against second | first, ms | second, ms | ratio |\n|---|---|---|---|")
    source = open_source(Config.load("nr"))
    frames = list(source.frames(2, SEED))

    def singly(driver: Driver) -> Callable[[], object]:
        return lambda: [list(driver.stream([frame], **source.keywords)) for frame in frames]

    with vbl_bs.BaseStation(pus=4) as station:
        label = "`nr`: 2 single frames, one thread in process against four PUs"
        compare(label, singly(InProcess()), singly(station), 5)


def targets() -> None:
    def command(*words: str) -> Callable[[], object]:
        return lambda: subprocess.run(words, check=True, capture_output=True)

    def singly(driver: object, algorithm: str, some: list) -> Callable[[], object]:
        arguments = [(f.R, f.Q, f.noise_var, f.groups) for f in some]
        return lambda: [driver.estimate(*a, algorithm=algorithm) for a in arguments]

    def all_rounds(calls: list) -> Callable[[], object]:
        return lambda: [vbl_bs.estimate(*call, algorithm="dvbl", tolerance=0) for call in calls]

    def streamed(driver: object, some: list, algorithm: str = "dvbl-plus") -> Callable[[], object]:
        return lambda: sum(1 for _ in driver.stream(some, algorithm=algorithm))

    nr_target()
    imports = command(sys.executable, "-c", "import numpy, scipy.linalg, scipy.special, zmq")
    cold = command(*VBL_BS, "run", "--frames", "1")
    compare("cold `run --frames 1` against importing the libraries", cold, imports, 9)
    frames = list(vbl_bs.Scenario().frames(1000, SEED))
    crowd = list(vbl_bs.Scenario(users=200, clusters=40).frames(20, SEED))
    whole = frames[0].R, frames[0].Q, frames[0].noise_var, frames[0].groups
    apart = [(R, frames[0].Q, np.mean(whole[2]), [0] * len(R)) for R in np.split(whole[0], 4)]
    label = "150 rounds of `dvbl` in process, four clusters in turn against all in one node"
    compare(label, all_rounds(apart), all_rounds([whole]), 5)
    registry.load_plugin(Path(__file__).with_name("idle.py"))
    with vbl_bs.BaseStation() as station:
        label = "150 rounds with no arithmetic, station against in process"
        compare(label, *(singly(d, "idle", frames[:1]) for d in (station, vbl_bs)), 9)
        for label, sizes in (("80 users", {"users": 80}), ("N = 512", HALF_LARGE)):
            some = list(vbl_bs.Scenario(**sizes).frames(2, SEED))
            label = f"`dvbl`, {label}: 2 single frames, station against in process"
            compare(label, *(singly(d, "dvbl", some) for d in (station, vbl_bs)), 5)
        for name, count in (("dvbl", 24), ("dvbl-plus", 400)):
            label = f"`{name}`: 10 single frames, station against in process"
            compare(label, *(singly(d, name, frames[:10]) for d in (station, vbl_bs)), 7)
            label = f"`{name}`: a stream of {count}, station against in process"
            compare(label, *(streamed(d, frames[:count], name) for d in (station, vbl_bs)), 5)
        for door, driver in (("in process", vbl_bs), ("station", station)):
            label = f"200 users against 20, for 20 frames, {door}"
            compare(label, streamed(driver, crowd), streamed(driver, frames[:20]), 5)
            label = f"1,000 frames against 100, {door}"
            compare(label, streamed(driver, frames), streamed(driver, frames[:100]), 3)
    with tempfile.TemporaryDirectory() as folder:
        for count in (300, 3000):
            _, peak, _ = watch([*VBL_BS, "run", f"--frames={count}", "-o", Path(folder, "out.npz")])
            print(f"\n`run --frames {count} -o out.npz`: {peak:.0f} MB")


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["targets", "nr-target", "doors", "formats"]))
@click.option("--size", "sizes", multiple=True, type=click.Choice(list(SIZES)))
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)))
@click.option("--warm", "job", hidden=True)
def main(parts: list[str], sizes: list[str], cases: list[str], job: str | None) -> None:
    if job:
        print(warm(*json.loads(job)))
        return
    every = {"targets": targets, "doors": lambda: doors(sizes, cases), "formats": formats}
    for part in parts or every:
        every.get(part, nr_target)()


if __name__ == "__main__":
    main()
