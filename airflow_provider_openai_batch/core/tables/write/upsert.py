"""Upsert rows into a Postgres or SQLite table, in one transaction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from airflow_provider_openai_batch.core.tables.columns import listed, match_column
from airflow_provider_openai_batch.core.tables.databases import transaction
from airflow_provider_openai_batch.core.tables.types import is_bytes, is_list, is_text
from airflow_provider_openai_batch.core.tables.write.formats import batches
from airflow_provider_openai_batch.core.tables.write.text import as_text, storage
from airflow_provider_openai_batch.errors import InputError, missing_extra

_STAGE = "openai_batch_stage"
_POSTGRES_NAME_BYTES = 63
"""It cuts a longer name short without an error."""

_TYPES = [
    (pa.types.is_boolean, "BOOLEAN", "BOOLEAN"),
    (pa.types.is_uint64, "NUMERIC", "TEXT"),
    (pa.types.is_integer, "BIGINT", "BIGINT"),
    (pa.types.is_floating, "DOUBLE PRECISION", "REAL"),
    # SQLite would round a NUMERIC to a float.
    (pa.types.is_decimal, "NUMERIC", "TEXT"),
    (pa.types.is_date, "DATE", "DATE"),
    (pa.types.is_time, "TIME", "TIME"),
    (lambda kind: pa.types.is_timestamp(kind) and kind.tz, "TIMESTAMPTZ", "TIMESTAMP"),
    (pa.types.is_timestamp, "TIMESTAMP", "TIMESTAMP"),
    (pa.types.is_duration, "INTERVAL", "REAL"),
    (is_bytes, "BYTEA", "BLOB"),
    (pa.types.is_nested, "JSONB", "TEXT"),
]
"""The first that fits gives a new column's type, on Postgres and on SQLite. Any other is TEXT."""


def check_table(engine: sa.Engine, table: str, schema: pa.Schema, key: Sequence[str], name: str) -> None:
    """Do all that `upsert` does, with no rows, and roll it back."""
    advice = (
        "Check the connection's rights. A table that exists needs columns of the job's types, and a primary key or "
        "unique index on exactly `key`."
    )
    with transaction(engine, f"write {name}", advice, writes=True) as connection:
        target = _open(connection, table, schema, key, name)
        kinds = [_sql_type(field.type, target.postgres) for field in schema]
        # Text and JSON go untyped, for the column's own type to parse.
        nulls = ["NULL" if kind in ("TEXT", "JSONB") else f"CAST(NULL AS {kind})" for kind in kinds]
        connection.exec_driver_sql(target.statement(f"SELECT {', '.join(nulls)} WHERE false"))
        _load(connection, target, [])


def upsert(
    engine: sa.Engine, table: str, schema: pa.Schema, key: Sequence[str], tables: Iterable[pa.Table], name: str
) -> None:
    advice = "The table was not changed. Fix it and run again: stored answers are not paid for again."
    with transaction(engine, f"write {name}", advice, writes=True) as connection:
        target = _open(connection, table, schema, key, name)
        _load(connection, target, tables)
        connection.commit()


def _load(connection: sa.Connection, target: _Target, tables: Iterable[pa.Table]) -> None:
    if not target.postgres:
        statement = target.statement(f"VALUES ({', '.join('?' * len(target.columns))})")
        for batch in batches(tables):
            connection.exec_driver_sql(statement, list(target.rows(batch)))
        return
    # COPY is several times quicker than INSERT, but can't upsert.
    columns = f"SELECT {', '.join(target.columns)} FROM {target.table} WHERE false"
    connection.exec_driver_sql(f"CREATE TEMPORARY TABLE {_STAGE} ON COMMIT DROP AS {columns}")
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(f"COPY {_STAGE} FROM STDIN") as copy:
        for batch in batches(tables):
            for row in target.rows(batch):
                copy.write_row(row)
    connection.exec_driver_sql(target.statement(f"SELECT * FROM {_STAGE}"))


