"""What algorithms, settings and metrics are called in labels."""

from typing import Any

from vbl_bs.lab.metrics import METRICS

ALGORITHMS = {
    "dvbl-plus": "D-VBL+",
    "dvbl": "D-VBL",
    "cvbl": "C-VBL",
    "sbl": "Per-user SBL",
    "msbl": "M-SBL",
    "fb-dsbl": "FB-DSBL",
    "cb-dsbl": "CB-DSBL",
    "dcomp": "DCOMP",
    "dcsp": "DCSP",
    "drl1": "DRL-1",
    "jomp": "J-OMP",
    "vem": "VEM",
    "ag-sbl": "AG-SBL",
    "weighted-l1": "Weighted l1",
    "ls": "LS",
    "lmmse": "LMMSE",
    "kalman": "Kalman",
    "omp": "OMP",
    "etype2": "eType II (model)",
    "oracle-ls": "Oracle LS",
    "genie-lmmse": "Genie LMMSE",
    "perfect": "Perfect CSI",
}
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
    "port_phase_deg": ("Spread of the ports' phases (degrees)", "ports {}° apart"),
    "at_round": ("Round", "round {}"),
    "at_pu": ("PU", "PU {}"),
}
_VALUES = {
    ("bits", "none"): "unquantized",
    ("ideal_radio", "true"): "Ideal radio",
    ("ideal_radio", "false"): "Real radio",
    ("exchange", "true"): "messages on",
    ("exchange", "false"): "messages off",
    ("charge", "one-pu"): "One PU charged",
    ("charge", "all-pus"): "All PUs charged",
}


def display_name(algorithm: str) -> str:
    return ALGORITHMS.get(algorithm, algorithm)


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
