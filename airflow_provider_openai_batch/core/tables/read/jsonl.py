"""Read JSON Lines. A first pass learns the columns and their types from every line, so a late change is not lost."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from airflow_provider_openai_batch.core.locations import Location
from airflow_provider_openai_batch.core.tables.columns import distinct_names, fold
from airflow_provider_openai_batch.core.tables.files import reading
from airflow_provider_openai_batch.core.tables.protocols import Chunk
from airflow_provider_openai_batch.core.tables.read.lines import text_lines
from airflow_provider_openai_batch.core.tables.read.parts import Hints, Malformed, Part, grouped, places
from airflow_provider_openai_batch.core.tables.read.values import (
    Shape,
    TooDeepError,
    depth_of,
    to_array,
    too_deep,
    valid_text,
)
from airflow_provider_openai_batch.errors import InputError, UnavailableError

MOST_KEYS = 2000

Record = dict[str, Any]


class _Columns:
    """The keys of a file. Keys that differ in case or stray spaces are one column, unless a line holds both."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._spellings: dict[str, list[str]] = {}
        self._apart: set[str] = set()
        self._keys: set[str] = set()

    def learn(self, records: list[Record]) -> None:
        for key in dict.fromkeys(chain.from_iterable(records)):
            if key not in self._keys:
                self._keys.add(key)
                self._spellings.setdefault(fold(key), []).append(key)
        if len(self._keys) > MOST_KEYS:
            raise InputError(
                f"{self._location} has more than the limit of {MOST_KEYS:,} different keys. Each key becomes a "
                "column, so move keys that are data into a nested object."
            )
        for folded, keys in self._spellings.items():
            if len(keys) > 1 and any(len(record.keys() & keys) > 1 for record in records):
                self._apart.add(folded)

    def columns(self) -> list[list[str]]:
        """For each column, the keys that fill it."""
        return [
            column
            for folded, keys in self._spellings.items()
            for column in ([[key] for key in keys] if folded in self._apart else [keys])
        ]


def open_jsonl(location: Location, hints: Hints) -> Part:
    version = _version(location)
    found = _Columns(location)
    shapes = _shapes(location, hints, found)
    columns = found.columns()
    if any(len(keys) > 1 for keys in columns):
        shapes = _shapes(location, hints, found, columns)
    names = distinct_names([valid_text(keys[0]).strip() for keys in columns])
    kinds = [pa.null() if shapes[keys[0]].is_empty else shapes[keys[0]].arrow_type() for keys in columns]
    schema = pa.schema(zip(names, kinds, strict=True))
    return Part(str(location), schema, partial(_chunks, location, hints, columns, schema, version))


def _shapes(
    location: Location, hints: Hints, found: _Columns, columns: list[list[str]] | None = None
) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for numbers, records in grouped(_records(location, hints)):
        found.learn(records)
        for keys in columns or [[key] for key in chain.from_iterable(found.columns())]:
            values = _values(records, keys)
            try:
                shapes.setdefault(keys[0], Shape()).add(values)
            except TooDeepError:
                raise _too_deep(location, numbers[max(range(len(values)), key=lambda i: depth_of(values[i]))]) from None
        records.clear()
    return shapes


def _values(records: list[Record], keys: list[str]) -> list[Any]:
    if len(keys) == 1:
        key = keys[0]
        return [record.get(key) for record in records]
    return [next((record[key] for key in keys if key in record), None) for record in records]


def _too_deep(location: Location, number: int) -> InputError:
    return too_deep(f"{location}, line {number}")


def _records(location: Location, hints: Hints) -> Iterator[tuple[int, int, Record]]:
    malformed = Malformed(str(location), "JSON Lines has one whole JSON object on each line.")
    decode = msgspec.json.Decoder().decode
    skip = hints.skip_rows or 0
    for number, line in enumerate(text_lines(location, hints.encoding, newline="\n"), 1):
        if number <= skip or not line or line.isspace():
            continue
        try:
            try:
                record = decode(line)
            except msgspec.DecodeError:
                # Python writes NaN and lone surrogates, and joined files have a byte order mark between them.
                record = json.loads(line.removeprefix("\ufeff"))
        except RecursionError:
            raise _too_deep(location, number) from None
        except ValueError:
            malformed.add(f"line {number} is not valid JSON")
            continue
        if type(record) is dict:
            # Python's objects take far more room than the text of short values.
            yield number, len(line) + 64 * (len(record) + line.count(",") // 2), record
        else:
            malformed.add(f"line {number} is not a JSON object")
    malformed.refuse()


def _version(location: Location) -> Any:
    with reading(location):
        location.fs.invalidate_cache()
        info = location.fs.info(location.path)
    return [info.get(name) for name in ("size", "mtime", "ETag", "etag")]


def _chunks(
    location: Location, hints: Hints, columns: list[list[str]], schema: pa.Schema, version: Any
) -> Iterator[Chunk]:
    def refuse_if_changed() -> None:
        if _version(location) != version:
            raise UnavailableError(f"{location} changed while it was being read. Run again once it is complete.")

    refuse_if_changed()
    for numbers, records in grouped(_records(location, hints)):
        faults: dict[int, str] = {}
        arrays = [
            pa.nulls(len(records))
            if field.type == pa.null()
            else to_array(_values(records, keys), field.type, field.name, faults)
            for keys, field in zip(columns, schema, strict=True)
        ]
        records.clear()
        yield Chunk(pa.Table.from_arrays(arrays, schema=schema), places(f"{location}, line", numbers), faults)
    refuse_if_changed()
