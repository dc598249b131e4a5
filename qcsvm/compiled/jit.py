"""How every loop is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums use SIMD. Infinities stay legal, because bounds may be infinite.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def compiled(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        # A read-only install, run by a user with no home, leaves numba nowhere to cache.
        return cast(Function, numba.njit(**_OPTIONS)(function))
