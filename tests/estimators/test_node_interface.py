"""A plug-in that breaks the interface is told how."""

import numpy as np
import pytest

import vbl_bs
from tests.support.common import inputs, small_frames
from vbl_bs.estimators.node import Options, Outcome, Step
from vbl_bs.estimators.sbl import Sbl

SETTLED = np.ones(4, bool)


class Seeded(Options, frozen=True, kw_only=True):
    seed: int = 0


class Paired(Options, frozen=True, kw_only=True):
    window: tuple[float, float] = (0, 1)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"step": lambda self: Step(True)}, "4 settled bits"),
        ({"step": lambda self: Step(SETTLED, [b"one"])}, "4 messages"),
        ({"step": lambda self: Step(SETTLED, [np.ones(2)] * 4)}, "as bytes"),
        ({"result": lambda self: np.zeros((8, 1, 2, 64))}, "an Outcome"),
        ({"result": lambda self: Outcome(np.zeros((8, 2, 1, 64)))}, r"\(8, 1, 2, 64\)"),
        ({"Options": Seeded}, "name of a setting"),
        ({"Options": Paired}, "a number, text or None"),
    ],
)
def test_a_slip_is_named(members, cause):
    vbl_bs.register("careless")(type("Careless", (Sbl,), members))
    with pytest.raises(vbl_bs.InputError, match=cause):
        vbl_bs.estimate(*inputs(small_frames()[0]), algorithm="careless", max_rounds=2)
