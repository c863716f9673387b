"""A station made of ``vbl-bs ccu`` and ``vbl-bs pu``, on loopback."""

import os
import shutil
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import msgpack
import msgspec
import pytest
import zmq
from msgspec.structs import replace

import vbl_bs
from tests.support.common import VBL_BS, Service, apart_db, eventually, inputs, kinds, small_frames
from vbl_bs.cli import main
from vbl_bs.wire import keys, sockets
from vbl_bs.wire import messages as m
from vbl_bs.wire.codec import encode
from vbl_bs.wire.connection import Connection, ConnectionLost
from vbl_bs.wire.sockets import Address

EXAMPLES = Path(__file__).parents[2] / "examples"
(FRAME,) = small_frames()


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("standing")
    assert main(["keygen", str(folder)]) == 0
    with ExitStack() as stack:

        def run(name, *arguments):
            command = [*VBL_BS, *arguments, "--keys", folder]
            return stack.enter_context(closing(Service(command, folder / f"{name}.log")))

        ccu = run("ccu", "ccu", "--bind", "127.0.0.1:0", "--pus", "2", "--queue", "2")
        address = ccu.wait_for("listening")["address"]
        for name in ("pu0", "pu1"):
            run(name, "pu", "--connect", address)
        ccu.wait_for("pu-joined", 2)
        client = stack.enter_context(vbl_bs.BaseStation(connect=address, keys=folder))
        yield SimpleNamespace(folder=folder, address=address, ccu=ccu, run=run, client=client)


def assert_works(standing):
    found = standing.client.estimate(*inputs(FRAME))
    assert apart_db(found, vbl_bs.estimate(*inputs(FRAME))) < -40
    return found


def welcome(standing):
    with closing(
        Connection(Address.parse(standing.address), keys.load(standing.folder, "pu"))
    ) as connection:
        connection.send(m.Hello())
        return connection.receive(30)


def test_keys_are_private_and_never_overwritten(standing):
    path = keys.path_of(standing.folder, "ccu")
    before = path.read_bytes()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert main(["keygen", str(standing.folder)]) == 2
    assert main(["keygen", str(standing.folder), "--keep"]) == 0
    assert path.read_bytes() == before


def test_several_clients_share_a_short_queue(standing):
    def client(seed):
        frames = small_frames(5, seed, fresh_pilots=True)
        with vbl_bs.BaseStation(connect=standing.address, keys=standing.folder) as station:
            pairs = zip(station.stream(frames), vbl_bs.stream(frames), strict=True)
            return max(apart_db(a, b) for a, b in pairs)

    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(client, range(3))) < -40


def test_a_pu_joins_freezes_rejoins_and_leaves(standing):
    extra = standing.run("extra", "pu", "--connect", standing.address)
    pid = extra.process.pid
    eventually(lambda: pid in standing.client.pu_pids)
    assert pid in [pu.pid for pu in assert_works(standing).pus]
    os.kill(pid, signal.SIGSTOP)
    assert "pu-lost" in kinds(assert_works(standing))
    os.kill(pid, signal.SIGCONT)
    eventually(lambda: pid in standing.client.pu_pids)
    assert pid in [pu.pid for pu in assert_works(standing).pus]
    extra.process.terminate()
    assert extra.process.wait(30) == 0
    assert len(assert_works(standing).pus) >= 2


def test_the_log_names_each_pus_host(standing):
    assert standing.ccu.wait_for("pu-joined")["host"] == socket.gethostname()


def test_a_pu_with_an_older_plug_in_gets_no_work(standing, tmp_path):
    path, source = tmp_path / "mine.py", (EXAMPLES / "shared_sbl.py").read_text()
    path.write_text(source, newline="\r\n")
    with closing(
        standing.run("mine", "pu", "--connect", standing.address, "--plugin", path)
    ) as extra:
        eventually(lambda: extra.process.pid in standing.client.pu_pids)
        path.write_text(source)  # other line ends make no other version
        vbl_bs.load_plugin(path)
        assert standing.client.estimate(*inputs(FRAME), algorithm="shared-sbl").estimated.all()
        path.write_text(source.replace("strong: float = 2.0", "strong: float = 3.0"))
        vbl_bs.load_plugin(path)
        with pytest.raises(vbl_bs.InputError, match="start the PUs again"):
            standing.client.estimate(*inputs(FRAME), algorithm="shared-sbl")
    eventually(lambda: extra.process.pid not in standing.client.pu_pids)


