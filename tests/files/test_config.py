import pickle

import pytest
from msgspec import to_builtins

from vbl_bs import InputError, Scenario
from vbl_bs.files.config import Config
from vbl_bs.files.sources import open_source
from vbl_bs.station.settings import Settings

CLEAN = '[scenario]\nsnr_db = 10.0\npilots = 40\n[estimator]\nalgorithm = "dvbl"\n'


def meaning(config):
    source = open_source(config)
    return source.sounding, Settings.parse(**source.keywords).algorithm


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "# Réglages de Zoë\n" + CLEAN,
        CLEAN.replace("10.0", "10").replace("40", "40.0"),
        CLEAN.replace("10.0", '"10"'),
        CLEAN.replace("dvbl", " DVBL "),
        CLEAN.replace("[scenario]", "[Scenario]").replace("snr_db", "SNR-dB"),
        'snr_db = 10\npilots = 40\nalgorithm = "dvbl"',
    ],
)
def test_a_config_as_people_save_it_means_the_same(tmp_path, text):
    path = tmp_path / "my étude 1.toml"
    path.write_bytes(text.encode())
    assert meaning(Config.load(path)) == (
        Scenario(subband_pilots="different", snr_db=10, pilots=40),
        "dvbl",
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("seed = 1\r\nframes =\u00a02\r\n".encode(), r"in 'frames =\\xa02'"),
        ("# é\n".encode("cp1252"), "save it as UTF-8"),
        (b"", "has no settings"),
        (b"snr_db = 10,5", "line 1"),
        (b"\nalgorithm = dvbl", "line 2"),
        (rb'channels = "C:\Users\h.mat"', "single quotes"),
        (b"snr_db = 1\n[scenario]\nsnr_db = 2", "scenario.snr_db is set twice"),
        (b"[scenario]\nsnr = 1", "did you mean 'snr_db'"),
        (b"[cell]\nusers = 1", "unknown table 'cell'"),
        (b"scenario = 1", "is a table"),
        (b"[files]\nchannels = 3", "channels = 3"),
    ],
)
def test_any_other_gets_a_message_that_names_the_cause(tmp_path, content, cause):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Config.load(tmp_path / "a.toml")


def test_paths_in_a_file_are_relative_to_it_and_overrides_are_not(tmp_path):
    (tmp_path / "a.toml").write_text("[files]\nchannels = 'my données/h.mat'")
    files = Config.load(tmp_path / "a.toml", {"pilot_file": "q.npy"}).files
    assert (files.channels, files.pilot_file) == (str(tmp_path / "my données/h.mat"), "q.npy")


def test_bare_and_dotted_keys_find_their_tables():
    keys = {"clusters": 5, "estimator.clusters": 2, "max_rounds": 9, "pus": 1, "variables.H": "G"}
    config = Config.load("paper", keys)
    assert (config.scenario["clusters"], config.scenario["users"]) == (5, 20)
    assert config.estimator == {"algorithm": "dvbl", "bits": 7, "clusters": 2, "max_rounds": 9}
    assert (config.station.pus, config.files.variables) == (1, {"H": "G"})
    assert pickle.loads(pickle.dumps(config)) == Config.parse(to_builtins(config), {})


def test_a_config_that_went_to_a_worker_sets_nothing_more():
    config = pickle.loads(pickle.dumps(Config.parse({"pus": 0})))
    assert (to_builtins(config.files), to_builtins(config.station)) == ({}, {"pus": 0})


def test_the_papers_config_is_the_default_scenario_and_a_local_file_comes_first(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("paper", "paper.toml", "configs/paper.toml"):
        assert meaning(Config.load(name)) == (Scenario(subband_pilots="different"), "dvbl")
    (tmp_path / "paper.toml").write_text("users = 8")
    assert Config.load("paper.toml").scenario == {"users": 8}
