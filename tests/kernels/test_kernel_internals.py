"""What kernels/numba_internals.py counts on. A failure here means that Numba's private parts changed."""

import os
import re
import subprocess
import sys

import numba
import numpy as np
import pytest

from shardmill.kernels import Bytes, as_bytes, inline, load8
from shardmill.kernels import numba_internals as internals
from shardmill.kernels.arrays import signature_of
from tests.support.machine import ROOT


@inline
def plus(left, right):
    return left + right


def sum_at(data: Bytes, at: int) -> int:
    return plus(plus(load8(data, at), 1), 2) + min(at, 0)


@pytest.fixture(scope="module")
def compiled():
    return internals.compile_kernel(sum_at, signature_of(sum_at), checked=True)


def test_stored_code_runs_and_raises_in_a_process_that_never_loads_the_compiler(compiled, tmp_path):
    (tmp_path / "code").write_bytes(compiled[1])
    code = f"""
import sys, pytest
from tests.kernels.test_kernel_internals import as_bytes, internals, sum_at
sys.modules[{__name__!r}] = sys.modules["tests.kernels.test_kernel_internals"]
loaded = internals.load_kernel(sum_at, open(sys.argv[1], "rb").read(), checked=True)
pytest.raises(IndexError, loaded, as_bytes(b"a"), 1)
print(loaded(as_bytes(b"a"), 0), "numba.np.linalg" in sys.modules)
"""
    command = [sys.executable, "-c", code, tmp_path / "code"]
    assert subprocess.check_output(command, cwd=ROOT, env=os.environ, text=True).split() == ["100", "False"]


def test_a_subroutine_is_compiled_once_for_all_constants_and_gets_no_machine_code(compiled):
    (result,) = plus.overloads.values()
    assert isinstance(result.library, internals._LinkOnlyLibrary)
    assert not hasattr(result.library, "_compiled_object") or result.library._compiled_object is None
    assert compiled[0](as_bytes(b"a"), 0) == 100


def test_a_kernel_holds_no_call_of_a_subroutine_and_counts_no_references(compiled):
    (text,) = compiled[0].inspect_llvm().values()
    assert not re.search(r"call .*(plus|NRT_incref)", text)


def test_python_cannot_call_a_subroutine():
    with pytest.raises(TypeError, match="Only a kernel can call plus"):
        plus(1, 2)


def test_a_users_own_numba_code_compiles_as_ever_afterwards(compiled):
    assert numba.njit(lambda n: np.arange(min(n, 4)).sum())(9) == 6


def test_wrappers_give_up_their_python_functions():
    assert [internals.python_function(one).__name__ for one in (plus, load8)] == ["plus", "typed"]


def test_no_other_module_imports_numbas_private_parts():
    files = (ROOT / "include/shardmill").rglob("*.py")
    assert [path.name for path in files if "numba.core" in path.read_text()] == ["numba_internals.py"]
