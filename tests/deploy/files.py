"""The deployment files, as their own tools read them."""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass

import yaml

from tests.data import ROOT

CHART = ROOT / "deploy" / "helm" / "polystain"
EXAMPLE_VALUES = ["--values", CHART.parent / "example-values.yaml"]


class Failed(Exception):
    pass


def run(*command, **options):
    """The command's stdout."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    if done.returncode:
        raise Failed(f"{command[0]} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def compose(folder, *files):
    """The resolved configuration, with the .env in `folder`."""
    chosen = [f"--file={ROOT / file}" for file in ("docker-compose.yml", *files)]
    return json.loads(
        run("docker-compose", "--project-directory", folder, *chosen, "config", "--format=json")
    )


def render(*settings):
    return run("helm", "template", "lab", CHART, *EXAMPLE_VALUES, *(f"--set={each}" for each in settings))


def objects(*settings):
    """The chart's objects, by kind and name."""
    found = filter(None, yaml.safe_load_all(render(*settings)))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}


@dataclass(frozen=True)
class Dockerfile:
    build: list[tuple[str, str]]
    """The first stage's instructions and their arguments."""
    final: dict[str, str]

    @classmethod
    def read(cls, name):
        stages = []
        for line in re.sub(r"\\\n", " ", (ROOT / name).read_text()).splitlines():
            instruction, _, arguments = line.partition(" ")
            if instruction == "FROM":
                stages.append([])
            if instruction.isupper():
                stages[-1].append((instruction, arguments))
        build, final = stages
        return cls(build, dict(final))

    @property
    def environment(self):
        return dict(each.split("=", 1) for each in shlex.split(self.final["ENV"]))

    @property
    def command(self):
        return json.loads(self.final["CMD"])

    @property
    def health_command(self):
        return json.loads(self.final["HEALTHCHECK"].partition("CMD")[2])
