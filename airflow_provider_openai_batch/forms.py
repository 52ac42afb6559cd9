"""From what a person typed into a trigger form to a job's source and answer. Nothing here is read as a template."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Any

from airflow_provider_openai_batch.errors import InputError

if TYPE_CHECKING:
    from airflow_provider_openai_batch.core.buckets import Numbers
    from airflow_provider_openai_batch.core.tables.protocols import Chunk

__all__ = ["DateRange", "label_schema", "under"]

_PART = re.compile(r"\w[\w .=+-]*")


def under(root: str, name: str) -> str:
    """The path of a typed name below `root`. A name that could lead out of it, or be a pattern, is an error."""
    if not all(_PART.fullmatch(part) for part in name.strip().split("/")):
        raise InputError(
            f"{name[:200]!r} names no file or folder below {root}. Each part of a name starts with a letter "
            "or a digit, and goes on with those, spaces and . _ = + -. Nothing was sent."
        )
    return f"{root.rstrip('/')}/{name.strip()}"


def label_schema(labels: Sequence[str]) -> dict[str, Any]:
    """An answer with one field, `label`, which is one of these. Blank and repeated ones are left out."""
    distinct = list(dict.fromkeys(filter(None, (label.strip() for label in labels))))
    if len(distinct) < 2:
        raise InputError("Give at least two different labels, one on each line. Nothing was sent.")
    return {"type": "object", "properties": {"label": {"type": "string", "enum": distinct}}, "required": ["label"]}


@dataclass(frozen=True)
class DateRange:
    """As a source: the rows of `files` whose `column` is from `first` to `last`, both included, in their order.

    The column holds dates, times, or text that starts with an ISO date; a row with none is left out. `sample` keeps
    that many of the rows, chosen at random, and the same ones each time.
    """

    files: Any
    column: str
    first: str | date
    last: str | date
    sample: int | None = None

    def chunks(self) -> Iterator[Chunk]:
        import numpy as np

        total = sum(len(rows) for _, rows in self._matches())
        if not total:
            raise InputError(f"No row has a {self.column!r} from {self.first} to {self.last}. Nothing was sent.")
        kept = np.full(total, not self.sample)
        kept[np.random.default_rng(0).choice(total, min(self.sample or 0, total), replace=False)] = True
        for chunk, rows in self._matches():
            yield _only(chunk, rows[kept[: len(rows)]])
            kept = kept[len(rows) :]

    def _matches(self) -> Iterator[tuple[Chunk, Numbers]]:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        from airflow_provider_openai_batch.core.tables.columns import require_columns
        from airflow_provider_openai_batch.core.tables.sources import read_source
        from airflow_provider_openai_batch.core.tables.write.text import as_text
        from airflow_provider_openai_batch.hooks.storage import locate

        first, last = _day(self.first), _day(self.last)
        if last < first:
            raise InputError(f"The last day, {last}, is before the first, {first}. Nothing was sent.")
        for chunk in read_source(self.files, named=[self.column], locate=locate):
            cells = chunk.table[require_columns([self.column], chunk.table.column_names)[0]].combine_chunks()
            days = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(as_text(cells)), 0, 10)
            odd = pc.index(pc.match_substring_regex(days, r"^(\d{4}-\d\d-\d\d)?$"), pa.scalar(False)).as_py()
            if odd >= 0:
                raise InputError(
                    f"{chunk.place(odd)}: {self.column!r} is not a date such as 2026-03-31. Nothing was sent."
                )
            within = pc.and_(pc.greater_equal(days, first), pc.less_equal(days, last)).fill_null(False)
            yield chunk, np.flatnonzero(within.to_numpy(zero_copy_only=False))


def _day(given: str | date) -> str:
    try:
        return date.fromisoformat(str(given)[:10]).isoformat()
    except ValueError:
        raise InputError(f"{str(given)[:40]!r} is not a date such as 2026-03-31. Nothing was sent.") from None


def _only(chunk: Chunk, rows: Numbers) -> Chunk:
    place, faults = chunk.place, chunk.faults
    kept = {new: faults[old] for new, old in enumerate(rows.tolist()) if old in faults}
    return replace(chunk, table=chunk.table.take(rows), place=lambda row: place(int(rows[row])), faults=kept)
