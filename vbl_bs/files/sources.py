"""Where the frames of a run or a sweep come from: a simulated cell, or the user's channels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from vbl_bs.files.config import Config
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.scenario import Scenario


class Source(ABC):
    """Frames by number, and the estimator's keywords that go with them."""

    keywords: dict[str, Any]
    length: int | None = None

    @abstractmethod
    def frame(self, seed: int, trial: int) -> Frame:
        """Frame ``trial`` of the run with this ``seed``."""

    def frames(self, count: int, seed: int) -> Iterator[Frame]:
        return (self.frame(seed, trial) for trial in range(count))


class Simulation(Source):
    def __init__(self, config: Config) -> None:
        self.scenario = s = Scenario(**config.scenario)
        self.keywords = {"array": s.array, "seed": config.seed, "clusters": s.clusters}
        if s.sparsity:
            self.keywords |= {"sparsity": s.sparsity, "common_sparsity": s.common_rows}
        self.keywords |= config.estimator

    def frame(self, seed: int, trial: int) -> Frame:
        return self.scenario.frame(seed, trial)


def open_source(config: Config) -> Source:
    return Simulation(config)
