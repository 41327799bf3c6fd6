"""Resumable uploads. Parts wait in storage, so they survive a restart and may arrive at different gateways."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import delete, func, insert, select, update

from polystain_models.errors import PolystainError
from polystain_service.accounts import audit, projects
from polystain_service.accounts.projects import Caller
from polystain_service.settings import Settings
from polystain_service.store import garbage
from polystain_service.store.backends import Backends
from polystain_service.store.database import Transaction
from polystain_service.store.records import UploadPartRecord, UploadRecord
from polystain_service.store.tables import upload_parts, uploads


def prefix(upload_id: str) -> str:
    return f"uploads/{upload_id}/"


def part_key(upload_id: str, sha256: str) -> str:
    """Named by content, so a part that is sent twice at once can't disagree with its row."""
    return prefix(upload_id) + sha256


def begin(
    tx: Transaction, caller: Caller, size_bytes: int, sha256: str | None, keep: bool, settings: Settings
) -> UploadRecord:
    """A new upload, or the project's earlier one of the same file: a client needs no memory to resume."""
    settings.check_slide_size(size_bytes)
    projects.lock(tx, caller.project)
    same = {"project": caller.project, "bytes": size_bytes, "sha256": sha256, "keep": keep}
    if sha256 and (earlier := tx.find(UploadRecord, select(uploads).filter_by(**same))):
        return earlier
    if (
        tx.value(
            select(func.count()).where(uploads.c.project == caller.project, uploads.c.slide_id.is_(None))
        )
        >= settings.max_open_uploads
    ):
        raise PolystainError(
            "too_many_requests",
            f"this project has {settings.max_open_uploads} unfinished uploads; complete or delete some",
        )
    upload_id = tx.new_id("upl")
    audit.record(tx, caller, "create", upload_id)
    expires_at = tx.now + settings.abandoned_seconds
    row = insert(uploads).values(id=upload_id, created_at=tx.now, expires_at=expires_at, **same)
    return tx.one(UploadRecord, row.returning(uploads))


def get(tx: Transaction, project: str, upload_id: str) -> UploadRecord:
    row = tx.find(UploadRecord, select(uploads).filter_by(id=upload_id, project=project))
    if row is None:
        raise audit.missing(tx, project, "upload", upload_id)
    return row


def unfinished(tx: Transaction, project: str, cursor: str | None, limit: int) -> Sequence[UploadRecord]:
    query = select(uploads).filter_by(project=project, slide_id=None).order_by(uploads.c.id.desc())
    return tx.many(UploadRecord, (query.where(uploads.c.id < cursor) if cursor else query).limit(limit))


def parts(tx: Transaction, upload_id: str) -> Sequence[UploadPartRecord]:
    return tx.many(
        UploadPartRecord, select(upload_parts).filter_by(upload_id=upload_id).order_by(upload_parts.c.number)
    )


def add_part(backends: Backends, upload: UploadRecord, number: int, path: Path, sha256: str) -> None:
    """Replaces an earlier part of that number. Does nothing once the upload is complete."""
    if upload.slide_id:
        return
    with backends.database.read() as tx:
        others_bytes = sum(part.bytes for part in parts(tx, upload.id) if part.number != number)
    if others_bytes + path.stat().st_size > upload.bytes:
        raise PolystainError(
            "invalid_field", f"the parts would hold more than the {upload.bytes} bytes declared"
        )
    backends.storage.put(part_key(upload.id, sha256), path)
    with backends.database.write() as tx:
        expires_at = tx.now + backends.settings.abandoned_seconds
        if tx.run(
            update(uploads).filter_by(id=upload.id, slide_id=None).values(expires_at=expires_at)
        ).rowcount:
            part = {"upload_id": upload.id, "number": number, "bytes": path.stat().st_size, "sha256": sha256}
            tx.upsert(upload_parts, part, replace=("bytes", "sha256"))
        else:
            garbage.discard(tx, prefix(upload.id))


def all_parts(tx: Transaction, upload: UploadRecord) -> Sequence[UploadPartRecord]:
    found = parts(tx, upload.id)
    for expected, part in enumerate(found, 1):
        if part.number != expected:
            raise _missing(expected)
    if (total := sum(part.bytes for part in found)) != upload.bytes:
        raise PolystainError(
            "upload_incomplete", f"the parts hold {total} bytes, not the {upload.bytes} declared"
        )
    return found


def copy_part(
    backends: Backends, upload_id: str, part: UploadPartRecord, sink: Callable[[bytes], None]
) -> None:
    """A part that the storage has lost or changed is forgotten, so that the client sends it again."""
    digest = hashlib.sha256()
    with suppress(FileNotFoundError):
        for chunk in backends.storage.read(part_key(upload_id, part.sha256)):
            digest.update(chunk)
            sink(chunk)
    if digest.hexdigest() != part.sha256:
        with backends.database.write() as tx:
            tx.run(
                delete(upload_parts).filter_by(upload_id=upload_id, number=part.number, sha256=part.sha256)
            )
        raise _missing(part.number)


def _missing(number: int) -> PolystainError:
    return PolystainError("upload_incomplete", f"part {number} is missing; send it and complete again")


def finish(tx: Transaction, upload_id: str, slide_id: str) -> None:
    tx.run(update(uploads).filter_by(id=upload_id).values(slide_id=slide_id, expires_at=None))
    tx.run(delete(upload_parts).filter_by(upload_id=upload_id))
    garbage.discard(tx, prefix(upload_id))


def remove(tx: Transaction, caller: Caller, upload_id: str) -> None:
    projects.lock(tx, caller.project)
    get(tx, caller.project, upload_id)
    tx.run(delete(uploads).filter_by(id=upload_id))
    garbage.discard(tx, prefix(upload_id))
    audit.record(tx, caller, "delete", upload_id)
