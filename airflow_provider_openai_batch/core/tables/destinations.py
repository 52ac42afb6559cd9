"""Write the finished table to any destination."""

from __future__ import annotations

import glob
import gzip
import io
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, cast

import pyarrow as pa
from fsspec.utils import glob_translate

from airflow_provider_openai_batch.core.locations import Locate, Location
from airflow_provider_openai_batch.core.tables.files import is_gzipped, is_path, source_uris, suffix_of
from airflow_provider_openai_batch.core.tables.protocols import TableDestination
from airflow_provider_openai_batch.core.tables.write.formats import write_delimited, write_jsonl, write_parquet
from airflow_provider_openai_batch.core.tables.write.publish import check_writable, publishing
from airflow_provider_openai_batch.core.tables.write.xlsx import check_xlsx, write_xlsx
from airflow_provider_openai_batch.errors import InputError

Writer = Callable[[IO[bytes], pa.Schema, Iterable[pa.Table], Sequence[str]], None]

_WRITERS: dict[str, Writer] = {
    ".parquet": write_parquet,
    ".pq": write_parquet,
    ".csv": partial(write_delimited, ","),
    ".tsv": partial(write_delimited, "\t"),
    ".jsonl": write_jsonl,
    ".ndjson": write_jsonl,
    ".xlsx": write_xlsx,
}


@dataclass(frozen=True)
class FileDestination:
    location: Location
    writer: Writer

    def __str__(self) -> str:
        return str(self.location)

    def check(self, schema: pa.Schema, key: Sequence[str], rows: int | None = None) -> None:
        if self.writer is write_xlsx:
            check_xlsx(schema, rows or 0)
        if not self._holds(schema):
            field = next((field for field in schema if not self._holds(pa.schema([field]))), schema.field(0))
            raise InputError(
                f"{self.location} can't hold the column {field.name!r}, of type {field.type}. "
                "Convert it, leave it out with `keep_columns`, or choose another format."
            )
        check_writable(self.location)

    def _holds(self, schema: pa.Schema) -> bool:
        try:
            nullable = pa.schema([field.with_nullable(True) for field in schema])
            row = pa.Table.from_arrays([pa.nulls(1, field.type) for field in schema], schema=nullable)
            self.writer(io.BytesIO(), nullable, [row], ())
        except pa.ArrowException:
            return False
        return True

    def write(
        self, schema: pa.Schema, tables: Iterable[pa.Table], key: Sequence[str], untrusted: Sequence[str]
    ) -> None:
        with publishing(self.location) as stream:
            if is_gzipped(self.location):
                with gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0) as zipped:
                    self.writer(cast("IO[bytes]", zipped), schema, tables, untrusted)
            else:
                self.writer(stream, schema, tables, untrusted)


def open_destination(destination: Any, locate: Locate) -> TableDestination:
    """A path or URI, whose suffix gives its format, or a destination of its own such as a `SqlTable`."""
    if not is_path(destination):
        if isinstance(destination, TableDestination):
            return destination
        raise InputError(f"`destination` must be a path, a URI or a SqlTable, not {type(destination).__name__}.")
    location = locate(str(destination))
    writer = _WRITERS.get(suffix_of(location))
    if writer is None or (is_gzipped(location) and writer in (write_parquet, write_xlsx)):
        raise InputError(
            f"Can't tell the format of the destination {location} from its suffix. "
            "Use .parquet, .xlsx, or .csv, .tsv or .jsonl, each of which may end in .gz."
        )
    return FileDestination(location, writer)


def refuse_overlap(source: Any, destination: Any, locate: Locate) -> None:
    """A destination that the source covers would overwrite it, or be read back and paid for on the next run."""
    if not is_path(destination) or not (is_path(source) or isinstance(source, list | tuple)):
        return
    target = locate(str(destination))
    covering = [str(path) for name in _names(target) for path in (PurePosixPath(name), *PurePosixPath(name).parents)]
    for uri in source_uris(source):
        origin = locate(uri)
        for name in _names(origin):
            pattern = str(PurePosixPath(name))
            matches = glob.has_magic(pattern) and any(re.match(glob_translate(pattern), path) for path in covering)
            if matches or pattern in covering:
                raise InputError(
                    f"The destination {target} is, or is inside, the source {origin}. It would overwrite the source "
                    "or be read as part of it next time. Choose a destination elsewhere."
                )


def _names(location: Location) -> set[str]:
    return {location.path, os.path.realpath(location.path)} if location.is_local else {str(location)}
