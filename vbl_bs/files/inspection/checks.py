"""Signs of a misread file that are exact, or nearly so. Every run looks for them."""

from itertools import product

import numpy as np

from vbl_bs.files.inspection.subbands import usable_subbands
from vbl_bs.files.layouts import varies_smoothly
from vbl_bs.files.reading import Advice
from vbl_bs.files.sources import Source
from vbl_bs.files.sources.file_source import FileSource
from vbl_bs.signal.algebra import Array, abs2

_LINKS = 32  # pairs of a user and a frame that are looked at
_VALUES = 2**21  # of their channels or pilots, at most
_IMAGINARY = {"real": "imag", "Real": "Imag", "REAL": "IMAG", "re": "im", "Re": "Im", "r": "i"}


class Sample:
    """H (V, S, M, N), R (V, S, M, T) and Q (V, S or 1, N, T) of V links, in the file's port order.

    A link is a user in a frame. Blocked ones are left out, and missing samples are zeros.
    """

    def __init__(self, source: FileSource) -> None:
        assert source.data is not None
        self.source, self.data = source, source.data
        users, subbands, rx, antennas, pilots = source.shape
        wanted = min(_LINKS, max(1, _VALUES // (subbands * antennas * max(rx, pilots))))
        links, theirs = [], np.argsort(source.ports)
        for index in range(min(source.length or 1, -(-wanted // users))):
            frame = source.frame(0, index)
            R = np.nan_to_num(frame.R).reshape(users, subbands, rx, pilots)
            H = source.ahead(0, index, 0)
            Q = np.array(frame.Q, ndmin=4, copy=None)
            heard = np.flatnonzero((H if source.sounding and H is not None else R).any((1, 2, 3)))
            for k in heard[:: max(1, len(heard) // wanted)][:wanted]:
                links.append((R[k], Q[k % len(Q)], None if H is None else H[k][..., theirs]))
        self.links = len(links)
        self.R, Q, H = (np.array([link[part] for link in links]) for part in range(3))
        self.Q = Q[..., theirs, :] if links else Q
        self.H = H if "H" in source.signals else None


def check_reading(source: Source) -> Advice | None:
    """The first misreading that shows, since it would confuse the later checks."""
    if not isinstance(source, FileSource) or source.data is None:
        return None
    sample = Sample(source)
    checks = _twins, _real, _fit, _subbands, _users
    return next(filter(None, (check(sample) for check in checks if sample.links)), None)


def _twins(sample: Sample) -> Advice | None:
    """A real array with a twin whose name says "imaginary" is half of a complex one."""
    for role, variable in sample.source.signals.items():
        for real, imaginary in _IMAGINARY.items() if variable.kind == "real" else ():
            before, found, after = variable.name.rpartition(real)
            twin = sample.source.archive.variables.get(before + imaginary + after)
            if found and twin and (twin.shape, twin.kind) == (variable.shape, "real"):
                reading = {f"variables.{role}": f"{variable.name},{twin.name}"}
                return Advice(f"{variable.name} looks like a real part", reading)
    return None


def _real(sample: Sample) -> Advice | None:
    """An array's channels are complex, and so are the samples of complex pilots."""
    source, data = sample.source, sample.data
    if data.variable.kind != "real" or "part" in data.axes:
        return None
    if not (source.array != "none" if source.sounding else sample.Q.imag.any()):
        return None
    reason = f"{data.variable.name} is real"
    pairs = [axis for axis in data.axes if data.lengths[axis] == 2]
    if len(pairs) == 1 and not source.sounding:
        return Advice(f"{reason}, unlike Q", {"axes": data.text.replace(pairs[0], "part")})
    last = "tx" if source.sounding else "pilot"
    return Advice(
        f"{reason}: if an axis holds its real and imaginary parts, call that part in --axes, "
        f"or (part {last}) if they are its two halves"
    )


def conventions(sample: Sample) -> list[tuple[Array, Array, Advice]]:
    """R and Q with every choice of conjugates, and of a transpose. The first is as they are."""
    source, ways = sample.source, []
    assert source.pilots is not None
    turns = [False, True] if sample.Q.shape[-1] == sample.Q.shape[-2] else [False]
    for turned, flipped in product(turns, ("", "Q", "R", "QR")):
        Q, formula = (sample.Q.mT, "Q.T") if turned else (sample.Q, "Q")
        Q = Q.conj() if "Q" in flipped else Q
        formula = f"conj({formula})" if flipped in ("Q", "R") else formula
        R, H = (sample.R.conj(), "conj(H)") if "R" in flipped else (sample.R, "H")
        conjugated = ",".join(sorted(source.conjugated ^ set(flipped)))
        reading = {"conjugate": conjugated} if flipped else {}
        if turned:
            other = {"tx": "pilot", "pilot": "tx"}
            reading["pilot_axes"] = ",".join(other.get(axis, axis) for axis in source.pilots.axes)
        ways.append((R, Q, Advice(f"R was made as {H} @ {formula}", reading)))
    return ways


def _fit(sample: Sample) -> Advice | None:
    """The convention in which R is H Q, and the scale."""
    if sample.source.sounding or sample.H is None:
        return None
    ways = conventions(sample)
    fits, scales = np.transpose([_explained(R, sample.H @ Q) for R, Q, _ in ways])
    best = int(np.argmax(fits >= 0.99 * fits.max()))
    chance = min(0.9, (1 + 6 / np.sqrt(sample.links)) / sample.R.shape[-1])
    if fits[best] > chance and 1 - fits[best] < 0.9 * (1 - fits[0]) and best:
        return ways[best][2]
    if fits[0] > max(chance, 0.5) and not 0.8 < scales[0] < 1.25:
        return Advice(f"R is {scales[0]:.3g} times H @ Q: give Q and H their scale in R")
    return None


def _explained(R: Array, clean: Array) -> tuple[float, float]:
    """The share of each link's power that a multiple of ``clean`` explains, and that multiple."""
    clean, R = (x.reshape(len(R), -1) for x in (clean * (R != 0), R))
    overlap = abs(np.vecdot(clean, R))
    multiple = overlap / np.maximum(abs2(clean).sum(axis=1), np.finfo(float).tiny)
    return float(np.mean(multiple * overlap / abs2(R).sum(axis=1))), float(np.median(multiple))


def _subbands(sample: Sample) -> Advice | None:
    """Without H, R stands in for it. A gap amid R is only a sample that was not received."""
    has_gaps = np.isnan(sample.data[0]).any() or not sample.Q.any(axis=(2, 3)).all()
    if "delay" in sample.source.domains or (sample.H is None and has_gaps):
        return None
    places, reason = usable_subbands(sample.R if sample.H is None else sample.H)
    if not reason or (sample.H is None and places[-1] - places[0] + 1 == sample.R.shape[1]):
        return None
    kept = np.array(sample.data.kept["subband"])[places]
    runs = np.split(kept, np.flatnonzero(np.diff(kept) != 1) + 1)
    parts = ",".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else f"{run[0]}" for run in runs)
    return Advice(reason, {"select.subband": parts})


def _users(sample: Sample) -> Advice | None:
    _, _, rx, antennas, _ = sample.source.shape
    if antennas < rx or antennas == 1 < sample.data.shape[0]:
        return Advice(f"the station has {antennas} antennas, and each user {rx}: check the axes")
    if varies_smoothly(sample.data[0][:64]):
        return Advice(
            "each user is nearly the same as the next: if they are one user's subcarriers or "
            "symbols, name that axis subband or frame in --axes"
        )
    return None
