"""Read a sheet of an Excel workbook."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa

from airflow_provider_openai_batch.core.locations import Location
from airflow_provider_openai_batch.core.tables.columns import fold, listed, match_column
from airflow_provider_openai_batch.core.tables.files import open_bytes
from airflow_provider_openai_batch.core.tables.protocols import Chunk
from airflow_provider_openai_batch.core.tables.read.extent import refuse_scattered
from airflow_provider_openai_batch.core.tables.read.header import (
    HEAD_ROWS,
    Header,
    columns_of,
    find_header,
    refuse_doubtful,
)
from airflow_provider_openai_batch.core.tables.read.parts import Hints, Part, empty_part, grouped, places
from airflow_provider_openai_batch.core.tables.read.values import Shape, as_text, to_array
from airflow_provider_openai_batch.errors import InputError, missing_extra

MAX_UNZIPPED_BYTES = 2**30
"""A sheet is held in memory whole."""


def open_xlsx(location: Location, hints: Hints) -> Part:
    chosen = _choose_sheet(location, hints)
    if chosen is None:
        return empty_part(str(location))
    title, sheet, head, header = chosen
    name = f"{location}, sheet {title!r}"
    if hints.skip_rows is None:
        refuse_doubtful(name, head, header, hints.named)
    above = (hints.skip_rows or 0) + header.row + 1
    shapes = [Shape() for _ in head[header.row]]
    for _, rows in grouped(_rows(sheet, above)):
        for shape, values in zip(shapes, zip(*rows, strict=True), strict=True):
            shape.add(values)
    columns = columns_of(name, head[header.row], [["" if shape.is_empty else "value" for shape in shapes]])
    schema = pa.schema(
        (column, pa.null() if shapes[position].is_empty else shapes[position].arrow_type())
        for position, column in columns.items()
    )
    return Part(name, schema, partial(_chunks, location, title, above, list(columns), schema))


def _sheets(location: Location, wanted: str | None) -> Iterator[tuple[str, Any]]:
    """The wanted sheet, or every visible one."""
    try:
        import python_calamine as calamine
    except ImportError as error:
        raise missing_extra("excel", f"Reading {location}") from error
    with open_bytes(location) as stream:
        content = io.BytesIO(stream.read())
    try:
        archive = zipfile.ZipFile(content)
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise InputError(f"{location} unzips to more than the limit of 1 GiB. Save the sheet as CSV.")
        content.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(content)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
        titles = [sheet.name for sheet in sheets if wanted or sheet.visible == calamine.SheetVisibleEnum.Visible]
        if wanted:
            match = match_column(wanted, titles)
            if match is None:
                raise InputError(f"{location} has no sheet {wanted!r}. Its sheets are: {listed(titles)}.")
            titles = [match]
        for title in titles:
            refuse_scattered(archive, title, f"{location}, sheet {title!r}")
            yield title, book.get_sheet_by_name(title, load_merged_cells=False)
    except (zipfile.BadZipFile, zlib.error, KeyError, ParseError, calamine.CalamineError) as error:
        raise InputError(
            f"{location} is damaged, protected by a password or not an xlsx workbook ({error}). Save it again."
        ) from None


def _choose_sheet(location: Location, hints: Hints) -> tuple[str, Any, list[list[str]], Header] | None:
    found = []
    for title, sheet in _sheets(location, hints.sheet):
        skip = hints.skip_rows or 0
        head = [[as_text(_value(cell) or cell) for cell in row] for row in islice(_grid(sheet), skip, skip + HEAD_ROWS)]
        if header := find_header(head, hints.named, skipped=hints.skip_rows is not None):
            found.append((title, sheet, head, header))
        elif sheet.height and (hints.sheet or skip):
            raise InputError(f"{location}, sheet {title!r} has no header in its first rows. Check `skip_rows`.")
    whole = [title for title, _, _, header in found if header.held == len({fold(name) for name in hints.named})]
    if len(whole) > 1:
        raise InputError(f"{location} has several sheets that could be the table: {listed(whole)}. Give `sheet`.")
    return max(found, key=lambda each: each[3].held, default=None)


def _grid(sheet: Any) -> Iterator[Sequence[Any]]:
    """Every row from the first of the sheet."""
    return iter(sheet.iter_rows() if sheet.height else ())


def _value(cell: Any) -> Any:
    if type(cell) is float:
        # Excel has one kind of number.
        return int(cell) if cell.is_integer() and abs(cell) <= 2**53 else cell
    return None if cell == "" else cell


def _rows(sheet: Any, above: int) -> Iterator[tuple[int, int, list[Any]]]:
    for number, cells in enumerate(islice(_grid(sheet), above, None), above + 1):
        if any(type(cell) is not str or cell.strip() for cell in cells):
            size = sum(len(cell) for cell in cells if type(cell) is str) + 32 * len(cells)
            yield number, size, [_value(cell) for cell in cells]


def _chunks(location: Location, title: str, above: int, positions: list[int], schema: pa.Schema) -> Iterator[Chunk]:
    # The sheet is loaded again, so that a folder of workbooks is not in memory all at once.
    for _, sheet in _sheets(location, title):
        for numbers, rows in grouped(_rows(sheet, above)):
            faults: dict[int, str] = {}
            arrays = [
                to_array([row[position] for row in rows], field.type, field.name, faults)
                for position, field in zip(positions, schema, strict=True)
            ]
            place = places(f"{location}, sheet {title!r}, row", numbers)
            yield Chunk(pa.Table.from_arrays(arrays, schema=schema), place, faults)
