"""Readings that fit a source's data far better than the one that it was given."""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from vbl_bs.files.inspection.concentration import gains, plane_waves, some
from vbl_bs.files.inspection.sample import Sample
from vbl_bs.files.layouts import OWN_PORTS, from_the_other_end
from vbl_bs.files.reading import Reading, as_options
from vbl_bs.files.sources import Source
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.signal.algebra import Array, abs2

_HABIT_DB = 0.4  # a panel that is numbered or polarised in an unusual way must gain this much more
_RESHAPE_DB = 0.8
_IMAGINARY = {"real": "imag", "Real": "Imag", "REAL": "IMAG", "re": "im", "Re": "Im", "r": "i"}


class Advice(NamedTuple):
    reason: str
    reading: Reading = {}  # what to change, if an option can

    def __str__(self) -> str:
        return f"{self.reason}: use {as_options(self.reading)}" if self.reading else self.reason


def advise(source: Source) -> list[Advice]:
    """The first misreading that shows, since it would confuse the later tests, and any remarks."""
    is_read = isinstance(source, FileSource) and source.data is not None  # and not built here
    if not is_read and source.dictionary is None:
        return []
    sample = Sample(source)
    tests = (_axes, _halves, _parts, _pilots, _offset, _array, _dictionary, _delays, _nulls)
    verdicts = (test(sample) for test in (tests if is_read else [_dictionary]))
    found = next(filter(None, verdicts), None) if len(sample.vectors) else None
    return [advice for advice in (found, _levels(sample)) if advice]


def _axes(sample: Sample) -> Advice | None:
    source = sample.stored
    data, (_, _, rx, antennas, _) = sample.data, source.shape
    if source.named_axes and (better := source.orders().better_than(data.axes)):
        reason = f"{data.variable.name} does not vary along its axes as their names suggest"
        return Advice(reason, {"axes": ",".join(better)})
    if source.sounding and antennas < rx:
        order = ",".join(from_the_other_end(data.axes))
        return Advice(f"{data.variable.name} looks like an uplink", {"axes": order})
    return None


def _halves(sample: Sample) -> Advice | None:
    """A real array with a twin whose name says "imaginary" is half of a complex one."""
    for role, variable in sample.stored.signals.items():
        for real, imaginary in _IMAGINARY.items() if variable.kind == "real" else ():
            before, found, after = variable.name.rpartition(real)
            twin = sample.stored.archive.variables.get(before + imaginary + after)
            if found and twin and (twin.shape, twin.kind) == (variable.shape, "real"):
                reading = {f"variables.{role}": f"{variable.name},{twin.name}"}
                return Advice(f"{variable.name} looks like a real part", reading)
    return None


def _parts(sample: Sample) -> Advice | None:
    """A real array may hold both halves along an axis."""
    data = sample.data
    if data.variable.kind != "real" or "part" in data.axes:
        return None
    waves, leads = plane_waves(sample.vectors.shape[1]), {}
    for axis in (a for a in data.axes if len(data.kept[a]) == 2 and a not in ("tx", "pilot")):
        axes = ",".join("part" if a == axis else a for a in data.axes)
        if joined := sample.reread({"axes": axes}):
            leads[axis, axes] = joined.gains(waves).mean() - sample.gains(waves).mean()
    certain = (
        not sample.source.sounding and sample.Q.imag.any()
    )  # complex pilots give complex samples
    if not leads or not (certain or sample.wins(max(leads.values()))):
        return None
    axis, axes = max(leads, key=leads.__getitem__)
    return Advice(
        f"the {axis} axis of {data.variable.name} looks like (real, imaginary)", {"axes": axes}
    )


