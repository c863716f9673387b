"""dvbl-plus against the best textbook estimator, over random scenarios.

    python -m benchmarks.robustness [--scenarios 300] [--frames 10] [--seed 0] [--work 1e8]

All get the same unquantized samples. It lists the scenarios in which dvbl-plus is more than
0.5 dB behind, and then fails. It takes about 20 minutes on one core, most of them on the largest
scenarios: --work redraws those in which K N min(T, N)^2 is greater.
"""

import argparse
import sys

import numpy as np
from threadpoolctl import threadpool_limits

import vbl_bs
from benchmarks import channels, textbook

RIVALS = (textbook.per_user_sbl, textbook.per_cluster_sbl, textbook.flat_lmmse)
ALLOWED_DB = 0.5


def draw(seed, number, frames, work=np.inf):
    rng = np.random.default_rng([seed, number])
    scenario = channels.draw_scenario(rng, work)
    return scenario, [channels.draw_frame(rng, scenario) for _ in range(frames)]


def excess_db(frames):
    """The NMSE of dvbl-plus over that of the best rival."""
    ours = [vbl_bs.estimate(f.R, f.Q, f.noise_var, f.groups, bits=None).H_hat for f in frames]
    best = min(channels.nmse_db(frames, map(rival, frames)) for rival in RIVALS)
    return channels.nmse_db(frames, ours) - best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenarios", type=int, default=300)
    parser.add_argument("--frames", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=float, default=np.inf)
    args = parser.parse_args()

    by_kind, behind = {kind: [] for kind in channels.KINDS}, 0
    for number in range(args.scenarios):
        scenario, frames = draw(args.seed, number, args.frames, args.work)
        by_kind[scenario.kind].append(excess := excess_db(frames))
        if not excess <= ALLOWED_DB:
            behind += 1
            print(f"{number}: {excess:+.1f} dB in {scenario}", flush=True)

    print("| channel | scenarios | median dB | best dB | worst dB |\n|---|---|---|---|---|")
    for kind, values in by_kind.items():
        if values:
            figures = " | ".join(f"{f(values):+.1f}" for f in (np.median, min, max))
            print(f"| {kind} | {len(values)} | {figures} |")
    print(f"{behind} of {args.scenarios} are more than {ALLOWED_DB} dB behind")
    return bool(behind)


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
