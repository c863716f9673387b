"""Configs and results that earlier releases wrote give the same numbers today."""

import json
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parents[1] / "files/fixtures"
releases = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])


@releases
@pytest.mark.parametrize(("config", "stored"), [("run", "result"), ("channels", "channels")])
def test_a_config_gives_the_result_that_it_gave(cli, release, config, stored):
    summary, result = cli.result(f"run '{FIXTURES / release / config}.toml'")
    with np.load(FIXTURES / release / f"{stored}.npz") as then:
        assert json.loads(str(then["settings"]))["version"] == release
        assert set(then) <= set(result)
        assert set(json.loads(str(then["summary"]))) <= set(summary)
        for name in ("R", "Q", "H", "H_hat"):
            np.testing.assert_allclose(result[name], then[name], atol=1e-4)


@releases
@pytest.mark.parametrize("name", ["result.npz", "result.mat", "result73.mat", "result.h5"])
def test_a_result_opens_as_observations_and_as_channels(cli, release, name):
    path, settings = FIXTURES / release / name, "--algorithm sbl --bits 7 --set max_rounds=5"
    summary, result = cli.result(f"estimate '{path}' {settings}")
    with np.load(path.with_name("result.npz")) as then:
        np.testing.assert_allclose(result["H_hat"], then["H_hat"], atol=1e-4)
        assert (cli.result(f"run --channels '{path}'")[1]["H"] == then["H"]).all()
    assert summary["array"] == "upa:2x2x2"


def test_a_tracked_config_gives_every_variable_in_its_shape_and_with_its_pilots_named_its_samples(
    cli,
):
    config = FIXTURES / "0.2.0/tracked.toml"
    summary, result = cli.result(f"run '{config}' --set subband_pilots=same")
    with np.load(config.with_suffix(".npz")) as then:
        arrays = set(then) - {"settings", "summary", "spectrum"}
        assert {name: result[name].shape for name in arrays} == {n: then[n].shape for n in arrays}
        np.testing.assert_allclose(result["R"], then["R"], atol=1e-4)
    assert (summary["predict"], type(summary["ahead_nmse_db"])) == (1, float)
    assert cli.json(f"run '{config}'")["subband_pilots"] == "different"
    assert cli.json(f"estimate '{config.with_suffix('.npz')}'")["subband_pilots"] == "same"
