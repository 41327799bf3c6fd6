"""Projects, their API keys, and the service's own secrets."""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, insert, select, update

from polystain_models.errors import PolystainError
from polystain_service.settings import Settings
from polystain_service.store import tables
from polystain_service.store.database import Transaction
from polystain_service.store.records import KeyRecord
from polystain_service.store.tables import api_keys, projects

DEFAULT_PROJECT = "default"


@dataclass(frozen=True)
class Caller:
    project: str
    actor: str
    """For the audit record: a key's id, or a word such as `retention`."""


@dataclass(frozen=True)
class Project:
    name: str
    webhook_secret: str
    source_allow: str


def ensure(tx: Transaction, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise PolystainError("invalid_field", "project: use up to 64 letters, digits, dots, dashes and _")
    tx.upsert(projects, {"name": name, "webhook_secret": new_webhook_secret(), "source_allow": ""})


def get(tx: Transaction, name: str, settings: Settings) -> Project:
    row = tx.first(select(projects).where(projects.c.name == name))
    if row is None:
        raise PolystainError("not_found", f"there is no project {name!r}; `polystain keys create` makes one")
    if name != DEFAULT_PROJECT:
        return Project(name, row.webhook_secret, row.source_allow)
    secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else row.webhook_secret
    return Project(name, secret, settings.source_allow or row.source_allow)


def change(tx: Transaction, name: str, **values: str) -> None:
    tx.run(update(projects).where(projects.c.name == name).values(values))


def lock(tx: Transaction, name: str) -> None:
    """Orders what adds or removes a project's jobs, slides and uploads. Take it before any job's lock."""
    tx.run(select(projects.c.name).where(projects.c.name == name).with_for_update())


def new_webhook_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def create_key(tx: Transaction, project: str) -> tuple[str, str]:
    """The key's id and the key. Only its hash is stored; 256 random bits need no slow hash."""
    ensure(tx, project)
    key_id, key = f"key_{secrets.token_hex(6)}", f"psk_{secrets.token_urlsafe(32)}"
    tx.run(insert(api_keys).values(id=key_id, project=project, sha256=_hash(key), created_at=tx.now))
    return key_id, key


def list_keys(tx: Transaction) -> Sequence[KeyRecord]:
    return tx.many(KeyRecord, select(api_keys).order_by(api_keys.c.created_at))


def revoke_key(tx: Transaction, key_id: str) -> None:
    revoked_at = func.coalesce(api_keys.c.revoked_at, tx.now)
    if not tx.run(update(api_keys).where(api_keys.c.id == key_id).values(revoked_at=revoked_at)).rowcount:
        raise PolystainError("not_found", "there is no key with that id; `polystain keys list` shows the ids")


def authenticate(tx: Transaction, key: str, settings: Settings) -> Caller:
    if settings.api_key and hmac.compare_digest(_hash(key), _hash(settings.api_key.get_secret_value())):
        return Caller(DEFAULT_PROJECT, "POLYSTAIN_API_KEY")
    row = tx.first(select(api_keys).where(api_keys.c.sha256 == _hash(key), api_keys.c.revoked_at.is_(None)))
    if row is None:
        raise PolystainError("unauthenticated", "the API key is unknown or revoked")
    return Caller(row.project, row.id)


def service_secret(tx: Transaction, name: str) -> bytes:
    """32 random bytes, made at first use and the same for every gateway."""
    tx.upsert(tables.secrets, {"name": name, "value": secrets.token_hex(32)})
    return bytes.fromhex(tx.value(select(tables.secrets.c.value).where(tables.secrets.c.name == name)))


def note_address(tx: Transaction, url: str) -> None:
    """Where a gateway last started, for the commands that print links."""
    tx.upsert(tables.secrets, {"name": "address", "value": url}, replace=("value",))


def address(tx: Transaction) -> str | None:
    found: str | None = tx.value(select(tables.secrets.c.value).filter_by(name="address"))
    return found


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
