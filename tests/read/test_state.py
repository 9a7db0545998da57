"""`state_dict` and `load_state_dict`: a run that is stopped and resumed gives what an unbroken one does."""

import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
from itertools import islice, takewhile

import numpy as np
import pytest

import shardmill
from shardmill.errors import FormatError, UsageError
from tests.read.stored import Stored
from tests.support.machine import ROOT


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    stored = Stored(tmp_path_factory.mktemp("data")).numbered(70, 32)
    return stored.add([{"id": 102}], "b.csv").add([{"id": 103}], split="eval").publish()


@pytest.fixture(params=["batches", "torch_dataset", "torch_loader"])
def reader(request, data):
    if request.param != "batches":
        request.getfixturevalue("torch")
    return getattr(data, request.param)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def saved(reader):
    text = json.dumps(reader.state_dict())
    assert len(text) < 400
    return json.loads(text)


@pytest.mark.parametrize("done", [0, 1, 9, 13, 27])
def test_a_stream_of_epochs_goes_on_after_the_batches_handed_over(reader, done):
    first, second = reader(batch_size=12, epochs=3), reader(batch_size=12, epochs=3)
    whole = ids(reader(batch_size=12, epochs=3))

    before = ids(islice(first, done))
    second.load_state_dict(saved(first))

    assert saved(second) == saved(first)
    assert before + ids(second) == whole
    assert ids(second) == whole


@pytest.mark.parametrize("done", [0, 4, 9, None])
def test_loops_go_on_in_their_own_epoch_and_then_the_next(reader, done):
    unbroken, first, second = reader(batch_size=12), reader(batch_size=12), reader(batch_size=12)
    epochs = [ids(unbroken) for _ in range(4)]

    ids(first)
    ids(islice(first, done))
    second.load_state_dict(saved(first))

    wanted = epochs[2:] if done is None else [epochs[1][done:], epochs[2]]
    assert [ids(second), ids(second)] == wanted


def test_a_finished_stream_stays_finished_unless_it_gets_more_epochs(reader):
    first, same, longer = (reader(global_batch_size=12, epochs=epochs) for epochs in (2, 2, 3))
    ids(first)
    same.load_state_dict(saved(first))
    longer.load_state_dict(saved(first))

    assert ids(same) == []
    assert ids(longer) == ids(reader(global_batch_size=12, epochs=3))[18:]
    with pytest.raises(UsageError, match="at step 27, but there are only 18"):
        same.load_state_dict(saved(longer))


def test_a_peek_by_one_of_several_workers_takes_nothing_but_constant_peeking_moves_on(reader):
    peeking, other = (reader(batch_size=6, shard=(0, 2)) for _ in range(2))

    next(iter(peeking)), next(iter(peeking))

    assert [ids(peeking), ids(peeking)] == [ids(other), ids(other)]
    assert len({str(next(iter(peeking))["id"].tolist()) for _ in range(12)}) > 1


def test_single_batches_and_start_step_are_counted(data):
    first, second = data.batches(batch_size=12, epochs=2, start_step=5), data.batches(batch_size=12, epochs=2)
    next(first), next(first), next(second)

    second.load_state_dict(saved(first))

    assert ids(second) == ids(data.batches(batch_size=12, epochs=2))[7:]


def test_one_workers_state_resumes_any_number_of_them(reader):
    whole, first = ids(reader(global_batch_size=12)), reader(global_batch_size=12, shard=(1, 2))
    ids(islice(first, 4))

    workers = [reader(global_batch_size=12, shard=(i, 3), columns="id") for i in range(3)]
    for worker in workers:
        worker.load_state_dict(saved(first))

    assert [a + b + c for a, b, c in zip(*map(ids, workers), strict=True)] == whole[4:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shard": (0, 2)}, "had 12 rows on all workers together, and now has 24. Pass global_batch_size=12"),
        ({"batch_size": 13}, "now has 13"),
        ({"shuffle_buffer": 5}, "shuffle_buffer"),
        ({"seed": 1}, "seed=0"),
        ({"shuffle": False}, "shuffle=True"),
        ({"split": ["train", "eval"]}, "split="),
        ({"sources": "a.csv"}, "other rows"),
        ({"drop_remainder": True}, "drop_remainder"),
        ({"epochs": 2}, "without epochs"),
    ],
)
def test_arguments_that_change_the_order_are_refused(reader, change, message):
    with pytest.raises(UsageError, match=message):
        reader(**{"batch_size": 12} | change).load_state_dict(saved(reader(batch_size=12)))


def test_a_state_of_the_last_release_is_refused(reader):
    order = {"global_batch_size": 12, "split": ["train"], "rows": "8c1f", "shuffle": True, "seed": 0}
    order |= {"epochs": False, "drop_remainder": False}
    state = {"version": 1, "order": order, "loop": 0, "step": 3, "loader": 0, "loaders": 1, "ended": False}

    with pytest.raises(UsageError, match="saved by another release of shardmill"):
        reader(global_batch_size=12).load_state_dict(state)


def test_rows_that_were_held_back_for_the_last_step_need_the_same_workers(data):
    first, same, other = (data.batches(global_batch_size=102, shard=(0, n)) for n in (2, 2, 1))
    next(first)

    same.load_state_dict(saved(first))

    assert ids(same) == ids(first)
    with pytest.raises(UsageError, match="Resume it on 2 of them"):
        other.load_state_dict(saved(same) | {"step": 1, "ended": False})


