"""Read any source as a stream of chunks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from airflow_provider_openai_batch.core.locations import Locate, Location
from airflow_provider_openai_batch.core.tables.columns import require_columns
from airflow_provider_openai_batch.core.tables.files import find_files, is_gzipped, suffix_of
from airflow_provider_openai_batch.core.tables.protocols import Chunk, TableSource
from airflow_provider_openai_batch.core.tables.read.arrow import open_parquet, open_table
from airflow_provider_openai_batch.core.tables.read.delimited import open_delimited
from airflow_provider_openai_batch.core.tables.read.frames import open_frame
from airflow_provider_openai_batch.core.tables.read.jsonl import open_jsonl
from airflow_provider_openai_batch.core.tables.read.parts import Hints, Part
from airflow_provider_openai_batch.core.tables.read.union import union
from airflow_provider_openai_batch.core.tables.read.xlsx import open_xlsx
from airflow_provider_openai_batch.errors import InputError

_READERS: dict[str, Callable[[Location, Hints], Part]] = {
    ".csv": open_delimited,
    ".tsv": open_delimited,
    ".parquet": open_parquet,
    ".pq": open_parquet,
    ".jsonl": open_jsonl,
    ".ndjson": open_jsonl,
    ".xlsx": open_xlsx,
}


def read_source(
    source: Any,
    *,
    named: Sequence[str],
    locate: Locate,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    delimiter: str | None = None,
) -> Iterator[Chunk]:
    """At least one chunk, all of one schema, which has the `named` columns as `match_column` finds them.

    A fault far into a file is raised when it is reached, so nothing may be sent before the last chunk.
    """
    # Whoever has a DataFrame has imported pandas.
    if (pandas := sys.modules.get("pandas")) and isinstance(source, pandas.DataFrame):
        yield from union([open_frame(source)], named)
    elif isinstance(source, pa.Table):
        yield from union([open_table(source, "Arrow table")], named)
    elif isinstance(source, TableSource):
        for chunk in source.chunks():
            require_columns(named, chunk.table.column_names)
            yield chunk
    else:
        hints = Hints(named, skip_rows, encoding, sheet, delimiter)
        files = [(file, _reader(file)) for file in find_files(source, locate)]
        yield from union([reader(file, hints) for file, reader in files], named)


def _reader(file: Location) -> Callable[[Location, Hints], Part]:
    reader = _READERS.get(suffix_of(file))
    if reader is None or (is_gzipped(file) and reader is open_parquet):
        raise InputError(
            f"Can't tell the format of {file} from its suffix. A source is .csv, .tsv or .jsonl (each may end in .gz), "
            ".parquet or .xlsx. To read only some files of a folder, use a glob such as *.csv."
        )
    return reader
