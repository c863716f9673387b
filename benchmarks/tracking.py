"""Tracking, prediction and pilot design against speed: python -m benchmarks.tracking"""

import click
import numpy as np

import vbl_bs
from benchmarks import channels

LAYOUTS = (1, 8), (8, 2)  # subbands, and the pilots on each
SPEEDS_KMH = 0, 3, 10, 30, 60, 120
FRAMES, SCORED = 30, slice(15, None)


def turning_scene(speed_kmh, count=16, subbands=1, pilots=8, seed=0, times=None):
    """Frames 5 ms apart at 3.5 GHz, of rays that turn by a bin in 10 m and fade within 3 m."""
    rng, users, rays = np.random.default_rng(seed), 4, 24
    metres = speed_kmh / 3.6 * (0.005 * np.arange(count + 1) if times is None else times)
    sines = rng.uniform(-0.8, 0.8, (users, 3)).repeat(8, 1) + 0.01 * rng.normal(size=(users, rays))
    delays, drift = rng.exponential(0.1, (users, 3)).repeat(8, 1), rng.normal(0, 0.006, sines.shape)
    doppler, start = np.cos(2 * np.pi * rng.random((2, users, rays))) / [[[0.0857]], [[1]]]
    gains, frames = channels.gaussian(rng, users, 2, rays) / np.sqrt(rays / 2), []
    for way in metres:
        now = gains * (np.exp(2j * np.pi * doppler * way) * np.cos(3 * start + way / 2))[:, None]
        band = np.exp(-2j * np.pi * delays[:, None] * np.arange(subbands)[:, None])
        ports = np.exp(1j * np.pi * (sines + drift * way)[..., None] * np.arange(32))
        H = (now[:, None] * band[:, :, None]) @ ports[:, None]
        Q = np.stack([channels.draw_pilots(rng, "phase", 32, pilots) for _ in range(subbands)])
        f = channels.sound(rng, H, Q, 20, np.arange(users) // 2)
        frames.append(vbl_bs.Frame(f.R, f.Q, f.noise_var, f.groups, H=H))
    return frames


def closed_loop(frames, phase_only=False):
    """The pilots and estimate of each frame, when all but the first have designed pilots."""
    last, Q = True, frames[0].Q
    for f in frames:
        R = f.R + f.H @ (Q - f.Q)  # the same noise
        (last,) = vbl_bs.stream([vbl_bs.Frame(R, Q, f.noise_var, f.groups)], track=last)
        yield Q, last
        Q = vbl_bs.design_pilots(last, Q.shape[2], phase_only).reshape(Q.shape)


def mean_db(found, true):
    return 10 * np.log10(np.mean(abs(np.subtract(found, true)) ** 2) / np.mean(np.abs(true) ** 2))


def errors(frames):
    """Each column's mean squared error, over the channel's power."""
    H, frames = np.array([f.H for f in frames]), frames[:-1]
    now, ahead = H[:-1][SCORED], H[1:][SCORED]
    tracked = list(vbl_bs.stream(frames, track=True, predict=1))[SCORED]
    last = [e.H_hat for e in tracked]
    pairs = [
        ([e.H_hat for e in vbl_bs.stream(frames[SCORED])], now),
        (last, now),
        ([e.H_hat for _, e in closed_loop(frames)][SCORED], now),
        (last, ahead),
        ([e.H_ahead for e in tracked], ahead),
    ]
    claimed = np.mean([(e.error_var, e.ahead_var) for e in tracked], axis=(0, 2))
    return np.r_[[10 ** (mean_db(*pair) / 10) for pair in pairs], claimed / np.mean(abs(now) ** 2)]


@click.command(help=__doc__)
@click.option("--seed", default=0, show_default=True)
@click.option("--scenes", default=2, show_default=True)
def main(seed: int, scenes: int) -> None:
    print("| subbands x pilots | km/h | untracked | tracked | designed | held | predicted ", end="")
    print("| error_var | ahead_var |\n" + "|---" * 9 + "|")
    for subbands, pilots in LAYOUTS:
        for speed in SPEEDS_KMH:
            drawn = (
                turning_scene(speed, FRAMES, subbands, pilots, seed + n) for n in range(scenes)
            )
            db = 10 * np.log10(np.mean(list(map(errors, drawn)), axis=0))
            cells = [f"{x:.1f}" for x in db[:5]] + [f"{x:+.1f}" for x in db[5:] - db[[1, 4]]]
            print(f"| {subbands} x {pilots} | {speed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
