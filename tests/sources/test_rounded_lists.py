"""A list of floats rounds a large or a tiny number only where a column of single floats would."""

import pyarrow as pa
import pytest

from shardmill.errors import DataError
from tests.support.datasets import in_order
from tests.support.formats import json_lines, parquet

BIG, HUGE = 2**24 + 1, 2**53 + 1
UPLOADS = {
    "csv": lambda lists: "k,v\n" + "".join(f'1,"{one}"\n' for one in lists),
    "jsonl": lambda lists: json_lines([{"k": 1, "v": one} for one in lists]),
    "parquet": lambda lists: parquet({"k": [1] * len(lists), "v": lists}),
}
KEYS = [{}, {"splits": {"train": 0.5, "eval": 0.5}}]
"""A Parquet list that is part of the split's key is read through its text."""


def floats(value, type_="float32"):
    return parquet({"k": [1], "v": pa.array([[value]], pa.list_(pa.type_for_alias(type_)))})


@pytest.mark.parametrize("settings", KEYS)
@pytest.mark.parametrize("format_", ["jsonl", "parquet"])
def test_large_integers_beside_floats_widen_the_list(tmp_path, format_, settings):
    dataset = in_order(tmp_path, [floats(0.5), UPLOADS[format_]([[], [1, BIG]])], **settings)
    assert (dataset.types["v"], sorted(dataset.column("v"))) == ("list<float64>", [[], [0.5], [1, BIG]])


@pytest.mark.parametrize("format_", ["jsonl", "parquet"])
def test_integers_that_no_float_holds_stay_text_with_a_note(tmp_path, format_):
    dataset = in_order(tmp_path, [floats(0.5), UPLOADS[format_]([[HUGE]])])
    assert dataset.column("v") == ["[0.5]", f"[{HUGE}]"]
    assert 'column "v": its values are text' in dataset.notes


@pytest.mark.parametrize(("type_", "value"), [("float32", BIG), ("float32", 1e-50), ("float64", HUGE)])
@pytest.mark.parametrize("format_", UPLOADS)
def test_a_published_list_refuses_what_it_would_round(tmp_path, format_, type_, value):
    in_order(tmp_path, floats(0.5, type_))
    refusal = rf"{value}\]\" does not fit the published type, list<{type_}>\. To have it rounded, declare"
    with pytest.raises(DataError, match=refusal):
        in_order(tmp_path, UPLOADS[format_]([[1], [], [2, value], [], [3]]))
    assert in_order(tmp_path, UPLOADS[format_]([[2**24 - 1]])).column("v") == [[0.5], [2**24 - 1]]


@pytest.mark.parametrize("settings", KEYS)
def test_a_large_float32_fits_a_published_list_of_them(tmp_path, settings):
    in_order(tmp_path, floats(0.5), **settings)
    dataset = in_order(tmp_path, floats(1e10), **settings)
    assert sorted(dataset.column("v")) == [[0.5], [1e10]]
    assert "float32" not in dataset.notes


@pytest.mark.parametrize("format_", UPLOADS)
def test_a_declared_list_rounds_with_a_note(tmp_path, format_):
    dataset = in_order(tmp_path, UPLOADS[format_]([[BIG]]), columns={"v": {"type": "list<float32>"}})
    assert dataset.column("v") == [[2**24]]
    assert (
        'float32 keeps about seven digits, and "v" had more; columns.NAME.type: list<float64>'
        in dataset.notes
    )


def test_a_cell_that_is_no_list_is_still_only_a_bad_row(tmp_path):
    in_order(tmp_path, floats(0.5))
    (reject,) = in_order(tmp_path, "k,v\n1,[1]\n2,word\n", bad_rows={"max": 1}).rejects()
    assert "is not a list<float32>" in str(reject)


def test_numbers_in_a_list_of_strings_are_not_rounded_either(tmp_path):
    in_order(tmp_path, floats(0.5))
    with pytest.raises(DataError, match="does not fit the published type"):
        in_order(tmp_path, floats(str(BIG), "string"))


@pytest.mark.parametrize("format_", UPLOADS)
@pytest.mark.parametrize(("value", "noted"), [(59.9138688, True), (0.001234567, False)])
def test_a_list_gets_the_note_of_a_plain_column_where_digits_are_lost(tmp_path, format_, value, noted):
    in_order(tmp_path, floats(0.5))
    assert ("seven digits" in in_order(tmp_path, UPLOADS[format_]([[1], [2, value]])).notes) == noted
    inferred = in_order(tmp_path / "inferred", UPLOADS["jsonl"]([[1], [2, value]]))
    assert ("list<float64> keeps them" in inferred.notes) == noted


@pytest.mark.parametrize("tiny", ["1e-999", "-2.5E-0400", f"0.{'0' * 400}1"], ids=len)
def test_a_list_with_a_number_too_small_for_any_float_is_text_as_that_number_is(tmp_path, tiny):
    dataset = in_order(tmp_path, f'{{"v": [0, {tiny}, null], "x": {tiny}, "w": [0e-999, 1e-300]}}\n')
    assert dataset.rows() == [{"v": f"[0, {tiny}, null]", "x": tiny, "w": [0, 1e-300]}]
