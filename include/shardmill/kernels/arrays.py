"""The annotations for a kernel's arguments, which give it its one signature."""

from collections.abc import Callable
from typing import Annotated, Any, get_origin, get_type_hints

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

# All are C-contiguous. A kernel can write only to an `Out` array.
Bytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]
Ints = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C", readonly=True)]
IntGrid = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C", readonly=True)]
Bools = Annotated[NDArray[np.bool_], types.Array(types.boolean, 1, "C", readonly=True)]
BoolGrid = Annotated[NDArray[np.bool_], types.Array(types.boolean, 2, "C", readonly=True)]
FlagGrid = Annotated[NDArray[np.int32], types.Array(types.int32, 2, "C", readonly=True)]
OutBytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C")]
OutInts = Annotated[NDArray[np.int64], types.Array(types.int64, 1, "C")]
OutIntGrid = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C")]
OutBoolGrid = Annotated[NDArray[np.bool_], types.Array(types.boolean, 2, "C")]
OutFlagGrid = Annotated[NDArray[np.int32], types.Array(types.int32, 2, "C")]

_SCALARS = {int: types.int64, bool: types.boolean, float: types.float64}


def record_array(dtype: np.dtype[np.void]) -> Any:
    """Give the type of a read-only array of records, for `Annotated[NDArray[np.void], ...]`."""
    return types.Array(from_dtype(dtype), 1, "C", readonly=True)


def as_bytes(data: bytes | memoryview) -> NDArray[np.uint8]:
    """View bytes as the array that a kernel takes, without copying them."""
    return np.frombuffer(data, np.uint8)


def signature_of(function: Callable[..., Any]) -> tuple[Any, ...]:
    """Give Numba's types for a function's annotated arguments. A `NamedTuple` may hold only integers."""
    hints = get_type_hints(function, include_extras=True)
    return tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    if hint in _SCALARS:
        return _SCALARS[hint]
    return types.NamedUniTuple(types.int64, len(hint._fields), hint)
