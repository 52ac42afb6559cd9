"""What the job needs from a source and from a destination. Importing this loads no table library."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Chunk:
    """Consecutive source rows. Every chunk of one source has the same schema."""

    table: pa.Table
    place: Callable[[int], str]
    """Names where row `i` of this chunk is, as in `tickets.csv, row 12`. It must not keep `table` alive."""
    faults: dict[int, str] = field(default_factory=dict)
    """Rows that fail alone, with the reason. Their bad cells hold a valid stand-in."""


@runtime_checkable
class TableSource(Protocol):
    def chunks(self) -> Iterator[Chunk]:
        """At least one chunk, even if it has no rows."""


@runtime_checkable
class TableDestination(Protocol):
    def check(self, schema: pa.Schema, key: Sequence[str], rows: int | None = None) -> None:
        """Raise now, before anything is spent, if a table of this schema and length could not be written."""

    def write(
        self, schema: pa.Schema, tables: Iterable[pa.Table], key: Sequence[str], untrusted: Sequence[str]
    ) -> None:
        """Publish whole or not at all. The `untrusted` columns hold text that a model or the service wrote."""
