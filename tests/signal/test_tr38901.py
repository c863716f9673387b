"""``vbl-bs rays``. Most of these run only where the extra ``rays`` is installed."""

import numpy as np
import pytest
from einops import rearrange

from vbl_bs import Scenario, nmse_db
from vbl_bs.cli import main
from vbl_bs.files.sources.ray_file import read_rays
from vbl_bs.signal.cell import Cell


@pytest.mark.parametrize(
    ("model", "antennas", "suffix"),
    [
        ("uma", 2, "npz"),
        ("umi", 4, "mat"),
        ("rma", 1, "h5"),
        *((f"cdl-{letter}", 2, "npz") for letter in "abcde"),
    ],
)
def test_a_files_channels_are_sionnas_own(tmp_path, model, antennas, suffix):
    sionna = pytest.importorskip("sionna.phy.channel")
    import torch

    from vbl_bs.signal.tr38901 import sionna_model

    path = tmp_path / f"rays.{suffix}"
    options = f"--drops 2 --users 12 --hotspots 6 --user-antennas {antennas} --carrier-ghz 2"
    assert main(["rays", model.upper(), "-o", str(path), *options.split(), "--seed", "5"]) == 0
    rays = read_rays(path)
    # Sionna's phases are those of the panel's centre, and a ray file's those of its first port.
    across = np.sin(rays["zenith"]) * np.sin(rays["azimuth"])
    centre = np.exp(1j * np.pi * (1.5 * across - 0.5 * np.cos(rays["zenith"])))
    rays["gain"] /= centre[..., None, None]
    keys = {"array": "upa:4x2x2", "subbands": 5, "subband_mhz": 4, "support_frames": 3}
    scenario = Scenario.from_rays(rays, speed_kmh=3.6, frame_ms=50, **keys)
    ours = np.stack([scenario.frame(0, index).H for index in (3, 4, 5)])

    sizes = {"drops": 2, "users": 12, "hotspots": 6, "user_antennas": antennas}
    cell = Cell(model=model, carrier_ghz=2, seed=5, **sizes)
    _, draw = sionna_model(cell, 1, columns=4, rows=2)
    frequencies = 4e6 * torch.arange(5, dtype=torch.float64)
    theirs = sionna.cir_to_ofdm_channel(frequencies, *draw(3, 20.0)).numpy()
    theirs = rearrange(theirs, "batch user rx 1 tx time band -> time (batch user) band rx tx")
    assert nmse_db(ours, theirs) < -50
    assert rays["groups"].ravel().tolist() == [user // 2 for user in range(12)]
    assert not np.allclose(rays["azimuth"][0], rays["azimuth"][1])


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("umi", 1, "pip install '.[rays]'"),
        ("tdl-a", 2, "cdl-a"),
        ("rma --carrier-ghz 60", 2, "0.5 to 30"),
        ("uma --carrier-ghz 3.5e9", 2, "0.5 to 100"),
        ("uma --delay-spread-ns 30", 2, "its own delay spreads"),
        ("cdl-a --delay-spread-ns 1e-7", 2, "out of range"),
        ("uma --users 3 --hotspots 4", 2, "at most 3"),
        ("uma --drops 1000000000", 2, "fewer drops"),
    ],
)
def test_one_line_says_what_is_wrong(tmp_path, monkeypatch, capsys, line, status, cause):
    monkeypatch.setattr("vbl_bs.cli.rays.find_spec", lambda name: None)
    assert main(["rays", *line.split(), "-o", str(tmp_path / "rays.npz")]) == status
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not list(tmp_path.iterdir())
