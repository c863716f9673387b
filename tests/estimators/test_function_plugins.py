"""A plug-in that is a plain function."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import vbl_bs
from tests.support.common import inputs, kinds, small_frames
from vbl_bs.signal.algebra import complex_normal, hermitian, user_power

RIDGE = '''
import numpy as np
import vbl_bs

@vbl_bs.register("ridge")
def ridge(R, Q, noise_var, weight=1.0):
    """Regularised least squares."""
    gram = Q.conj().T @ Q
    rows = zip(R, noise_var)
    return [r @ np.linalg.solve(gram + weight * v * np.eye(len(gram)), Q.conj().T) for r, v in rows]
'''
CELLS = {
    "line": {},
    "panel": {"array": "upa:8x4x2", "pilot_kind": "qpsk", "subbands": 2},
    "subband pilots": {"subbands": 3, "subband_pilots": "different"},
    "real user pilots": {"channel": "joint", "real": True, "cluster_rows": 0, "user_rows": 0},
}


@pytest.mark.parametrize("cell", CELLS)
def test_it_sees_the_frame_as_given_and_its_answer_comes_back_as_it_is(cell):
    (frame,) = small_frames(**CELLS[cell])
    gains = np.geomspace(1e-7, 1e3, 8)
    H, Q = (frame.H.T * gains).T, 30 * frame.Q
    frame = replace(frame, R=30 * (frame.R.T * gains).T, Q=Q, noise_var=gains**2, groups=[2, 0] * 4)
    seen = {}

    @vbl_bs.register("told")
    def told(R, Q, noise_var):
        seen.update(R=R, received=H @ Q, noise_var=noise_var)
        return H

    array = CELLS[cell].get("array", "none" if "real" in cell else "ula")
    (found,) = vbl_bs.stream([frame], algorithm="told", bits=None, array=array)
    assert vbl_bs.nmse_db(found.H_hat, H) < -200
    assert vbl_bs.nmse_db(seen["R"], frame.R) < -200
    assert vbl_bs.nmse_db(seen["received"], H @ (Q[:, 0] if Q.ndim > H.ndim else Q)) < -200
    np.testing.assert_allclose(seen["noise_var"], gains**2)


def test_it_runs_on_a_pu_and_its_defaults_are_options(tmp_path):
    (tmp_path / "ridge.py").write_text(RIDGE)
    vbl_bs.load_plugin(tmp_path / "ridge.py")
    (frame,), names = small_frames(), {}
    exec(RIDGE, names)
    direct = np.array(names["ridge"](frame.R, frame.Q, frame.noise_var, weight=50))
    with vbl_bs.BaseStation(pus=2) as station:
        found = station.estimate(*inputs(frame), algorithm="ridge", weight=50, faults="kill:0@1")
    assert vbl_bs.nmse_db(found.H_hat, direct) < -35


def test_a_wrong_signature_or_shape_is_named():
    with pytest.raises(vbl_bs.InputError, match=r"takes \(R, Q\): make that"):
        vbl_bs.register("short")(lambda R, Q: R)
    vbl_bs.register("echo")(lambda R, Q, noise_var: R)
    with pytest.raises(vbl_bs.InputError, match=r"return H_hat, of shape \(8, 2, 64\)"):
        vbl_bs.estimate(*inputs(small_frames()[0]), algorithm="echo")


@pytest.mark.parametrize("matrices", [(), (8,)], ids=["shared", "own"])
def test_it_gets_the_priors_that_it_has_a_parameter_for(matrices):
    (frame,), rng, seen = small_frames(array="upa:8x4x2"), np.random.default_rng(0), {}
    root = complex_normal(rng, (*matrices, 64, 3))
    given = {"covariances": root @ hermitian(root), "uplink": frame.H, "array": "upa:8x4x2"}

    @vbl_bs.register("informed")
    def informed(R, Q, noise_var, covariances, weight=1.0, uplink=None):
        seen.update(covariances=covariances, uplink=uplink)
        return frame.H

    vbl_bs.estimate(frame.R, frame.Q, frame.noise_var, [2, 0] * 4, algorithm="informed", **given)
    np.testing.assert_allclose(seen["covariances"], given["covariances"], atol=1e-12)
    np.testing.assert_allclose((seen["uplink"].T * user_power(frame.H) ** 0.5).T, frame.H)
    with pytest.raises(vbl_bs.InputError, match="informed needs covariances"):
        vbl_bs.estimate(*inputs(frame), algorithm="informed")


@pytest.mark.parametrize("pus", [0, 1])
def test_a_result_with_nan_is_a_failed_frame_that_names_it(tmp_path, pus):
    (tmp_path / "ridge.py").write_text(RIDGE.replace("[r @", "[np.where(v > 1, np.nan, r) @"))
    vbl_bs.load_plugin(tmp_path / "ridge.py")
    (frame,) = small_frames()
    noise_var = np.full((2, 8), 0.01)
    noise_var[1, 3] = 2
    with vbl_bs.BaseStation(pus) if pus else nullcontext(vbl_bs) as driver:
        found = driver.estimate([frame.R] * 2, frame.Q, noise_var, frame.groups, algorithm="ridge")
        with pytest.raises(vbl_bs.StationError, match="ridge returned NaN"):
            driver.estimate(frame.R, frame.Q, noise_var[1], frame.groups, algorithm="ridge")
    assert found.estimated.tolist() == [[True] * 8, [False] * 8]
    assert (found.converged.tolist(), kinds(found)) == ([True, False], ["frame-failed"])
    assert not found.H_hat[1].any()
