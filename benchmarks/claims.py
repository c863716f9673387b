"""The evidence for each claim of the two sources: the tables of docs/reproduction.md.

python -m benchmarks.claims [FIGURE...] [--trials N]

It runs only those points of each figure that its claims need. A claim's words and its verdict
come from the figure's config, and the function of that figure says what was measured.
"""

import argparse
from itertools import product

import numpy as np

from vbl_bs import BaseStation
from vbl_bs.files.paths import CONFIGS
from vbl_bs.lab.cases import expand
from vbl_bs.lab.drawing.lines import crossing
from vbl_bs.lab.intervals import compare, summarise
from vbl_bs.lab.metrics import METRICS
from vbl_bs.lab.study import Study, as_list
from vbl_bs.lab.trial import Trial

SNRS = [0, 10, 20, 30]
AT_SNRS = "At SNRs of 0, 10, 20 and 30 dB"
DATA_SNRS = list(range(-10, 55, 5))
DECENTRALIZED = ["CB-DSBL", "FB-DSBL", "DRL-1", "DCOMP", "DCSP"]


def listed(values, form="z.1f"):
    """As in "1.0, 2.0 and 3.0"."""
    *first, last = (format(value, form) for value in values)
    return " and ".join(filter(None, (", ".join(first), last)))


def _rounded_up(width):
    return f"{np.ceil(10 * width) / 10:.1f}"


class Figure:
    """A shipped sweep, of which a case is run when it is first asked for.

    A list of curves, or of a setting's values, gives a list of results.
    """

    def __init__(self, name, trials):
        (path,) = CONFIGS.glob(f"*/{name}.toml")
        self.study, self.trials = Study.load(path), trials
        self.cases = expand(self.study)
        self.scores = {}  # by a case's key and a trial's number

    def means(self, curves, metric="nmse_db", **point):
        scale = METRICS[metric].scale
        return [summarise(series, scale).mean for series in self._series(curves, metric, point)]

    def say(self, curves, metric="nmse_db", form="z.1f", **point):
        return listed(self.means(curves, metric, **point), form)

    def gaps(self, curves, baseline, metric="nmse_db", where=None, **point):
        """The excess over ``baseline`` on the same draws, with the widest 95% interval.

        ``where`` has the settings in which the baseline's point differs.
        """
        scale = METRICS[metric].scale
        theirs = self._series(baseline, metric, point | (where or {}))
        pairs = zip(*np.broadcast_arrays(self._series(curves, metric, point), theirs), strict=True)
        mean, _, high, _ = np.transpose([compare(*pair, scale) for pair in pairs])
        if scale == "db":
            return f"{listed(mean, '+z.1f')} dB (± {_rounded_up(max(high - mean))})"
        return f"{listed(100 * (mean - 1), '+z.1f')}% (± {_rounded_up(100 * max(high - mean))})"

    def _series(self, curves, metric, point):
        found = []
        for label, *values in product(*map(as_list, (curves, *point.values()))):
            wanted = dict(zip(point, values, strict=True)).items()
            (case,) = (c for c in self.cases if c.label == label and wanted <= c.point.items())
            if missing := [n for n in range(self.trials) if (case.key, n) not in self.scores]:
                self._run(case, missing)
            found.append([self.scores[case.key, n][metric] for n in range(self.trials)])
        return found

    def _run(self, case, numbers):
        # Cases that differ only in how they are scored share one estimate.
        sharing = [other for other in self.cases if other.config == case.config]
        trials = [Trial(number, sharing, self.study.measured) for number in numbers]
        if case.on_station:
            with BaseStation(case.config.station.pus) as station:
                runs = [trial.run(station) for trial in trials]
        else:
            runs = [trial.run() for trial in trials]
        self.scores |= {(r.key, r.trial): r.scores for records in runs for r in records}


def quantization(f):
    loss = f.gaps("D-VBL", "D-VBL", where={"bits": 16}, bits=7, snr_db=[20, 30])
    yield f"At SNRs of 20 and 30 dB, 7 bits against 16: {loss}"
    two, three = (f.say("D-VBL", bits=bits, snr_db=[10, 20, 30]) for bits in (2, 3))
    yield f"At SNRs of 10, 20 and 30 dB, the NMSE is {two} dB with 2 bits, and {three} dB with 3"


def decentralized_rivals(f):
    def against(curve, name=None):
        return f"{AT_SNRS}, D-VBL against {name or curve}: {f.gaps('D-VBL', curve, snr_db=SNRS)}"

    yield against("Oracle LS")
    low = f.say(["Oracle LS", "M-SBL", "Genie LMMSE"], snr_db=0)
    yield f"At an SNR of 0 dB, Oracle LS, M-SBL and genie LMMSE have an NMSE of {low} dB"
    yield against("FB-DSBL")
    gaps = f.gaps("D-VBL", "M-SBL", snr_db=[0, 10, 15, 30])
    yield f"At SNRs of 0, 10, 15 and 30 dB, D-VBL against M-SBL: {gaps}"
    yield from map(against, ["C-VBL", "D-VBLr"])
    yield against("D-VBL, no messages", "itself with `exchange=false`")


