"""The Compose file as a user meets it: the commands of the docs, the keys and the image."""

import json
import re
from contextlib import closing

import numpy as np
import pytest

import vbl_bs
from tests.deployment.containers.project import ROOT, Project, docker, events, inspect, until
from vbl_bs.cli import main

FRAMES = 8


def docker_blocks(page):
    """The lines of each shell example that is about Docker."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [block.splitlines() for block in blocks if "docker " in block]


FIRST_RUN, OWN_FILES, BACKGROUND = docker_blocks("docs/deployment.md")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with closing(Project(tmp_path_factory.mktemp("usage"), FRAMES=str(FRAMES), PUS="2")) as project:
        yield project


@pytest.fixture
def standing(project):
    project.compose("up", "--detach", "pu")
    until(lambda: project.members() == 2)
    return project


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    path = tmp_path_factory.mktemp("in-process") / "run.npz"
    assert main(["run", "--pus", "0", "--frames", str(FRAMES), "-o", str(path)]) == 0
    with np.load(path) as result:
        return result["H_hat"]


def assert_owned(project, path):
    assert (path.stat().st_uid, path.stat().st_gid) == project.owner


def assert_result(project, in_process):
    path = project.folder / "run.npz"
    assert_owned(project, path)
    with np.load(path) as result:
        for found, expected in zip(result["H_hat"], in_process, strict=True):
            assert vbl_bs.nmse_db(found, expected) < -40


def test_one_command_leads_from_a_clone_to_a_summary_and_a_result(project, in_process):
    (command,) = FIRST_RUN
    assert not docker("images", "--quiet", project.name)
    output = project.shell(command)
    assert re.search(r"NMSE +-\d+\.\d+ dB", output)
    assert "Wrote run.npz" in output
    assert_result(project, in_process)


def test_the_readme_has_no_other_docker_command():
    lines = [line for block in docker_blocks("README.md") for line in block if "docker " in line]
    assert {line.partition("#")[0].strip() for line in lines} <= set(FIRST_RUN)


def test_a_user_gives_their_own_config_channels_and_plug_in(project):
    if not (project.folder / "run.npz").exists():
        project.shell(*FIRST_RUN)
    config, channels, estimate, plug_in, _ = map(project.shell, OWN_FILES)
    assert "(upa:" in config
    assert "on run.npz" in channels
    assert "on mine.mat" in estimate
    assert "shared-sbl on" in plug_in
    for name in ("mine.mat", "mine.png"):
        assert_owned(project, project.folder / name)


def test_the_background_commands_work_during_the_job_and_after_it(project, in_process):
    up, *others, down = BACKGROUND
    (project.folder / "run.npz").unlink(missing_ok=True)
    project.shell(up)
    for _ in ("while it runs", "once it has ended"):
        *_, logs, status = map(project.shell, others)
        assert "Wrote run.npz" in logs
        assert status == "0\n"
    assert_result(project, in_process)

    keys = docker("exec", project.ccu, "cat", "/keys/ccu/key.json")
    for commands in ([up], [down, up]):
        (project.folder / "run.npz").unlink()
        for command in commands:
            project.shell(command)
        assert docker("wait", *project.containers("job")) == "0\n"
        assert_result(project, in_process)
        assert docker("exec", project.ccu, "cat", "/keys/ccu/key.json") == keys


def test_a_job_works_in_another_folder_and_passes_on_its_status(standing, tmp_path):
    folder = tmp_path / "my data"
    folder.mkdir()
    (folder / "my cell.toml").write_text("frames = 1\n[scenario]\nusers = 4\n")
    job = "run", "--rm", "job"
    standing.compose(*job, "run", "my cell.toml", "-o", "out.h5", FOLDER=str(folder))
    assert (folder / "out.h5").stat().st_uid == folder.stat().st_uid
    assert "H_hat" in standing.compose(*job, "inspect", "out.h5", FOLDER=str(folder))
    assert "no config my cell.toml" in standing.compose(*job, "run", "my cell.toml", status=2)


@pytest.mark.parametrize("variable", ["FOLDER", "PLUGIN"])
def test_a_mistyped_path_is_refused_and_not_created(project, variable):
    output = project.compose("run", "--rm", "--no-deps", "job", status=1, **{variable: "typo"})
    assert "does not exist" in output
    assert not (project.folder / "typo").exists()


def test_an_edited_plug_in_is_refused_until_the_pus_restart(project):
    plug_in = project.folder / "mine.py"
    source = (ROOT / "examples/shared_sbl.py").read_text()
    job = "run", "--rm", "job", "run", "--algorithm", "shared-sbl", "--frames", "1"
    plug_in.write_text(source)
    project.compose(*job, PLUGIN="mine.py")
    plug_in.unlink()  # as editors save
    plug_in.write_text(source.replace("return Outcome(self.X)", "return Outcome(0 * self.X)"))
    assert "start the PUs again" in project.compose(*job, PLUGIN="mine.py", status=2)
    project.shell("docker compose restart pu")
    assert "NMSE      0.00 dB" in project.compose(*job, PLUGIN="mine.py")


def test_each_service_can_read_only_its_own_key(standing):
    script = "id -u; grep CapEff /proc/self/status; cat /keys/*/key.json"
    probe = "run", "--rm", "--no-deps", "--entrypoint", "as-owner", "job", "/results"
    seen = {
        "ccu": docker("exec", standing.ccu, "sh", "-c", script),
        "pu": docker("exec", standing.containers("pu")[0], "sh", "-c", script),
        "client": standing.compose(*probe, "sh", "-c", script),
    }
    for role, output in seen.items():
        user, capabilities, keys = output.splitlines()
        assert int(user) != 0
        assert int(capabilities.split()[1], 16) == 0
        assert json.loads(keys)["role"] == role
    for container in (standing.ccu, *standing.containers("pu")):
        assert not any(mount["RW"] for mount in inspect(container)["Mounts"])
    assert inspect(standing.network)["Internal"]


def test_docker_stop_ends_each_service_without_a_kill(standing):
    def stop(container):
        docker("stop", "--timeout", "60", container)  # a kill would give the status 137
        return inspect(container)["State"]["ExitCode"]

    busy, orphaned = standing.containers("pu")
    job = f"{standing.name}-long-job"
    done = len(events(standing.ccu, "job-done"))
    arguments = "run", "--frames", "5000", "-o", "unfinished.npz"
    standing.compose("run", "--detach", "--no-deps", "--name", job, "job", *arguments)
    until(lambda: len(events(standing.ccu, "job-done")) > done)
    assert stop(busy) == 0
    assert stop(standing.ccu) == 0
    until(lambda: events(orphaned, "reconnecting"))
    assert stop(orphaned) == 0
    assert stop(job) == 1  # as it has no result to show
    assert "stopped by SIGTERM" in docker("logs", job)
    assert not list(standing.folder.glob("*unfinished*"))


def test_the_image_holds_no_tests_sources_or_caches(standing):
    names = "tests", "pyproject.toml", "Dockerfile", ".cache", "pip-*-cache*", "*.whl", "key.json"
    patterns = [word for name in names for word in ("-o", "-name", name)][1:]
    find = "run", "--rm", "--network", "none", "--user", "root", "--entrypoint", "find"

    def found(image):
        return set(docker(*find, image, "/", "-xdev", "(", *patterns, ")").splitlines())

    base = re.search(r"ARG BASE_IMAGE=(.*)", (ROOT / "Dockerfile").read_text())[1]
    assert found(standing.name) <= found(standing.environment.get("BASE_IMAGE", base))


def test_a_change_to_the_code_reaches_the_station_and_leaves_the_dependencies_alone(standing):
    before = inspect(standing.name)["RootFS"]["Layers"]
    for name in ("vbl_bs/__init__.py", "pyproject.toml"):
        with (standing.folder / name).open("a") as file:
            file.write("# A change.\n")
    standing.shell(*FIRST_RUN)
    after = inspect(standing.name)["RootFS"]["Layers"]
    assert after[:-1] == before[:-1]
    assert after[-1] != before[-1]
    for container in (standing.ccu, *standing.containers("pu")):
        assert inspect(container)["Image"] == inspect(standing.name)["Id"]
