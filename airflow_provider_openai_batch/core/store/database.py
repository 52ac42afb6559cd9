"""Opening the store, and its two kinds of transaction."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from airflow_provider_openai_batch.core.store.schema import migrate
from airflow_provider_openai_batch.core.store.transaction import Transaction
from airflow_provider_openai_batch.errors import ConfigurationError, UnavailableError

# Writers take turns on one lock. Writes last milliseconds and come a few to a batch, so this costs nothing, and it
# gives SQLite and Postgres the same serial behaviour. The time-out frees the lock from a worker that froze.
BEGIN_WRITE = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT set_config('idle_in_transaction_session_timeout', '60s', true), "
    "pg_advisory_xact_lock(hashtext('openai_batch_store'))",
}
BEGIN_READ = {"sqlite": "BEGIN", "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"}


class Store:
    def __init__(self, url: str) -> None:
        self.engine = _engine(url)
        self.where = self.engine.url.set(query={}).render_as_string(hide_password=True)
        with self.write() as transaction:
            self.id = migrate(transaction.connection)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """A consistent view."""
        with self._connect(BEGIN_READ) as connection:
            yield Transaction(connection, writes=False)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """The only writer. Records loaded through it are saved, if changed, when the block ends without an error."""
        with self._connect(BEGIN_WRITE) as connection:
            transaction = Transaction(connection, writes=True)
            yield transaction
            transaction.flush()
            connection.commit()

    @contextmanager
    def _connect(self, begin: dict[str, str]) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                connection.exec_driver_sql(begin[self.engine.name])
                yield connection
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError, sa.exc.TimeoutError) as error:
            raise UnavailableError(
                f"The store at {self.where} can't be used: {getattr(error, 'orig', error)}. "
                "Nothing that was paid for is lost; run again to resume."
            ) from None


def is_missing(url: str) -> bool:
    """Whether the store is a SQLite file that opening would create."""
    parsed = _parsed(url)
    return parsed.get_backend_name() == "sqlite" and not Path(parsed.database or "").exists()


def open_store(url: str) -> Store:
    """One pool of connections for each store and process."""
    if is_missing(url):
        _open.cache_clear()  # A pool would go on writing to a file that was deleted.
    return _open(url, os.getpid())


@functools.lru_cache(maxsize=16)
def _open(url: str, _process: int) -> Store:
    return Store(url)


def _parsed(text: str) -> sa.URL:
    try:
        return sa.make_url(text)
    except sa.exc.ArgumentError:
        raise ConfigurationError("`store_url` must look like sqlite:////path/store.db or postgresql://...") from None


def _engine(text: str) -> sa.Engine:
    url = _parsed(text)
    backend = url.get_backend_name()
    if backend == "sqlite" and url.database not in (None, "", ":memory:"):
        Path(str(url.database)).parent.mkdir(parents=True, exist_ok=True)
        return sa.create_engine(url, connect_args={"timeout": 120, "isolation_level": None}, hide_parameters=True)
    if backend not in ("postgres", "postgresql"):
        raise ConfigurationError("The store must be a SQLite file or a Postgres database. Change `store_url`.")
    if url.drivername == backend:
        url = url.set(drivername="postgresql+psycopg")
    try:
        return sa.create_engine(
            url,
            pool_size=4,  # One for each of the trigger's threads, so that none reconnects at every poll.
            max_overflow=6,
            pool_pre_ping=True,
            hide_parameters=True,
            connect_args={"connect_timeout": 20},
        )
    except ImportError as error:
        raise ConfigurationError(f"A Postgres store needs this package's `postgres` extra: {error}.") from None
