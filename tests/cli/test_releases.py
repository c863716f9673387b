"""Configs and results that release 0.1.0 wrote give the same numbers today."""

import json
from pathlib import Path

import numpy as np
import pytest

STORED = Path(__file__).parents[1] / "files/fixtures/0.1.0"


@pytest.mark.parametrize(("config", "stored"), [("run", "result"), ("channels", "channels")])
def test_a_config_gives_the_result_that_it_gave(cli, config, stored):
    summary, result = cli.result(f"run '{STORED / config}.toml'")
    with np.load(STORED / f"{stored}.npz") as then:
        assert json.loads(str(then["settings"]))["version"] == "0.1.0"
        assert set(then) <= set(result)
        assert set(json.loads(str(then["summary"]))) <= set(summary)
        for name in ("R", "Q", "H", "H_hat"):
            np.testing.assert_allclose(result[name], then[name], atol=1e-4)


@pytest.mark.parametrize("name", ["result.npz", "result.mat", "result73.mat", "result.h5"])
def test_a_result_opens_as_observations_and_as_channels(cli, name):
    settings = "--algorithm sbl --bits 7 --set max_rounds=5"
    summary, result = cli.result(f"estimate '{STORED / name}' {settings}")
    with np.load(STORED / "result.npz") as then:
        np.testing.assert_allclose(result["H_hat"], then["H_hat"], atol=1e-4)
        assert (cli.result(f"run --channels '{STORED / name}'")[1]["H"] == then["H"]).all()
    assert summary["array"] == "upa:2x2x2"
