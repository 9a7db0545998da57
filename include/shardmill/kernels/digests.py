"""What a kernel is compiled from, so that its cached code is used only while all of that is unchanged."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from shardmill.kernels.arrays import signature_of
from shardmill.kernels.numba_internals import VERSIONS, python_function


def code_digest(function: Callable[..., Any]) -> str:
    """Hash a kernel's signature, its sources and constants, this package and the compiler's versions."""
    arguments = [(str(one), getattr(one, "fields", None)) for one in signature_of(function)]
    sources = (
        file_digest(one.__code__.co_filename) if isinstance(one, FunctionType) else one
        for one in _ingredients(function, set())
    )
    return digest(VERSIONS, _THIS_PACKAGE, arguments, *sources)


def code_size(function: Callable[..., Any]) -> int:
    """Add up the bytecode of a kernel and of all that it calls. The time to compile it grows with that."""
    parts = _ingredients(function, set())
    return sum(len(one.__code__.co_code) for one in parts if isinstance(one, FunctionType))


def _ingredients(value: Any, seen: set[FunctionType]) -> Iterator[object]:
    """Give all that is compiled into a function: itself, and the functions and constants that it names."""
    value = python_function(value)
    if isinstance(value, FunctionType):
        if value not in seen and _package(value.__module__) not in ("numba", "numpy", "llvmlite"):
            seen.add(value)
            yield value
            for named in _named_by(value):
                yield from _ingredients(named, seen)
    elif isinstance(value, tuple):
        yield getattr(value, "_fields", None)
        for item in value:
            yield from _ingredients(item, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype.descr, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, int | float | str | bytes | np.generic):
        yield value
    elif isinstance(value, type):
        yield getattr(value, "_fields", None)


def _named_by(function: FunctionType) -> Iterator[Any]:
    """Give the values outside a function that it may use, also those written as `module.NAME`."""
    names = list(_names_in(function.__code__))
    modules = [sys.modules[function.__module__]]
    for module in modules:
        for value in (vars(module)[name] for name in names if name in vars(module)):
            if not isinstance(value, ModuleType):
                yield value
            elif _package(value.__name__) == _package(function.__module__) and value not in modules:
                modules.append(value)
    yield function.__defaults__
    yield from (cell.cell_contents for cell in function.__closure__ or ())


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _package(module: str) -> str:
    return module.partition(".")[0]


@cache
def file_digest(path: str) -> bytes:
    """Hash a source file as it was when this was first asked.

    The decorators ask at import. A process that outlives an upgrade would otherwise store its old code
    under the new files' digest.
    """
    return hashlib.sha256(Path(path).read_bytes()).digest()


def digest(*parts: object) -> str:
    """Hash values by how they print."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


_THIS_PACKAGE = [file_digest(str(path)) for path in sorted(Path(__file__).parent.glob("*.py"))]
