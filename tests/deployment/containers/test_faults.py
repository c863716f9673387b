"""What an engine can do to a station while it works on a stream. No estimate may change."""

import time
from contextlib import closing, contextmanager
from ipaddress import ip_address

import pytest

from tests.deployment.containers.project import Project, docker, events, inspect, until

HERE = "tests/deployment/containers"
PUS = 2
ATTEMPTS = 10  # a fault may fall between two frames, and is then done again


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    variables = {"PUS": str(PUS), "PLUGIN": f"{HERE}/leak.py", "PU_MEMORY": "256m"}
    with closing(
        Project(tmp_path_factory.mktemp("faults"), PATIENCE="180", **variables)
    ) as project:
        project.compose("up", "--build", "--detach", "pu")
        yield project


class Stream:
    """A container that runs stream.py."""

    def __init__(self, project, mode):
        self.container = f"{project.name}-{mode}"
        options = "--detach", "--no-deps", "--name", self.container, "--entrypoint", "as-owner"
        project.compose("run", *options, "job", "/results", "python", f"{HERE}/stream.py", mode)

    def passes(self):
        assert inspect(self.container)["State"]["Running"], docker("logs", self.container)
        return events(self.container, "pass")

    def wait_for_pus(self, count):
        """Wait for a pass that begins after now, and on which so many PUs work."""
        first = len(self.passes()) + 1
        until(lambda: any(each["pus"] == count for each in self.passes()[first:]))


@pytest.fixture(scope="module", params=["plain", "tracked"])
def stream(request, project):
    until(lambda: project.members() == PUS)
    stream = Stream(project, request.param)
    # Untracked clusters share a node when PUs are few, which changes the rounding.
    stream.tolerance = 0 if request.param == "tracked" else 1e-4
    stream.wait_for_pus(PUS)
    yield stream
    docker("rm", "--force", stream.container)


@contextmanager
def address_taken(project, address):
    """Docker hands out the lowest free address, so idle containers take all up to this one."""
    idle = []
    while not idle or ip_address(project.address(idle[-1])) < ip_address(address):
        idle.append(f"{project.name}-idle-{len(idle)}")
        options = "--detach", "--no-deps", "--name", idle[-1], "--entrypoint", "sleep"
        project.compose("run", *options, "job", "600")
    yield
    docker("rm", "--force", *idle)


@contextmanager
def restarted_by_the_policy(container, sign_of_life):
    restarts, signs = inspect(container)["RestartCount"], len(events(container, sign_of_life))
    yield
    until(lambda: inspect(container)["RestartCount"] > restarts)
    until(lambda: len(events(container, sign_of_life)) > signs)


def signal_inside(container, name, pid):
    """Docker does not restart a container after a signal that it has sent itself."""
    user = docker("exec", container, "stat", "-c", "%u", f"/proc/{pid}").strip()
    # The shell may die with the container, so nothing waits for its status.
    docker("exec", "--detach", "--user", user, container, "sh", "-c", f"kill -{name} {pid}")


def kill_a_pu(project, stream):
    victim = project.containers("pu")[0]
    docker("kill", victim)
    stream.wait_for_pus(PUS - 1)
    docker("start", victim)


def kill_all_pus(project, stream):
    victims = project.containers("pu")
    docker("kill", *victims)
    until(lambda: project.members() == 0)
    docker("start", *victims)


def pause_a_pu(project, stream):
    victim = project.containers("pu")[1]
    docker("pause", victim)
    stream.wait_for_pus(PUS - 1)
    docker("unpause", victim)


def pause_the_ccu(project, stream):
    docker("pause", project.ccu)
    time.sleep(3)  # the length of the fault, which is twice the heartbeats' timeout
    docker("unpause", project.ccu)


def cut_off(project, container, *options):
    """It comes back at another address."""
    address = project.address(container)
    docker("network", "disconnect", project.network, container)
    with address_taken(project, address):
        docker("network", "connect", *options, project.network, container)
    assert project.address(container) != address


def cut_off_a_pu(project, stream):
    cut_off(project, project.containers("pu")[0])


def cut_off_the_ccu(project, stream):
    cut_off(project, project.ccu, "--alias", "ccu")


def cut_off_the_client(project, stream):
    cut_off(project, stream.container)


def crash_a_pu(project, stream):
    victim = project.containers("pu")[1]
    with restarted_by_the_policy(victim, "joined"):
        signal_inside(victim, "KILL", events(victim, "joined")[-1]["pid"])


def crash_the_ccu(project, stream):
    with restarted_by_the_policy(project.ccu, "listening"):
        signal_inside(project.ccu, "KILL", events(project.ccu, "listening")[-1]["pid"])


def recreate_the_ccu(project, stream):
    address = project.address(project.ccu)
    project.compose("rm", "--stop", "--force", "ccu")
    with address_taken(project, address):
        project.compose("up", "--detach", "--no-deps", "ccu")
    assert project.address(project.ccu) != address


def scale_to_six_and_back(project, stream):
    project.compose("scale", "pu=6")
    stream.wait_for_pus(6)
    project.compose("scale", f"pu={PUS}")


def run_a_pu_out_of_memory(project, stream):
    victim, start = project.containers("pu")[0], time.time()
    with restarted_by_the_policy(victim, "joined"):
        signal_inside(victim, "USR1", events(victim, "joined")[-1]["pid"])
    period = "--since", str(start), "--until", str(time.time())
    deaths = docker("events", *period, "--filter", f"container={victim}", "--filter", "event=die")
    assert "exitCode=137" in deaths  # SIGKILL, which only the kernel can have sent


# Each fault, and the event which shows that it struck a frame.
FAULTS = {
    kill_a_pu: "replay",
    kill_all_pus: "replay",
    pause_a_pu: "replay",
    pause_the_ccu: "ccu-lost",
    cut_off_a_pu: "replay",
    cut_off_the_ccu: "ccu-lost",
    cut_off_the_client: "ccu-lost",
    crash_a_pu: "replay",
    crash_the_ccu: "ccu-lost",
    recreate_the_ccu: "ccu-lost",
    scale_to_six_and_back: "replay",
    run_a_pu_out_of_memory: "replay",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_stream_gives_the_fault_free_estimates(project, stream, fault):
    first = len(stream.passes())
    for _ in range(ATTEMPTS):
        fault(project, stream)
        stream.wait_for_pus(PUS)
        passes = stream.passes()[first:]
        assert [each["lost_frames"] for each in passes] == [0] * len(passes)
        assert all(each["apart"] <= stream.tolerance for each in passes), passes
        if any(FAULTS[fault] in each["kinds"] for each in passes):
            return
    pytest.fail("the fault never struck a frame")
