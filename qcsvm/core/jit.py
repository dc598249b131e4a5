"""Compiling numerical loops with numba, with the same options and disk cache for all."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Reordering lets sums use SIMD. Infinities stay legal, because bounds may be infinite.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


class _Cache(FunctionCache):
    """numba's disk cache of compiled code, changed to recompile if a file cannot be read."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        # A power cut leaves a file empty, cut short or full of zeros.
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def compiled(function: Function) -> Function:
    """Compile a function with numba on its first call. The code runs without Python's GIL."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    # A read-only install, run by a user with no home, leaves numba nowhere to cache.
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)
