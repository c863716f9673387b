"""The default quantizer costs no accuracy, and a given one says when it does."""

import numpy as np
import pytest

import vbl_bs
from tests.support.common import inputs, kinds, small_frames
from vbl_bs.estimators.node import Node, Outcome, Step
from vbl_bs.signal.algebra import complex_normal, user_power

BEAMS = np.fft.fft(np.eye(64), norm="ortho")


class Adjoint(Node):
    """With unitary pilots this is least squares, so all that differs from R Q^H is rounding."""

    def step(self):
        return Step(np.ones(len(self.problem.sizes), bool))

    def result(self):
        return Outcome(self.problem.sensing.adjoint(self.problem.Y))


def line_of_sight(snr_db, subbands=1):
    """Users of very different strengths. Only the first subband carries pilots, which are beams."""
    rng = np.random.default_rng(snr_db)
    gain = np.geomspace(1e-6, 1, 4)
    H = complex_normal(rng, (4, subbands, 2, 1)) * np.exp(0.77j * np.arange(64))
    Q = BEAMS * (np.arange(subbands) == 0)[:, None, None]
    R = H @ Q + 10 ** (-snr_db / 20) * complex_normal(rng, H.shape)
    return (R.T * gain).T, Q, gain**2 * 10 ** (-snr_db / 10)


@pytest.mark.parametrize("snr_db", [0, 20, 60, 120])
@pytest.mark.parametrize("subbands", [1, 6])
@pytest.mark.parametrize("known", [True, False])
def test_auto_rounds_far_below_each_users_noise(snr_db, subbands, known):
    vbl_bs.register("adjoint")(Adjoint)
    R, Q, noise_var = line_of_sight(snr_db, subbands)
    frame = vbl_bs.Frame(R, Q, noise_var if known else None, np.arange(4))
    (found,) = vbl_bs.stream([frame], algorithm="adjoint")
    H_hat = found.H_hat[:, 0]
    assert (user_power(H_hat @ BEAMS - R[:, 0]) < noise_var / 25).all()
    assert "bits-limit" not in kinds(found)


def test_auto_spends_a_bit_for_each_six_db_on_both_drivers(station):
    def bits(driver, snr_db):
        (frame,) = small_frames(snr_db=snr_db)
        return driver.estimate(*inputs(frame), algorithm="sbl", max_rounds=1).bits

    assert [bits(vbl_bs, snr_db) for snr_db in (20, 44, 200)] == [8, 12, None]
    assert [bits(station, snr_db) for snr_db in (20, 44, 200)] == [8, 12, None]


@pytest.mark.parametrize(("snr_db", "events"), [(10, []), (50, ["bits-limit"])])
def test_a_given_number_is_kept_and_says_when_it_limits(snr_db, events):
    (frame,) = small_frames(snr_db=snr_db)
    found = vbl_bs.estimate(*inputs(frame), algorithm="sbl", bits="7", max_rounds=1)
    assert (found.bits, kinds(found)) == (7, events)


def test_subbands_without_pilots_do_not_narrow_a_coarse_quantizer():
    vbl_bs.register("as-received")(lambda R, Q, noise_var: R)
    R, Q = complex_normal(np.random.default_rng(0), (4, 8, 2, 64)), np.zeros((8, 64, 64))
    Q[0] = np.eye(64)
    frames = [vbl_bs.Frame(R[:, :n], Q[:n], 0.1, np.arange(4)) for n in (1, 8)]
    alone, comb = vbl_bs.stream(frames, algorithm="as-received", bits=2)
    np.testing.assert_allclose(comb.H_hat[:, :1], alone.H_hat, atol=1e-9)