def centralized_rivals(f):
    for rival in ("J-OMP", "VEM", "AG-SBL"):
        ours, central = (f.gaps(curve, rival, snr_db=SNRS) for curve in ("D-VBL", "C-VBL"))
        yield f"{AT_SNRS}, D-VBL against {rival}: {ours}. C-VBL: {central}"


def cluster_sparsity(f):
    gaps = f.gaps("D-VBLr", "D-VBL", cluster_rows=[16, 24, 32])
    yield f"With 16, 24 and 32 rows, D-VBLr against D-VBL: {gaps}"
    steps = np.diff(f.means("D-VBL", cluster_rows=[16, 20, 24, 28, 32, 36]))
    yield f"From 16 to 36 rows, each 4 more raise D-VBL's NMSE by {listed(steps)} dB"


def failed_pus(f):
    dropped = f.say("D-VBL, case i", failed_pus=[1, 3])
    central = f.say("C-VBL, case i", failed_pus=1)
    yield (
        f"With 1 and 3 of 4 PUs killed, D-VBL's NMSE is {dropped} dB. "
        f"C-VBL has {central} dB once its one PU is killed"
    )
    gap = f.gaps("D-VBL, case ii", "D-VBL, case ii", where={"failed_pus": 0}, failed_pus=3)
    yield f"3 of 4 PUs killed, against none: {gap}"


def bit_errors(f):
    def ber(curves):
        return f.say(curves, "ber", ".2g", snr_db=7.5)

    yield (
        f"At an SNR of 7.5 dB, D-VBL's BER is {ber('D-VBL')}. "
        f"J-OMP, VEM and AG-SBL have {ber(['J-OMP', 'VEM', 'AG-SBL'])}"
    )
    yield f"At that SNR, C-VBL's BER is {ber('C-VBL')}"
    yield f"At that SNR, the BER of Oracle LS is {ber('Oracle LS')}"


def run_time(f):
    central, ours = (f.means(c, "pu_seconds", antennas=[64, 256, 512]) for c in ("C-VBL", "D-VBL"))
    yield (
        f"At N = 64, 256 and 512, C-VBL takes {listed(np.divide(central, ours))} times "
        "the processor time of the busiest of D-VBL's four PUs"
    )


def common_support(f):
    rates = [f.means("D-VBL", "nser", at_round=n, at_pu=[0, 1, 2, 3]) for n in (1, 3, 11, 20)]
    worst = listed(np.max(rates, axis=1), ".3f")
    yield f"After 1, 3, 11 and 20 rounds, the worst PU's NSER is {worst}"


def spectral_efficiency(f):
    def gaps(curves, baseline):
        return f.gaps(curves, baseline, "sum_se", data_snr_db=30)

    yield f"At a data SNR of 30 dB, Oracle LS against D-VBL: {gaps('Oracle LS', 'D-VBL')}"
    ours, central = (gaps(curve, ["J-OMP", "VEM", "AG-SBL"]) for curve in ("D-VBL", "C-VBL"))
    yield f"At that data SNR, D-VBL against these three: {ours}. C-VBL: {central}"
    rates = f.say("D-VBL", "sum_se", data_snr_db=[-10, 10, 30, 50])
    yield f"At data SNRs of -10, 10, 30 and 50 dB, D-VBL's SE is {rates} bit/s/Hz"


def energy_efficiency(f):
    def peaks(*curves, charge="one-pu"):
        lines = [
            f.means(c, "energy_efficiency", charge=charge, data_snr_db=DATA_SNRS) for c in curves
        ]
        return listed(np.max(lines, axis=1))

    yield (
        f"The peak EEs of D-VBL and C-VBL are {peaks('D-VBL', 'C-VBL')} Mbit/J. With all "
        f"four PUs counted, D-VBL's is {peaks('D-VBL', charge='all-pus')}"
    )
    yield f"The peak EEs of VEM and AG-SBL are {peaks('VEM', 'AG-SBL')} Mbit/J"
    line = f.say("D-VBL", "energy_efficiency", charge="one-pu", data_snr_db=[-10, 10, 30, 50])
    yield f"At data SNRs of -10, 10, 30 and 50 dB, D-VBL's EE is {line} Mbit/J"


def energy_and_bits(f):
    six, four = (
        f.gaps("D-VBL", "D-VBL", "energy_efficiency", {"bits": 16}, bits=q, data_snr_db=[10, 30])
        for q in (6, 4)
    )
    yield f"At data SNRs of 10 and 30 dB, 6 bits against 16: {six}. 4 bits: {four}"


def power_scaling(f):
    at = "At N = 120, 200, 400 and 800"
    sizes = np.array([120, 200, 400, 800])
    root, full = (
        np.array(f.means(f"D-VBL, P = P0 / {law}", "sum_se", antennas=sizes.tolist()))
        for law in ("√N", "N")
    )
    data_share = 1 - sizes / 5 / f.cases[0].scoring.coherence
    yield (
        f"{at}, the SE is {listed(root)} bit/s/Hz. Before the N / 5 pilots are deducted, "
        f"it is {listed(root / data_share)}"
    )
    yield f"{at}, the SE is {listed(full)} bit/s/Hz"


