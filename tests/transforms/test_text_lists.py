"""Cells of type `list<string>`."""

import pytest

from tests.support.advice import proposals
from tests.support.datasets import in_order
from tests.support.formats import json_lines, parquet

TAGS = {"columns": {"tags": {"type": "list<string>"}}, "csv": {"delimiter": ","}}


def tags(tmp_path, *cells, **settings):
    quoted = (cell.replace('"', '""') for cell in cells)
    return in_order(tmp_path, "id,tags\n" + "".join(f'1,"{cell}"\n' for cell in quoted), **TAGS, **settings)


def test_no_run_of_spaces_or_quotes_is_searched_again_and_again(tmp_path):
    """Searching from every place in turn would take hours here."""
    spaces = " " * 500_000
    bad = [f"a,{spaces}'b", f"a,{spaces},b", "'" + "\\'" * 250_000]
    dataset = tags(tmp_path, f"a,{spaces}b", *bad, bad_rows={"max": 3})
    assert (dataset.column("tags"), len(dataset.rejects())) == ([["a", "b"]], 3)


@pytest.mark.parametrize(
    ("cell", "shown"), [("Drama|Romance", '"|"'), ("[a; b]", '";"'), ("a\tb", '"\\t"'), ("甲、乙", '"、"')]
)
def test_a_cell_with_another_separator_stays_one_item_and_gets_a_note(tmp_path, cell, shown):
    dataset = tags(tmp_path, *["Comedy"] * 100, cell, cell)
    assert dataset.column("tags")[-1] == [cell.strip("[]")]
    (note,) = dataset.manifest.notes
    assert 'column "tags"' in note
    assert f"is stored as a list of one item, because only commas separate items and {shown} does not" in note


def test_there_is_no_note_where_quotes_or_commas_show_what_is_meant(tmp_path):
    assert not tags(tmp_path, '["a|b"]', "['a;b']", "a|b, c", "New York", "AC/DC").notes


@pytest.mark.parametrize("ids", [{}, {"hash": 10**9}, {"vocabulary": {}}])
def test_the_note_proposes_a_separator_that_works_also_for_ids(tmp_path, ids):
    text, rule = "id,tags\n1,Comedy\n2,Drama|Romance\n", {"type": "list<string>", **ids}
    (note,) = in_order(tmp_path / "first", text, columns={"tags": rule}).manifest.notes
    (proposal,) = proposals(note)
    dataset = in_order(tmp_path / "second", text, columns={"tags": rule}, **proposal)
    assert (list(map(len, dataset.column("tags"))), dataset.notes) == ([1, 2], "")


@pytest.mark.parametrize(
    "settings", [{"columns": {"tags": {"separator": "|"}}}, {"derive": {"as_list": "[tags]"}}]
)
def test_there_is_no_note_where_the_spec_says_how_lists_are_made(tmp_path, settings):
    assert not in_order(tmp_path, "id,tags\n1,a;b\n2,c|d\n", **settings).notes


@pytest.mark.parametrize("cell", ["[null]", "[1, null]", "[[1, 2], [3]]", '[["a"], ["b"]]', '[{"a": 1}]'])
def test_a_json_array_with_a_null_or_a_nested_value_is_a_bad_row(tmp_path, cell):
    dataset = tags(tmp_path, '["null", "[a]"]', "[null, void]", "[1, 2]", cell, bad_rows={"max": 1})
    assert dataset.column("tags") == [["null", "[a]"], ["null", "void"], ["1", "2"]]
    assert [reject.line for reject in dataset.rejects()] == [5]


@pytest.mark.parametrize("separator", ["|", ","])
@pytest.mark.parametrize("settings", [{}, {"splits": {"train": 0.5, "test": 0.5}}])
def test_a_separator_leaves_the_arrays_of_other_formats_as_they_are(tmp_path, separator, settings):
    lists = [["x y", "z"], ["a|b,c"], []]
    sources = [
        json_lines({"tags": one} for one in [*lists, f"p{separator}q"]),
        parquet({"tags": lists}),
    ]
    dataset = in_order(tmp_path, sources, columns={"tags": {"separator": separator}}, **settings)
    assert sorted(dataset.column("tags")) == sorted([*lists, *lists, ["p", "q"]])
