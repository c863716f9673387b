"""``--plot``: one frame's angular power, shared supports and convergence."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

import vbl_bs
from vbl_bs.files.paths import atomic
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Basis
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.metrics import error_ratios, mean_db
from vbl_bs.station.result import Estimate

_RANGE_DB = 40
_LEVELS = {"one user's": "#bbbbbb", "a cluster's": "#e69f00", "common": "#0072b2"}


def draw(path: Path, frame: Frame, estimate: Estimate, keywords: dict[str, Any]) -> None:
    basis = Basis.parse(keywords["array"], estimate.H_hat.shape[-1], keywords.get("dictionary"))
    figure = Figure(figsize=(12, 7), layout="constrained")
    figure.suptitle(estimate.algorithm, parse_math=False)
    top: Any = ["estimated"] * 2 if frame.H is None else ["true", "estimated"]
    panels = figure.subplot_mosaic([top, ["supports", "convergence"]])

    power = _angular_power(estimate.H_hat, basis)
    truth = power if frame.H is None else _angular_power(frame.H, basis)
    peaks = np.maximum(truth.max(axis=1, keepdims=True), np.finfo(float).tiny)
    for name, shown in (("true", truth), ("estimated", power))[frame.H is None :]:
        with np.errstate(over="ignore"):
            db = 10 * np.log10(np.clip(shown / peaks, 10 ** (-_RANGE_DB / 10), 1))
        image = _map(panels[name], db, f"Angular power, {name}", vmin=-_RANGE_DB, vmax=0)
    figure.colorbar(image, ax=panels["estimated"], label="dB from the user's peak")

    support = estimate.support
    found = power > power.mean(axis=1, keepdims=True) if support is None else support.astype(bool)
    _supports(panels["supports"], found, estimate.groups)
    _convergence(panels["convergence"], frame, estimate, keywords)
    with atomic(path) as draft:
        figure.savefig(draft, dpi=130)


def _angular_power(H: Array, basis: Basis) -> Array:
    """(K, G), over all of a user's subbands and antennas."""
    power: Array = abs2(basis.analyse(H.reshape(len(H), -1, H.shape[-1]))).mean(axis=1)
    return power


def _map(panel: Axes, values: Array, title: str, **style: Any) -> Any:
    panel.set(title=title, xlabel="angular row", ylabel="user")
    panel.yaxis.set_major_locator(MaxNLocator(integer=True))
    return panel.imshow(values, aspect="auto", interpolation="nearest", **style)


def _supports(panel: Axes, found: Array, groups: Array) -> None:
    """A row is a cluster's if most of its users have it, and common if most clusters do."""
    _, cluster = np.unique(groups, return_inverse=True)
    shared = np.array([found[cluster == c].mean(axis=0) > 0.5 for c in range(cluster.max() + 1)])
    level = np.where(shared[cluster], 2 + (shared.mean(axis=0) > 0.5), 1) * found
    colours = ListedColormap(["white", *_LEVELS.values()])
    _map(panel, level, "Estimated supports", cmap=colours, vmin=0, vmax=3)
    handles = [Patch(color=colour, label=label) for label, colour in _LEVELS.items()]
    panel.legend(handles=handles, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.15))


def _convergence(panel: Axes, frame: Frame, estimate: Estimate, keywords: dict[str, Any]) -> None:
    """Rounds are deterministic, so the frame is solved again with ever later round limits."""
    limits = sorted({round(limit) for limit in np.geomspace(1, max(estimate.rounds, 1), 12)})
    if frame.H is None:
        target, label, limits = estimate.H_hat, "distance to the final estimate (dB)", limits[:-1]
    else:
        target, label = frame.H, "NMSE (dB)"
    errors = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for limit in limits:
            (early,) = vbl_bs.stream([frame], **keywords | {"max_rounds": limit, "faults": []})
            errors.append(mean_db(error_ratios(early.H_hat, target)))
    panel.plot(limits, errors, "o-")
    title = "Convergence, without the faults" if keywords.get("faults") else "Convergence"
    panel.set(title=title, xlabel="rounds", ylabel=label)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.grid(alpha=0.3)
