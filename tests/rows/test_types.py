"""The table of column types agrees with the names that a spec may use, and with NumPy and Arrow."""

import subprocess
import sys
from datetime import UTC, datetime
from typing import get_args

import numpy as np
import pyarrow as pa
import pytest
from pydantic import TypeAdapter, ValidationError

from shardmill.rows.types import ELEMENT_TYPES, element_of
from shardmill.spec.columns import NUMBER_TYPES, ColumnType, element_type


def test_the_table_has_the_types_that_a_spec_may_name():
    assert set(ELEMENT_TYPES) == {element_type(type_) for type_ in get_args(ColumnType)}
    assert {name for name, element in ELEMENT_TYPES.items() if element.is_number} == set(NUMBER_TYPES)


@pytest.mark.parametrize("element", ELEMENT_TYPES.values(), ids=list(ELEMENT_TYPES))
def test_the_forms_of_a_type_agree(element):
    assert element.takes_default(element.zero)
    assert element_of(element.in_csv).in_csv == element.in_csv
    assert element.is_float == pa.types.is_floating(element.arrow(pa))
    assert element.raw_size == (None if element.is_text else np.dtype(element.dtype).itemsize)


@pytest.mark.parametrize(
    ("type_", "written", "read"),
    [
        ("int64", "7", 7),
        ("list<float32>", "-inf", float("-inf")),
        ("string", 0, "0"),
        ("bool", "yes", True),
        ("timestamp", "2024-01-02T00:00:00Z", datetime(2024, 1, 2, tzinfo=UTC)),
    ],
)
def test_a_default_is_read_as_its_type(type_, written, read):
    assert TypeAdapter(element_of(type_).python_type).validate_python(written) == read


@pytest.mark.parametrize(("type_", "written"), [("int64", 2**63), ("int64", 0.5), ("float32", 1e39)])
def test_a_default_that_does_not_fit_is_refused(type_, written):
    with pytest.raises(ValidationError):
        TypeAdapter(element_of(type_).python_type).validate_python(written)


def test_the_table_loads_neither_numba_nor_arrow():
    script = "import sys, shardmill.rows.types; print({'numba', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
