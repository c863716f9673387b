"""A last step for a user with several antennas: a spectrum for each of their principal axes.

Those axes are the beams that the user could form, and their spectra differ the most.
"""

import numpy as np
from einops import rearrange

from vbl_bs.estimators.dvbl_plus.common.likelihood import TINY
from vbl_bs.estimators.dvbl_plus.field.factors import NARROW, STIFF, WIDE, Kind
from vbl_bs.estimators.dvbl_plus.field.posterior import Posterior
from vbl_bs.estimators.dvbl_plus.field.spectrum import Spectrum, sums_of
from vbl_bs.estimators.problem import NOISE_FLOOR
from vbl_bs.signal.algebra import Array, hermitian

_KINDS = (
    Kind(delay=WIDE, stiffness=STIFF),
    Kind(column=WIDE, row=WIDE, stiffness=STIFF),
    Kind(delay=NARROW, column=NARROW, stiffness=STIFF),
)
_ANTENNAS_A_PASS = 8  # so many more have enough to tell apart for one more pass


def by_antenna(posterior: Posterior, weight: float) -> tuple[Posterior, Array]:
    """From that of K teams of one user, the posterior of teams whose members are a user's beams.

    With it come those beams (K, M, M). ``weight`` is what a sample counts for.
    """
    linear, lattice, noise = posterior.linear, posterior.lattice, posterior.noise
    users, _, antennas, *samples = posterior.y.shape
    y, z, residual = (
        rearrange(x, "user 1 rx piece frame tooth pilot -> user rx (piece frame tooth pilot)")
        for x in (posterior.y, posterior.z, posterior.z * noise)
    )
    explained = (y - residual) @ hermitian(z)
    powers, beams = np.linalg.eigh(explained + hermitian(explained))
    y, z = ((hermitian(beams) @ x).reshape(users, antennas, 1, *samples) for x in (y, z))

    # Equal powers would scatter too, so these are shrunk together (Ledoit and Wolf).
    powers = np.maximum(powers / (abs(powers).mean(axis=1, keepdims=True) + TINY), NOISE_FLOOR)
    scatter = posterior.freedom / antennas * powers.var(axis=1, keepdims=True)
    chance = np.minimum((antennas - 1 / antennas) / (scatter + TINY), 1)
    shrink = (1 - chance + chance / powers).astype(np.float32)[:, :, None, None, None, None]

    spectrum = Spectrum(lattice, posterior.g.astype(np.float32), _KINDS)
    energy = posterior.energy(z) * shrink
    for number in range(1 + antennas // _ANTENNAS_A_PASS):
        if number:
            energy = posterior.energy(posterior.z)
        sums = sums_of(
            posterior, energy, posterior.sensitivity(), np.full((users, antennas), weight)
        )
        spectrum.learn(sums, posterior.room() * weight, team=False)
        posterior = Posterior(linear, lattice, spectrum.g, y, noise, seed=number)
    return posterior, beams
