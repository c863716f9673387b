"""The accuracy and cost of the rivals: the tables of docs/algorithms.md.

python -m benchmarks.rivals [joint] [clustered] [cost] [--trials N] [--only TEXT]
"""

import argparse
import time
from typing import NamedTuple

import numpy as np

import vbl_bs
from vbl_bs.estimators.bounds import genie_lmmse, oracle_ls
from vbl_bs.signal.algebra import abs2
from vbl_bs.signal.metrics import support_recovery

METHODS = {
    "Oracle LS": oracle_ls,
    "genie LMMSE": genie_lmmse,
    "sbl": {"algorithm": "sbl"},
    "msbl": {"algorithm": "msbl"},
    "msbl, pool=all": {"algorithm": "msbl", "pool": "all"},
    "fb-dsbl": {"algorithm": "fb-dsbl"},
    "fb-dsbl, ring": {"algorithm": "fb-dsbl", "graph": "ring"},
    "cb-dsbl": {"algorithm": "cb-dsbl"},
    "drl1": {"algorithm": "drl1"},
    "dcomp, variant=1": {"algorithm": "dcomp", "variant": 1},
    "dcomp": {"algorithm": "dcomp"},
    "dcsp": {"algorithm": "dcsp"},
    "dcsp, generalized": {"algorithm": "dcsp", "generalized": True},
    "jomp": {"algorithm": "jomp"},
    "weighted-l1": {"algorithm": "weighted-l1"},
    "vem": {"algorithm": "vem"},
    "ag-sbl": {"algorithm": "ag-sbl"},
}


def slides(**source):
    """The setting of the FB-DSBL slides."""
    sizes = {"antennas": 50, "pilots": 15, "common_rows": 5, "users": 10}
    return vbl_bs.Scenario(channel="joint", fresh_pilots=True, **sizes, **source)


def paper(users, common, cluster, own, snr_db):
    """The D-VBL paper's cell, with exactly sparse channels."""
    rows = {"common_rows": common, "cluster_rows": cluster, "user_rows": own}
    return vbl_bs.Scenario(users=users, snr_db=snr_db, leakage=0, fresh_pilots=True, **rows)


JOINT = {
    "real ±1, M = 1": slides(real=True, source="rademacher", user_antennas=1),
    "real Gaussian, M = 1": slides(real=True, user_antennas=1),
    "complex Gaussian, M = 2": slides(user_antennas=2),
}
CLUSTERED = {
    "A, 20 dB": paper(8, 12, 12, 0, 20),
    "A, 10 dB": paper(8, 12, 12, 0, 10),
    "B, 20 dB": paper(20, 14, 6, 4, 20),
    "B, 10 dB": paper(20, 14, 6, 4, 10),
}


class Score(NamedTuple):
    nmse_db: float  # total error over total energy
    exact: float = np.nan  # the share of users with exactly the right support
    rounds: float = np.nan
    message_bytes: float = np.nan
    seconds: float = np.nan  # the median, of CPU


def measure(method, scenario, trials, seed=0):
    """One of ``METHODS`` on unquantized frames. Every method gets the same ones."""
    error = energy = 0.0
    costs = []
    for frame in scenario.frames(trials, seed):
        if callable(METHODS[method]):
            H_hat = METHODS[method](frame, scenario.array)
        else:
            hints = {"sparsity": scenario.sparsity, "common_sparsity": scenario.common_rows}
            start = time.process_time()
            (est,) = vbl_bs.stream(
                [frame], array=scenario.array, bits=None, **hints, **METHODS[method]
            )
            seconds, H_hat = time.process_time() - start, est.H_hat
            exact = support_recovery(est.support, frame.support).exact
            costs.append((exact, est.rounds, est.message_bytes, seconds))
        error += abs2(H_hat - frame.H).sum()
        energy += abs2(frame.H).sum()
    summary = (*np.mean(costs, axis=0)[:3], np.median(costs, axis=0)[3]) if costs else ()
    return Score(10 * np.log10(error / energy), *summary)


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def accuracy(scenarios, methods, trials):
    show("method", *scenarios)
    show(*["---"] * (1 + len(scenarios)))
    for method in methods:
        scores = [measure(method, scenario, trials) for scenario in scenarios.values()]
        shares = [
            f" ({s.exact:.0%})" if scenarios is JOINT and s.exact >= 0 else "" for s in scores
        ]
        show(method, *(f"{s.nmse_db:.1f}{share}" for s, share in zip(scores, shares, strict=True)))


def cost(methods, trials):
    scenarios = JOINT["real ±1, M = 1"], CLUSTERED["B, 20 dB"]
    show("method", *(f"{n}: {c}" for n in ("slides", "B") for c in ("rounds", "bytes", "ms")))
    show(*["---"] * 7)
    for method in (method for method in methods if not callable(METHODS[method])):
        scores = [measure(method, scenario, trials) for scenario in scenarios]
        figures = [(s.rounds, s.message_bytes, 1e3 * s.seconds) for s in scores]
        show(method, *(f"{figure:,.0f}" for figure in np.ravel(figures)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["joint", "clustered", "cost"])
    parser.add_argument("--trials", type=int)
    parser.add_argument("--only", default="", help="the methods whose names hold this text")
    given = parser.parse_args()
    methods = [method for method in METHODS if given.only in method]
    tables = {
        "joint": lambda: accuracy(JOINT, methods, given.trials or 200),
        "clustered": lambda: accuracy(CLUSTERED, methods, given.trials or 20),
        "cost": lambda: cost(methods, given.trials or 20),
    }
    for table in given.tables:
        tables[table]()
        print()


if __name__ == "__main__":
    main()
