import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm

import vbl_bs
from vbl_bs.signal import quantizer


def distortion(step, bits):
    """The exact mean square error on a unit Gaussian."""
    lower = step * np.arange(2 ** (bits - 1))
    level = lower + step / 2
    nodes, weights = np.polynomial.legendre.leggauss(20)
    offsets = nodes * step / 2
    inner = (norm.pdf(level[:-1, None] + offsets) * offsets**2 @ weights).sum() * step / 2
    outer, _ = quad(lambda x: (x - level[-1]) ** 2 * norm.pdf(x), lower[-1], 40, epsabs=1e-16)
    return 2 * (inner + outer)


@pytest.mark.parametrize("bits", range(1, 17))
def test_each_step_has_the_least_error(bits):
    step = quantizer.GAUSSIAN_STEPS[bits - 1]
    assert distortion(step, bits) < min(distortion(step * f, bits) for f in (0.999, 1.001))


@given(st.integers(1, 16), st.integers(0, 999))
def test_a_sample_lies_in_its_cell(bits, seed):
    samples = 3 * np.random.default_rng(seed).standard_normal(200)
    step = quantizer.GAUSSIAN_STEPS[bits - 1]
    lower, upper = quantizer.cell_edges(quantizer.quantize(samples, step, bits), step, bits)
    assert ((lower <= samples) & (samples <= upper)).all()


@given(st.integers(1, 16), st.integers(1, 70), st.integers(0, 999))
def test_codes_survive_packing_at_their_own_width(bits, count, seed):
    codes = np.random.default_rng(seed).integers(2**bits, size=(3, count), dtype=np.uint16)
    packed = quantizer.pack_codes(codes, bits)
    assert packed.nbytes == 3 * -(-count * bits // 8)
    np.testing.assert_array_equal(quantizer.unpack_codes(packed, count, bits), codes)


@pytest.mark.parametrize("bits", [4, 7, 12])
def test_only_heavy_tails_widen_the_step_and_then_their_peaks_survive(bits):
    samples = np.random.default_rng(0).standard_normal((20, 256))
    samples[10:, 16:] *= 0.05
    samples /= samples.std(axis=1, keepdims=True)
    steps = quantizer.fit_steps(samples, bits)
    assert (steps[:10] == quantizer.GAUSSIAN_STEPS[bits - 1]).all()
    errors = quantizer.levels(quantizer.quantize(samples, steps, bits), steps, bits) - samples
    covering = 2 * abs(samples).max(axis=1) / (2**bits - 1)
    assert (np.mean(errors**2, axis=1) < covering**2 / 4)[10:].all()


def test_each_further_bit_costs_one_bit_a_sample_on_the_wire():
    frame = vbl_bs.Scenario().frame(0, 0)
    size = {
        bits: vbl_bs.estimate(
            frame.R, frame.Q, 0.01, frame.groups, algorithm="sbl", bits=bits, max_rounds=1
        ).observation_bytes
        for bits in (6, 7)
    }
    samples = 2 * frame.R.size
    assert size[7] - size[6] == samples / 8
    assert size[7] - 7 * samples / 8 <= 20 * 24 + 4 * 24  # three numbers a user, and the headers


CELLS = [(-0.3, 0.1), (1, 1.0001), (-50, 50), (5, 6), (38, 38.5), (300, 301), (1e4, 1e4 + 1)]
CELLS += [(-3, np.inf), (0, np.inf), (40, np.inf), (1e5, np.inf), (-60, np.inf)]


@pytest.mark.parametrize(("lower", "upper"), CELLS)
@pytest.mark.parametrize("side", [1, -1])
def test_truncated_mean_matches_integration_far_into_the_tails(lower, upper, side):
    peak = np.clip(0, lower, upper)
    reach = 40 / max(abs(peak), 1)
    limits = max(lower - peak, -reach), min(upper - peak, reach)
    mass, moment = (
        quad(lambda t, p=p: t**p * np.exp(-t * (t / 2 + peak)), *limits, points=[0])[0]
        for p in (0, 1)
    )
    mean, deviation = 0.7, 0.2
    edges = np.sort(mean + deviation * side * np.array([[lower], [upper]]), axis=0)
    found = quantizer.truncated_mean(np.array([mean]), np.array([deviation]), *edges)
    assert side * (found[0] - mean) / deviation == pytest.approx(peak + moment / mass, abs=1e-9)
