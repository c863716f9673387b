"""Separate hosts, as network namespaces, and the Compose file's own commands on them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import vbl_bs
from tests.support.common import VBL_BS, eventually
from vbl_bs.cli import main

ROOT = Path(__file__).parents[2]


def assert_same_as_in_process(path, tmp_path, *arguments):
    assert main(["run", "--pus", "0", "-o", str(tmp_path / "local.npz"), *arguments]) == 0
    with np.load(path) as remote, np.load(tmp_path / "local.npz") as local:
        for a, b in zip(remote["H_hat"], local["H_hat"], strict=True):
            assert vbl_bs.nmse_db(a, b) < -40


def test_a_partitioned_pu_costs_nothing_and_returns_when_healed(network, tmp_path):
    keys = "--keys", tmp_path / "keys"
    main(["keygen", str(keys[1])])
    network.add("ccu", "pu0", "pu1", "client")
    ccu = network.start("ccu", *VBL_BS, "ccu", "--bind", "ccu:5750", *keys)
    for number in range(2):
        joins = "pu", "--connect", "ccu", "--allow-faults", *keys
        network.start(f"pu{number}", *VBL_BS, *joins)
        ccu.wait_for("pu-joined", number + 1)

    def job(name, *extra):
        run = "run", "--connect", "ccu", "--frames", "3", "--json", "-o", tmp_path / name
        return network.start("client", *VBL_BS, *run, *keys, *extra)

    # The second frame dawdles on PU 1, so the cut lands in the middle of it.
    first = job("cut.npz", "--fault", "slow:1@2,frame=1,seconds=1")
    ccu.wait_for("job-done")
    network.cut("pu1")
    assert first.process.wait(120) == 0
    assert '"replay"' in first.log.read_text()
    assert [line["pu"] for line in ccu.events("pu-lost")] == [1]
    network.heal("pu1")
    assert ccu.wait_for("pu-joined", 3)["members"] == 2
    second = job("healed.npz")
    assert second.process.wait(120) == 0
    for name in ("cut.npz", "healed.npz"):
        assert_same_as_in_process(tmp_path / name, tmp_path, "--frames", "3")


@pytest.fixture(scope="module")
def services():
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    command = ["docker-compose", "config", "--format", "json"]
    environment = os.environ | {"PUS": "3", "FRAMES": "5"}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))["services"]


def test_compose_has_what_its_own_check_overlooks(services):
    assert services["pu"]["deploy"]["replicas"] == 3
    assert services["ccu"]["command"][-2:] == ["--pus", "3"]
    for service in services.values():
        build = service["build"]
        assert "\nUSER 10001\n" in Path(build["context"], build["dockerfile"]).read_text()
        assert service["init"]
        assert "ports" not in service
        for name, wait in service.get("depends_on", {}).items():
            assert wait["condition"] != "service_healthy" or "healthcheck" in services[name]
    for name, role in {"ccu": "ccu", "pu": "pu", "job": "client"}.items():
        mounted = [v for v in services[name]["volumes"] if v["target"].startswith("/keys")]
        assert [(v["target"], v["read_only"]) for v in mounted] == [(f"/keys/{role}", True)]
    assert {services[name]["restart"] for name in ("ccu", "pu")} == {"on-failure"}


def test_the_compose_commands_run_on_separate_hosts(services, network, tmp_path):
    def start(name, host):
        """Each host sees only the volumes that its service mounts."""
        root = tmp_path / host
        for volume in services[name]["volumes"]:
            (tmp_path / volume["source"]).mkdir(exist_ok=True)
            target = root / volume["target"][1:]
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists():
                target.symlink_to(tmp_path / volume["source"])
        command = [f"{root}{a}" if a.startswith("/") else a for a in services[name]["command"]]
        return network.start(host, *VBL_BS, *command)

    def healthy():
        _, python, *check = services["ccu"]["healthcheck"]["test"]
        assert python == "python"
        return network.start("ccu", VBL_BS[0], *check).process.wait(30) == 0

    pus = [f"pu{number}" for number in range(services["pu"]["deploy"]["replicas"])]
    network.add("keygen", "ccu", "job", *pus)
    for _ in range(2):  # as on a second `up`
        assert start("keygen", "keygen").process.wait(60) == 0
    ccu = start("ccu", "ccu")
    eventually(healthy)
    for host in pus:
        start("pu", host)
    ccu.wait_for("pu-joined", 3)
    ccu.close()
    ccu = start("ccu", "ccu")  # as `restart: on-failure` would
    assert start("job", "job").process.wait(120) == 0
    ccu.wait_for("pu-joined", 3)
    assert_same_as_in_process(tmp_path / "results" / "run.npz", tmp_path, "--frames", "5")
