"""Fetching a `source_url`. No error repeats the URL, which can hold a name or a signature."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import httpx
from botocore.exceptions import BotoCoreError, ClientError

from polystain.slides import packing
from polystain_service.outbound import addresses
from polystain_service.outbound.source_policy import S3Object, SourcePolicy, SourceUnreachable
from polystain_service.store import s3
from polystain_service.store.storage import CHUNK_BYTES, Pulse


def download(url: str, policy: SourcePolicy, target: Path, pulse: Pulse) -> None:
    source = policy.check(url)
    if isinstance(source, Path) and (files := packing.members(source)):
        files = {name: policy.check_path(path) for name, path in files.items()}
        policy.settings.check_slide_size(sum(path.stat().st_size for path in files.values()))
        packing.pack(files, target, pulse)
        return
    if isinstance(source, Path):
        chunks = _from_file(source)
    elif isinstance(source, S3Object):
        chunks = _from_s3(source)
    else:
        chunks = _from_http(source, policy.settings.ca_file)
    with target.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            policy.settings.check_slide_size(file.tell())
            pulse()


def _from_file(path: Path) -> Iterator[bytes]:
    try:
        if not path.is_file():
            raise _unreachable("the worker sees no such file")
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk
    except OSError as error:
        raise _unreachable(error.strerror) from error


def _from_s3(source: S3Object) -> Iterator[bytes]:
    try:
        with closing(s3.connect().get_object(Bucket=source.bucket, Key=source.key)["Body"]) as body:
            yield from body.iter_chunks(CHUNK_BYTES)
    except ClientError as error:
        raise _unreachable(f"S3 answered {error.response['Error']['Code']}") from error
    except BotoCoreError as error:
        raise _unreachable(type(error).__name__) from error


def _from_http(source: addresses.Target, ca_file: Path | None) -> Iterator[bytes]:
    cause = "its host name does not resolve"
    with httpx.Client(verify=addresses.tls(ca_file), trust_env=False) as client:
        for request in source.requests("GET", {}):
            try:
                with closing(client.send(request, stream=True)) as response:
                    if response.status_code != 200:
                        hint = ", and redirects are not followed" if response.is_redirect else ""
                        raise _unreachable(f"the server answered {response.status_code}{hint}")
                    yield from response.iter_bytes()
                    return
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                cause = f"no connection, or its certificate was refused: {type(error).__name__}"
            except httpx.HTTPError as error:
                raise _unreachable(type(error).__name__) from error
    raise _unreachable(cause)


def _unreachable(cause: str | None) -> SourceUnreachable:
    return SourceUnreachable("source_unreachable", f"the source_url could not be read ({cause})")
