"""Arrow arrays from Python lists, without the import of pandas that `pyarrow.array` sets off."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    import pyarrow as pa

    return pa.scalar(values, pa.large_list(kind)).values


def column_of(values: Sequence[Any], kind: pa.DataType) -> pa.ChunkedArray:
    """For strings or bytes that together may pass the 2 GiB of one array."""
    import pyarrow as pa

    try:
        return pa.chunked_array([array_of(values, kind)])
    except pa.ArrowCapacityError:
        if len(values) == 1:
            raise
        half = len(values) // 2
        return pa.chunked_array(column_of(values[:half], kind).chunks + column_of(values[half:], kind).chunks)


def numbers_of(values: NDArray[np.generic]) -> pa.Array:
    import numpy as np
    import pyarrow as pa

    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])
