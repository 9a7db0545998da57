"""In a job of two real processes, each row comes once an epoch, or an error names the remedy."""

import json
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

import pytest

from examples.local_airflow import free_port
from tests.read.stored import Stored
from tests.support.machine import ROOT, missing

ROWS = 121
"""With batches of 10 on two ranks, the last step has one row."""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Stored(tmp_path_factory.mktemp("data"), layout="blocks").numbered(ROWS).publish()


def job(program, *arguments, environment):
    """By name, what each of the two processes found."""
    command = [
        sys.executable,
        "-W",
        "ignore",
        ROOT / "tests/read/programs" / program,
        *map(str, arguments),
    ]
    shared = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    running = [
        subprocess.Popen(command, env=shared | environment(rank), stdout=subprocess.PIPE) for rank in range(2)
    ]
    try:
        first, second = (json.loads(one.communicate(timeout=300)[0].splitlines()[-1]) for one in running)
    finally:
        for one in running:
            one.kill()
    return {name: (first[name], second[name]) for name in first}


def rows_of(ranks):
    assert len(ranks[0]) == len(ranks[1])
    return sorted(number for batches in ranks for batch in batches for number in batch)


def all_say(ranks, remedy):
    return all(remedy in message for messages in ranks for message in messages)


@pytest.mark.usefixtures("torch")
def test_ddp_lightning_and_accelerate(data, tmp_path):
    for name in ("lightning", "accelerate"):
        if find_spec(name) is None:
            missing(name)
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}

    def environment(rank):
        return group | {"RANK": str(rank), "LOCAL_RANK": str(rank), "HF_HUB_OFFLINE": "1"}

    found = job("torch_ranks.py", data.uri, tmp_path, environment=environment)

    assert all_say(found.pop("refused: torch"), "Use data.torch_loader(...), or pass shard=")
    assert all_say(found.pop("refused: accelerate"), "Use data.torch_loader(...), with no shard")
    assert rows_of(found.pop("all rows")) == sorted(2 * list(range(ROWS)))
    assert len(found) == 9
    for name, ranks in found.items():
        assert rows_of(ranks) == list(range(ROWS)), name
        assert name == "a DataLoader" or ranks == found["ddp, second epoch" if "second" in name else "ddp"], (
            name
        )
    assert found["ddp"] != found["ddp, second epoch"]


def test_tensorflows_workers(data):
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}

    def environment(index):
        return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})}

    found = job("tensorflow_workers.py", data.uri, environment=environment)

    assert all_say(
        found.pop("refused"), "Pass shard=(context.input_pipeline_id, context.num_input_pipelines)"
    )
    for name, ranks in found.items():
        assert rows_of(ranks) == list(range(ROWS)), name
    assert found["automatic"] != found["automatic, second epoch"]


def test_jax_and_keras(data):
    found = job("jax_processes.py", data.uri, free_port(), environment=lambda rank: {"RANK": str(rank)})

    assert all_say(found["refused: jax"], "Pass shard=(jax.process_index(), jax.process_count())")
    assert all_say(found["refused: keras"], "Pass drop_remainder=True and no shard")
    assert rows_of(found["jax"]) == rows_of(found["keras, by shard"]) == list(range(ROWS))
    for name in ("keras, whole batches", "keras, whole batches after a peek"):
        assert len(set(rows_of(found[name]))) == len(rows_of(found[name])) == ROWS - 1
