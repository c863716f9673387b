"""dvbl-plus in the corners: few pilots, faint signals, unknown noise and extreme SNR."""

import numpy as np
import pytest

import vbl_bs
from benchmarks import channels, robustness, textbook
from benchmarks.channels import Scenario, nmse_db
from tests.support.common import inputs


def draw(scenario, count):
    rng = np.random.default_rng(1)
    return [channels.draw_frame(rng, scenario) for _ in range(count)]


def ours(frames, **settings):
    estimates = [vbl_bs.estimate(*inputs(f), bits=None, **settings) for f in frames]
    return nmse_db(frames, [estimate.H_hat for estimate in estimates])


def theirs(frames, *rivals):
    return min(nmse_db(frames, map(rival, frames)) for rival in rivals)


def best_sbl(frames):
    return theirs(frames, textbook.per_user_sbl, textbook.per_cluster_sbl)


def excess_db(frames):
    return ours(frames) - theirs(frames, *robustness.BASELINES)


# A scenario's fields: kind, users, clusters, antennas, rx, pilots, SNR, counts, spread, leakage,
# the kind of pilots, and whether the groups are wrong.
CORNERS = {
    "pilots that confuse rows": Scenario("rows", 8, 1, 31, 1, 6, 21, (1, 1, 1), 8, 0.01, "binary"),
    "three pilots": Scenario("rows", 5, 5, 21, 1, 3, 48, (0, 0, 2), 0, 0, "binary"),
    "two shared rows from three pilots": Scenario(
        "rows", 22, 4, 26, 3, 3, 51, (2, 0, 0), 4, 0, "phase", True
    ),
    "users at the edge of recovery": Scenario(
        "rows", 14, 2, 39, 2, 14, 52, (0, 0, 10), 0, 0.01, "binary"
    ),
    "rows of many strengths": Scenario(
        "compressible", 18, 2, 65, 3, 15, 51, (4, 0, 0), 0, 0, "orthogonal"
    ),
    "a weak shared row": Scenario("rows", 13, 1, 34, 3, 17, 34, (4, 9, 0), 8, 0.01, "gaussian"),
    "short blocks and spare pilots": Scenario(
        "blocks", 30, 8, 39, 1, 40, 38, (0, 0, 3), 8, 0, "orthogonal"
    ),
    "one path from three pilots": Scenario(
        "paths", 39, 8, 19, 3, 3, 44, (0, 1, 0), 4, 0, "phase", True
    ),
    "a row that two pilots hardly reach": Scenario(
        "rows", 19, 4, 21, 3, 2, 23, (1, 0, 0), 0, 0, "phase", True
    ),
    "a path": Scenario("paths", 7, 2, 17, 3, 2, 25, (0, 0, 1), 0, 0),
    "a lump": Scenario("lumps", 5, 4, 17, 4, 2, 25, (1, 0, 0), 4, 0),
    "a path for each user": Scenario("paths", 9, 1, 18, 4, 2, 54, (0, 0, 1), 0, 0.01, "gaussian"),
    "rows that add up to another": Scenario(
        "rows", 18, 2, 34, 4, 9, 29, (2, 2, 0), 8, 0.01, "binary", True
    ),
    "lone users with nothing sparse": Scenario(
        "iid", 4, 4, 23, 1, 18, 47, (2, 3, 0), 0, 0.01, "orthogonal"
    ),
}


WRONG_ROWS = pytest.mark.xfail(strict=True, reason="rows that the pilots cannot tell apart")
BEHIND = ["rows that add up to another"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[WRONG_ROWS] * (n in BEHIND)) for n in CORNERS]
)
def test_it_keeps_up_with_the_best_textbook_estimator(name):
    assert excess_db(draw(CORNERS[name], 10)) < robustness.ALLOWED_DB


def test_one_row_is_found_from_two_pilots():
    assert ours(draw(Scenario("rows", 8, 8, 16, 4, 2, 58, (0, 0, 1), 0, 0), 3)) < -40


def test_a_lone_path_is_found_between_the_rows_from_three_pilots():
    frames = draw(Scenario("paths", 8, 2, 24, 2, 3, 40, (0, 0, 1)), 3)
    assert ours(frames) < -15 < best_sbl(frames)


@pytest.mark.xfail(strict=True, reason="priors that hear no other cluster keep some weight")
def test_clusters_do_not_confirm_each_others_guess_between_two_similar_rows():
    frames = draw(Scenario("blocks", 6, 4, 19, 1, 2, 35, (1, 0, 0), 0, 0), 10)
    assert ours(frames) < best_sbl(frames) - 5


@pytest.mark.xfail(strict=True, reason="the vote on one path gains only about 1 dB")
def test_clusters_with_two_samples_each_choose_their_model_together():
    frames = draw(Scenario("rows", 15, 15, 20, 1, 2, 32, (0, 0, 1)), 5)
    assert ours(frames) < ours(frames, exchange=False) - 2


