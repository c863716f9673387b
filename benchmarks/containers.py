"""Time 5G streams on the Compose file's station, and on a local one.

    .ci/with-docker .venv/bin/python -m benchmarks.containers

Both stations have four PUs, and take turns. It prints Markdown.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import click

import vbl_bs
from tests.deployment.containers.project import Project, until
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source

SEED = 20270102
PUS = 4
CONFIGS = ("nr", "nr-moving")


def ms_per_frame(station: vbl_bs.BaseStation, config: str, count: int) -> float:
    """Without the simulation of the frames, or the first one's imports."""
    source = open_source(Config.load(config))
    frames = list(source.frames(count, SEED))
    list(station.stream(frames[:1], **source.keywords))
    start = time.perf_counter()
    estimates = list(station.stream(frames, **source.keywords))
    seconds = time.perf_counter() - start
    assert all(estimate.estimated.all() for estimate in estimates)
    return 1e3 * seconds / count


def in_containers(project: Project, config: str, count: int) -> float:
    job = "run", "--rm", "--no-deps", "--entrypoint", "as-owner", "job", "/results"
    client = "python", "-m", "benchmarks.containers", f"--client={config}", f"--frames={count}"
    return float(project.compose(*job, *client).split()[-1])


def compare(project: Project, local: vbl_bs.BaseStation, count: int, repeats: int) -> None:
    print("| stream | containers, ms a frame | local station | ratio |\n|---|---|---|---|")
    for config in CONFIGS:
        pairs = [
            (in_containers(project, config, count), ms_per_frame(local, config, count))
            for _ in range(repeats)
        ]
        contained, native = map(median, zip(*pairs, strict=True))
        ratio = median(first / second for first, second in pairs)
        print(f"| `{config}` | {contained:,.0f} | {native:,.0f} | {ratio:.2f} |", flush=True)


@click.command(help=__doc__)
@click.option("--frames", "count", default=20, show_default=True, help="Frames in a stream.")
@click.option("--repeats", default=5, show_default=True, help="Streams on each station.")
@click.option("--client", "config", hidden=True)
def main(count: int, repeats: int, config: str | None) -> None:
    if config:
        with vbl_bs.BaseStation(connect="ccu", keys="/keys") as station:
            print(ms_per_frame(station, config, count))
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Project(Path(folder), PUS=str(PUS))) as project,
        vbl_bs.BaseStation(PUS) as local,
    ):
        project.compose("up", "--build", "--detach", "pu")
        until(lambda: project.members() == PUS)
        compare(project, local, count, repeats)


if __name__ == "__main__":
    main()
