"""Plays the container engine's part with plain processes.

A Dockerfile's build stage runs in a scratch folder. A service gets a folder for each volume, and two loopback
addresses: one in place of 0.0.0.0, which the other services reach by its name, and one in place of 127.0.0.1.
"""

import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.data import ROOT
from tests.deploy.files import Dockerfile, Failed, run

PREFIX = "/opt/polystain"


def build(dockerfile, folder):
    """Runs the build stage's COPY and RUN lines, and returns the environment that they installed."""
    context, work, installed = folder / "context", folder / "src", folder / "opt"
    for allowed in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        _copy(ROOT / allowed, context / allowed)
    work.mkdir()
    for instruction, arguments in dockerfile.build:
        if instruction == "COPY":
            *sources, target = arguments.split()
            for source in (context / each for each in sources):
                _copy(source, work / target / ("" if source.is_dir() else source.name))
        elif instruction == "RUN":
            run("sh", "-c", arguments.replace(PREFIX, str(installed)), cwd=work)
        elif instruction == "FROM":
            assert arguments.startswith(f"python:{sys.version_info.major}.{sys.version_info.minor}-")
        else:
            assert instruction == "WORKDIR"
    shutil.rmtree(work)
    shutil.rmtree(context)
    return installed


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


class Container:
    def __init__(self, name, config, folder):
        services = config["services"]
        self.name, self._service, self._folder = name, services[name], folder
        # The process id keeps two runs on one machine apart.
        network = f"127.{1 + os.getpid() // 250 % 250}.{os.getpid() % 250}"
        self._hosts = {each: f"{network}.{10 + number}" for number, each in enumerate(services)}
        self.address = self._hosts[name]
        self._private_address = f"{network}.{110 + list(services).index(name)}"
        self._paths = {each["target"]: folder / each["source"] for each in self._service.get("volumes", [])}
        self._paths |= dict.fromkeys(self._service.get("tmpfs", []), folder / f"{name}-tmpfs")
        self.home = folder / f"{name}-home"
        """The working and the home folder. In a read-only container, nothing may be written here."""
        for path in (self.home, *self._paths.values()):
            path.mkdir(exist_ok=True)
        self.log = folder / f"{name}.log"
        self._user = {}
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        if "build" in self._service:
            image = Dockerfile.read(self._service["build"]["dockerfile"])
            self.installed = build(image, folder / f"{name}-image")
            variables |= image.environment | {"PATH": f"{self.installed}/bin:/usr/bin:/bin", "TMPDIR": "/tmp"}
            self._command, self._health = image.command, image.health_command
        else:
            self._command, self._health = self._service["command"], self._service["healthcheck"]["test"][1:]
        variables |= self._service.get("environment", {})
        self._variables = {key: self._translate(value) for key, value in variables.items()}

    def start(self):
        command = [
            self._translate(each.replace("127.0.0.1", self._private_address).replace("0.0.0.0", self.address))
            for each in self._command
        ]
        # What the two images' entry points do.
        if self.name == "postgres":
            command += self._set_up_postgres()
        elif self.name == "s3":
            command.insert(0, "weed")
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                command, cwd=self.home, env=self._variables, stdout=log, stderr=log, **self._user
            )

    def wait_until_healthy(self):
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.check_health()
            except Failed as failure:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"{self.name} is not healthy:\n{self.log.read_text()[-4000:]}") from failure
            time.sleep(2)

    def check_health(self):
        return self.execute(*(each.replace("127.0.0.1", self.address) for each in self._health))

    def execute(self, *command, **options):
        return run(*command, cwd=self.home, env=self._variables, **options)

    def open_ports(self):
        """Those that another container could connect to."""
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        listening = [local.split(":") for _, local, _, state, *_ in rows if state == "0A"]
        own = f"{int.from_bytes(socket.inet_aton(self.address), sys.byteorder):08X}"
        return {int(port, 16) for host, port in listening if host == own}

    def stop(self):
        """As the engine does: SIGTERM, and SIGKILL after a grace period. Returns the exit status."""
        self._process.terminate()
        try:
            return self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()

    def _translate(self, text):
        for name, address in self._hosts.items():
            text = re.sub(rf"(?<=[@/]){name}(?=:\d)", address, text)
        for inside, outside in self._paths.items():
            if text == inside or text.endswith(f"={inside}"):
                return text.removesuffix(inside) + str(outside)
        return text

    def _set_up_postgres(self):
        [data] = self._paths.values()
        user = self._variables["POSTGRES_USER"]
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid}
            os.chown(data, nobody.pw_uid, nobody.pw_gid)
        password = self.home / "password"
        password.write_text(self._variables["POSTGRES_PASSWORD"])
        flags = [f"--username={user}", f"--pwfile={password}", "--auth=scram-sha-256", "--encoding=UTF8"]
        self.execute("initdb", *flags, data, **self._user)
        self.execute(
            "postgres", "--single", "-D", data, "postgres", input=f"CREATE DATABASE {user}", **self._user
        )
        return ["-D", str(data), "-c", "unix_socket_directories="]
