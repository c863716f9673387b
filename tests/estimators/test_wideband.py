"""dvbl-plus on 5G-sized channels: a panel, many subbands, and a few pilots on each."""

from functools import cache
from importlib.resources import files

import numpy as np
import pytest

import vbl_bs
from benchmarks import channels, textbook
from benchmarks.channels import Scenario, gaussian, nmse_db
from benchmarks.robustness import dvbl_plus
from tests.support.common import apart_db

BAND = Scenario(antennas=64, panel=(2, 4), subbands=26, pilots=6, pattern="different")


@cache
def uma():
    """(5, 26, 2, 64): one hotspot of the sample's rays, on blocks 360 kHz apart."""
    rays = {
        k: v[0, :5]
        for k, v in np.load(files("vbl_bs") / "samples" / "uma-rays.npz").items()
        if v.ndim > 2
    }
    across, up = np.sin(rays["zenith"]) * np.sin(rays["azimuth"]), np.cos(rays["zenith"])
    sides = [np.exp(1j * np.pi * x[..., None] * np.arange(n)) for x, n in ((across, 8), (-up, 4))]
    band = np.exp(-2j * np.pi * rays["delay"][..., None] * 360e3 * np.arange(26))
    return np.einsum("kjmp,kjc,kjr,kjs->ksmpcr", rays["gain"], *sides, band, optimize=True).reshape(
        5, 26, 2, 64
    )


def sounded(H, snr_db=20, **changes):
    rng = np.random.default_rng(0)
    Q = channels.band_of_pilots(rng, Scenario(**vars(BAND) | changes))
    return channels.sound(rng, H, Q, snr_db, np.zeros(len(H)), grid=BAND.grid)


def error_db(frame, estimator=dvbl_plus, **settings):
    return nmse_db([frame], [estimator(frame, **settings)])


@cache
def usual_db():
    return error_db(sounded(uma()))


@pytest.mark.parametrize(
    ("changes", "gain"),
    [
        ({}, 9),
        ({"pilot_kind": "ports"}, 9),
        ({"pilot_kind": "beams"}, 3),
        ({"pattern": "same", "pilots": 16}, 3),
        ({"pattern": "scrambled", "pilots": 16}, 3),
        ({"pattern": "comb", "pilots": 12}, 6),
        ({"pattern": "guard"}, 4),
    ],
    ids=str,
)
def test_with_any_pilots_it_is_far_ahead_of_sbl_and_knows_its_error(changes, gain):
    f = sounded(uma(), **changes)
    (estimate,) = vbl_bs.stream([vbl_bs.Frame(f.R, f.Q, f.noise_var, f.groups)], array=f.array)
    assert nmse_db([f], [estimate.H_hat]) < error_db(f, textbook.per_cluster_sbl) - gain
    error = np.mean(abs(estimate.H_hat - f.H) ** 2, (1, 2, 3))
    aliased = changes.get("pattern") == "comb"  # these users have paths beyond the comb's reach
    assert aliased or abs(10 * np.log10(np.median(estimate.error_var / error))) < 3


@pytest.mark.parametrize("turns", [-0.06, 0.087, 0.4])
def test_a_timing_offset_costs_under_one_db(turns):
    moved = uma() * np.exp(-2j * np.pi * turns * np.arange(26))[:, None, None]
    assert error_db(sounded(moved)) < usual_db() + 1


@pytest.mark.parametrize("changes", [{}, {"pattern": "comb", "pilots": 12}], ids=["all", "comb"])
def test_so_does_the_other_sign_of_delay(changes):
    assert error_db(sounded(uma()[:, ::-1], **changes)) < error_db(sounded(uma(), **changes)) + 1


@pytest.mark.parametrize("turns", [-0.06, 0.04])
def test_a_comb_bears_an_early_or_late_timing(turns):
    comb, moved = {"pattern": "comb", "pilots": 12}, np.exp(-2j * np.pi * turns * np.arange(26))
    short = uma()[[1, 4]]  # these have no paths beyond the comb's reach
    assert (
        error_db(sounded(short * moved[:, None, None], **comb))
        < error_db(sounded(short, **comb)) + 1
    )


def test_a_lone_user_with_late_paths_gets_their_aliases_right():
    late = uma()[1:2] * np.exp(-2j * np.pi * 0.2 * np.arange(26))[:, None, None]
    assert error_db(sounded((uma()[4:] + late) / 2**0.5, pattern="comb", pilots=12)) < -8


def test_a_comb_takes_the_alias_nearest_to_zero_delay():
    late = uma() * np.exp(-2j * np.pi * 0.087 * np.arange(26))[:, None, None]
    assert error_db(sounded(late, pattern="comb", pilots=12)) < -7


def test_an_unknown_noise_level_costs_under_one_db():
    assert error_db(sounded(uma()), learn_noise=True) < usual_db() + 1


@pytest.mark.parametrize(("bits", "most"), [(1, -5), (2, -9), (4, -14)])
def test_coarse_quantizers_work(bits, most):
    assert error_db(sounded(uma()), bits=bits) < most


def test_a_band_too_wide_for_one_piece_gains_from_its_pilots():
    assert error_db(sounded(uma()[:2], pilots=24)) < error_db(sounded(uma()[:2])) - 3


@pytest.mark.parametrize("kind", ["iid", "uncalibrated", "near copies"])
def test_without_angles_it_does_as_well_as_flat_lmmse(kind):
    rng = np.random.default_rng(1)
    H = {
        "iid": gaussian(rng, 5, 26, 2, 64),
        "uncalibrated": uma() * np.exp(2j * np.pi * rng.random(64)),
        "near copies": gaussian(rng, 5, 1, 1, 64) * np.exp(-0.01j * np.arange(26))[:, None, None],
    }[kind]
    frame = sounded(H, pattern="different" if kind == "uncalibrated" else "same", pilots=12)
    assert error_db(frame) < error_db(frame, textbook.flat_lmmse) + 0.3


def test_an_uplink_estimate_helps_with_one_pilot():
    f = sounded(uma(), pilots=1)
    uplink = uma() + 0.3 * gaussian(np.random.default_rng(2), *f.H.shape)
    assert error_db(f, uplink=uplink) < error_db(f) - 0.5


@pytest.mark.parametrize("mistake", [np.conj, np.zeros_like, lambda H: H[:, 0].conj()])
def test_a_wrong_uplink_does_little_harm(mistake):
    f = sounded(uma(), pilots=1)
    assert error_db(f, uplink=mistake(uma())) < error_db(f) + 0.5


def test_the_drivers_agree(station):
    f = sounded(uma())
    frames = [vbl_bs.Frame(f.R, f.Q, f.noise_var, [0, 0, 1, 1, 2])]
    apart, together = (next(driver.stream(frames, array=f.array)) for driver in (station, vbl_bs))
    assert apart_db(apart, together) < -40
