"""``--plot``: where one frame's power lies, as it is and as estimated, and how that converged."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from einops import reduce
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from msgspec.structs import replace

from vbl_bs.cli.summary import Summary
from vbl_bs.files.paths import write_figure
from vbl_bs.files.sources import Source
from vbl_bs.signal.algebra import Array, abs2
from vbl_bs.signal.arrays import Basis, Grid
from vbl_bs.signal.calibration import Calibration
from vbl_bs.signal.frame import Frame
from vbl_bs.signal.metrics import error_ratios, mean_db
from vbl_bs.station.in_process import InProcess
from vbl_bs.station.result import Estimate
from vbl_bs.station.settings import Settings

_RANGE_DB = 40
_USERS = 4  # whose fields are drawn
_PIXELS = 128  # along each side of a field, at least
_EARLY = 8  # delay is periodic, and this fraction of its period is drawn before zero
_LEVELS = {"one user's": "#bbbbbb", "a cluster's": "#e69f00", "common": "#0072b2"}


def draw(path: Path, frame: Frame, estimate: Estimate, summary: Summary) -> None:
    settings, source, ports = summary.settings, summary.source, summary.calibration
    H_hat = estimate.H_hat
    basis = Basis.parse(settings.array, H_hat.shape[-1], settings.dictionary)
    figure = Figure(figsize=(12, 9 if ports else 7), layout="constrained")
    figure.suptitle(estimate.algorithm, parse_math=False)
    places = figure.add_gridspec(9 if ports else 7)
    upper = figure.add_subfigure(places[:7])
    wide = H_hat.ndim == 4 and H_hat.shape[1] > 1
    if basis.grid and (wide or basis.grid[2] > 1):
        last = _field(upper, frame, estimate, basis.grid, source.subband_mhz)
    else:
        last = _rows(upper, frame, estimate, basis)
    _convergence(last, frame, estimate, settings)
    if ports:
        _ports(figure.add_subfigure(places[7:]), ports, source)
    write_figure(path, figure)


def _ports(figure: SubFigure, ports: Calibration, source: Source) -> None:
    """What was learned of each live port, with its standard deviation, in the user's numbering."""
    mhz, alive = source.subband_mhz, ~ports.dead
    scales = {"gain (dB)": 1.0, "phase (degrees)": 180 / np.pi}
    if source.shape[1] > 1:
        scales |= {"delay (ns)": 1e3 / mhz} if mhz else {"delay (cycles per subband)": 1.0}
    for row, (panel, label) in enumerate(zip(figure.subplots(1, len(scales)), scales, strict=True)):
        value, deviation = scales[label] * ports.table[row::3, alive]
        panel.errorbar(source.ports[alive], value, deviation, fmt=".", elinewidth=0.5)
        panel.set(xlabel="port", title=f"Learned {label}")
        for port in source.ports[ports.dead]:
            panel.axvline(port, color="red", linewidth=0.8)


def _field(
    figure: SubFigure, frame: Frame, estimate: Estimate, grid: Grid, mhz: float | None
) -> Axes:
    """Angle against delay, or on one subband against elevation, for a user of each cluster."""
    users = np.unique(estimate.groups, return_index=True)[1][:_USERS]
    channels = {"true": frame.H, "estimated": estimate.H_hat}
    shown = {name: H for name, H in channels.items() if H is not None}
    places = figure.add_gridspec(1, 2, width_ratios=[3, 1])
    maps, side = (figure.add_subfigure(places[place]) for place in (0, 1))
    panels = maps.subplots(len(shown), len(users), sharex=True, sharey=True, squeeze=False)
    subbands = estimate.H_hat[0].size // np.prod(estimate.H_hat.shape[-2:])
    period, unit = (1 / mhz, "µs") if mhz else (subbands, "taps")
    span = (-period / _EARLY, period - period / _EARLY) if subbands > 1 else (-1, 1)
    for column, user in zip(panels.T, users, strict=True):
        powers = [_spectrum(H[user].reshape(subbands, -1, *grid[1:])) for H in shown.values()]
        for panel, name, power in zip(column, shown, powers, strict=True):
            db, style = _db(power, powers[0].max()), {"vmin": -_RANGE_DB, "vmax": 0}
            image = panel.imshow(db, aspect="auto", origin="lower", extent=(-1, 1, *span), **style)
            panel.set_title(f"User {user}, {name}")
    maps.supxlabel("sine of the angle from broadside", size="medium")
    maps.supylabel(f"delay ({unit})" if subbands > 1 else "sine of the elevation", size="medium")
    maps.colorbar(image, ax=panels, label="dB from the user's peak")
    return side.add_subplot()


def _spectrum(H: Array) -> Array:
    """The power of H (S, any, columns, rows) by delay, or else elevation, and by direction."""
    wide = len(H) > 1
    plane = H.transpose(1, 3, 0, 2) if wide else H.transpose(0, 1, 3, 2)
    height, width = plane.shape[-2:]
    taper = np.outer(*(np.hanning(length + 2)[1:-1] for length in (height, width)))
    across = np.fft.fftshift(np.fft.fft(plane * taper, max(width, _PIXELS)), axes=-1)
    power: Array = abs2(np.fft.ifft(across, max(height, _PIXELS), axis=-2)).sum(axis=(0, 1))
    return np.roll(power, len(power) // (_EARLY if wide else 2), axis=0)


def _db(power: Array, peak: Array) -> Array:
    with np.errstate(over="ignore"):
        relative = power / np.maximum(peak, np.finfo(float).tiny)
    return np.asarray(10 * np.log10(np.clip(relative, 10 ** (-_RANGE_DB / 10), 1)))


def _rows(figure: SubFigure, frame: Frame, estimate: Estimate, basis: Basis) -> Axes:
    """Every user's power in each angular row, and the rows that users share."""
    top: Any = ["estimated"] * 2 if frame.H is None else ["true", "estimated"]
    panels = figure.subplot_mosaic([top, ["supports", "convergence"]])
    channels = estimate.H_hat, estimate.H_hat if frame.H is None else frame.H
    power, truth = (reduce(abs2(basis.analyse(H)), "k ... g -> k g", "mean") for H in channels)
    for name, shown in (("true", truth), ("estimated", power))[frame.H is None :]:
        db = _db(shown, truth.max(axis=1, keepdims=True))
        image = _map(panels[name], db, f"Angular power, {name}", vmin=-_RANGE_DB, vmax=0)
    figure.colorbar(image, ax=panels["estimated"], label="dB from the user's peak")

    support = estimate.support
    found = power > power.mean(axis=1, keepdims=True) if support is None else support.astype(bool)
    _supports(panels["supports"], found, estimate.groups)
    return panels["convergence"]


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


def _convergence(panel: Axes, frame: Frame, estimate: Estimate, settings: Settings) -> None:
    """Rounds are deterministic, so the frame is solved again with ever later round limits."""
    limits = sorted({round(limit) for limit in np.geomspace(1, max(estimate.rounds, 1), 12)})
    if frame.H is None:
        target, label, limits = estimate.H_hat, "distance to the final estimate (dB)", limits[:-1]
    else:
        target, label = frame.H, "NMSE (dB)"
    errors, driver = [], InProcess()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for limit in limits:
            options = replace(settings.options, max_rounds=limit)
            (early,) = driver.run([frame], replace(settings, options=options, faults=[]))
            errors.append(mean_db(error_ratios(early.H_hat, target)))
    panel.plot(limits, errors, "o-")
    title = "Convergence, without the faults" if settings.faults else "Convergence"
    panel.set(title=title, xlabel="rounds", ylabel=label)
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.grid(alpha=0.3)
