"""What every reader shares: its arguments, its result and the size of a chunk."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa

from airflow_provider_openai_batch.core.tables.protocols import Chunk
from airflow_provider_openai_batch.errors import InputError

CHUNK_ROWS = 16_384
CHUNK_BYTES = 16 * 2**20
MOST_PLACES = 5

Row = TypeVar("Row")


@dataclass(frozen=True)
class Hints:
    """The arguments that say how to read a file."""

    named: Sequence[str]
    skip_rows: int | None
    encoding: str
    sheet: str | None
    delimiter: str | None


@dataclass(frozen=True)
class Part:
    """One file of a source. It holds nothing open, and has no columns if the file is empty."""

    name: str
    schema: pa.Schema
    chunks: Callable[[], Iterator[Chunk]]


def empty_part(name: str) -> Part:
    return Part(name, pa.schema([]), lambda: iter(()))


def places(prefix: str, numbers: Sequence[int]) -> Callable[[int], str]:
    return lambda row: f"{prefix} {numbers[row]}"


def grouped(rows: Iterable[tuple[int, int, Row]]) -> Iterator[tuple[list[int], list[Row]]]:
    """Rows, each given with its number and its size, in groups that make a chunk."""
    numbers: list[int] = []
    group: list[Row] = []
    total = 0
    for number, size, row in rows:
        # Sizes count characters, which take up to four bytes.
        if group and (total + size > CHUNK_BYTES // 4 or len(group) == CHUNK_ROWS):
            yield numbers, group
            numbers, group, total = [], [], 0
        numbers.append(number)
        group.append(row)
        total += size
    if group:
        yield numbers, group


class Malformed:
    """Gathers a file's bad lines, so that one error names the first few."""

    def __init__(self, name: str, advice: str) -> None:
        self._name = name
        self._advice = advice
        self._found: list[str] = []

    def add(self, what: str) -> None:
        self._found.append(what)
        if len(self._found) == MOST_PLACES:
            self._found.append("there may be more")
            self.refuse()

    def refuse(self) -> None:
        if self._found:
            raise InputError(f"{self._name} is malformed: {'; '.join(self._found)}. {self._advice}") from None
