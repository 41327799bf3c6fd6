"""PostgreSQL, Redis and SeaweedFS for one test run, started by .ci/stack."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import boto3
import psycopg
import pytest

from tests.data import ROOT

SCRIPT = ROOT / ".ci" / "stack"
BUCKET = "polystain"


class Stack:
    def __init__(self, folder):
        self.folder = folder
        self._numbers = itertools.count(1)

    def run(self, command, *names):
        subprocess.run([SCRIPT, command, self.folder, *names], check=True)

    def env(self):
        """Settings for one more service: a database, a Redis database and a storage prefix of its own."""
        env = dict(line.split("=", 1) for line in (self.folder / "env").read_text().splitlines())
        number = next(self._numbers)
        with psycopg.connect(env["POLYSTAIN_DATABASE_URL"], autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE test{number}")
        for name, own in (("DATABASE", f"test{number}"), ("BROKER", number % 16)):
            env[f"POLYSTAIN_{name}_URL"] = f"{env[f'POLYSTAIN_{name}_URL'].rpartition('/')[0]}/{own}"
        return env | {"POLYSTAIN_STORAGE_URL": f"s3://{BUCKET}/test{number}"}


def s3_client(env):
    return boto3.client(
        "s3",
        endpoint_url=env["AWS_ENDPOINT_URL"],
        aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        region_name=env["AWS_DEFAULT_REGION"],
    )


def stored_keys(env):
    """Every object of a service, and every upload to S3 that was begun and not ended."""
    s3, prefix = s3_client(env), env["POLYSTAIN_STORAGE_URL"].removeprefix(f"s3://{BUCKET}/") + "/"
    found = []
    for call, field in (("list_objects_v2", "Contents"), ("list_multipart_uploads", "Uploads")):
        for page in s3.get_paginator(call).paginate(Bucket=BUCKET, Prefix=prefix):
            found += [each["Key"].removeprefix(prefix) for each in page.get(field, [])]
    return set(found)


@contextmanager
def running_stack():
    if subprocess.run([SCRIPT, "check"]).returncode:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("PostgreSQL, Redis or SeaweedFS is missing: run .ci/stack install")
    # Not under pytest's folder, which the postgres user may not enter.
    folder = Path(tempfile.mkdtemp(prefix="polystain-stack-"))
    folder.chmod(0o755)
    stack = Stack(folder)
    try:
        stack.run("start")
        yield stack
    finally:
        stack.run("stop")
        shutil.rmtree(folder)
