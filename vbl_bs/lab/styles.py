"""How algorithms and settings are named and drawn, the same in every figure."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any, NamedTuple

from vbl_bs.lab.metrics import METRICS


class Style(NamedTuple):
    name: str
    colour: str
    marker: str


STYLES = {
    "dvbl-plus": Style("D-VBL+", "#d7191c", "o"),
    "dvbl": Style("D-VBL", "#0b5cad", "s"),
    "cvbl": Style("C-VBL", "#17b0c9", "D"),
    "sbl": Style("Per-user SBL", "#1a9641", "^"),
    "msbl": Style("M-SBL", "#f28e00", "v"),
    "fb-dsbl": Style("FB-DSBL", "#7b3294", "P"),
    "cb-dsbl": Style("CB-DSBL", "#e864b0", "X"),
    "dcomp": Style("DCOMP", "#8c510a", "<"),
    "dcsp": Style("DCSP", "#a8a800", ">"),
    "drl1": Style("DRL-1", "#00796b", "p"),
    "jomp": Style("J-OMP", "#c49a6c", "h"),
    "vem": Style("VEM", "#9f86e0", "d"),
    "ag-sbl": Style("AG-SBL", "#880e4f", "*"),
    "weighted-l1": Style("Weighted l1", "#607d3b", "H"),
    "ls": Style("LS", "#5d6d7e", "1"),
    "lmmse": Style("LMMSE", "#2e86c1", "2"),
    "omp": Style("OMP", "#239b56", "4"),
    "etype2": Style("eType II (model)", "#1b1464", "8"),
    "oracle-ls": Style("Oracle LS", "#000000", "x"),
    "genie-lmmse": Style("Genie LMMSE", "#777777", "+"),
    "perfect": Style("Perfect CSI", "#aaaaaa", "."),
}
# The keys with which a curve chooses its own look, and matplotlib's names for them.
LOOKS = {"colour": "color", "color": "color", "marker": "marker", "dash": "linestyle"}
_SPARE = (("#ff00ff", "3"), ("#00c853", "|"), ("#304ffe", "_"), ("#ffab00", "o"), ("#37474f", "s"))

# A setting's axis label, and its form in a legend.
_SETTINGS = {
    "snr_db": ("SNR (dB)", "SNR {} dB"),
    "data_snr_db": ("Data SNR (dB)", "data SNR {} dB"),
    "pilots": ("Pilots T (symbols)", "T = {}"),
    "antennas": ("Antennas N", "N = {}"),
    "users": ("Users K", "K = {}"),
    "clusters": ("Clusters L", "L = {}"),
    "bits": ("Quantizer (bits per real sample)", "q = {}"),
    "common_rows": ("Common sparsity (rows)", "{} common rows"),
    "cluster_rows": ("Cluster sparsity (rows)", "{} cluster rows"),
    "user_rows": ("User sparsity (rows)", "{} user rows"),
    "failed_pus": ("Failed PUs", "{} PUs failed"),
    "speed_kmh": ("Speed (km/h)", "{} km/h"),
    "csi_age": ("Age of the CSI (frames)", "{} frames old"),
    "combination": ("Parameter combination", "combination {}"),
    "comb": ("Subbands for each one sounded", "1 subband in {}"),
    "at_round": ("Round", "round {}"),
    "at_pu": ("PU", "PU {}"),
}
_VALUES = {
    ("bits", "none"): "unquantized",
    ("charge", "one-pu"): "One PU charged",
    ("charge", "all-pus"): "All PUs charged",
}


def display_name(algorithm: str) -> str:
    return STYLES[algorithm].name if algorithm in STYLES else algorithm


def styles_of(algorithms: Iterable[str]) -> dict[str, Style]:
    """Users' own algorithms take the spare styles in turn."""
    spare = cycle(_SPARE)
    return {a: STYLES.get(a) or Style(a, *next(spare)) for a in dict.fromkeys(algorithms)}


def axis_label(name: str) -> str:
    """Of a metric or a setting."""
    if name in METRICS:
        return METRICS[name].label
    return _SETTINGS[name][0] if name in _SETTINGS else name


def describe(setting: str, value: Any) -> str:
    """A setting's value as a legend or a panel's title has it."""
    if setting == "algorithm":
        return display_name(value)
    if words := _VALUES.get((setting, str(value).lower())):
        return words
    return _SETTINGS[setting][1].format(value) if setting in _SETTINGS else f"{setting} = {value}"
