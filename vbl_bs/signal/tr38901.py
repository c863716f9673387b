"""The rays of 3GPP TR 38.901's channel models, as Sionna draws them.

Sionna sums each cluster's rays into one tap, for one panel. Here it is given a panel of one
cross-polarised element, and the rays are taken before that sum.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from einops import rearrange, repeat
from sionna.phy import config
from sionna.phy.channel import gen_single_sector_topology, tr38901

from vbl_bs.signal.algebra import Array, user_power
from vbl_bs.signal.cell import Cell
from vbl_bs.signal.rays import Rays

_HOTSPOT_METRES = 3.0  # radius
_NOMINAL_SPREAD_NS = 100.0  # table 7.7.3-1
_SECTOR = np.radians(60)  # to either side of broadside
_STEP_SECONDS = 1e-3  # at 1 m/s: under half a wavelength, up to 100 GHz


def draw_drops(cell: Cell, advance: Callable[[], object]) -> dict[str, Array]:
    """The variables of a ray file, in single precision. It calls ``advance`` after each drop."""
    parts: dict[str, list[Array]] = {name: [] for name in Rays._fields}
    for drop in range(cell.drops):
        for name, part in _draw_drop(cell, drop)._asdict().items():
            parts[name].append(part.astype(np.complex64 if name == "gain" else np.float32))
        advance()
    variables = {name: np.stack(drops) for name, drops in parts.items()}
    return variables | {"groups": cell.groups, "carrier_hz": np.array(1e9 * cell.carrier_ghz)}


def _draw_drop(cell: Cell, drop: int) -> Rays:
    """With the path loss and the shadowing, where the model has them."""
    generator, draw = sionna_model(cell, drop)
    # Step 11 of section 7.5 makes the taps: keep what it is given, and what it returns.
    step_11, seen = generator._step_11, []

    def recorded(*arguments: Any) -> Any:
        seen.append((arguments, step_11(*arguments)))
        return seen[-1][1]

    generator._step_11 = recorded
    taps, _ = draw(1, 1.0)
    ((arguments, (lossless, _)),) = seen
    rays = _single_rays(generator, *arguments)
    taps = rearrange(taps, "batch receiver rx 1 ... -> batch 1 receiver rx ...")
    loss = user_power(_by_user(taps)) / user_power(_by_user(lossless))
    return rays._replace(gain=rays.gain * np.sqrt(loss)[:, None, None, None])


def sionna_model(
    cell: Cell, drop: int, columns: int = 1, rows: int = 1
) -> tuple[Any, Callable[[int, float], Any]]:
    """A drop's generator of coefficients, and its taps as a function of (samples, rate)."""
    rng = np.random.default_rng([cell.seed, drop])
    config.seed = int(rng.integers(2**31))
    pairs, odd = divmod(cell.user_antennas, 2)
    line = (cell.user_antennas, "single", "V") if odd else (pairs, "dual", "VH")
    carrier_hz = 1e9 * cell.carrier_ghz
    on_cpu = {"precision": "double", "device": "cpu"}
    link = on_cpu | {
        "carrier_frequency": carrier_hz,
        "direction": "downlink",
        "ut_array": tr38901.PanelArray(1, *line, "omni", carrier_hz, **on_cpu),
        "bs_array": tr38901.PanelArray(
            rows, columns, "dual", "cross", "38.901", carrier_hz, **on_cpu
        ),
    }
    heading = rng.uniform(-np.pi, np.pi, cell.users)
    velocities = torch.tensor(_on_the_ground(np.exp(1j * heading)))
    if cell.is_cdl:
        # A CDL has fixed angles. Each hotspot sees them about a direction of its own.
        bearings = np.zeros((cell.users, 3))
        bearings[:, 0] = rng.uniform(-_SECTOR, _SECTOR, cell.groups[-1] + 1)[cell.groups]
        spread = 1e-9 * (cell.delay_spread_ns or _NOMINAL_SPREAD_NS)
        letter = cell.model[-1].upper()
        cdl = tr38901.CDL(letter, spread, bs_orientation=bearings, ut_velocity=velocities, **link)
        return cdl._cir_gen, partial(cdl, cell.users)

    kind = {"uma": tr38901.UMa, "umi": tr38901.UMi, "rma": tr38901.RMa}[cell.model]
    walls = {} if cell.model == "rma" else {"o2i_model": "low"}
    system = kind(enable_spatial_consistency=True, **walls, **link)
    topology = gen_single_sector_topology(1, cell.users, cell.model, **on_cpu)
    places, station, turns, station_turn, _, indoors = topology
    radii = _HOTSPOT_METRES * np.sqrt(rng.random(cell.users))
    offsets = _on_the_ground(radii * np.exp(2j * np.pi * rng.random(cell.users)))
    places = places[:, cell.groups] + torch.tensor(offsets)
    indoors = indoors[:, cell.groups]
    system.set_topology(places, station, turns, station_turn, velocities[None], indoors)
    return system._cir_sampler, system