def test_with_spare_pilots_at_high_snr_lumps_gain_on_least_squares():
    frames = draw(Scenario("lumps", 8, 4, 204, 1, 338, 55, (1, 2, 2), 8, 0.01, "gaussian"), 3)
    assert ours(frames) < theirs(frames, textbook.flat_lmmse) - 3


def test_a_tree_that_starts_behind_on_blocks_of_rows_is_given_time():
    frames = draw(Scenario("blocks", 16, 2, 268, 1, 27, 56, (15, 4, 0), 4, 0.01, "gaussian"), 7)
    assert ours(frames) < theirs(frames, textbook.genie) + 2


@pytest.mark.xfail(strict=True, reason="it misses this bound by under 0.1 dB")
def test_a_tree_is_not_dropped_while_its_lowest_level_overshoots():
    frames = draw(Scenario("blocks", 7, 2, 250, 1, 34, 49, (4, 1, 0), 4, 0.01, "binary"), 4)
    assert excess_db(frames) < robustness.ALLOWED_DB


def test_a_crowded_tree_that_is_doing_well_is_not_restarted():
    assert (
        excess_db(draw(Scenario("compressible", 12, 2, 32, 2, 36, 38, (0, 5, 3), 0, 0), 4)) < -0.5
    )


def test_at_high_snr_it_waits_for_the_lowest_level_to_reach_the_noise():
    frames = draw(Scenario("rows", 7, 4, 24, 4, 41, 60, (2, 5, 1), 8, 0), 5)
    assert ours(frames) < theirs(frames, textbook.genie) + 0.5


@pytest.mark.xfail(strict=True, reason="it misses this bound by under 0.1 dB")
def test_a_faint_channel_is_not_left_after_its_first_small_steps():
    frames = draw(Scenario("rows", 4, 1, 255, 4, 265, -10, (14, 5, 7), 8, 0.01, "phase", True), 3)
    assert ours(frames) < theirs(frames, textbook.genie) + 2


def optimism_db(frames, estimates):
    """By how much ``error_var`` understates the error."""
    errors = [np.mean(abs(e.H_hat - f.H) ** 2) for f, e in zip(frames, estimates, strict=True)]
    return 10 * np.log10(np.mean(errors) / np.mean([e.error_var for e in estimates]))


def without_noise_var(frames):
    return [vbl_bs.estimate(f.R, f.Q, groups=f.groups, bits=None) for f in frames]


@pytest.mark.filterwarnings("ignore:.*cannot tell noise")
@pytest.mark.parametrize("kind", ["iid", "lumps", "rows", "compressible"])
def test_with_every_port_sounded_error_var_covers_the_doubt_about_the_noise(kind):
    frames = draw(Scenario(kind, 8, 4, 16, 2, 16, 15, (1, 1, 1), pilot_kind="orthogonal"), 2)
    assert optimism_db(frames, without_noise_var(frames)) < 3


@pytest.mark.filterwarnings("ignore:.*cannot tell noise")
@pytest.mark.parametrize("kind", ["iid", "lumps", "rows", "compressible"])
def test_a_learned_noise_of_next_to_nothing_is_as_good_as_flat_lmmse(kind):
    frames = draw(Scenario(kind, 8, 4, 16, 2, 16, 100, (1, 1, 1)), 2)
    found = nmse_db(frames, [estimate.H_hat for estimate in without_noise_var(frames)])
    assert found < theirs(frames, textbook.flat_lmmse) + 1.5


@pytest.mark.parametrize(("rx", "snr_db"), [(1, 10), (1, 20), (4, 10), (4, 20)])
def test_error_var_is_within_three_db_for_one_row_from_two_pilots(rx, snr_db):
    frames = draw(Scenario("rows", 24, 24, 16, rx, 2, snr_db, (0, 0, 1), 0, 0), 2)
    assert abs(optimism_db(frames, [vbl_bs.estimate(*inputs(f)) for f in frames])) < 3


@pytest.mark.parametrize(("kind", "pilots"), [("lumps", 8), ("rows", 32), ("paths", 3)])
def test_at_minus_twenty_db_it_is_no_worse_than_zero(kind, pilots):
    assert ours(draw(Scenario(kind, 40, 20, 32, 2, pilots, -20, (0, 0, 3)), 1)) < 0.1


def test_rows_that_the_pilots_miss_are_not_fitted_to_rounding_errors():
    frames = draw(Scenario("rows", 21, 1, 132, 2, 14, 53, (0, 1, 4), 8, 0, "beams", True), 5)
    assert nmse_db(frames, map(robustness.dvbl_plus, frames)) < 0
