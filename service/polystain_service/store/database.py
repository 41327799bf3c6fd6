"""Transactions on SQLite or PostgreSQL, and the migrations that both share."""

import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, CursorResult, Executable, Table, create_engine, event, exc, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from polystain_models.errors import Outage, PolystainError
from polystain_service.room import Ballast

MIGRATIONS = Path(__file__).parent / "migrations"
_MIGRATION_LOCK = 0x706F6C79

# A process that freezes inside a transaction must not keep its row locks.
_POSTGRES_BEGIN = text(
    "SELECT extract(epoch FROM clock_timestamp())::float8,"
    " set_config('idle_in_transaction_session_timeout', '10s', true)"
)


@dataclass(frozen=True)
class Transaction:
    connection: Connection
    now: float
    """The database's clock, so that leases don't depend on the workers' clocks."""

    @property
    def on_sqlite(self) -> bool:
        return self.connection.dialect.name == "sqlite"

    def run(self, statement: Executable, rows: Sequence[dict[str, Any]] | None = None) -> CursorResult[Any]:
        return self.connection.execute(statement, rows)

    def find[Record](self, kind: type[Record], statement: Executable) -> Record | None:
        """The first row, as one of records.py."""
        row = self.run(statement).mappings().first()
        return None if row is None else kind(**row)

    def one[Record](self, kind: type[Record], statement: Executable) -> Record:
        return kind(**self.run(statement).mappings().one())

    def many[Record](self, kind: type[Record], statement: Executable) -> list[Record]:
        return [kind(**row) for row in self.run(statement).mappings()]

    def first(self, statement: Executable) -> Any:
        """The first row of a few columns, which are its attributes."""
        return self.run(statement).first()

    def all(self, statement: Executable) -> Sequence[Any]:
        return self.run(statement).all()

    def value(self, statement: Executable) -> Any:
        return self.run(statement).scalar()

    def upsert(self, table: Table, row: dict[str, Any], replace: Sequence[str] = ()) -> None:
        """Insert the row. If its primary key is taken, change only the columns in `replace`."""
        dialect: Any = sqlite if self.on_sqlite else postgresql
        insert = dialect.insert(table).values(row)
        changes = {name: row[name] for name in replace}
        self.run(
            insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
            if changes
            else insert.on_conflict_do_nothing()
        )

    def new_id(self, kind: str) -> str:
        """An unguessable id that sorts by time, so that it also serves as a paging cursor."""
        return f"{kind}_{int(self.now * 1e6):014x}{secrets.token_hex(9)}"


class Database:
    def __init__(self, address: str) -> None:
        url = make_url(address)
        self._sqlite = url.get_backend_name() == "sqlite"
        common: dict[str, Any] = {"hide_parameters": True, "pool_size": 8, "max_overflow": 12}
        if self._sqlite:
            Path(url.database or "").parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.engine = create_engine(url, connect_args={"timeout": 30}, **common)
            event.listen(self.engine, "connect", _set_up_sqlite)
            ballast = Ballast(Path(f"{url.database}-room"))
            event.listen(self.engine, "do_connect", lambda *_: ballast.trim())
            event.listen(self.engine, "checkout", lambda *_: ballast.trim())
        else:
            self.engine = create_engine(
                url.set(drivername="postgresql+psycopg"),
                # No prepared statements: PgBouncer before 1.21 can't carry them from one transaction to the next.
                connect_args={
                    "connect_timeout": 5,
                    "tcp_user_timeout": 30_000,
                    "keepalives_idle": 10,
                    "prepare_threshold": None,
                },
                pool_pre_ping=True,
                **common,
            )

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One consistent view."""
        with self._begin("BEGIN", "REPEATABLE READ") as transaction:
            yield transaction

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Commits on leaving. SQLite admits one writer; on PostgreSQL the caller locks the rows it decides by."""
        with self._begin("BEGIN IMMEDIATE", "READ COMMITTED") as transaction:
            yield transaction

    @contextmanager
    def _begin(self, sqlite_begin: str, postgres_isolation: str) -> Iterator[Transaction]:
        try:
            with self.engine.connect() as connection:
                if self._sqlite:
                    connection.exec_driver_sql(sqlite_begin)
                    now = time.time()
                else:
                    connection.execution_options(isolation_level=postgres_isolation)
                    now = connection.execute(_POSTGRES_BEGIN).scalar_one()
                yield Transaction(connection, now)
                connection.commit()
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError) as error:
            original = getattr(error, "orig", error)
            cause = getattr(original, "sqlite_errorname", type(original).__name__)
            raise Outage("not_ready", f"the database is not available ({cause}); try again") from error

    def check(self) -> None:
        with self.read() as tx:
            tx.run(text("SELECT version_num FROM alembic_version"))

    def migrate(self) -> None:
        """Bring the tables up to date. Any number of processes may call this at once."""
        from alembic import command, config, util

        options = config.Config()
        options.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.write() as tx:
            if not self._sqlite:
                tx.run(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
                tx.run(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            options.attributes["connection"] = tx.connection
            try:
                command.upgrade(options, "head")
            except util.CommandError as error:
                raise PolystainError(
                    "invalid_setting",
                    f"the database belongs to a newer Polystain; upgrade this one ({error})",
                ) from error


def _set_up_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `_begin` says BEGIN itself
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
