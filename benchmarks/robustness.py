"""dvbl-plus against three textbook estimators, over random scenarios.

    python -m benchmarks.robustness [--scenarios 300] [--frames 5] [--seed 0] [--work 6e6]

dvbl-plus has its default quantizer, and the others see unquantized samples. It lists the scenarios
in which dvbl-plus is over 0.5 dB behind the best. It fails if they are over 5% of all, or if flat
LMMSE is that far ahead in any. Scenarios larger than --work are redrawn, to bound the time of SBL.
"""

import argparse
import sys

import numpy as np
from threadpoolctl import threadpool_limits

import vbl_bs
from benchmarks import channels, textbook

BASELINES = (textbook.flat_lmmse, textbook.per_user_sbl, textbook.per_cluster_sbl)
ALLOWED_DB = 0.5


def draw(seed, number, frames, work):
    rng = np.random.default_rng([seed, number])
    scenario = channels.draw_scenario(rng, work)
    return scenario, [channels.draw_frame(rng, scenario) for _ in range(frames)]


def dvbl_plus(frame, **settings):
    given = vbl_bs.Frame(frame.R, frame.Q, frame.noise_var, frame.groups)
    return next(vbl_bs.stream([given], array=frame.array, **settings)).H_hat


def excess_db(frames):
    """The NMSE of dvbl-plus over that of flat LMMSE, and over that of the best baseline."""
    ours, *theirs = (channels.nmse_db(frames, map(f, frames)) for f in (dvbl_plus, *BASELINES))
    return ours - theirs[0], ours - np.nanmin(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenarios", type=int, default=300)
    parser.add_argument("--frames", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=float, default=6e6)
    args = parser.parse_args()

    by_kind = {kind: [] for kind in channels.KINDS}
    for number in range(args.scenarios):
        scenario, frames = draw(args.seed, number, args.frames, args.work)
        by_kind[scenario.kind].append(excess := excess_db(frames))
        if not excess[1] <= ALLOWED_DB:
            print(f"{number}: {excess[1]:+.1f} dB, flat {excess[0]:+.1f}, {scenario}", flush=True)

    print("| channel | scenarios | median dB | best dB | worst dB |\n|---|---|---|---|---|")
    for kind, values in by_kind.items():
        if values:
            figures = (f"{f([best for _, best in values]):+.1f}" for f in (np.median, min, max))
            print(f"| {kind} | {len(values)} | {' | '.join(figures)} |")
    excesses = np.array([excess for values in by_kind.values() for excess in values])
    flat, best = np.sum(~(excesses <= ALLOWED_DB), axis=0)
    print(f"over {ALLOWED_DB} dB behind: the best in {best}, and flat LMMSE in {flat}")
    return bool(flat or best > 0.05 * args.scenarios)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
