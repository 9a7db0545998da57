"""Kernels, which get their machine code when they are first called or when a command prepares them."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, update_wrapper
from typing import Any

import numba

from shardmill.kernels.arrays import signature_of
from shardmill.kernels.cache import CacheEntry
from shardmill.kernels.digests import code_size
from shardmill.kernels.helpers import helpers_for
from shardmill.kernels.numba_internals import COMPILER_LOCK, compile_kernel, load_kernel
from shardmill.kernels.progress import reporting

_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 60
"""How long to wait for other processes' kernels. The slowest takes a few seconds, unless it is suspended."""

_defined: list["Kernel"] = []
_expected: list[list["Kernel"]] = []

# A child that was forked while another thread compiled would inherit the lock, with nobody to release it.
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(
        before=COMPILER_LOCK.acquire,
        after_in_parent=COMPILER_LOCK.release,
        after_in_child=COMPILER_LOCK.release,
    )


class Kernel:
    """A compiled function that Python calls. Defining one compiles and loads nothing."""

    def __init__(self, function: Callable[..., Any], *, checked: bool) -> None:
        update_wrapper(self, function)
        self.py_func = function
        self.on_demand = False
        self._checked = checked
        self._native: Any = None
        _defined.append(self)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self._native is None:
            self._prepare_for_first_call()
        return self._native(*arguments, **named)

    @property
    def name(self) -> str:
        """The name by which another process finds it: `module:function`."""
        return f"{self.py_func.__module__}:{self.py_func.__qualname__}"

    @property
    def is_ready(self) -> bool:
        """Whether this process holds its machine code."""
        return self._native is not None

    @cached_property
    def cache(self) -> CacheEntry:
        return CacheEntry(self.py_func)

    def load(self) -> bool:
        """Take the machine code from the cache if need be, and tell whether the kernel is now ready."""
        with COMPILER_LOCK:
            if not self.is_ready and (code := self.cache.read()):
                self._native = load_kernel(self.py_func, code, self._checked)
            return self.is_ready

    def compile(self, *, even_if_claimed: bool = False) -> bool:
        """Compile and store it, unless another process has or is at it. Tell whether it is now ready."""
        with COMPILER_LOCK, self.cache.claim() as granted:
            if not self.load() and (granted or even_if_claimed):
                self._native, code = compile_kernel(self.py_func, signature_of(self.py_func), self._checked)
                if code:
                    self.cache.write(code)
            return self.is_ready

    def _prepare_for_first_call(self) -> None:
        if not self.load():
            prepare([self, *(one for group in _expected.copy() if self in group for one in group)])

    @property
    def _numba_type_(self) -> Any:
        """Let one kernel call another: Numba asks an object that it does not know for this."""
        self.compile(even_if_claimed=True)
        return numba.typeof(self._native)


def defined_kernels(package: str = "shardmill") -> list[Kernel]:
    """List the kernels of the modules in a package that have been imported."""
    return [one for one in _defined if f"{one.py_func.__module__}.".startswith(f"{package}.")]


def usual_kernels(package: str = "shardmill") -> list[Kernel]:
    """List those of the `defined_kernels` that are not marked `on_demand`."""
    return [one for one in defined_kernels(package) if not one.on_demand]


@contextmanager
def expecting(kernels: list[Kernel]) -> Iterator[None]:
    """Compile these kernels side by side as soon as one of them is called and is not in the cache.

    Until then nothing is compiled or loaded, so a run that finds no work pays nothing.
    """
    _expected.append(kernels)
    try:
        yield
    finally:
        _expected.remove(kernels)


def prepare(kernels: Iterable[Kernel]) -> None:
    """Make kernels ready in this process: load those in the cache, and compile the rest on all cores."""
    with COMPILER_LOCK:
        missing = [one for one in dict.fromkeys(kernels) if not one.load()]
        if not missing:
            return
        # With the slowest first, the processes finish at about the same time.
        missing.sort(key=lambda one: code_size(one.py_func), reverse=True)
        shared = [one.name for one in missing if one.cache.is_writable()]
        with reporting(len(missing)) as report, helpers_for(shared):
            _compile_together(missing, report)


def _compile_together(kernels: list[Kernel], report: Callable[[int], None]) -> None:
    """Compile each kernel that no other process has claimed, and load the others as they are stored."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while waiting := [one for one in kernels if not one.load()]:
        report(len(kernels) - len(waiting))
        overdue = time.monotonic() > deadline
        if not any(one.compile(even_if_claimed=overdue) for one in waiting):
            time.sleep(_POLL_SECONDS)
