"""A transaction on a user's database, whose errors become ours."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from airflow_provider_openai_batch.errors import InputError, UnavailableError

_SQLITE_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")


@contextmanager
def transaction(engine: sa.Engine, doing: str, advice: str, *, writes: bool) -> Iterator[sa.Connection]:
    """Rolled back, unless the block commits."""
    driver: Any = engine.dialect.loaded_dbapi
    try:
        with engine.connect() as connection:
            if engine.name == "sqlite":
                # Python's driver would begin only at the first INSERT, and so commit a CREATE at once.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection
    except (sa.exc.DBAPIError, driver.Error) as raised:
        error = getattr(raised, "orig", raised)
        # Postgres quotes a row in a data error, and after the first line of others. So the error is not chained.
        reason = str(error).partition("\n")[0].partition(" with text '")[0].rstrip(".")
        if isinstance(error, driver.DataError):
            reason = f"a value does not fit its type ({type(error).__name__})"
        if _may_pass(error, driver):
            raise UnavailableError(f"Can't {doing}: {reason}. Running again is safe.") from None
        raise InputError(f"Can't {doing}: {reason}. {advice}") from None


def _may_pass(error: Exception, driver: Any) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "").startswith(_SQLITE_PASSING)
    # Class 54 is a value past one of Postgres's limits.
    too_large = (getattr(error, "sqlstate", None) or "").startswith("54")
    return isinstance(error, driver.OperationalError | driver.InterfaceError) and not too_large
