import numpy as np
import pytest

import vbl_bs
from tests.support.common import small_frames

(FRAME,) = small_frames()
GOOD = {"R": FRAME.R, "Q": FRAME.Q, "noise_var": 0.01, "groups": FRAME.groups, "algorithm": "dvbl"}
HOLED = FRAME.R.copy()
HOLED[3, 1, 7] = np.inf


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"R": FRAME.R[0]}, r"R has shape \(2, 20\)"),
        ({"R": HOLED}, r"R\[3, 1, 7\] is \(inf"),
        ({"R": FRAME.R * 1e200}, "too large"),
        ({"Q": FRAME.Q * 1e-200}, "too small"),
        ({"R": [[[1, 2]], [[1]]]}, "ragged"),
        ({"R": "R.npy"}, "array of numbers"),
        ({"R": FRAME.R[:0]}, "empty"),
        ({"Q": FRAME.Q[:, :19]}, "Q has shape"),
        ({"Q": 0 * FRAME.Q}, "all zeros"),
        ({"Q": np.broadcast_to(1.0, (10**6, 20))}, "1,000,000 antennas"),
        ({"noise_var": -20}, "not in dB"),
        ({"noise_var": [0.1, 0.2]}, "8 users"),
        ({"groups": 4}, "a label for each"),
        ({"groups": [0] * 7 + [np.nan]}, r"groups\[7\]"),
        ({"algorithm": "dvlb"}, "did you mean 'dvbl'"),
        ({"axes": (0, 1, 2)}, "unknown axis"),
        ({"seed": 2**70}, "seed"),
        ({"bits": 17}, "bits = 17"),
        ({"bits": 2.5}, "bits = 2.5"),
        ({"max_round": 3}, "did you mean 'max_rounds'"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"graph": np.ones((3, 3))}, "4 x 4"),
        ({"graph": "star"}, "unknown graph"),
        ({"policy": "retry"}, "replay, merge, drop"),
        ({"faults": "kill 1"}, "KIND:PU@ROUND"),
        ({"faults": "kill:1@2"}, "use BaseStation"),
        ({"track": True}, "cannot track"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(changes, cause):
    with pytest.raises(vbl_bs.InputError, match=cause) as caught:
        vbl_bs.estimate(**GOOD | changes)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"pus": 0}, "1 to 256"),
        ({"pus": "many"}, "pus = 'many'"),
        ({"connect": "a b"}, "HOST:PORT"),
        ({"connect": "127.0.0.1:1", "keys": "no-such-folder"}, "keygen"),
    ],
)
def test_a_bad_station_is_refused_before_it_starts(arguments, cause):
    with pytest.raises(vbl_bs.InputError, match=cause):
        vbl_bs.BaseStation(**arguments)


def test_settings_as_people_type_them_give_the_same_estimate():
    typed = {"algorithm": " DVBL", "bits": " Auto", "max_rounds": np.float64(150), "array": "ULA"}
    np.testing.assert_array_equal(
        vbl_bs.estimate(**GOOD | typed).H_hat, vbl_bs.estimate(**GOOD).H_hat
    )
