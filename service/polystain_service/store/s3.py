"""Object storage on S3. boto3's own variables give the endpoint, the region and the credentials."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from polystain_service.store.storage import CHUNK_BYTES, Pulse, prove, sha256_of, unavailable

_TRANSFER = TransferConfig(
    multipart_threshold=32 * 2**20, multipart_chunksize=32 * 2**20, max_concurrency=4, max_io_queue=32
)


def connect() -> Any:
    config = Config(
        signature_version="s3v4",
        connect_timeout=5,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=48,
    )
    return boto3.session.Session().client("s3", config=config)


class S3Storage:
    def __init__(self, url: str) -> None:
        self._client = connect()
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")

    def put(self, key: str, path: Path, pulse: Pulse | None = None) -> None:
        with _outages():
            self._client.upload_file(
                str(path),
                self._bucket,
                self._prefix + key,
                Config=_TRANSFER,
                Callback=(lambda _bytes: pulse()) if pulse else None,
            )

    def read(self, key: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        last = "" if stop is None else stop - 1
        span = {"Range": f"bytes={start}-{last}"} if start or stop else {}
        with _outages():
            body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **span)["Body"]

        def chunks() -> Iterator[bytes]:
            try:
                with _outages():
                    yield from body.iter_chunks(CHUNK_BYTES)
            finally:
                body.close()

        return chunks()

    def fetch(self, key: str, spare: Path, sha256: str, pulse: Pulse) -> Path:
        """Over several connections, each of which boto3 takes up again if it drops."""
        with _outages(), spare.open("wb") as file:
            self._client.download_fileobj(
                self._bucket, self._prefix + key, file, Config=_TRANSFER, Callback=lambda _bytes: pulse()
            )
        if sha256_of(spare) != sha256:
            raise OSError(f"{key} differs from what was stored")
        return spare

    def delete(self, prefix: str) -> None:
        """Object by object, since some stores refuse the checksum that boto3 sends with a list of them."""
        where = {"Bucket": self._bucket, "Prefix": self._prefix + prefix}
        with _outages(), ThreadPoolExecutor(8) as pool:
            for page in self._client.get_paginator("list_objects_v2").paginate(**where):
                keys = [each["Key"] for each in page.get("Contents", [])]
                list(pool.map(lambda key: self._client.delete_object(Bucket=self._bucket, Key=key), keys))
            for page in self._client.get_paginator("list_multipart_uploads").paginate(**where):
                for upload in page.get("Uploads", []):
                    with suppress(self._client.exceptions.NoSuchUpload):
                        self._client.abort_multipart_upload(
                            Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                        )

    def check(self) -> None:
        """Also makes the bucket, which a new self-hosted S3 server lacks."""
        with _outages():
            try:
                self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
            except self._client.exceptions.NoSuchBucket:
                region = self._client.meta.region_name
                where = {"CreateBucketConfiguration": {"LocationConstraint": region}}
                self._client.create_bucket(
                    Bucket=self._bucket, **({} if region in ("us-east-1", "aws-global") else where)
                )
        prove(self)


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (ClientError, BotoCoreError, Boto3Error) as error:
        refusal = (
            error if isinstance(error, ClientError) else error.__context__
        )  # a failed upload wraps its cause
        if not isinstance(refusal, ClientError):
            raise unavailable(type(error).__name__) from error
        code = refusal.response.get("Error", {}).get("Code")
        if code in ("NoSuchKey", "404"):
            raise FileNotFoundError("the object is not in the bucket") from error
        raise unavailable(f"S3 answered {refusal.operation_name} with {code}") from error
