"""Read CSV and TSV. Every cell is text, and an empty one is null."""

from __future__ import annotations

import csv
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice

import pyarrow as pa

from airflow_provider_openai_batch.core.locations import Location
from airflow_provider_openai_batch.core.tables.files import MAX_LINE_BYTES, line_too_long, suffix_of
from airflow_provider_openai_batch.core.tables.protocols import Chunk
from airflow_provider_openai_batch.core.tables.read.header import (
    HEAD_ROWS,
    Header,
    columns_of,
    filled,
    find_header,
    refuse_doubtful,
)
from airflow_provider_openai_batch.core.tables.read.lines import text_lines
from airflow_provider_openai_batch.core.tables.read.parts import Hints, Malformed, Part, empty_part, grouped, places
from airflow_provider_openai_batch.errors import InputError

_HEAD_BYTES = 2**20
_ADVICE = (
    "Put quotes round a cell that holds the delimiter, a quote or a line break, and double the quotes inside it. "
    "If the layout was misjudged, give `delimiter` or `skip_rows`."
)


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    spaced: bool
    lines_above: int
    """The lines up to the end of the header."""
    columns: dict[int, str]
    width: int


@dataclass(frozen=True)
class _Trial:
    """The top of the file, split on one delimiter."""

    delimiter: str
    spaced: bool
    """Whether a space after the delimiter is part of it."""
    rows: list[list[str]]
    ends: list[int]
    header: Header

    @property
    def below(self) -> list[list[str]]:
        return [row for row in self.rows[self.header.row + 1 :] if filled(row)]

    def looks_spaced(self) -> bool:
        names = self.rows[self.header.row][1:]
        # Not every cell, since a space also hides the quotes round a cell that holds the delimiter.
        spaces = [cell[0] == " " for row in self.below for cell in row[1:] if cell]
        return bool(names) and all(name[:1] == " " for name in names) and 2 * sum(spaces) > len(spaces)

    def merit(self) -> tuple[int, int, bool]:
        width = len(self.rows[self.header.row])
        return self.header.held, self.header.filled, all(len(row) == width for row in self.below)


def open_delimited(location: Location, hints: Hints) -> Part:
    # The module has one limit for the whole process, of 128 KiB a cell unless raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    layout = _find_layout(location, hints)
    if layout is None:
        return empty_part(str(location))
    schema = pa.schema([(name, pa.string()) for name in layout.columns.values()])
    return Part(str(location), schema, partial(_chunks, location, hints, layout, schema))


def _lines(location: Location, hints: Hints, skip: int) -> Generator[str, None, None]:
    with closing(text_lines(location, hints.encoding, newline="")) as lines:
        yield from islice(lines, skip, None)


def _delimiters(location: Location, given: str | None) -> str:
    if given is None:
        return "\t,;|" if suffix_of(location) == ".tsv" else ",;\t|"
    given = given.replace("\\t", "\t")
    if len(given) != 1 or given in '"\r\n':
        raise InputError(f"`delimiter` must be one character, and not a quote or a line break, but is {given!r}.")
    return given


def _find_layout(location: Location, hints: Hints) -> _Layout | None:
    skip = hints.skip_rows or 0
    head: list[str] = []
    size = 0
    with closing(_lines(location, hints, skip)) as lines:
        for line in lines:
            head.append(line)
            size += len(line)
            # Empty rows don't count, so that any number of them is not mistaken for an empty file.
            if (size > _HEAD_BYTES or len(head) >= HEAD_ROWS) and line.strip(',;|" \t\r\n'):
                break
    trials = [_try(location, head, delimiter, hints) for delimiter in _delimiters(location, hints.delimiter)]
    if not all(trials):
        if skip:
            raise InputError(f"{location} has no header after `skip_rows={skip}`. Lower it.")
        return None
    best = max(filter(None, trials), key=_Trial.merit)
    if hints.skip_rows is None:
        # A one-word title is a perfect header for any delimiter that splits nothing.
        for trial in filter(None, trials if best.header.filled == 1 else [best]):
            refuse_doubtful(str(location), trial.rows, trial.header, hints.named)
    header, below = best.rows[best.header.row], best.below
    width = len(header)
    # Some exporters end every row but the header with a delimiter.
    if len({len(row) for row in below}) == 1 and not any(filled(row[width:]) for row in below):
        width = max(width, len(below[0]))
    columns = columns_of(str(location), header, below)
    return _Layout(best.delimiter, best.spaced, skip + best.ends[best.header.row], columns, width)


def _try(location: Location, head: list[str], delimiter: str, hints: Hints, spaced: bool = False) -> _Trial | None:
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=spaced)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    except csv.Error:
        raise line_too_long(location, reader.line_num) from None
    header = find_header(rows, hints.named, skipped=hints.skip_rows is not None)
    if header is None:
        return None
    trial = _Trial(delimiter, spaced, rows, ends, header)
    return _try(location, head, delimiter, hints, spaced=True) if not spaced and trial.looks_spaced() else trial


def _rows(location: Location, hints: Hints, layout: _Layout) -> Iterator[tuple[int, int, list[str]]]:
    malformed = Malformed(str(location), _ADVICE)
    least, width = max(layout.columns) + 1, layout.width
    padding = [position for position in range(width) if position not in layout.columns]
    with closing(_lines(location, hints, layout.lines_above)) as lines:
        reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.spaced, strict=True)
        while True:
            number = layout.lines_above + reader.line_num + 1
            try:
                row = next(reader, None)
            except csv.Error:
                malformed.add(f"line {number} starts a row whose quotes don't pair up")
                continue
            if row is None:
                break
            text = "".join(row)
            if not text or text.isspace():
                continue
            if not least <= len(row) <= width:
                malformed.add(f"line {number} has {len(row)} cells where the header has {width}")
            elif padding and any(filled(row[position : position + 1]) for position in padding):
                malformed.add(f"line {number} has a value in a column that has no name")
            else:
                yield number, len(text) + 8 * len(row), row
    malformed.refuse()


def _chunks(location: Location, hints: Hints, layout: _Layout, schema: pa.Schema) -> Iterator[Chunk]:
    for numbers, rows in grouped(_rows(location, hints, layout)):
        arrays = [pa.array([row[position] or None for row in rows], pa.string()) for position in layout.columns]
        rows.clear()
        yield Chunk(pa.Table.from_arrays(arrays, schema=schema), places(f"{location}, line", numbers))
