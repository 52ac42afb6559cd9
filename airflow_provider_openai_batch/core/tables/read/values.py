"""Find the one Arrow type that holds a column of Python values without loss, and convert them to it."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any

import pyarrow as pa

from airflow_provider_openai_batch.errors import InputError

MAX_DEPTH = 64
_TYPED_DEPTH = 16
"""Deeper levels are kept as JSON text, since Arrow's and Parquet's readers limit a schema's depth."""
_MOST_FIELDS = 256
"""An object with more keys than this is a lookup table, not a record, and is kept as JSON text."""

_PLAIN = {
    str: pa.string(),
    bool: pa.bool_(),
    float: pa.float64(),
    bytes: pa.binary(),
    dt.date: pa.date32(),
    dt.time: pa.time64("us"),
    dt.timedelta: pa.duration("us"),
}


class TooDeepError(Exception):
    """A value is nested past `MAX_DEPTH`."""


def depth_of(value: Any) -> int:
    level, depth = [value], 0
    while level := [each for each in level if isinstance(each, list | dict)]:
        level = [item for each in level for item in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def too_deep(what: str) -> InputError:
    return InputError(f"{what} is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")


class Shape:
    """What a column has held so far."""

    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._kinds: set[type] = set()
        self._low = self._high = 0
        self._digits = self._scale = 0
        self._zoned: set[bool] = set()
        self._items: Shape | None = None
        self._fields: dict[Any, Shape] = {}

    def add(self, values: Sequence[Any]) -> None:
        kinds = set(map(type, values))
        self._kinds |= kinds - {NoneType}

        def only(kind: type) -> Sequence[Any]:
            return values if len(kinds) == 1 else [value for value in values if type(value) is kind]

        if int in kinds:
            self._low, self._high = min(self._low, min(only(int))), max(self._high, max(only(int)))
        if Decimal in kinds:
            self._add_decimals(only(Decimal))
        if dt.datetime in kinds:
            self._zoned.update(value.tzinfo is not None for value in only(dt.datetime))
        if dt.time in kinds and any(value.tzinfo for value in only(dt.time)):
            self._kinds.add(str)
        if kinds & {list, dict} and self._depth >= MAX_DEPTH:
            raise TooDeepError
        if list in kinds:
            self._items = self._items or Shape(self._depth + 1)
            self._items.add(list(chain.from_iterable(only(list))))
        if dict in kinds:
            self._add_objects(only(dict))

    def _add_decimals(self, values: Sequence[Decimal]) -> None:
        for value in values:
            exponent = value.as_tuple().exponent
            if isinstance(exponent, int):
                self._digits, self._scale = max(self._digits, value.adjusted() + 1), max(self._scale, -exponent)
            else:
                self._kinds.add(str)

    def _add_objects(self, objects: Sequence[dict[Any, Any]]) -> None:
        for key in dict.fromkeys(chain.from_iterable(objects)):
            if not isinstance(key, str) or key != valid_text(key) or len(self._fields) > _MOST_FIELDS:
                self._kinds.add(str)
                return
            self._fields.setdefault(key, Shape(self._depth + 1)).add([each.get(key) for each in objects])

    @property
    def is_empty(self) -> bool:
        return not self._kinds

    def arrow_type(self) -> pa.DataType:
        """Text, if no other type holds every value."""
        kinds, largest = self._kinds, max(-self._low, self._high)
        if kinds == {int} and self._low >= -(2**63) and self._high < 2**63:
            return pa.int64()
        if kinds == {int, float} and largest <= 2**53:
            return pa.float64()
        if kinds and kinds <= {int, Decimal} and largest < 10**38:
            fits = max(self._digits, len(str(largest))) + self._scale <= 38
            return pa.decimal128(38, self._scale) if fits else pa.string()
        if kinds == {dt.datetime} and self._zoned == {True}:
            return pa.timestamp("us", "UTC")
        if kinds <= {dt.datetime, dt.date} and self._zoned == {False}:
            return pa.timestamp("us")
        if self._depth < _TYPED_DEPTH:
            if kinds == {list} and self._items:
                return pa.list_(self._items.arrow_type())
            if kinds == {dict} and 0 < len(self._fields) <= _MOST_FIELDS:
                return pa.struct([(key, shape.arrow_type()) for key, shape in self._fields.items()])
        return _PLAIN.get(next(iter(kinds)), pa.string()) if len(kinds) == 1 else pa.string()


def to_array(values: Sequence[Any], kind: pa.DataType, name: str, faults: dict[int, str]) -> pa.Array:
    """The values as `kind`, which their `Shape` gave. Rows whose text is not valid Unicode are added to `faults`."""
    changes = {pa.string(): {str, NoneType}, pa.timestamp("us"): {dt.datetime, NoneType}}
    if pa.types.is_nested(kind) or (kind in changes and not set(map(type, values)) <= changes[kind]):
        values = [_fitted(value, kind) for value in values]
    try:
        return pa.array(values, kind)
    except UnicodeEncodeError:
        return pa.array(mended(values, name, faults), kind)


def _fitted(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if kind == pa.string():
        return as_text(value)
    if isinstance(value, list):
        return [_fitted(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {key: _fitted(item, kind.field(key).type) for key, item in value.items()}
    if type(value) is dt.date and pa.types.is_timestamp(kind):
        return dt.datetime.combine(value, dt.time())
    return value


def as_text(value: Any) -> str:
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
    return str(value)


def valid_text(text: str) -> str:
    """With U+FFFD for each lone surrogate."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mended(values: Sequence[Any], name: str, faults: dict[int, str]) -> list[Any]:
    """The values with a stand-in for text that is not valid Unicode, whose rows are added to `faults`."""

    def mend(value: Any, row: int) -> Any:
        if isinstance(value, list | tuple):
            return [mend(item, row) for item in value]
        if isinstance(value, dict):
            return {key: mend(item, row) for key, item in value.items()}
        if isinstance(value, str) and (valid := valid_text(value)) != value:
            faults.setdefault(row, not_unicode(name))
            return valid
        return value

    return [mend(value, row) for row, value in enumerate(values)]


def not_unicode(name: str) -> str:
    return f"The cell in column {name!r} is not valid Unicode."
