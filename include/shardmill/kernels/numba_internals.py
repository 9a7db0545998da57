"""All that we use of Numba's private parts. tests/kernels/test_kernel_internals.py notices if they change.

They serve three ends: a cache of our own, a shorter compile, and raw access to an array's memory.
"""

import os
import pickle
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, cgutils, codegen, compiler, config, registry, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

VERSIONS = (numba.__version__, llvmlite.__version__, np.__version__)

OPTIONS = {
    "_nrt": False,  # no reference counts in hot loops, and so no allocation
    "error_model": "numpy",  # no test for a zero divisor
    "no_cfunc_wrapper": True,  # nothing calls a kernel from C
}

_AVX2 = "+avx,+avx2,+bmi,+bmi2,+crc32,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse4.2,+xsave"
PORTABLE = {"x86_64": ("x86-64-v3", _AVX2), "aarch64": ("generic", "+neon")}.get(platform.machine())
"""LLVM's name and features for a processor whose code runs on nearly all of this machine's kind."""
NOT_PORTABLE = "SHARDMILL_THIS_CPU"
"""With this environment variable, a process and its helpers pass over portable code."""

COMPILER_LOCK = global_compiler_lock
"""Numba holds this reentrant lock while it compiles. A second lock of ours could deadlock with it."""


def targets() -> list[tuple[object, ...]]:
    """Describe the machine code that suits this process: that which it makes, and then any portable code.

    Code must suit the processor, the interpreter and the bounds checks.
    """
    triple, name, features = registry.cpu_target.target_context.codegen().magic_tuple()
    processors = [(name, features)]
    if (
        PORTABLE
        and NOT_PORTABLE not in os.environ
        and set(PORTABLE[1].split(",")) <= set(features.split(","))
    ):
        processors.append(PORTABLE)
    return [(triple, *one, sys.implementation.cache_tag, config.BOUNDSCHECK) for one in processors]


def chosen_cache_folder() -> str:
    """Give `NUMBA_CACHE_DIR` as Numba read it, or an empty string."""
    return str(config.CACHE_DIR)


def python_function(value: Any) -> Any:
    """Unwrap a compiled function or an intrinsic. Any other value comes back as it is."""
    return getattr(value, "py_func", None) or getattr(value, "_defn", value)


# Compiling and loading


def compile_kernel(function: Callable[..., Any], signature: Any, checked: bool) -> tuple[Any, bytes | None]:
    """Compile a function. Gives the callable, and its code for `load_kernel` if that can be stored."""
    dispatcher = _kernel_dispatcher(function, checked)
    with _machine_code_only_for(function):
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    result = dispatcher.overloads[signature]
    if result.library.has_dynamic_globals:  # addresses that hold in this process only
        return dispatcher, None
    return dispatcher, serialize.dumps(result._reduce())


def load_kernel(function: Callable[..., Any], code: bytes, checked: bool) -> Any:
    """Make a callable from the code that `compile_kernel` gave, perhaps in another process."""
    dispatcher = _kernel_dispatcher(function, checked)
    context = dispatcher.targetctx
    # Numba's own cache would refresh the context here, which imports the whole compiler for nothing.
    with _machine_code_only_for(function):
        result = compiler.CompileResult._rebuild(context, *pickle.loads(code))
        context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        dispatcher.add_overload(result)
    dispatcher.disable_compile()
    # NUMBA_DEBUG_CACHE=1 shows this.
    caching._cache_log("[cache] data loaded for %s.%s", function.__module__, function.__name__)
    return dispatcher


def _kernel_dispatcher(function: Callable[..., Any], checked: bool) -> Any:
    return numba.njit(nogil=True, boundscheck=checked or None, **OPTIONS)(function)


def subroutine(function: Callable[..., Any], checked: bool, **options: bool) -> Any:
    """Wrap a function that only kernels call."""
    options |= {"nopython": True, "no_cpython_wrapper": True}
    return _Subroutine(function, targetoptions={**OPTIONS, **options, "boundscheck": checked or None})


class _Subroutine(registry.CPUDispatcher):  # type: ignore[misc]
    """A compiled function with no entry from Python, which would take longer to compile than its body."""

    def __call__(self, *_arguments: Any, **_named: Any) -> Any:
        raise TypeError(f"Only a kernel can call {self.py_func.__name__}. Make it `anywhere`, or a kernel.")

    def get_call_template(self, arguments: Any, named: Any) -> Any:
        """Compile once for each type. Numba would for each constant too, which LLVM folds in anyway."""
        return super().get_call_template(tuple(map(numba.types.unliteral, arguments)), named)


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of a function that is only ever linked into a kernel, and optimized there."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, _name: str) -> int:
        self._ensure_finalized()
        return 0


@contextmanager
def _machine_code_only_for(function: Callable[..., Any]) -> Iterator[None]:
    """Keep Numba from optimizing and assembling each function that a kernel calls, at every depth.

    That machine code would never run, since the kernel gets its own copy.
    """
    context = registry.cpu_target.target_context
    generator = context.codegen()

    def create_library(name: str) -> Any:
        kind = codegen.JITCodeLibrary if name == function.__qualname__ else _LinkOnlyLibrary
        return kind(generator, name)

    def set_env(name: str, environment: Any) -> None:
        if generator._engine.get_global_value_address(name):  # only machine code has a place for it
            type(generator).set_env(generator, name, environment)

    with COMPILER_LOCK:
        rtsys.initialize(context)  # Numba's runtime, which all machine code may call
        before = generator.create_library, generator.set_env
        generator.create_library, generator.set_env = create_library, set_env
        try:
            yield
        finally:
            generator.create_library, generator.set_env = before


# Writing intrinsics. `context` and `builder` are those that Numba passes to an intrinsic's `emit`.


def array_start(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Emit the address of an array's first item."""
    return context.make_array(array_type)(context, builder, array).data


def byte_address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, size: Any) -> Any:
    """Emit the address of `size` bytes at `at`, checked when bounds checks are on."""
    view = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        limit = builder.add(view.nitems, view.nitems.type(1))
        cgutils.do_boundscheck(context, builder, at, limit)
        cgutils.do_boundscheck(context, builder, builder.add(at, size), limit)
    return builder.gep(view.data, [at])


def emit_memcpy(builder: Any, to: Any, origin: Any, size: Any) -> None:
    """Emit a copy of `size` bytes between two addresses."""
    cgutils.raw_memcpy(builder, to, origin, size, 1)


def emit_call(context: Any, builder: Any, function: Callable[..., Any], signature: Any, args: Any) -> Any:
    """Emit a call of a plain Python function, which is compiled for it."""
    return context.compile_internal(builder, function, signature, args)


def processor_of(context: Any) -> tuple[str, set[str]]:
    """Give the LLVM triple and the features, such as `+sse4.2`, that code is being compiled for."""
    triple, _, features = context.codegen().magic_tuple()
    return triple, set(features.split(","))