@pytest.mark.parametrize(("then", "now", "rest"), [(4, 2, [2, 2, 1, 2, 2, 2, 1]), (2, 4, [1, 1, 1, 1, 1])])
def test_a_later_epoch_is_resumed_on_workers_for_which_it_has_other_steps(tmp_path, then, now, rest):
    """Four workers leave out the last two of 14 rows, and two workers do not."""
    data = Stored(tmp_path).numbered(14).publish()
    options = {"global_batch_size": 4, "epochs": 3, "equal_steps": True}
    first, resumed = (data.batches(shard=(0, workers), **options) for workers in (then, now))
    list(islice(first, len(first) // 3 + 1))

    resumed.load_state_dict(saved(first))

    assert [len(batch["id"]) for batch in resumed] == rest


def test_a_copy_takes_a_state_but_another_version_or_dataset_does_not(tmp_path):
    stored = Stored(tmp_path / "a").numbered(30)
    first = stored.publish().batches(batch_size=4)
    next(first)
    copy = shardmill.load(shutil.copytree(tmp_path / "a", tmp_path / "copy")).batches(batch_size=4)

    copy.load_state_dict(saved(first))

    assert ids(copy) == ids(first)
    with pytest.raises(UsageError, match="of version 1, but the reader is of version 2"):
        stored.publish().batches(batch_size=4).load_state_dict(saved(first))
    with pytest.raises(UsageError, match="other rows"):
        Stored(tmp_path / "b").numbered(31).publish().batches(batch_size=4).load_state_dict(saved(first))
    for state in ({}, None, saved(first) | {"step": -1}):
        with pytest.raises(UsageError, match="not what a reader's state_dict"):
            copy.load_state_dict(state)


@pytest.mark.parametrize("begin", [iter, lambda reader: reader], ids=["loop", "reader"])
def test_a_loop_that_failed_tries_the_same_batch_again(tmp_path, begin):
    data = Stored(tmp_path).numbered(30).publish()
    whole = ids(data.batches(batch_size=12, epochs=4))
    reader, path = data.batches(batch_size=12, epochs=4), tmp_path / data.manifest.shards[0].path
    loop, stored = begin(reader), path.read_bytes()
    given = [next(loop)]
    path.write_bytes(b"")

    for _ in range(2):
        with pytest.raises(FormatError):
            given.extend(next(loop) for _ in whole)
        assert (saved(reader)["step"], saved(reader)["ended"]) == (len(given), False)
    path.write_bytes(stored)

    assert ids([*given, *loop]) == whole


def test_a_copy_of_a_torch_dataset_gives_its_loaders_a_new_epoch_each_time(data, torch):
    from torch.utils.data import DataLoader

    dataset = data.torch_dataset(batch_size=12)
    loader = DataLoader(pickle.loads(pickle.dumps(dataset)), batch_size=None, num_workers=1)

    assert [ids(loader), ids(loader)] == [ids(dataset), ids(dataset)]


def test_resuming_late_reads_only_what_is_left(bucket, monkeypatch):
    monkeypatch.setattr("shardmill.read.reader._READ_WHOLE_BYTES", 0)
    monkeypatch.setattr("shardmill.read.lanes._MOST_LANES", 8)  # so that each has many chunks
    data = Stored("gs://data/set").numbered(200_000).publish()
    reader = data.batches(batch_size=100, epochs=10**6)
    reader.load_state_dict(saved(reader) | {"step": len(reader) - 20})
    bucket.forget_requests()

    assert len(ids(reader)) == 20
    assert sum(request.bytes for request in bucket.requests("read")) < data.manifest.shards[0].bytes * 0.4


def run(program, *arguments):
    command = [sys.executable, "-W", "ignore", ROOT / "tests/read/programs" / program, *arguments]
    return json.loads(subprocess.check_output(command))


@pytest.mark.usefixtures("torch")
def test_torchdatas_loader_resumes_with_and_without_processes(data):
    found = run("stateful_loader.py", data.uri)

    reader = data.batches(global_batch_size=12)
    epochs = [ids(reader) for _ in range(4)]
    assert len(found["cases"]) == 9
    for case in found["cases"]:
        done, unbroken = case["done"], case["unbroken"]
        assert unbroken == epochs
        assert case["resumed"] == (unbroken[2:] if done is None else [unbroken[1][done:], unbroken[2]]), case
    assert found["from_the_main_process"] == [epochs[0][4:], epochs[1], epochs[2]]
    assert "StatefulDataLoader" in found["asking_the_dataset"]


@pytest.mark.usefixtures("torch")
def test_two_ranks_that_are_killed_resume_as_three(tmp_path):
    data = Stored(tmp_path / "data", layout="blocks").numbered(700, 310).publish()

    def job(ranks, *stop):
        """What the ranks printed, by step."""
        program = [sys.executable, ROOT / "tests/read/programs/ddp.py", data.uri, tmp_path]
        commands = [[*program, *map(str, (rank, ranks, *stop))] for rank in range(ranks)]
        env = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}  # the loopback interface
        running = [subprocess.Popen(one, stdout=subprocess.PIPE, text=True, env=env) for one in commands]
        try:
            printed = [list(takewhile("waiting\n".__ne__, rank.stdout)) for rank in running]
        finally:
            for rank in running:
                rank.kill()
                rank.communicate()
        return [[json.loads(line) for line in lines] for lines in zip(*printed, strict=True)]

    before, after = job(2, 11), job(3)

    whole = ids(data.batches(global_batch_size=60, epochs=2, drop_remainder=True))
    assert (len(before), len(after)) == (11, 21)
    assert [[number for rank in step for number in rank["ids"]] for step in before + after] == whole
    weight = bias = 0
    for batch in whole:  # the same descent, in one process
        x = np.array(batch) / 1000
        error = weight * x + bias - np.sin(9 * x)
        weight, bias = weight - 0.2 * (error * x).mean(), bias - 0.2 * error.mean()
    assert [rank["weight"] for rank in after[-1]] == pytest.approx([weight] * 3, rel=1e-9)
