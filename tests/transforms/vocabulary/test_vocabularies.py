"""What a vocabulary holds, and that it does not depend on how the work was divided."""

import csv
import io
import json
import random

import pyarrow as pa
import pytest
import tensorflow as tf

import shardmill
from shardmill.errors import DataError, GateError, SpecError, UsageError
from shardmill.rounds import slices
from shardmill.transforms.vocabulary import dataset_vocabularies, reducers, stages
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, upload
from tests.support.vocabularies import assert_ids_mean_their_values, grown, users, values_of


def with_vocabulary(**settings):
    return {"columns": {"user": {"vocabulary": settings}}}


def long_tail(seed, count):
    rng = random.Random(seed)
    return [f"u{int(count ** rng.random())}" * (1 + rng.randrange(20) // 19 * 9) for _ in range(count)]


def test_values_come_by_falling_count_and_then_by_value(tmp_path, place):
    values = ["b", "a", "c", "c", "", "é", "Z", "c", "b", "a", "once", "Z", "é"]
    dataset = in_order(tmp_path, users(values), destination=place, **with_vocabulary(min_count=2))
    vocabulary = shardmill.load(place).vocabulary("user")
    assert list(vocabulary) == [None, None, "c", "Z", "a", "b", "é"]
    assert (vocabulary[-1], vocabulary[2:4], vocabulary.index("a")) == ("é", ["c", "Z"], 4)
    assert dataset.column("user") == [5, 4, 2, 2, 0, 6, 3, 2, 5, 4, 1, 3, 6]


def test_integers_are_ordered_as_numbers_whatever_their_spelling(tmp_path):
    columns = {"user": {"type": "int64", "vocabulary": True}}
    dataset = in_order(tmp_path, users(["10", "9", "-1", "7", "7.0", "007"]), columns=columns)
    assert values_of(dataset.uri) == [7, -1, 9, 10]
    assert dataset.column("user") == [5, 4, 3, 2, 2, 2]


@pytest.mark.parametrize(
    "cutting",
    [
        {},
        {"range_size": 999, "output": {"shard_size": 20_000}},
        {"range_size": 4000, "output": {"shard_size": 30_000, "layout": "csv"}, "request": {"workers": 2}},
    ],
)
def test_it_does_not_depend_on_ranges_or_workers(tmp_path, cutting):
    first, second = long_tail(1, 6000), long_tail(2, 3000)
    dataset = convert(tmp_path, [users(first), users(second)], **with_vocabulary(min_count=2), **cutting)
    expected = grown([], first + second, 2)
    assert values_of(dataset.uri) == expected
    assert sorted(dataset.column("user")) == sorted(
        expected.index(v) + 2 if v in expected else 1 for v in first + second
    )
    assert_ids_mean_their_values(dataset.uri)


@pytest.mark.parametrize("least_slice", [64, 2**20], ids=["fine slices", "one slice"])
def test_counts_that_do_not_fit_in_memory_give_the_same(tmp_path, monkeypatch, least_slice):
    monkeypatch.setattr(dataset_vocabularies, "_BYTES_PER_FILE", 3000)
    monkeypatch.setattr(slices, "_LEAST_SLICE", least_slice)
    monkeypatch.setattr(reducers, "MOST_BYTES", 2000)
    monkeypatch.setattr(stages, "_BYTES_PER_BUCKET", 20_000)
    values = long_tail(3, 5000)
    dataset = convert(tmp_path, users(values), range_size=5000, **with_vocabulary(min_count=2))
    assert values_of(dataset.uri) == grown([], values, 2)


def test_wrong_starts_and_wrong_types_count_nothing_twice(tmp_path):
    """Each quoted cell holds a line that looks like a row, and the last row changes a type."""
    rows = [[f"u{n % 700}", f"x\nghost,x,1\nghost,x,2\nghost,x,{n}", n] for n in range(1000)] + [
        ["u0", "x", 0.5]
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([["user", "note", "n"], *rows])
    dataset = convert(tmp_path, text.getvalue(), range_size=700, **with_vocabulary(min_count=2))
    assert values_of(dataset.uri) == grown([], [row[0] for row in rows], 2)


def test_only_good_rows_of_accepted_sources_in_the_fitted_splits_count(tmp_path):
    settings = {
        "columns": {
            "user": {"vocabulary": {}},
            "n": {"type": "int64", "expr": "value * 4611686018427387904"},
        },
        "splits": {"train": ["t"], "eval": ["e"]},
        "split_by": "part",
        "bad_rows": {"max": 2},
    }
    good = "user,part,n\nkept,t,0\nheld,e,0\nkept,e,0\nmisfit,t,x\nfailed,t,9\n"
    refused = "user,part,n\nrefused,t,0\n" + "refused,t,9\n" * 3
    late = "user,part,n\n" + "late,t,0\n" * 300_000 + "late,t,9\n" * 3
    with pytest.raises(DataError, match=r"(?s)0001.csv.*0002.csv"):
        in_order(tmp_path, [good, refused, late], **settings)
    dataset = Converted.at(tmp_path / "dataset")
    assert values_of(dataset.uri) == ["kept"]
    assert dataset.column("user", "eval") == [1, 2]
    settings["columns"]["user"] = {"vocabulary": {"splits": ["train", "eval"]}}
    assert values_of(convert(tmp_path, good, destination=tmp_path / "both", **settings).uri) == [
        "kept",
        "held",
    ]


def test_counts_add_up_over_uploads_but_not_over_a_touched_file_or_a_rebuild(tmp_path):
    settings = with_vocabulary(min_count=2, max_size=3)
    first = upload(tmp_path, users(["a", "a", "b", "c"]))
    uri = in_order(tmp_path, first, **settings).uri
    first.write_text(users(["a", "a", "b", "c", ""]))
    in_order(tmp_path, first, **settings)
    in_order(tmp_path, [], request={"rebuild": True}, **settings)
    assert values_of(uri) == ["a"]
    dataset = in_order(tmp_path, users(["c", "d", "d", "d", "e", "e"]), **settings)
    assert values_of(uri) == ["a", "d", "c"]
    assert dataset.column("user") == [2, 2, 1, 1, 0, 4, 3, 3, 3, 1, 1], "the older c stays unknown"
    assert in_order(tmp_path, [], request={"rebuild": True}, **settings).column("user")[3] == 4
    in_order(tmp_path, users(["z"]), **with_vocabulary(min_count=2))
    assert values_of(uri) == ["a", "d", "c", "e"], "a higher max_size admits what was counted before"
    assert values_of(uri, 1) == ["a"]


@pytest.mark.parametrize("ids", [{"vocabulary": True}, {"hash": 1000}])
def test_ids_keep_their_values_in_a_vector_of_floats(tmp_path, ids):
    source, settings = "user,v\na,0.5\nb,1.5\n", {"columns": {"user": ids}}
    alone = convert(tmp_path / "alone", source, **settings).column("user")
    assert convert(tmp_path, source, vectors={"both": ["user", "v"]}, **settings).column("user") == alone


def test_the_elements_of_lists_share_one_vocabulary(tmp_path):
    columns = {"user": {"separator": "|", "vocabulary": {"min_count": 2}}}
    dataset = in_order(tmp_path, users(["Drama|Romance", "", "Romance|War|Drama|Romance"]), columns=columns)
    assert (values_of(dataset.uri), dataset.column("user")) == (
        ["Romance", "Drama"],
        [[3, 2], None, [2, 1, 3, 2]],
    )


def test_arrow_alone_reads_it_and_string_lookup_gives_the_stored_ids(tmp_path):
    values = ["x", "x", "[UNK]", "[UNK]", "", "rare", "y", "y", "y"]
    dataset = in_order(tmp_path, users(values), **with_vocabulary(min_count=2))
    manifest = json.loads((tmp_path / "dataset/latest.json").read_text())
    file = tmp_path / "dataset" / manifest["vocabularies"]["user"]["values"]["path"]
    assert pa.ipc.open_file(file).read_all()["value"].to_pylist() == [None, None, "y", "[UNK]", "x"]
    data = shardmill.load(dataset.uri)
    assert data.string_lookup("user")(tf.constant(values)).numpy().tolist() == dataset.column("user")
    with pytest.raises(UsageError, match="would change the ids"):
        data.string_lookup("user", num_oov_indices=2)
    with pytest.raises(UsageError, match="no column 'raw' with a vocabulary"):
        data.vocabulary("raw")


def test_statistics_and_gates_know_its_size_its_growth_and_the_unknowns(tmp_path):
    limits = {"max_unknown": 0.3, "max_vocabulary": 3, "max_vocabulary_growth": 0.5}
    settings = with_vocabulary(min_count=2) | {"gates": [{"column": "user", **limits}]}
    uri = convert(tmp_path, users(["a", "a", "b", "b", "c", ""]), **settings).uri
    with pytest.raises(GateError) as blocked:
        convert(tmp_path, users(["c", "d", "d", "e", "f", "g"]), **settings)
    for finding in ("3 of 6 values in", "has 4 values", "from 2 to 4 values, a growth of 1"):
        assert finding in str(blocked.value)
    assert values_of(uri) == ["a", "b"], "a blocked build gives out no id"
    shardmill.approve(uri)
    figures = shardmill.load(uri).statistics["user"].vocabulary
    assert (figures.values, figures.before) == (4, 2)
    assert [(one.vocabulary, one.unknown_share) for one in figures.uploads] == [(2, 0.2), (4, 0.5)]
    assert command("stats", uri).split()[-5:] == ["user", "4", "2", "36.4%", "50%"]
    assert json.loads(command("stats", uri, "--json"))["columns"]["user"]["vocabulary"]["values"] == 4


def test_ids_outlast_a_rename_and_a_time_without_the_vocabulary(tmp_path):
    uri = convert(tmp_path, users(["b"]), **with_vocabulary()).uri
    convert(tmp_path, users(["a", "a"]), request={"rebuild": True})
    convert(tmp_path, [], request={"rebuild": True}, rename={"user": "who"}, **with_vocabulary())
    assert list(shardmill.load(uri).vocabulary("who")) == [None, None, "b", "a"]


def test_only_a_new_vocabulary_starts_afresh_and_a_rollback_returns_to_the_old_one(tmp_path):
    uri = convert(tmp_path, users(["9"]), **with_vocabulary()).uri
    convert(tmp_path, users(["1", "1"]), **with_vocabulary())
    as_integers = {"user": {"type": "int64", "vocabulary": {}}}
    with pytest.raises(SpecError, match="new_vocabulary=True"):
        convert(tmp_path, [], request={"rebuild": True}, columns=as_integers)
    assert "needs a rebuild" in command("convert", "--to", uri, "--new-vocabulary", status=2)
    command("convert", "--to", uri, "--rebuild", "--new-vocabulary")
    assert values_of(uri) == ["1", "9"]
    shardmill.rollback(uri, 1)
    assert values_of(uri) == ["9", "1"]
    assert_ids_mean_their_values(uri)


def test_a_rollback_is_refused_if_later_ids_of_its_vocabulary_may_be_lost(tmp_path):
    uri = convert(tmp_path, users(["a"]), **with_vocabulary()).uri
    shardmill.tag(uri, "first")
    convert(tmp_path, users(["b"]), **with_vocabulary())
    shardmill.convert(to=uri, rebuild=True, new_vocabulary=True)
    shardmill.gc(uri, keep=1, grace=0)
    with pytest.raises(UsageError, match="may have given out more ids"):
        shardmill.rollback(uri, "first")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"splits": {"a": 0.5, "b": 0.5}}, "fitted on the split train"),
        ({"columns": {"user": {"vocabulary": {"min_cuont": 2}}}}, "Did you mean min_count"),
        ({"gates": [{"column": "raw", "max_unknown": 0}]}, "has no vocabulary"),
    ],
)
def test_a_mistake_in_its_settings_is_named(tmp_path, settings, message):
    with pytest.raises(SpecError, match=message):
        convert(tmp_path, users(["a"]), **with_vocabulary() | settings)
