"""Time every algorithm and feature through every interface, and check the speed targets.

    python benchmarks/speed.py [targets] [doors] [formats] [--size NAME] [--case NAME]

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
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source

VBL_BS = [sys.executable, "-m", "vbl_bs"]
SEED = 20270102
SMALL_ROWS = {"common_rows": 2, "cluster_rows": 1, "user_rows": 1}
LARGE_ROWS = {"common_rows": 56, "cluster_rows": 24, "user_rows": 16}
HALF_LARGE = {"antennas": 512, "pilots": 104, "common_rows": 28, "cluster_rows": 12}
SIZES = {  # the scenario, and the frames to time
    "small": ({"antennas": 32, "users": 4, "pilots": 12, "clusters": 2, **SMALL_ROWS}, 16),
    "paper": ({}, 8),
    "200-users": ({"users": 200, "clusters": 40}, 2),
    "large": ({"antennas": 1024, "users": 80, "pilots": 208, **LARGE_ROWS}, 1),
    "1000-frames": ({}, 1000),
}
FEATURES = {
    "multipath": {"channel": "multipath"},
    "panel": {"channel": "multipath", "array": "upa:{columns}x4x2"},
    "4 subbands": {"channel": "multipath", "subbands": 4},
    "blind": {"learn_noise": True, "grouping": "learned"},
    "tracking": {"track": True, "support_frames": 0},
    "1 bit": {"bits": 1},
}
BASELINES = ("sbl", "msbl")  # for each user, and for each cluster
CASES = {name: {"algorithm": name} for name in (*BASELINES, *registry.names())} | FEATURES
# The other cases take many minutes on the big sizes: ask for them with --case.
USUAL = {
    "200-users": ["dvbl-plus", "dvbl", *FEATURES],
    "large": ["dvbl-plus", "multipath", "blind", "1 bit"],
    "1000-frames": ["dvbl-plus"],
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
    with vbl_bs.BaseStation() if door == "station" else nullcontext(vbl_bs) as driver:
        list(driver.stream([first], **source.keywords | {"max_rounds": 3}))
        return seconds_of(lambda: sum(1 for _ in driver.stream(frames, **source.keywords))) / count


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
        study.write_text(f"trials = {count}\n[grid]\nsnr_db = [20]\n")
        run = "run", f"--frames={count}", f"--seed={SEED}"
        for command in (run, ("sweep", study, "-o", Path(folder, "sweep"))):
            seconds, peak, _ = watch([*VBL_BS, *command, *flags])
            cells.append((1e3 * seconds / count, peak))
    return cells


def doors(sizes: list[str], cases: list[str]) -> None:
    for size in sizes or SIZES:
        scenario, count = SIZES[size]
        print(f"\n{size}, {count} frames: ms a frame (peak MB)\n")
        print("| case | `estimate` | x `sbl` | x `msbl` | warm station | cold `run` | `sweep` |")
        print("|---|---|---|---|---|---|---|")
        baselines = [1e3 * warm("estimate", scenario | CASES[b], min(count, 8)) for b in BASELINES]
        for case in cases or USUAL.get(size, CASES):
            keys = scenario | CASES[case]
            if "array" in keys:
                keys["array"] = keys["array"].format(columns=keys.get("antennas", 256) // 8)
            cells = through_every_door(keys, count)
            own, *others = (f"{ms:,.1f} ({megabytes:.0f})" for ms, megabytes in cells)
            ratios = [f"{baseline / cells[0][0]:.1f}" for baseline in baselines]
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

    print("\n| first against second | first, ms | second, ms | ratio |\n|---|---|---|---|")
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
@click.argument("parts", nargs=-1, type=click.Choice(["targets", "doors", "formats"]))
@click.option("--size", "sizes", multiple=True, type=click.Choice(list(SIZES)))
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)))
@click.option("--warm", "job", hidden=True)
def main(parts: list[str], sizes: list[str], cases: list[str], job: str | None) -> None:
    if job:
        print(warm(*json.loads(job)))
        return
    every = {"targets": targets, "doors": lambda: doors(sizes, cases), "formats": formats}
    for part in parts or every:
        every[part]()


if __name__ == "__main__":
    main()