def _single_rays(
    generator: Any, phases: Any, topology: Any, k_factor: Any, rays: Any, _: Any, spread: Any
) -> Rays:
    """From the arguments of step 11: each cluster's rays, and last the line of sight."""
    times = torch.tensor([0, _STEP_SECONDS], dtype=torch.float64)
    scattered = generator._step_11_nlos(phases, topology, rays, times)
    direct = generator._step_11_los(topology, times)

    def joined(of_clusters: Any, of_direct: Any) -> Array:
        """(K, cluster, ray, ...) and (K, 1, ...) -> (K, J, ...)."""
        flat = rearrange(_by_user(of_clusters), "user cluster ray ... -> user (cluster ray) ...")
        return np.concatenate([flat, _by_user(of_direct)], axis=1)

    rice = (k_factor * topology.los)[..., None, None, None, None]
    scattered = scattered / torch.sqrt(1 + rice[..., None])
    coefficients = joined(scattered, direct * torch.sqrt(rice / (1 + rice)))
    now, later = rearrange(coefficients, "user ray rx pol time -> time user ray rx pol")
    doppler = np.angle((later * now.conj()).sum(axis=(2, 3))) / (2 * np.pi * _STEP_SECONDS)

    zenith = joined(rays.zod, topology.los_zod[..., None])
    azimuth = joined(rays.aod, topology.los_aod[..., None])
    turn = topology.tx_orientations
    local = generator._gcs_to_lcs(turn, torch.tensor(zenith), torch.tensor(azimuth))
    zenith, azimuth = (angle.numpy() for angle in local)

    delays = _ray_delays(generator, rays, spread)
    delay = joined(delays, rays.delays.amin(dim=-1, keepdim=True))
    return Rays(now, azimuth, zenith, delay, doppler)


def _ray_delays(generator: Any, rays: Any, spread: Any) -> Any:
    """The two strongest clusters are spread over three delays each (table 7.5-5). A CDL's not."""
    delays = repeat(rays.delays, "... -> ... ray", ray=rays.aod.shape[-1])
    if spread is None:
        return delays
    offsets = torch.zeros(rays.aod.shape[-1], dtype=torch.float64)
    offsets[generator._sub_cl_2_ind] = generator._sub_cl_delay_offsets[1]
    offsets[generator._sub_cl_3_ind] = generator._sub_cl_delay_offsets[2]
    is_split = torch.zeros_like(rays.delays).scatter(-1, rays.strongest_cluster_indices, 1)
    return delays + (is_split * spread[..., None])[..., None] * offsets


def _by_user(tensor: Any) -> Array:
    """The users of a system are Sionna's receivers, and those of a CDL its batch."""
    return np.asarray(rearrange(tensor, "batch 1 receiver ... -> (batch receiver) ..."))


def _on_the_ground(points: Array) -> Array:
    """Complex (K,) -> x, y and z (K, 3)."""
    return np.stack([points.real, points.imag, np.zeros(len(points))], axis=1)
