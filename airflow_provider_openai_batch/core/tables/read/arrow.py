"""Read what is typed already: Parquet files and Arrow tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from airflow_provider_openai_batch.core.locations import Location
from airflow_provider_openai_batch.core.tables.columns import distinct_names
from airflow_provider_openai_batch.core.tables.files import reading
from airflow_provider_openai_batch.core.tables.protocols import Chunk
from airflow_provider_openai_batch.core.tables.read.parts import CHUNK_BYTES, CHUNK_ROWS, Hints, Part, places
from airflow_provider_openai_batch.core.tables.read.values import not_unicode
from airflow_provider_openai_batch.core.tables.types import is_list, is_text, with_leaves
from airflow_provider_openai_batch.errors import InputError

_PANDAS_ROW_NUMBER = "__index_level_0__"


def open_parquet(location: Location, hints: Hints) -> Part:
    with _parquet(location) as file:
        schema = file.schema_arrow
    # pandas stores the row numbers that a filter left behind. They are no column of the table.
    kept = [i for i, f in enumerate(schema) if not (f.name == _PANDAS_ROW_NUMBER and pa.types.is_integer(f.type))]
    schema = _plain([schema.field(index) for index in kept])
    return Part(str(location), schema, lambda: _chunks(_tables(location, kept), schema, f"{location}, row"))


def open_table(table: pa.Table, name: str) -> Part:
    schema = _plain(table.schema)
    return Part(name, schema, partial(_chunks, [table], schema, f"{name}, row"))


def _plain(fields: Iterable[pa.Field]) -> pa.Schema:
    """With distinct names, and without view types, which few of Arrow's functions take."""
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = list(fields)
    kinds = [
        with_leaves(field.type, lambda kind: views.get(kind, kind) if _is_view(kind) else kind) for field in fields
    ]
    return pa.schema(zip(distinct_names([field.name for field in fields]), kinds, strict=True))


def _is_view(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string_view(kind) or pa.types.is_binary_view(kind))


@contextmanager
def _parquet(location: Location) -> Iterator[pq.ParquetFile]:
    with reading(location), location.open() as stream:
        try:
            yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            # Arrow reports damaged pages as a bare OSError; a file system's errors have a number or a class.
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise
            raise InputError(f"{location} is cut short, damaged or not Parquet ({error}). Export it again.") from None


def _tables(location: Location, kept: list[int]) -> Iterator[pa.Table]:
    with _parquet(location) as file:
        # Arrow can't read nested dictionaries across row groups, so each is read alone.
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = CHUNK_BYTES * group.num_rows // max(group.total_byte_size, 1)
            # The stored size understates repeated values, so the batches stay well under a chunk's rows.
            for batch in file.iter_batches(max(1, min(rows, CHUNK_ROWS // 4)), [index], use_threads=False):
                yield pa.Table.from_batches([batch]).select(kept)


def _pieces(table: pa.Table) -> Iterator[pa.Table]:
    if table.num_rows > CHUNK_ROWS:
        for start in range(0, table.num_rows, CHUNK_ROWS):
            yield from _pieces(table.slice(start, CHUNK_ROWS))
    elif table.num_rows > 1 and _size(table) > CHUNK_BYTES:
        yield from _pieces(table.slice(0, table.num_rows // 2))
        yield from _pieces(table.slice(table.num_rows // 2))
    elif table.num_rows:
        yield table


def _size(table: pa.Table) -> int:
    # Every slice shares its column's dictionary, so halving would never make that smaller.
    return sum(column.nbytes for column in table.columns if "dictionary<" not in str(column.type))


def _chunks(tables: Iterable[pa.Table], schema: pa.Schema, prefix: str) -> Iterator[Chunk]:
    first = 1
    for table in tables:
        for piece in _pieces(table):
            faults: dict[int, str] = {}
            columns = [
                _valid(column if column.type == field.type else column.cast(field.type), field.name, faults)
                for column, field in zip(piece.columns, schema, strict=True)
            ]
            numbers = range(first, first + piece.num_rows)
            yield Chunk(pa.Table.from_arrays(columns, schema=schema), places(prefix, numbers), faults)
            first += piece.num_rows


def _valid(column: pa.ChunkedArray, name: str, faults: dict[int, str]) -> Any:
    """The column, with a stand-in for text that is not UTF-8. Parquet's reader doesn't check."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        raw = column.cast(with_leaves(column.type, lambda kind: pa.large_binary() if is_text(kind) else kind))
        values = [
            _decoded(value, column.type, partial(faults.setdefault, row, not_unicode(name)))
            for row, value in enumerate(raw.to_pylist())
        ]
        return pa.array(values, column.type)
    return column


def _decoded(value: Any, kind: pa.DataType, on_fault: Any) -> Any:
    if value is None:
        return None
    if pa.types.is_dictionary(kind):
        return _decoded(value, kind.value_type, on_fault)
    if pa.types.is_struct(kind):
        return {field.name: _decoded(value[field.name], field.type, on_fault) for field in kind}
    if pa.types.is_map(kind):
        return [(_decoded(k, kind.key_type, on_fault), _decoded(v, kind.item_type, on_fault)) for k, v in value]
    if is_list(kind):
        return [_decoded(item, kind.value_type, on_fault) for item in value]
    if not is_text(kind):
        return value
    text = value.decode(errors="replace")
    if text.encode() != value:
        on_fault()
    return text