def test_faults_need_the_pus_consent(standing):
    with pytest.raises(vbl_bs.InputError, match="--allow-faults"):
        standing.client.estimate(*inputs(FRAME), faults="kill:0@1")


def stranger(standing, role):
    """Keys that know the CCU's public key, but are not the station's."""
    own = keys.generate()[role]
    return replace(own, public=own.public | {"ccu": keys.load(standing.folder, role).public["ccu"]})


PORTS = ["control", "down_offset", "up_offset"]
OUTSIDERS = [*product(PORTS, ["stranger", "no key"]), *product(PORTS[1:], ["client"])]


@pytest.mark.parametrize(("port", "holder"), OUTSIDERS)
def test_a_socket_without_the_right_key_gets_nothing(standing, port, holder):
    address = Address.parse(standing.address)
    address = address._replace(port=address.port + getattr(welcome(standing), port, 0))
    kind = {"control": zmq.DEALER, "down_offset": zmq.SUB, "up_offset": zmq.XPUB}[port]
    held = keys.load(standing.folder, "client") if holder == "client" else stranger(standing, "pu")
    with zmq.Context() as context:
        plain = holder == "no key"
        with context.socket(kind) if plain else sockets.client_socket(context, kind, held) as probe:
            probe.linger = 0
            with probe.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                probe.connect(str(address))
                probe.subscribe(b"") if kind == zmq.SUB else probe.send(encode(m.Hello()))
                assert_works(standing)
                assert monitor.poll(30_000)
                assert not probe.poll(0)
                probe.disable_monitor()


def test_the_commands_say_that_a_key_is_refused(standing, tmp_path):
    for role in ("pu", "client"):
        keys.path_of(tmp_path, role).parent.mkdir()
        keys.path_of(tmp_path, role).write_bytes(msgspec.json.encode(stranger(standing, role)))
    for command in ("pu", "run"):
        arguments = [command, "--connect", standing.address, "--keys", tmp_path]
        run = subprocess.run([*VBL_BS, *arguments], capture_output=True, text=True, timeout=60)
        assert run.returncode == 2
        assert "refused this" in run.stderr


def test_another_roles_key_is_named(standing, tmp_path):
    shutil.copytree(standing.folder / "pu", tmp_path / "client")
    with pytest.raises(vbl_bs.InputError, match=r"key\.json is the pu key: put the client key"):
        vbl_bs.BaseStation(connect=standing.address, keys=tmp_path)


def test_a_server_without_an_authenticator_lets_nobody_in():
    made = keys.generate()
    with (
        zmq.Context() as context,
        sockets.server_socket(context, zmq.ROUTER, made["ccu"], "control") as server,
    ):
        port = server.bind_to_random_port("tcp://127.0.0.1")
        with closing(Connection(Address("127.0.0.1", port), made["client"])) as connection:
            connection.send(m.Hello())
            with pytest.raises(ConnectionLost):
                connection.receive(30)
        assert not server.poll(0)


def test_bad_messages_are_dropped_and_counted(standing):
    bad = {
        "malformed": b"\xc1 not msgpack",
        "wrong-version": msgpack.packb([m.VERSION + 1, ["Hello"]]),
        "oversized": bytes(2 * sockets.CHUNK),
        "stale": encode(m.Report(1, 1, [], [])),
        "unexpected": encode(m.Fence("from a PU")),
    }
    held = keys.load(standing.folder, "pu")
    with zmq.Context() as context, sockets.client_socket(context, zmq.DEALER, held) as peer:
        peer.connect(standing.address)
        for data in bad.values():
            peer.send(data)
        eventually(lambda: {line["why"] for line in standing.ccu.events("dropped")} == set(bad))
    with socket.create_connection(Address.parse(standing.address), 30) as raw:
        raw.sendall(b"GET / HTTP/1.0\r\n\r\n")
    assert_works(standing)


def test_a_busy_port_is_one_line(standing):
    arguments = ["ccu", "--bind", standing.address, "--keys", standing.folder]
    run = subprocess.run([*VBL_BS, *arguments], capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "cannot listen" in run.stderr


def test_a_missing_station_is_reported(standing):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with (
            vbl_bs.BaseStation(connect=address, keys=standing.folder, patience=0.3) as station,
            pytest.raises(vbl_bs.StationError, match="no CCU answered"),
        ):
            station.estimate(*inputs(FRAME))
