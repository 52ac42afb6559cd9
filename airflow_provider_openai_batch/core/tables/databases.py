"""A transaction on a user's database, whose errors become ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from airflow_provider_openai_batch.errors import InputError, UnavailableError

_SQLITE_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")


@contextmanager
def transaction(engine: sa.Engine, doing: str, advice: str, *, writes: bool) -> Iterator[sa.Connection]:
    """Rolled back, unless the block commits."""
    try:
        with engine.connect() as connection:
            if engine.name == "sqlite":
                # Python's driver would begin only at the first INSERT, and so commit a CREATE at once.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection
    except sa.exc.DBAPIError as error:
        # The driver's own error is not chained, as it may quote a row.
        if _may_pass(error):
            raise UnavailableError(f"Can't {doing}: {_reason(error)}. Running again is safe.") from None
        raise InputError(f"Can't {doing}: {_reason(error)}. {advice}") from None


def _may_pass(error: sa.exc.DBAPIError) -> bool:
    if code := getattr(error.orig, "sqlite_errorname", None):
        return bool(code.startswith(_SQLITE_PASSING))
    # Class 54 is a value past one of Postgres's limits.
    too_large = (getattr(error.orig, "sqlstate", None) or "").startswith("54")
    return error.connection_invalidated or (isinstance(error, sa.exc.OperationalError) and not too_large)


def _reason(error: sa.exc.DBAPIError) -> str:
    if isinstance(error, sa.exc.DataError):
        return f"a value does not fit its type ({type(error.orig).__name__})"
    return str(error.orig).partition("\n")[0].partition(" with text '")[0].rstrip(".")