def message_size(f):
    bits = f.say("FB-DSBL", "message_bits", ".0f", common_rows=[1, 2, 4, 8])
    yield f"At k = 1, 2, 4 and 8, a message has {bits} bits"


def message_scaling(f):
    curves = ["CB-DSBL", "DRL-1", "DCOMP", "FB-DSBL", "DCSP"]
    short, long = (f.means(curves, "message_bits", antennas=n) for n in (50, 400))
    yield f"From n = 50 to 400, they grow by factors of {listed(np.divide(long, short))}"


def centralized_solution(f):
    consensus, fusion = (
        f.gaps(curve, "Centralized M-SBL", snr_db=[10, 20, 30]) for curve in ("CB-DSBL", "FB-DSBL")
    )
    yield (
        f"With {f.cases[0].settings['source'].title()} entries at SNRs of 10, 20 and 30 dB, "
        f"CB-DSBL against centralized M-SBL: {consensus}. FB-DSBL: {fusion}"
    )


def exact_supports(f):
    shares = f.say(DECENTRALIZED, "support_exact", ".0%", pilots=8)
    yield f"In that order, with m = 8, they find the exact support at {shares} of the nodes"


def phase_transition(f):
    def least(curves, k):
        """Down the grid of measurements, as far as the first at which a curve fails."""
        level, found = f.study.plot.level, []
        for curve in curves:
            scan = []
            for m in (31, 24, 18, 13, 9, 6, 3):
                scan.insert(0, (m, *f.means(curve, common_rows=k, pilots=m)))
                if scan[0][1] > level:
                    break
            found.append(crossing(scan, level))
        return listed(found)

    needed = least(["FB-DSBL", "Per-user SBL"], 5)
    yield f"For an NMSE of -10 dB at k = 5, FB-DSBL and a node alone need m = {needed}"
    needed = least(DECENTRALIZED, 10)
    yield f"In that order, for an NMSE of -10 dB at k = 10, they need m = {needed}"


def communication(f):
    sent = listed(np.divide(f.means(DECENTRALIZED, "message_bytes", users=20), 1000))
    yield f"With 20 nodes, CB-DSBL, FB-DSBL, DRL-1, DCOMP and DCSP send {sent} kB a frame"


def computation(f):
    seconds = f.means(["DCOMP", "DCSP", "FB-DSBL", "CB-DSBL", "DRL-1"], "pu_seconds", users=10)
    times = listed(np.multiply(seconds, 1000))
    yield f"In that order, with 10 nodes, a frame takes {times} ms of processor time"


def graphs(f):
    gap = f.gaps("FB-DSBL", "FB-DSBL", where={"graph": "complete"}, graph="ring")
    yield f"FB-DSBL on a ring, against the complete graph: {gap}"


def node_failures(f):
    gap = f.gaps("FB-DSBL", "FB-DSBL", "survivor_nmse_db", {"failed_pus": 0}, failed_pus=5)
    yield f"The survivors' NMSE with 5 of 10 FB-DSBL processes killed, against none: {gap}"


# For each table, by the name of a figure: its evidence, and the trials at each point.
TABLES = (
    {
        "4a": (quantization, 10),
        "4b": (decentralized_rivals, 10),
        "4c": (centralized_rivals, 10),
        "5a": (cluster_sparsity, 10),
        "5b": (failed_pus, 10),
        "5c": (bit_errors, 50),
        "6a": (run_time, 5),
        "6b": (common_support, 20),
        "6c": (spectral_efficiency, 30),
        "7a": (energy_efficiency, 20),
        "7b": (energy_and_bits, 30),
        "7c": (power_scaling, 20),
    },
    {
        "slides-1-message-size": (message_size, 50),
        "slides-2-mse-rademacher": (centralized_solution, 50),
        "slides-3-mse-gaussian": (centralized_solution, 50),
        "slides-4-support": (exact_supports, 100),
        "slides-5-phase-transition": (phase_transition, 20),
        "slides-6-communication": (communication, 20),
        "slides-7-iterations": (computation, 20),
        "message-scaling": (message_scaling, 10),
        "graphs": (graphs, 50),
        "node-failures": (node_failures, 10),
    },
)


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", help="by default all")
    parser.add_argument("--trials", type=int)
    given = parser.parse_args()
    if unknown := set(given.figures).difference(*TABLES):
        parser.error(f"no claims for {', '.join(sorted(unknown))}")
    for table in TABLES:
        if not (names := [name for name in table if name in (given.figures or table)]):
            continue
        show("Figure", "Claim", "Measured", "Reproduces", "Trials")
        show(*["---"] * 5)
        for name in names:
            evidence, trials = table[name]
            figure = Figure(name, given.trials or trials)
            short = name.split("-")[1] if name.startswith("slides") else name
            for claim, measured in zip(figure.study.claims, evidence(figure), strict=True):
                show(short, claim.claim, measured, f"**{claim.verdict}**", str(figure.trials))
        print()


if __name__ == "__main__":
    main()
