"""How kernels are compiled: at import, for one signature, so that no query waits for Numba.

Kernels check no bounds; their callers do. Numba's disk cache watches only a kernel's own file,
so a kernel must use no function or constant from another.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba import types

Function = TypeVar("Function", bound=Callable[..., Any])

COUNT = types.int64
FLAG = types.boolean


def reads(dimensions: int, element: Any = types.uint64) -> Any:
    return types.Array(element, dimensions, "C", readonly=True)


def writes(dimensions: int, element: Any = types.uint64) -> Any:
    return types.Array(element, dimensions, "C")


def kernel(*arguments: Any) -> Callable[[Function], Function]:
    compiler = numba.njit([arguments], cache=True, nogil=True, error_model="numpy")
    return cast(Callable[[Function], Function], compiler)


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, error_model="numpy")(function))
