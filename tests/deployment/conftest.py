import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.support.common import Service

collect_ignore = ["containers"]  # they need a Docker engine: `make containers` names them


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


class Network:
    """Hosts in network namespaces of their own, on a bridge with no way out. Names resolve."""

    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self._prefix = f"vbl{secrets.token_hex(3)}-"
        self._hosts = folder / "hosts"
        self._hosts.write_text("127.0.0.1 localhost\n")
        self._switch = self._namespace("switch")
        ip("-n", self._switch, "link", "add", "lan", "up", "type", "bridge")

    def add(self, *hosts):
        for host in hosts:
            address = f"10.0.0.{len(self._hosts.read_text().splitlines())}"
            space = self._namespace(host)
            peer = "peer", "name", "eth0", "netns", space
            ip("-n", self._switch, "link", "add", f"to-{host}", "up", "type", "veth", *peer)
            ip("-n", space, "address", "add", f"{address}/24", "dev", "eth0")
            ip("-n", space, "link", "set", "eth0", "up")
            ip("-n", space, "link", "set", "lo", "up")
            self.heal(host)
            with self._hosts.open("a") as hosts_file:
                hosts_file.write(f"{address} {host}\n")

    def cut(self, host):
        """Its packets vanish, and neither end is told."""
        ip("-n", self._switch, "link", "set", f"to-{host}", "nomaster")

    def heal(self, host):
        ip("-n", self._switch, "link", "set", f"to-{host}", "master", "lan")

    def start(self, host, *command):
        # `ip netns exec` gives the command its own mounts, so the machine's file is untouched.
        resolve = "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', self._hosts
        whole = ["ip", "netns", "exec", self._prefix + host, *resolve, *command]
        log = self._folder / f"{host}-{secrets.token_hex(3)}.log"
        return self._stack.enter_context(closing(Service(whole, log)))

    def _namespace(self, name):
        ip("netns", "add", self._prefix + name)
        self._stack.callback(ip, "netns", "delete", self._prefix + name)
        return self._prefix + name


@pytest.fixture
def network(tmp_path):
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this container may not make namespaces")
    with ExitStack() as stack:
        yield Network(tmp_path, stack)
