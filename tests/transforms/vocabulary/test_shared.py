"""Columns that name one vocabulary share its ids."""

import pytest

import shardmill
from shardmill.errors import SpecError
from tests.support.datasets import in_order
from tests.support.vocabularies import grown

FIRST = "movie,last,seen\nb,c,c|d|c\na,b,\nb,,e|a\n"
SECOND = "movie,last,seen\nf,d,f|g\ne,b,f\n"
NAMED, LIST = {"vocabulary": {"name": "movies"}}, {"separator": "|", "vocabulary": {"name": "movies"}}
SHARED = {"movie": {"vocabulary": {"name": "movies", "min_count": 2}}, "last": NAMED, "seen": LIST}
OWN = {"movie": {"vocabulary": True}, "last": {"vocabulary": True}, "seen": {"separator": "|"}}


def values_in(*texts):
    lines = [line for text in texts for line in text.splitlines()[1:]]
    return [value for line in lines for value in line.replace("|", ",").split(",")]


def rebuilt(tmp_path, request=(), **settings):
    return in_order(tmp_path, [], request={"rebuild": True, **dict(request)}, **settings)


def test_counts_are_added_over_all_columns_and_uploads(tmp_path):
    dataset = in_order(tmp_path, FIRST, columns=SHARED)
    assert list(shardmill.load(dataset.uri).vocabulary("movies"))[2:] == ["b", "c", "a"]
    dataset = in_order(tmp_path, SECOND, columns=SHARED)
    data, expected = shardmill.load(dataset.uri), grown(["b", "c", "a"], values_in(FIRST, SECOND), 2)
    assert expected == ["b", "c", "a", "f", "d", "e"]
    assert [list(data.vocabulary(name))[2:] for name in ("movies", *SHARED)] == [expected] * 4
    assert data.id_counts == dict.fromkeys(SHARED, 8)
    assert dataset.column("movie") == [2, 4, 2, 5, 7]
    assert dataset.column("last") == [3, 2, 0, 6, 2]
    assert dataset.column("seen") == [[3, 1, 3], None, [1, 4], [5, 1], [5]]
    served = data.parse_records([{"movie": "d", "last": "d", "seen": ["d", "new"]}])
    assert (served["movie"].tolist(), served["last"].tolist()) == ([6], [6])
    figures = {name: data.statistics[name].vocabulary for name in SHARED}
    assert [one.unknown_share for one in figures.values()] == [0, 0, 3 / 8]


def test_repair_gives_the_same_ids_again(tmp_path):
    first = in_order(tmp_path, FIRST, columns=SHARED)
    lost, rows = first.manifest.shards[0].path, in_order(tmp_path, SECOND, columns=SHARED).rows()
    (tmp_path / "dataset" / lost).unlink()
    shardmill.repair(first.uri)
    shardmill.verify(first.uri, deep=True)
    assert type(first).at(first.uri).rows() == rows


def test_a_column_can_share_the_vocabulary_of_another(tmp_path):
    columns = {"a": {"type": "int64", "vocabulary": {"max_size": 2}}, "b": {"vocabulary": {"name": "a"}}}
    dataset = in_order(tmp_path, "a,b\n07,x\n8,7\n7,x\n", columns=columns)
    assert list(shardmill.load(dataset.uri).vocabulary("b")) == [None, None, "7", "x"]
    assert (dataset.column("a"), dataset.column("b")) == ([2, 1, 2], [3, 2, 3])


def test_naming_a_vocabulary_takes_a_rebuild_and_keeps_its_ids(tmp_path):
    in_order(tmp_path, FIRST, columns={"movie": {"vocabulary": True}})
    with pytest.raises(SpecError, match="name changed from movie to movies"):
        in_order(tmp_path, SECOND, columns={"movie": NAMED})
    dataset = rebuilt(tmp_path, columns={"movie": NAMED, "seen": LIST})
    assert list(shardmill.load(dataset.uri).vocabulary("movies"))[2:] == ["b", "a", "c", "d", "e"]
    films = {"vocabulary": {"name": "films"}}
    dataset = rebuilt(tmp_path, columns={"film": films, "seen": LIST | films}, rename={"movie": "film"})
    assert list(shardmill.load(dataset.uri).vocabulary("films"))[2:] == ["b", "a", "c", "d", "e"]
    shardmill.rollback(dataset.uri, 1)
    assert list(shardmill.load(dataset.uri).vocabulary("movie"))[2:] == ["b", "a", "c", "d", "e"]
    shardmill.verify(dataset.uri, deep=True)


@pytest.mark.parametrize(
    ("before", "after"),
    [(OWN, SHARED), (SHARED, OWN), (OWN, OWN | {"last": {"vocabulary": {"name": "movie"}}})],
)
def test_joining_or_parting_vocabularies_needs_new_ids(tmp_path, before, after):
    in_order(tmp_path, FIRST, columns=before)
    with pytest.raises(SpecError, match="its values have other ids"):
        rebuilt(tmp_path, columns=after)
    dataset = rebuilt(tmp_path, {"new_vocabulary": True}, columns=after)
    values = shardmill.load(dataset.uri).vocabulary("last")
    assert [values[id_] for id_ in dataset.column("last")] == ["c", "b", None]


def test_one_column_can_state_the_splits_for_all(tmp_path):
    columns = {"movie": NAMED, "last": {"vocabulary": {"name": "movies", "splits": ["all"]}}}
    dataset = in_order(tmp_path, FIRST, columns=columns, splits={"all": 1.0})
    assert dataset.column("movie") == [2, 3, 2]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"name": "movies", "min_count": 1}, "last.vocabulary.min_count differs"),
        ({"name": "movie"}, 'named after the column "movie", whose own is called "movies"'),
    ],
)
def test_settings_that_disagree_are_refused(tmp_path, last, message):
    with pytest.raises(SpecError, match=message):
        in_order(tmp_path, FIRST, columns=SHARED | {"last": {"vocabulary": last}})
