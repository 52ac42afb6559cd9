"""Read the result of a SQL query."""

from __future__ import annotations

import json
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import pyarrow as pa
import sqlalchemy as sa

from airflow_provider_openai_batch.core.tables.columns import distinct_names
from airflow_provider_openai_batch.core.tables.databases import transaction
from airflow_provider_openai_batch.core.tables.protocols import Chunk
from airflow_provider_openai_batch.core.tables.read.parts import grouped, places
from airflow_provider_openai_batch.core.tables.read.values import Shape, TooDeepError, to_array, too_deep
from airflow_provider_openai_batch.errors import InputError

_FETCH_ROWS = 500
_ADVICE = "Check its SQL, and that its placeholders match `parameters`: %(name)s on Postgres, :name on SQLite."

_POSTGRES_JSON = (114, 3802)
_POSTGRES_TYPES = {
    16: pa.bool_(),
    17: pa.binary(),
    **dict.fromkeys((20, 21, 23), pa.int64()),
    **dict.fromkeys((700, 701), pa.float64()),
    1082: pa.date32(),
    1083: pa.time64("us"),
    1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
    1186: pa.duration("us"),
    1700: pa.decimal128(38, 0),
}
"""By type id, for a column with no value to go by. As text, it would create a table that the next day's rows misuse."""


def read_query(engine: sa.Engine, sql: str, parameters: Any, name: str) -> Iterator[Chunk]:
    """The rows wait on local disk: a column's type is known only after the last, and the database is freed sooner."""
    with tempfile.TemporaryFile() as spool:
        with transaction(engine, f"run {name}", _ADVICE, writes=False) as connection:
            streaming = connection.execution_options(stream_results=True, no_parameters=not parameters)
            # SQLAlchemy would take a list for many runs of the statement.
            bound = dict(parameters) if isinstance(parameters, Mapping) else tuple(parameters or ())
            with streaming.exec_driver_sql(sql, bound or None) as result:
                if not result.returns_rows:
                    raise InputError(f"Can't read {name}: it is not a SELECT. The database was not changed.")
                ids = [column[1] if engine.name == "postgresql" else None for column in result.cursor.description]
                schema = _spool(result, ids, spool)
        end, first = spool.tell(), 1
        spool.seek(0)
        if not end:
            yield Chunk(schema.empty_table(), lambda row: name)
        while spool.tell() < end:
            faults: dict[int, str] = {}
            arrays = [to_array(pickle.load(spool), field.type, field.name, faults) for field in schema]
            numbers = range(first, first + len(arrays[0]))
            yield Chunk(pa.Table.from_arrays(arrays, schema=schema), places(f"{name}, row", numbers), faults)
            first = numbers.stop


def _spool(result: sa.CursorResult[Any], type_ids: list[Any], spool: IO[bytes]) -> pa.Schema:
    names = distinct_names(list(result.keys()))
    shapes = [Shape() for _ in names]
    for _, rows in grouped((0, _size(row), row) for some in result.partitions(_FETCH_ROWS) for row in some):
        for name, type_id, shape, column in zip(names, type_ids, shapes, zip(*rows, strict=True), strict=True):
            values = _plain(column, type_id)
            try:
                shape.add(values)
            except TooDeepError:
                raise too_deep(f"The column {name!r}") from None
            pickle.dump(values, spool)
        rows.clear()
    return pa.schema(
        (name, _POSTGRES_TYPES.get(type_id, pa.string()) if shape.is_empty else shape.arrow_type())
        for name, type_id, shape in zip(names, type_ids, shapes, strict=True)
    )


def _size(values: Any) -> int:
    size = 0
    for value in values:
        kind = type(value)
        size += 64
        if kind is str or kind is bytes:
            size += len(value)
        elif kind is list or kind is dict:
            size += _size(value.values() if kind is dict else value)
    return size


def _plain(values: Sequence[Any], type_id: Any) -> Sequence[Any]:
    if type_id in _POSTGRES_JSON:
        return [None if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    if {memoryview, bytearray} & set(map(type, values)):
        return [None if value is None else bytes(value) for value in values]
    return values
