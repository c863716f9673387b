"""The q-bit quantizer (eq. 27), its packed codes, and the mean within a cell (eqs. 14-16).

It is uniform and mid-rise, with unbounded outer cells. Everything here works on real samples.
Where a mask ``received`` is given, the other samples are 0 and have no say in the cells.
"""

import math

import numpy as np

from vbl_bs.signal.algebra import Array, as_real, filled, sounded_power

# The step of least mean square error for a unit Gaussian, at 1 to 16 bits.
# fmt: off
GAUSSIAN_STEPS = (
    1.5958, 0.99569, 0.58602, 0.3352, 0.18814, 0.10406, 0.056868, 0.030762,
    0.016499, 0.0087855, 0.0046498, 0.0024484, 0.0012836, 0.00067045, 0.00034906, 0.00018122,
)
# fmt: on
_MARGIN = 50  # the noise over the rounding, for bits="auto": a loss of 0.09 dB at most
_UNKNOWN_NOISE = 1e-7  # of the received power: less than any receiver has


def bits_for(Y: Array, noise_var: Array | None, received: Array | None = None) -> int | None:
    """The fewest bits whose cells span each user's Y (K, ...) and round far below its noise.

    None if 16 are too few. A noise above all that was received counts as that much.
    """
    power = sounded_power(Y, received)
    noise = _UNKNOWN_NOISE * power if noise_var is None else np.minimum(noise_var, power)
    step = np.sqrt(noise / _MARGIN * (6 if Y.dtype.kind == "c" else 12))
    span = 2 * abs(as_real(Y)).reshape(len(Y), -1).max(axis=1)
    if (span > step * (2 ** len(GAUSSIAN_STEPS) - 1)).any():
        return None
    return math.ceil(math.log2(np.max(span[step > 0] / step[step > 0], initial=1) + 1))


def digitise(
    Y: Array, bits: int, clips: bool = True, received: Array | None = None
) -> tuple[Array, Array]:
    """The codes (K, n) of the real samples of Y (K, S, M, T), and steps (K,) over their rms.

    Cells that may ``clip`` have the least error. Otherwise they span the largest sample.
    """
    rms = np.sqrt(sounded_power(Y, received))
    data = as_real(Y.reshape(len(Y), -1)) / np.where(rms > 0, rms, 1)[:, None]
    deviation = math.sqrt(0.5 if Y.dtype.kind == "c" else 1)  # of a real part
    if clips and not (reported := _reported(Y, received)).all():
        steps = np.full((len(Y), 1), GAUSSIAN_STEPS[bits - 1])
        for k in np.flatnonzero(rms):
            steps[k] = digitise(Y[k, reported[k]][None, None], bits)[1]
    elif clips:
        steps = deviation * fit_steps(data / deviation, bits)
    else:
        steps = 2 * abs(data).max(axis=1, keepdims=True, initial=deviation) / ((1 << bits) - 1)
    return quantize(data, steps, bits), steps[:, 0]


def rounding_error(Y: Array, bits: int, received: Array | None = None) -> Array:
    """(K,) the mean square of what ``digitise`` does to a sample of Y, clipping included."""
    codes, steps = digitise(Y, bits, received=received)
    output = levels(codes, (steps * np.sqrt(sounded_power(Y, received)))[:, None], bits)
    errors = output.view(Y.dtype).reshape(Y.shape) - Y
    return sounded_power(errors * _reported(Y, received), received)


def _reported(Y: Array, received: Array | None) -> Array:
    """A mask like Y, without the subbands that had no pilots, which are all zeros."""
    sounded = np.broadcast_to(filled(Y)[(...,) + (None,) * (Y.ndim - 2)], Y.shape)
    return sounded if received is None else sounded & received


