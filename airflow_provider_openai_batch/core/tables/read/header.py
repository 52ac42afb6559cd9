"""Find the header among the first rows of a CSV file or a sheet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_provider_openai_batch.core.tables.columns import distinct_names, fold, listed
from airflow_provider_openai_batch.errors import InputError

HEAD_ROWS = 1000
"""How many rows are looked at to learn a file's layout."""

MOST_COLUMNS = 16_384

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Header:
    row: int
    held: int
    """How many of the job's columns it holds."""
    filled: int


def filled(row: Sequence[str]) -> int:
    """How many cells are not blank."""
    return sum(1 for cell in row if cell and not cell.isspace())


def find_header(rows: Rows, named: Sequence[str], skipped: bool) -> Header | None:
    """The first row that holds the named columns, else the likeliest one. `None` if every row is empty."""
    wanted = {fold(name) for name in named}
    longest = 4 * max(map(len, wanted), default=0) + 100
    seen: list[Header] = []
    for index, row in enumerate(rows):
        if count := filled(row):
            header = Header(index, len(wanted.intersection(fold(cell) for cell in row if len(cell) < longest)), count)
            if skipped or (wanted and header.held == len(wanted)):
                return header
            seen.append(header)
    if not seen:
        return None
    best = max(seen, key=lambda header: header.held)
    if best.held:
        return best
    # A title fills fewer cells than the table under it.
    usual = sorted(header.filled for header in seen)[len(seen) // 2]
    return next(header for header in seen if header.filled >= min(usual, max(2, usual - 1)))


def refuse_doubtful(name: str, rows: Rows, header: Header, named: Sequence[str]) -> None:
    """One word can also be a title, or a value in the table. Taking either for the header would misread every row."""
    wanted = {fold(column) for column in named}
    if len(wanted) != 1 or not header.held:
        return
    column = next(index for index, cell in enumerate(rows[header.row]) if fold(cell) in wanted)
    below = [row for row in rows[header.row + 1 :] if filled(row)]
    if header.filled == 1:
        if any(filled(row) > 1 and wanted.intersection(map(fold, row)) for row in below[:5]):
            raise InputError(
                f"{name}: row {header.row + 1} could be a title or the header, as a row under it also holds "
                f"{listed(named[:1])}. Give `skip_rows`, the number of rows above the header."
            )
        return
    top = header.row
    while top and filled(rows[top - 1]) >= max(2, header.filled - 1):
        top -= 1
    as_full = sum(filled(row) >= header.filled for row in rows[top : header.row])
    recurs = any(len(row) > column and row[column] == rows[header.row][column] for row in below)
    if as_full > 1 or (as_full and (recurs or not below)):
        raise InputError(
            f"{name} has no column {listed(named[:1])}. Its columns are: {listed(rows[top])}. If row {header.row + 1}, "
            f"which holds that word, is the header, give `skip_rows={header.row}`."
        )


def columns_of(name: str, header: Sequence[str], below: Rows) -> dict[int, str]:
    """Each column's name by position. Those with neither a name nor a value in `below` are only padding."""
    if len(header) > MOST_COLUMNS:
        raise InputError(f"{name} has more than the limit of {MOST_COLUMNS:,} columns. Check its line endings.")
    return {
        position: column
        for position, column in enumerate(distinct_names([cell.strip() for cell in header]))
        if header[position].strip() or any(filled(row[position : position + 1]) for row in below)
    }
