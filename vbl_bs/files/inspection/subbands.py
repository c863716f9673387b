"""Subcarriers that are no part of the channel, or that are not in the order of frequency."""

import numpy as np

from vbl_bs.signal.algebra import Array, abs2

# A step is the squared distance of two neighbours over their power: 1 if they are unrelated.
_SMOOTH, _BREAK = 0.2, 0.5
_EMPTY = 1e-3  # of the usual power


def usable_subbands(H: Array) -> tuple[Array, str]:
    """The subbands of H (V, S, M, N) to keep, from the lowest frequency up, and what was amiss."""
    bands = H.reshape(*H.shape[:2], -1)
    null = np.asarray(~bands.any(axis=(0, 2)))
    natural = np.arange(len(null))
    shifted = np.fft.fftshift(natural)
    if null.all() or len(null) < 3:
        return natural, ""
    bands = _flattened(bands[bands.any(axis=(1, 2))])
    power = abs2(bands).mean(axis=(0, 2))
    distance = abs2(np.roll(bands, -1, axis=1) - bands).mean(axis=(0, 2))
    steps = distance / np.maximum(power + np.roll(power, -1), np.finfo(float).tiny)
    smooth = len(null) >= 16 and np.median(steps[~null]) < _SMOOTH
    broken = steps > _BREAK
    junk = null | smooth & ((power < _EMPTY * np.median(power)) | (broken & np.roll(broken, 1)))

    turned = _guards(junk[shifted]).sum() > _guards(junk).sum()
    if np.sum(~null) >= 16 and not _guards(junk).any():
        turned |= _jumps_in_the_middle(H[:, ~null], int(np.sum(~null[: shifted[0]])))
    order = shifted if turned else natural
    guards = _guards(junk[order])
    near_dc = abs(natural - len(natural) // 2) <= 1
    dropped = null[order] | guards | (junk[order] & near_dc & guards.any())
    findings = ["the subbands are in the FFT's order"] * bool(turned)
    findings += [f"{dropped.sum()} of the subbands hold zeros or junk"] * bool(dropped.any())
    return order[~dropped], ", and ".join(findings)


def _flattened(bands: Array) -> Array:
    """(V, S, values) with each link at unit power, and without its mean delay."""
    power = abs2(bands).mean(axis=2, keepdims=True)
    unit = bands / np.sqrt(np.maximum(power, np.finfo(float).tiny))
    turn = np.angle(np.vecdot(unit[:, :-1], unit[:, 1:]).sum(axis=1))
    level = np.sqrt([np.median(link[link > 0]) for link in power])
    ramp = np.exp(-1j * np.outer(turn, np.arange(bands.shape[1]))) / level[:, None]
    return np.asarray(bands * ramp[..., None])


def _guards(junk: Array) -> Array:
    """The runs of junk at the two edges. A fade may strike one edge, but a guard is on both."""
    low, high = (np.logical_and.accumulate(edge) for edge in (junk, junk[::-1]))
    return np.asarray((low | high[::-1]) & (min(low.sum(), high.sum()) >= 2))


def _jumps_in_the_middle(H: Array, middle: int) -> bool:
    """Whether the channel goes on from the last subband to the first, but not across ``middle``."""
    bands = H.reshape(*H.shape[:2], -1)[H.any(axis=(1, 2, 3))]
    bands = bands / np.sqrt(abs2(bands).mean(axis=(1, 2), keepdims=True))
    following = np.roll(bands, -1, axis=1)
    turn = np.exp(-1j * np.angle(np.vecdot(bands, following).sum(axis=1)))
    steps = abs2(following * turn[:, None, None] - bands).mean(axis=(0, 2)) / 2
    jump, wrap, others = steps[middle - 1], steps[-1], np.delete(steps, [middle - 1, -1])
    usual = 20 * np.median(others) + _EMPTY  # a step across three null subcarriers is 16 times one
    return bool(wrap < usual and jump > max(1.5 * wrap, 1.5 * others.max(), min(usual, _BREAK)))
