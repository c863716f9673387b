import numpy as np
import pytest

from tests.support.common import small_frames
from vbl_bs import InputError, Scenario
from vbl_bs.signal.algebra import abs2

JOINT = {"channel": "joint", "antennas": 50, "pilots": 15, "common_rows": 5, "users": 10}


def angular(H):
    """|X|^2 summed over a user's antennas, from eq. 3."""
    return abs2(np.fft.fft(H, norm="ortho")).sum(axis=-2)


@pytest.mark.parametrize("channel", ["sparse", "multipath", "iid"])
@pytest.mark.parametrize("pilot_kind", ["rademacher", "qpsk", "random-phase", "ports", "dft"])
def test_channels_and_pilots_have_unit_power_and_the_noise_gives_the_snr(channel, pilot_kind):
    frames = small_frames(30, channel=channel, pilot_kind=pilot_kind, snr_db=10)
    assert np.mean([abs2(f.H) for f in frames]) == pytest.approx(1, rel=0.1)
    assert abs2(frames[0].Q).sum(axis=0) == pytest.approx(1)
    assert np.mean([abs2(f.R - f.H @ f.Q) for f in frames]) == pytest.approx(0.1, rel=0.05)
    assert frames[0].noise_var == pytest.approx(0.1)


def test_the_papers_channel_has_three_levels_of_disjoint_rows():
    frame = Scenario().frame()
    assert np.bincount(frame.support.sum(axis=0))[[20, 5, 1]].tolist() == [14, 4 * 6, 20 * 4]
    assert angular(frame.H)[~frame.support].max() <= 2 * 0.01**2
    Phi = frame.Q.conj().T @ np.fft.fft(np.eye(256), norm="ortho")
    np.testing.assert_allclose(Phi**2, 1 / 256, atol=1e-12)


def test_any_frame_can_be_drawn_alone_and_seeds_differ():
    scenario = Scenario(fresh_pilots=True, support_frames=2)
    *_, last = scenario.frames(4, seed=3)
    np.testing.assert_array_equal(scenario.frame(3, 3).R, last.R)
    assert (scenario.frame(4, 3).R != last.R).all()


def test_other_pilots_and_noise_leave_the_channel_as_it_was():
    np.testing.assert_array_equal(Scenario().frame().H, Scenario(pilots=30, snr_db=0).frame().H)


def test_supports_stay_for_so_many_frames_while_gains_do_not():
    a, b, c = small_frames(3, support_frames=2)
    assert (a.support == b.support).all()
    assert (b.support != c.support).any()
    assert (a.H != b.H).all()


@pytest.mark.parametrize(("mode", "shape"), [("same", (64, 20)), ("different", (3, 64, 20))])
def test_subbands_share_a_support_and_may_have_their_own_pilots(mode, shape):
    (frame,) = small_frames(subbands=3, subband_pilots=mode, leakage=0, noise_var=0)
    assert frame.Q.shape == shape
    np.testing.assert_allclose(frame.R, frame.H @ frame.Q, atol=1e-12)
    assert ((angular(frame.H) > 1e-12) == frame.support[:, None]).all()


def test_single_ports_and_dft_beams_are_orthogonal_and_sparse_where_they_should_be():
    (ports,), (beams,) = (small_frames(pilot_kind=k, array="upa:8x4x2") for k in ("ports", "dft"))
    for Q in (
        ports.Q,
        np.fft.ifft2(beams.Q.T.reshape(20, 2, 8, 4), norm="ortho").reshape(20, 64).T,
    ):
        assert (abs(Q) > 1e-9).sum() == 20
        np.testing.assert_allclose(Q.conj().T @ Q, np.eye(20), atol=1e-12)


def test_a_comb_leaves_subbands_unsounded_and_scrambling_turns_whole_beams():
    (frame,) = small_frames(subbands=5, subband_pilots="scrambled", comb=2, pilot_kind="qpsk")
    assert frame.Q.any(axis=(1, 2)).tolist() == [True, False, True, False, True]
    assert frame.noise_var == pytest.approx(0.01)
    symbols = np.round(frame.Q[2] / frame.Q[0], 9)
    assert (symbols == symbols[0]).all()
    assert set(symbols[0]) == {1, 1j, -1, -1j}


def test_one_multipath_ray_is_a_plane_wave_between_the_dft_directions():
    paths = {"common_paths": 1, "cluster_paths": 0, "user_paths": 0, "spread_deg": 0}
    (frame,) = small_frames(channel="multipath", array="upa:8x4x2", subbands=3, **paths)
    panel = frame.H.reshape(8, 3, 2, 2, 8, 4)
    for axis in (1, 4, 5):
        along = np.moveaxis(panel, axis, 0)
        step = along[1:] / along[:-1]
        np.testing.assert_allclose(step, step.flat[0] / abs(step.flat[0]))
        assert abs(step.flat[0] ** len(along) - 1) > 1e-3


def test_multipath_users_of_a_cluster_see_the_same_directions():
    frames = Scenario(channel="multipath", support_frames=0).frames(10)
    likeness = np.corrcoef(sum(angular(frame.H) for frame in frames))
    groups = Scenario().groups
    together = groups[:, None] == groups
    assert likeness[together & ~np.eye(20, dtype=bool)].mean() > likeness[~together].mean() + 0.2


def test_the_slides_setting():
    frame = Scenario(**JOINT, user_antennas=1, real=True, source="rademacher").frame()
    assert (frame.Q.shape, frame.R.dtype) == ((10, 1, 50, 15), float)
    np.testing.assert_allclose(np.linalg.norm(frame.Q, axis=-1), 1)
    assert (abs(frame.H[:, 0]) == frame.support[0]).all()
    assert frame.noise_var == pytest.approx(5 / 15 / 100)
    assert frame.groups.tolist() == list(range(10))


def test_values_as_people_type_them_mean_the_same():
    assert Scenario(users=np.int64(20), antennas=256.0, snr_db=20, channel="Sparse") == Scenario()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"users": 2.5}, "users = 2.5"),
        ({"snr_db": float("nan")}, "snr_db"),
        ({"user_rows": -1}, "user_rows"),
        ({"pilots": 0}, "0 pilots"),
        ({"channel": "multi-path"}, "did you mean 'multipath'"),
        ({"pilot_kind": "zadoff"}, "qpsk"),
        ({"speed_kmh": 3}, "needs rays"),
        ({"real": True}, "joint"),
        ({"channel": "multipath", "array": "none"}, "needs an array"),
        ({**JOINT, "common_rows": 51}, "common_rows is 51"),
    ],
)
def test_an_impossible_scenario_is_refused_when_it_is_made(changes, cause):
    with pytest.raises(InputError, match=cause):
        Scenario(**changes)
