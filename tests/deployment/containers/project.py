"""The shipped Compose file, run from a copy of the checkout under a project name of its own."""

import json
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[3]
WAIT = 180  # seconds for any one condition, however busy the machine
VARIABLES = {"PUS", "FRAMES", "FOLDER", "PLUGIN", "PATIENCE", "PU_MEMORY"}


def run(*command, status=0, **options):
    """A command's output, from both of its streams."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, text=True, **streams, **options)
    assert done.returncode == status, f"{command} ended with {done.returncode}:\n{done.stdout}"
    return done.stdout


def docker(*arguments, **options):
    return run("docker", *arguments, **options)


def inspect(name):
    return json.loads(docker("inspect", name))[0]


def events(container, kind):
    """Those lines of a container's log, which goes on across restarts."""
    lines = docker("logs", container).splitlines()
    records = [json.loads(line) for line in lines if line.startswith("{")]
    return [record for record in records if record["event"] == kind]


def until(condition):
    """Ask seldom, as each question starts a program."""
    deadline = time.monotonic() + WAIT
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.2)
    return value


class Project:
    """The copy belongs to an ordinary user, and nobody else may read it."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.name = f"vbl-bs-test-{secrets.token_hex(4)}"
        self.network = f"{self.name}_default"
        self.ccu = f"{self.name}-ccu-1"
        self.owner = (4321, 4322) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in VARIABLES and not name.startswith("COMPOSE_")
        }
        own = {"COMPOSE_PROJECT_NAME": self.name, "COMPOSE_PROGRESS": "quiet"}
        self.environment = inherited | own | variables
        listing = run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT)
        for name in listing.splitlines():
            if (ROOT / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, folder / name)
        run("chown", "-R", "{}:{}".format(*self.owner), self.folder)
        run("chmod", "-R", "go=", self.folder)

    def compose(self, *arguments, status=0, **variables):
        environment = self.environment | variables
        return docker("compose", *arguments, status=status, cwd=self.folder, env=environment)

    def shell(self, line):
        """Run a line of the docs. Only the containers' names differ from a user's."""
        line = line.replace(" vbl-bs-", f" {self.name}-")
        return run("sh", "-c", line, cwd=self.folder, env=self.environment)

    def containers(self, service):
        return sorted(self.compose("ps", "--all", "--format", "{{.Name}}", service).split())

    def address(self, container):
        return inspect(container)["NetworkSettings"]["Networks"][self.network]["IPAddress"]

    def members(self):
        """How many PUs the running CCU has, by its log."""
        count = 0
        for line in docker("logs", self.ccu).splitlines():
            record = json.loads(line)
            count = 0 if record["event"] == "listening" else record.get("members", count)
        return count

    def close(self):
        """Remove what this project made. The image's layers stay in Docker's build cache."""
        mine = "--quiet", "--filter", f"label=com.docker.compose.project={self.name}"
        if containers := docker("ps", "--all", *mine).split():
            docker("rm", "--force", *containers)
        for kind in ("network", "volume"):
            if names := docker(kind, "ls", *mine).split():
                docker(kind, "rm", *names)
        if docker("images", "--quiet", self.name):
            docker("rmi", "--no-prune", self.name)
