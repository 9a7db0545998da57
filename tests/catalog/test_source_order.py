"""With `shuffle: false`, rows stay in the order of their files."""

import pytest

import shardmill
from tests.support.builds import numbers
from tests.support.commands import command
from tests.support.datasets import Converted, in_order, upload

SETTINGS = {"splits": {"train": 0.5, "eval": 0.5}, "sample": 0.9}


def day(tmp_path, number, rows=10):
    return upload(tmp_path, numbers(100 * number, 100 * number + rows), f"day{number}.csv")


def assert_in_order(dataset, rows):
    assert dataset.manifest.rows == rows
    for split in ("train", "eval"):
        assert dataset.column("n", split) == sorted(dataset.column("n", split))


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("corrected", [1, 2])
def test_an_overwritten_day_keeps_its_place(tmp_path, compacted, corrected):
    for number in (1, 2, 3):
        uri = in_order(tmp_path, day(tmp_path, number), **SETTINGS).uri
    if compacted:
        command("compact", uri)
    assert_in_order(in_order(tmp_path, day(tmp_path, corrected, 15), **SETTINGS), 35)
    for step in (["compact", uri], ["convert", "--to", uri, "--rebuild"]):
        command(*step)
        command("verify", uri, "--deep")
        assert_in_order(Converted.at(uri), 35)
    assert_in_order(
        in_order(tmp_path, day(tmp_path, 1, 20), request={"rebuild": True}, **SETTINGS),
        35 + (5 if corrected == 1 else 10),
    )


def test_a_rebuild_restores_an_order_that_an_earlier_release_lost(tmp_path):
    in_order(tmp_path, [day(tmp_path, number) for number in (1, 2, 3)], **SETTINGS)
    dataset = in_order(tmp_path, day(tmp_path, 1, 15), **SETTINGS)
    first, *others = dataset.manifest.sources
    for path in ("versions/000002.json", "latest.json"):
        dataset.folder.put(path, dataset.manifest.but(sources=(*others, first)))
    command("convert", "--to", dataset.uri, "--rebuild")
    assert_in_order(Converted.at(dataset.uri), 35)


@pytest.mark.parametrize("back_by", ["retake", "retake and gc", "rollback"])
def test_a_rebuild_leaves_a_day_that_was_removed_and_came_back_where_it_is(tmp_path, back_by):
    days = [day(tmp_path, number, rows=1) for number in (1, 2, 3)]
    uri = in_order(tmp_path, days).uri
    shardmill.remove(uri, days[0])
    if back_by == "rollback":
        shardmill.rollback(uri, 1)
    else:
        shardmill.convert(days[0], uri, retake=True)
    if back_by == "retake and gc":
        shardmill.gc(uri, keep=1, grace=0)
    shardmill.convert(to=uri, rebuild=True)
    assert Converted.at(uri).column("n") == ([100, 200, 300] if back_by == "rollback" else [200, 300, 100])
