"""A row's split follows the value of its key, however that is spelled."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.commands import command
from tests.support.datasets import Converted, convert, upload
from tests.support.docs import snippets

SHARES = {"train": 0.5, "eval": 0.5}
BY_KEY = {"splits": SHARES, "split_by": ["key"]}
AGAIN = {**BY_KEY, "allow": {"copies": True}}
MANY = {f"s{n:02d}": 1 / 64 for n in range(64)}
DOCUMENTED = {}
exec(next(code for code in snippets("internals/format.md") if "def split_of" in code), DOCUMENTED)
split_of = DOCUMENTED["split_of"]


def table(keys, delimiter=","):
    return f"n{delimiter}key\n" + "".join(f'{n}{delimiter}"{key}"\n' for n, key in enumerate(keys))


def splits_by_n(dataset):
    found = {}
    for split in dataset.manifest.splitting.splits:
        for n in dataset.column("n", split):
            found.setdefault(n, set()).add(split)
    return found


def assert_hashed_as(dataset, texts, shares=SHARES):
    assert splits_by_n(dataset) == {n: {split_of({"key": text}, shares)} for n, text in enumerate(texts)}


@pytest.mark.parametrize("rule", [{}, {"type": "int64"}, {"type": "float64"}, {"scale": 2}], ids=str)
def test_every_spelling_of_a_number_lands_where_its_plain_text_does(tmp_path, rule):
    spellings = ["{}", "{}.0", "+{}", "{}.000", " {} ", "{}e0", *(["00{}"] if rule.get("type") else [])]
    for spelling in spellings:
        dataset = convert(tmp_path, table(map(spelling.format, range(60))), columns={"key": rule}, **BY_KEY)
    assert_hashed_as(dataset, map(str, range(60)))


@pytest.mark.parametrize("settings_", [{"columns": {"key": {"type": "string"}}}, {"drop": ["key"]}], ids=str)
def test_so_it_does_in_a_text_column_and_in_one_that_is_not_stored(tmp_path, settings_):
    sources = [table(map(spelling.format, range(60))) for spelling in ("{}", "{}.0", "0{}")]
    assert_hashed_as(convert(tmp_path, sources, **settings_, **BY_KEY), map(str, range(60)))


def test_a_files_number_style_does_not_matter(tmp_path):
    values = [1000 * n + 0.5 for n in range(1, 60)]
    convert(tmp_path, table(values), **BY_KEY)
    german = [f"{value:,.2f}".translate(str.maketrans(",.", ".,")) for value in values]
    assert_hashed_as(convert(tmp_path, table(german, ";"), **BY_KEY), map(str, values))


def test_equal_text_is_one_key_whatever_the_files_decimal_mark(tmp_path):
    keys, columns = [f"{n},5" for n in range(60)], {"key": {"type": "string"}}
    for decimal in ".,":
        dataset = convert(tmp_path, table(keys, ";"), csv={"decimal": decimal}, columns=columns, **AGAIN)
    assert_hashed_as(dataset, keys)


@settings(max_examples=8)
@given(
    values=st.lists(st.floats(allow_nan=False, allow_subnormal=False), min_size=20, max_size=40),
    spelling=st.sampled_from(["{!r}", "{:.17e}", "{:+.20E}"]),
)
def test_a_float_is_hashed_as_its_shortest_plain_decimal(tmp_path_factory, values, spelling):
    def plain(value):
        return f"{Decimal(repr(value + 0)).normalize():f}".replace("Infinity", "inf")

    text, columns = table(map(spelling.format, values)), {"key": {"type": "float64"}}
    dataset = convert(tmp_path_factory.mktemp("floats"), text, columns=columns, splits=MANY, split_by="key")
    assert_hashed_as(dataset, map(plain, values), MANY)


def test_integers_and_text_land_where_they_did_and_markers_are_missing(tmp_path):
    keys = [
        "u1",
        "é",
        "1-2",
        "12e",
        str(2**63 - 1),
        str(-(2**63)),
        "9" * 30,
        "0",
        "NA",
        "",
        "null",
        "-0.0",
        "True",
    ]
    dataset = convert(tmp_path, table(keys), splits=MANY, split_by="key")
    assert_hashed_as(dataset, [*keys[:8], "", "", "", "0", "1"], MANY)


def test_a_time_is_hashed_as_its_microseconds(tmp_path):
    times = [datetime(1969, 12, 1, tzinfo=UTC) + timedelta(days=n) for n in range(60)]
    for spelling in ("%Y-%m-%d", "%Y-%m-%dT01:00:00+01:00", "%d/%m/%Y", "%b %d, %Y"):
        dataset = convert(tmp_path, table(time.strftime(spelling) for time in times), **BY_KEY)
    dataset = convert(
        tmp_path, table(f"{time:%Y%m%d}" for time in times), columns={"key": {"format": "%Y%m%d"}}, **BY_KEY
    )
    assert_hashed_as(dataset, [str(int(time.timestamp()) * 10**6) for time in times])


def test_a_whole_row_is_one_key_in_any_spelling_and_under_any_path(tmp_path):
    def rows(line):
        return "n,ok,tags,words\n" + "".join(line.format(n=n) + "\n" for n in range(60))

    sources = [
        upload(tmp_path, rows("{n},true,\"[{n},2]\",\"['a', 'b']\""), "day=1/a.csv"),
        upload(tmp_path, rows('{n}.0,yes,"[{n}.0, 2]","a,b"'), "day=2/a.csv"),
    ]
    columns = {"n": "int64", "ok": "bool", "tags": "list<float32>", "words": "list<string>"}
    columns = {name: {"type": type_} for name, type_ in columns.items()}
    found = splits_by_n(convert(tmp_path, sources, columns=columns, path_columns=["day"], splits=SHARES))
    assert sorted(set(map(tuple, found.values()))) == [("eval",), ("train",)]


def test_a_rebuild_that_widens_a_type_or_meets_a_new_column_moves_no_row(tmp_path):
    settings_ = {"splits": SHARES, "allow": {"new_columns": True, "absent_columns": True}}
    before = splits_by_n(convert(tmp_path, table(range(60)), **settings_))
    rebuilt = convert(tmp_path, "n,key,extra\n60,0.5,x\n", request={"rebuild": True}, **settings_)
    assert rebuilt.types["key"] == "float32"
    assert before.items() < splits_by_n(rebuilt).items()


def test_a_listed_value_takes_its_other_spellings(tmp_path):
    listed = {"splits": {"train": [1, 2], "eval": [3]}, "split_by": "key"}
    assert splits_by_n(convert(tmp_path, table(["1.0", "2", "+3"]), **listed)) == {
        0: {"train"},
        1: {"train"},
        2: {"eval"},
    }


def test_a_split_with_no_rows_gets_a_note(tmp_path):
    assert "These splits have no rows: " in convert(tmp_path, table([7, 7]), **BY_KEY).notes


@pytest.fixture
def by_spelling(tmp_path, monkeypatch):
    """Start a dataset with the hash that format 1 has."""

    def start(text, **settings_):
        with monkeypatch.context() as patch:
            patch.setattr("shardmill.schema.recipes.VALUE_HASH", "fnv1a64-fmix64")
            return convert(tmp_path, text, **settings_)

    return start


def test_a_dataset_whose_key_is_text_keeps_its_hash_through_uploads_and_rebuilds(tmp_path, by_spelling):
    keys, as_text = [f"{n}.0" for n in range(60)], {"columns": {"key": {"type": "string"}}}
    by_spelling(table(keys), **BY_KEY, **as_text)
    assert convert(tmp_path, table(keys), **AGAIN, **as_text).manifest.rows == 120
    assert_hashed_as(convert(tmp_path, table(keys), request={"rebuild": True}, **AGAIN, **as_text), keys)


@pytest.mark.parametrize(
    "spec", [{}, {"drop": ["key"]}, {"columns": {"key": {"labels": {n: f"k{n}" for n in range(60)}}}}]
)
def test_one_with_another_key_takes_no_upload_until_it_is_resplit(tmp_path, by_spelling, spec):
    uri = by_spelling(table(f"{n}" for n in range(60)), **BY_KEY, **spec).uri
    command("convert", "--to", uri, "--rebuild")
    later = upload(tmp_path, table(f"{n}.0" for n in range(60)), "later.csv")

    for flags in ((), ("--rebuild",)):
        assert "To resplit: convert with --resplit" in command(
            "convert", later, "--to", uri, *flags, status=65
        )
    assert Converted.at(uri).manifest.rows == 60

    assert "divided into splits in another way" in command("convert", later, "--to", uri, "--resplit")
    dataset = Converted.at(uri)
    assert dataset.manifest.rows == 120
    assert_hashed_as(dataset, [str(n) for n in range(60)])


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        (["yes", "no"], {"columns": {"key": {"type": "bool"}}}),
        (["13/01/2020", "14/01/2020"], {"drop": ["key"]}),
        (["13/01/2020", "14/01/2020", "TBD"], {"csv": {"missing": ["TBD"]}}),
    ],
    ids=str,
)
def test_a_rebuild_that_reads_the_key_in_another_way_says_that_rows_may_move(tmp_path, keys, change):
    source = upload(tmp_path, table(keys))
    convert(tmp_path, source, **BY_KEY)
    assert "held out" not in convert(tmp_path, source, request={"rebuild": True}, **BY_KEY).notes
    assert "held out" in convert(tmp_path, source, request={"rebuild": True}, **BY_KEY, **change).notes
