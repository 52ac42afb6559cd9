"""Make Arrow arrays from Python values. `pa.array` and `pa.scalar` import pandas, so the usual types avoid them."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import pyarrow as pa


def make_array(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """The values, which must be `None` or of the Python type that `kind` stands for."""
    if kind == pa.string():
        encoded = [value.encode() if value else b"" for value in values]
        buffers = [array("i", accumulate(map(len, encoded), initial=0)), b"".join(encoded)]
    elif kind in (pa.int64(), pa.float64()):
        buffers = [array("q" if kind == pa.int64() else "d", [0 if value is None else value for value in values])]
    elif kind == pa.bool_():
        buffers = [_bits(bytes(map(bool, values)))]
    else:
        return pa.array(values, kind)
    valid = _bits(bytes(value is not None for value in values)) if None in values else None
    return pa.Array.from_buffers(kind, len(values), [valid, *map(pa.py_buffer, buffers)])


def _bits(flags: bytes) -> Any:
    return pa.Array.from_buffers(pa.uint8(), len(flags), [None, pa.py_buffer(flags)]).cast(pa.bool_()).buffers()[1]


@cache
def literal(text: str) -> pa.Scalar:
    """A constant to pass to a compute function."""
    return make_array([text], pa.string())[0]


def empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or bool(pa.types.is_fixed_size_binary(kind))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same nesting, with `change` applied to each type that holds no other."""

    def changed(field: pa.Field) -> pa.Field:
        return field.with_type(with_leaves(field.type, change))

    if pa.types.is_struct(kind):
        return pa.struct([changed(field) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(changed(kind.key_field), changed(kind.item_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(changed(kind.value_field), kind.list_size)
    if is_list(kind):
        return (pa.large_list if pa.types.is_large_list(kind) else pa.list_)(changed(kind.value_field))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, with_leaves(kind.value_type, change), kind.ordered)
    return change(kind)
