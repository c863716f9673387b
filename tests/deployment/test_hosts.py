"""Separate hosts, as network namespaces."""

import numpy as np

import vbl_bs
from tests.support.common import VBL_BS
from vbl_bs.cli import main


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