@dataclass(frozen=True)
class _Target:
    """The table as the database has it. Every name is quoted."""

    postgres: bool
    table: str
    columns: list[str]
    key: list[str]
    status: str | None
    arrays: set[int]
    """The positions of columns that are Postgres arrays."""

    def statement(self, rows: str) -> str:
        changes = ", ".join(f"{column} = excluded.{column}" for column in self.columns if column not in self.key)
        action = f"UPDATE SET {changes}" if changes else "NOTHING"
        if changes and self.status:
            action += f" WHERE excluded.{self.status} = 'ok' OR (stored.{self.status} = 'ok') IS NOT TRUE"
        return (
            f"INSERT INTO {self.table} AS stored ({', '.join(self.columns)}) {rows} "
            f"ON CONFLICT ({', '.join(self.key)}) DO {action}"
        )

    def rows(self, batch: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
        return zip(*(self._values(index, storage(column)) for index, column in enumerate(batch.columns)), strict=True)

    def _values(self, position: int, column: pa.Array) -> Any:
        kind = column.type
        if pa.types.is_floating(kind) and not self.postgres:
            return column.cast(pa.float64()).to_pylist()
        is_number = pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind != pa.uint64())
        if is_number or is_bytes(kind) or (is_list(kind) and position in self.arrays):
            return column.to_pylist()
        text = as_text(column)
        # Postgres holds no NUL, in text or in JSON.
        if self.postgres and is_text(kind):
            text = pc.replace_substring(text, "\0", "\ufffd")
        elif self.postgres and pc.match_substring(text, r"\u0000").true_count:
            text = pc.replace_substring(pc.replace_substring(text, "\\\\", r"\u005c"), r"\u0000", r"\ufffd")
        return text.to_pylist()


def _open(connection: sa.Connection, table: str, schema: pa.Schema, key: Sequence[str], name: str) -> _Target:
    """Create the table if it is missing, and match the job's columns to its own."""
    dialect = connection.dialect
    postgres, quote = dialect.name == "postgresql", dialect.identifier_preparer.quote_identifier
    path = table.split(".")
    _refuse_unusable(dialect.name, path, schema.names, key, name)
    quoted, space = ".".join(map(quote, path)), path[0] if len(path) == 2 else None
    if postgres:
        if dialect.driver != "psycopg":
            raise missing_extra("postgres", f"Writing {name} with psycopg 3")
        # Jobs that share a table take turns, or they would race to create it and deadlock on its rows.
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(f"openai_batch {path[-1]}"))))
    inspector = sa.inspect(connection)
    if not inspector.has_table(path[-1], space):
        fields = ", ".join(f"{quote(field.name)} {_sql_type(field.type, postgres)}" for field in schema)
        connection.exec_driver_sql(f"CREATE TABLE {quoted} ({fields}, PRIMARY KEY ({', '.join(map(quote, key))}))")
    theirs = {column["name"]: column for column in inspector.get_columns(path[-1], space)}
    matched = _matched(schema.names, theirs, name)
    # The job's own columns come last, and `answer_prefix` may have renamed them.
    status = next((quote(matched[ours]) for ours in reversed(matched) if ours.endswith("batch_status")), None)
    arrays = {index for index, column in enumerate(matched.values()) if isinstance(theirs[column]["type"], sa.ARRAY)}
    return _Target(postgres, quoted, [*map(quote, matched.values())], [quote(matched[k]) for k in key], status, arrays)


def _refuse_unusable(dialect: str, path: list[str], columns: list[str], key: Sequence[str], name: str) -> None:
    if dialect not in ("postgresql", "sqlite"):
        raise InputError(f"Can't write {name}: a SqlTable is on Postgres or SQLite, not {dialect}. Write a file.")
    if not key or not set(key) <= set(columns):
        raise InputError(f"Writing {name} needs `key`, among the kept columns, so that a rerun adds no duplicates.")
    if len(path) > 2 or not all(part.strip() for part in path):
        raise InputError(f"Can't write {name}: give the table as `name` or `schema.name`, without quotes.")
    long = [each for each in [*path, *columns] if len(each.encode()) > _POSTGRES_NAME_BYTES]
    if long and dialect == "postgresql":
        raise InputError(
            f"Can't write {name}: Postgres names have {_POSTGRES_NAME_BYTES} bytes. Shorten {listed(long)}."
        )


def _matched(ours: list[str], theirs: dict[str, Any], name: str) -> dict[str, str]:
    matched = {column: match for column in ours if (match := match_column(column, list(theirs)))}
    if missing := [column for column in ours if column not in matched]:
        raise InputError(
            f"Can't write {name}: it has no column {listed(missing)}. Add what is missing, leave source columns out "
            "with `keep_columns`, or name a new table."
        )
    unfilled = [
        column
        for column, about in theirs.items()
        if column not in matched.values()
        and not (about["nullable"] or any(map(about.get, ("default", "identity", "computed", "primary_key"))))
    ]
    if unfilled:
        raise InputError(f"Can't write {name}: the job has no value for {listed(unfilled)}. Allow nulls or a default.")
    return matched


def _sql_type(kind: pa.DataType, postgres: bool) -> str:
    kind = storage(pa.nulls(0, kind)).type
    return next((first if postgres else second for fits, first, second in _TYPES if fits(kind)), "TEXT")