def fit_steps(samples: Array, bits: int) -> Array:
    """A step for each row of unit-variance ``samples`` (K, n): (K, 1).

    It is the Gaussian one, unless the row's tails are clearly heavier. Pilots that are beams, or
    one strong path, give such rows, and clipping their peaks would lose the channel.
    """
    steps = np.full((len(samples), 1), GAUSSIAN_STEPS[bits - 1])
    squares, count = samples**2, samples.shape[1]
    heavy = np.vecdot(squares, squares) / count > 3 + 5 * np.sqrt(24 / count)  # 5 standard errors
    if heavy.any():
        rows, usual = samples[heavy], steps[heavy]
        unclipped = np.maximum(abs(rows).max(axis=1, keepdims=True) / ((1 << bits) - 1) * 2, usual)
        tried = np.geomspace(usual, unclipped, 8)
        errors = [((levels(quantize(rows, s, bits), s, bits) - rows) ** 2).sum(1) for s in tried]
        steps[heavy] = tried[np.argmin(errors, axis=0), np.arange(len(rows))]
    return steps


def quantize(samples: Array, step: Array | float, bits: int) -> Array:
    """The cell of each sample, counted from 0 at the lowest."""
    half = 1 << (bits - 1)
    codes: Array = np.clip(np.floor(samples / step) + half, 0, 2 * half - 1).astype(np.uint16)
    return codes


def levels(codes: Array, step: Array | float, bits: int) -> Array:
    """The quantizer's output: the centre of each cell."""
    centres: Array = (codes - ((1 << (bits - 1)) - 0.5)) * step
    return centres


def cell_edges(codes: Array, step: Array | float, bits: int) -> tuple[Array, Array]:
    """y_l and y_u of eq. 11."""
    centres = levels(codes, step, bits)
    lower = np.where(codes == 0, -np.inf, centres - step / 2)
    upper = np.where(codes == (1 << bits) - 1, np.inf, centres + step / 2)
    return lower, upper


def pack_codes(codes: Array, bits: int) -> Array:
    """(K, n) codes below 2^bits -> (K, ceil(n bits / 8)) bytes, most significant bit first."""
    planes = np.empty((*codes.shape, bits), np.uint8)
    for bit in range(bits):
        planes[..., bit] = (codes >> (bits - 1 - bit)) & 1
    return np.packbits(planes.reshape(len(codes), -1), axis=1)


def unpack_codes(packed: Array, count: int, bits: int) -> Array:
    """The inverse of ``pack_codes``, for ``count`` codes a row."""
    planes = np.unpackbits(packed, axis=1, count=count * bits).reshape(-1, bits)
    weights = np.exp2(np.arange(bits - 1, -1, -1, dtype=np.float32))  # exact, and BLAS is quick
    codes: Array = (planes.astype(np.float32) @ weights).astype(np.uint16)
    return codes.reshape(len(packed), count)


def truncated_mean(mean: Array, deviation: Array, lower: Array, upper: Array) -> Array:
    """Eqs. 15-16: the mean of N(mean, deviation^2) within (lower, upper].

    As printed they are 0/0 in the tails. Mirror each cell to the right of the mean, and
    divide through by the density at its near edge.
    """
    from scipy.special import erfcx  # the client needs only the codes, and starts sooner without

    unit = np.sqrt(2) * deviation
    a, b = (lower - mean) / unit, (upper - mean) / unit
    near, far = np.maximum(a, -b), np.maximum(b, -a)
    fall = np.exp((near - far) * (near + far))
    mass = erfcx(np.maximum(near, -25)) - fall * erfcx(far)  # erfcx overflows below -26
    shift = unit / np.sqrt(np.pi) * (1 - fall) / np.maximum(mass, 1e-300)
    within: Array = np.clip(mean + np.copysign(shift, a + b), lower, upper)
    return within


def truncated_moments(lower: Array, upper: Array) -> tuple[Array, Array, Array]:
    """The log of the mass of N(0, 1) within (lower, upper], and its mean and variance there."""
    from scipy.special import log_ndtr

    side = np.where(lower > -upper, -1.0, 1.0)  # mirror each cell to the left, where ndtr is exact
    near = np.clip(np.minimum(upper, -lower), -1e3, 1e3)
    far = np.clip(np.minimum(lower, -upper), -2e3, near - 1e-6)
    log_far, log_near = log_ndtr(far), log_ndtr(near)
    log_mass = log_near + np.log(-np.expm1(log_far - log_near))
    at_far, at_near = (np.exp(-(x**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for x in (far, near))
    mean = at_far - at_near
    return log_mass, side * mean, np.clip(1 + far * at_far - near * at_near - mean**2, 0, 1)
