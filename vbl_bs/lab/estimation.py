"""A source's frames through a driver, with pilots that may follow the estimates."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator

import vbl_bs
from vbl_bs.files.sources import Source
from vbl_bs.signal.frame import Frame
from vbl_bs.station.driver import Driver, OnRound
from vbl_bs.station.result import Estimate
from vbl_bs.station.settings import Settings


def estimate_frames(
    source: Source,
    seed: int,
    indices: Iterable[int],
    driver: Driver,
    settings: Settings,
    progress: OnRound | None = None,
) -> Generator[tuple[Frame, Estimate]]:
    """Each frame with its estimate. Unless it tracks, the driver reads a few frames ahead."""
    waiting: deque[Frame] = deque()
    last: Estimate | None = None

    def frames() -> Iterator[Frame]:
        for index in indices:
            Q = None  # which leaves the source its own
            if source.sounding and source.designed and last and last.estimated.any():
                phase_only = source.sounding.pilot_kind == "designed-phase"
                Q = vbl_bs.design_pilots(last, source.sounding.pilots, phase_only=phase_only)
            waiting.append(source.frame(seed, index, Q))
            yield waiting[-1]

    for last in driver.run(frames(), settings, progress):
        yield waiting.popleft(), last
