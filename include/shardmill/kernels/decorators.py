"""The decorators that mark a function for compiling."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba.extending import register_jitable

from shardmill.kernels.digests import file_digest
from shardmill.kernels.loading import Kernel
from shardmill.kernels.numba_internals import OPTIONS, subroutine

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Make a function that Python calls, compiled for the one signature that its annotations give."""
    return cast(F, Kernel(_noted(function), checked=False))


def checked_kernel(function: F) -> F:
    """Make a kernel whose bounds checks are always on, since it follows offsets found in stored data."""
    return cast(F, Kernel(_noted(function), checked=True))


def on_demand(marked: F) -> F:
    """Mark a kernel that most conversions never call, so that it is not compiled ahead with the others.

    Write it above `@kernel`, on one that only readers call or that is both rare and slow to compile.
    A wrong or missing mark costs only time. Forked workers each load it, unless their parent called it.
    """
    cast(Kernel, marked).on_demand = True
    return marked


def inline(function: F) -> F:
    """Make a function that only kernels call, and that is copied into each of them."""
    return cast(F, subroutine(_noted(function), checked=False, forceinline=True))


def checked_inline(function: F) -> F:
    """Make an `inline` function whose bounds checks are always on."""
    return cast(F, subroutine(_noted(function), checked=True, forceinline=True))


def outlined(function: F) -> F:
    """Make a function that kernels call on a rare path, which should not crowd their hot loop."""
    return cast(F, subroutine(_noted(function), checked=False))


def anywhere(function: F) -> F:
    """Leave a function as plain Python, and let kernels inline it too."""
    return cast(F, register_jitable(forceinline=True, **OPTIONS)(_noted(function)))


def _noted(function: F) -> F:
    """Hash the function's file now, while it still holds the code that was imported."""
    file_digest(function.__code__.co_filename)
    return function