def _pilots(sample: Sample) -> Advice | None:
    """The conjugates and the transpose with which R fits H Q, or without H shows plane waves."""
    source = sample.stored
    if source.sounding:
        return None
    square = sample.Q.shape[-1] == sample.Q.shape[-2]
    ways = list(product((False, True)[: 1 + square], ("", "Q", "R", "R,Q")))
    variants = [sample.with_pilots(*way) for way in ways]
    if sample.H is None:
        scores = np.array([variant.gains(sample.basis).mean() for variant in variants])
        best = int(np.argmax(scores > scores.max() - _HABIT_DB))
        better, reason = sample.wins(scores[best] - scores[0]), "R shows plane waves only"
    else:
        scores = np.array([variant.fit for variant in variants])
        best = int(np.argmax(scores >= 0.99 * scores.max()))
        better = variants[best].fits and 1 - scores[best] < (1 - scores[0]) * 0.9
        reason = "R fits H Q only"
    if not (best and better):
        return _scale(sample)
    turned, flipped = ways[best]
    conjugated = ",".join(sorted(source.conjugated ^ set(flipped.split(",")) - {""}))
    reading = {"conjugate": conjugated} if flipped else {}
    if turned:
        assert source.pilots is not None
        other = {"tx": "pilot", "pilot": "tx"}
        reading["pilot_axes"] = ",".join(other.get(axis, axis) for axis in source.pilots.axes)
    H, Q = "conj(H)" if "R" in flipped else "H", "Q.T" if turned else "Q"
    Q = f"conj({Q})" if flipped in ("Q", "R") else Q
    return Advice(f"{reason} if it was made as {H} @ {Q}", reading)


def _scale(sample: Sample) -> Advice | None:
    if not sample.fits or sample.fit < 0.5 or 0.8 < sample.scale < 1.25:
        return None
    return Advice(f"R is {sample.scale:.3g} times H @ Q: give Q and H the scale that they had in R")


def _offset(sample: Sample) -> Advice | None:
    """Channels have random phases, so a mean that they all share was added to them."""
    means, power = sample.vectors.mean(axis=1), abs2(sample.vectors).mean()
    mean = complex(means.mean())
    shared = abs(mean) ** 2 > max(0.1 * power, 4 * means.var())
    if (
        sample.H is None
        or not shared
        or (sample.links < 3 and abs(mean.real - mean.imag) > 0.1 * abs(mean))
    ):
        return None
    reason = "H has a constant offset, which flatters its NMSE"
    if sample.fits:
        return Advice(f"{reason}: remove it before R is made")
    total = mean + sample.stored.offset
    digits = 1 - int(np.floor(np.log10(abs(total))))
    value = complex(round(total.real, digits) + 0, round(total.imag, digits) + 0)
    return Advice(reason, {"offset": f"{value:g}" if value.imag else f"{value.real:g}"})


def _array(sample: Sample) -> Advice | None:
    """The panel, or the lack of one, in whose directions the channel is most concentrated."""
    source = sample.stored
    if source.dictionary is not None or sample.vectors.shape[1] < 8:
        return None
    panels = _panels(sample)
    glance = {sides: sample.glance(sides) for sides in panels}
    leaders = sorted(panels, key=lambda sides: panels[sides][0] - glance[sides])[:3]
    rivals = [sides for sides in leaders if glance[sides] > glance.get(sample.sides, 0)]
    own = sample.gains(sample.basis)
    leads = {sides: sample.gains(plane_waves(*sides)) - own for sides in {*rivals, ()}}
    best = max(leads, key=lambda sides: leads[sides].mean() - panels[sides][0])
    # Users may forget to name a panel, but they seldom name the wrong one.
    doubt = _RESHAPE_DB * ("array" in panels[best][1] and source.array.startswith("upa"))
    honest = all(map(sample.shows, (sample.basis, plane_waves(*best), plane_waves(*leaders[0]))))
    if not (honest and sample.wins(leads[best] - doubt)) or (own + leads[best]).mean() < 0.5:
        return None
    if best:
        return Advice("the channel is more concentrated on another array", panels[best][1])
    # Gains belong to the ports, whereas each user has directions of its own.
    profile = np.sqrt(abs2(sample.vectors / abs(sample.vectors).max(1, keepdims=True)).mean(0))
    pooled = gains(profile[None], plane_waves(), np.ones((1, len(profile))))[0]
    if pooled > 0.5 * (own + leads[best]).mean() and (own + leads[best]).mean() < 5:
        return Advice("the ports differ in gain, and show no directions", {"array": "none"})
    reason = "the channel seems to be in the angle domain already"
    if sample.H is None or sample.fits:
        return Advice(reason, {"array": "none"})
    return Advice(reason, {"domain": ",".join(sorted(source.domains ^ {"angle"}))})


def _panels(sample: Sample) -> dict[tuple[int, ...], tuple[float, Reading]]:
    """By its sides in the file's order, each panel's handicap in dB and the best way to name it."""
    antennas = sample.vectors.shape[1]
    panels: dict[tuple[int, ...], tuple[float, Reading]] = {(): (0, {})}
    for pol, rows in product((1, 2), range(1, antennas // 2 + 1)):
        columns, rest = divmod(antennas, pol * rows)
        if rest or columns < 2:
            continue
        grid = pol, columns, rows
        array = "ula" if pol == rows == 1 else f"upa:{columns}x{rows}" + "x2" * (pol == 2)
        for ports in permutations(OWN_PORTS):
            sides = tuple(side for name in ports if (side := grid[OWN_PORTS.index(name)]) > 1)
            given = grid == sample.grid
            unusual = (not given) * (
                1 + (ports != OWN_PORTS) + (pol - 1) / 4 + (columns < rows) / 3
            )
            handicap = _HABIT_DB * (unusual + (len(sides) == 3 and ports[1] == "pol"))
            reading = {} if given else {"array": array}
            reading |= {} if ports == sample.ports else {"ports": ",".join(ports)}
            if handicap < panels.get(sides, (np.inf,))[0]:
                panels[sides] = handicap, reading
    return panels


def _dictionary(sample: Sample) -> Advice | None:
    if (dictionary := sample.source.dictionary) is None:
        return None
    atoms = dictionary / np.maximum(np.linalg.norm(dictionary, axis=0), np.finfo(float).tiny)
    if not sample.wins(sample.pursuit(atoms) - sample.pursuit(atoms.conj())):
        return None
    conjugate = ",".join(sorted(sample.source.conjugated ^ {"dictionary"}))
    return Advice(
        "the channel is a sum of the dictionary's other conjugate", {"conjugate": conjugate}
    )


def _delays(sample: Sample) -> Advice | None:
    if sample.H is None or sample.fits or sample.H.shape[1] < 4:
        return None
    bands = some(np.moveaxis(sample.H, 1, -1), 32)
    as_taps = gains(bands, plane_waves())
    if not (bands.all() or as_taps.mean() > 10) or not sample.wins(
        as_taps - np.maximum(gains(bands, plane_waves(bands.shape[1])), 0) - 1
    ):
        return None
    domain = ",".join(sorted(sample.stored.domains ^ {"delay"}))
    return Advice("the subband axis seems to hold taps of delay", {"domain": domain})


def _nulls(sample: Sample) -> Advice | None:
    """A null such as the DC subcarrier is no part of the channel, and breaks its smoothness."""
    if sample.H is None or (alive := sample.H.any(axis=(0, 2, 3))).all():
        return None
    kept = np.array(sample.data.kept["subband"])[alive]
    runs = np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1)
    parts = ",".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return Advice(f"H is all zeros on {(~alive).sum()} of its subbands", {"select.subband": parts})


def _levels(sample: Sample) -> Advice | None:
    """Samples that an ADC has cut to a few levels are not H Q plus Gaussian noise."""
    if sample.source.sounding:
        return None
    heard: list[Array] = [user.real.ravel() for user in sample.R if user.any()]
    values = sum(user.size for user in heard)
    levels = max((len(np.unique(user)) for user in heard), default=0)
    if not 2 <= levels <= 8 or levels * len(heard) > values / 4:
        return None
    bits = int(np.ceil(np.log2(levels)))
    return Advice(
        f"R takes only {levels} values, as if an ADC had cut it to {bits} bit{'s' * (bits > 1)}. "
        "It is read as unquantized, so the predicted error is too low: if you have the samples "
        f"before the ADC, give those with --bits {bits}"
    )
