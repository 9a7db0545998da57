"""Real trainers: the example jobs, PyTorch's loader, tf.distribute, and a machine without TensorFlow."""

import json
import math
import os
import pickle
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

from shardmill.errors import UsageError
from shardmill.spec.columns import Column
from tests.read.stored import TYPES, Stored, made_up
from tests.support.machine import ROOT


def run_example(monkeypatch, capsys, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_keras_job_trains_on_every_type_of_the_version_named(tmp_path, monkeypatch, capsys):
    columns = [Column(name=f"{type_} / é", type=type_) for type_ in TYPES] + [
        Column(name="x", type="float32")
    ]
    records = [record | {"bool / é": n % 2 == 0} for n, record in enumerate(made_up(columns, 300))]
    stored = Stored(tmp_path, columns, vectors={"v": ("x",)}).add(records)
    stored.publish()
    stored.publish()

    out = run_example(monkeypatch, capsys, "train_keras.py", tmp_path, "--version", 1, "--steps", 3)

    assert math.isfinite(float(re.search(r"3 steps on version 1 .* predict bool / é: loss (.*)", out)[1]))


@pytest.mark.usefixtures("torch")
def test_the_pytorch_job_learns(tmp_path, monkeypatch, capsys):
    columns = [Column(name="x", type="float32"), Column(name="label", type="int64")]
    records = [{"x": x, "label": 3 * int(x > 0)} for x in np.random.default_rng(0).normal(size=5000)]
    Stored(tmp_path, columns, "blocks").add(records).publish()

    out = run_example(monkeypatch, capsys, "train_torch.py", tmp_path)

    first, _, last = map(float, re.findall(r"20 steps of version 1, loss (.*)", out))
    assert last < first


def test_the_torch_loader_gives_tensors_of_what_batches_gives(tmp_path, torch):
    columns = [Column(name=type_, type=type_) for type_ in ("float32", "string", "list<int64>", "bool")]
    data = Stored(tmp_path, columns).add(made_up(columns, 50)).publish()
    options = {"batch_size": 20, "label": "bool", "ragged": True, "masks": True, "defaults": {"bool": False}}

    loader = data.torch_loader(**options, num_workers=2, pin_memory=True, device="cpu")
    found = list(pickle.loads(pickle.dumps(loader)))  # as a launcher that spawns its ranks does

    features, label = found[0]
    assert [one.dtype for one in (label, features["float32"], features["list<int64>"].offsets)] == [
        torch.bool,
        torch.float32,
        torch.int64,
    ]
    as_numpy = torch.utils._pytree.tree_map(np.asarray, found)
    np.testing.assert_equal(as_numpy, list(data.batches(**options)))


def test_the_device_0_is_the_first_gpu(tmp_path, torch, monkeypatch):
    """With no GPU here, the request for one is recorded."""
    asked = []
    monkeypatch.setattr(torch.Tensor, "to", lambda _tensor, device, **_: asked.append(device))
    list(Stored(tmp_path).numbered(5).publish().torch_loader(columns=["id"], device=0))
    assert asked == [0]


def test_a_data_loader_does_not_stack_whole_batches(tmp_path, torch):
    data, loader = Stored(tmp_path).numbered(600).publish(), torch.utils.data.DataLoader

    assert [list(batch["id"].shape) for batch in loader(data.torch_dataset())] == [[256], [256], [88]]
    assert next(iter(loader(data.torch_dataset(label="id"))))[1].shape == (256,)
    with pytest.raises(UsageError, match="batch_size=None to the DataLoader"):
        list(loader(data.torch_dataset(), batch_size=32))


LOADERS = """
import json, pickle, sys, torch, shardmill

def ids(loops=1, **options):
    dataset = shardmill.load(sys.argv[1]).torch_dataset(batch_size=10, shard=(1, 2), **options)
    pickle.dumps(dataset)  # as loaders that are spawned, not forked, need
    loader = torch.utils.data.DataLoader(dataset, None, num_workers=3, persistent_workers=loops > 2)
    found = [[batch["id"].tolist() for batch in loader] for _ in range(loops)]
    assert len(found[0]) == len(loader)
    return found

print(json.dumps([ids(2), ids(3), ids(epochs=3), ids(epochs=3, start_step=13)]))
"""


@pytest.mark.usefixtures("torch")
def test_loader_processes_reshuffle_and_resume(tmp_path):
    data = Stored(tmp_path).numbered(150, 61).publish()
    share = sorted(np.concatenate([batch["id"] for batch in data.batches(batch_size=10, shard=(1, 2))]))

    out = subprocess.check_output([sys.executable, "-c", LOADERS, tmp_path])

    fresh, persistent, [whole], [rest] = json.loads(out)
    assert all(sorted(np.concatenate(epoch)) == share for epoch in [*persistent, whole[11:22]])
    assert fresh == persistent[:2]
    assert persistent[0] != persistent[1] != persistent[2]
    assert [len(batch) for batch in whole] == 3 * ([10] * 10 + [6])
    assert rest == whole[13:]


def test_batches_are_prefetched_to_a_device(tmp_path):
    batches = (
        Stored(tmp_path)
        .numbered(25)
        .publish()
        .tf_dataset(shuffle=True, batch_size=10, drop_remainder=True, device="/cpu:0")
    )

    assert batches.element_spec["id"].shape == [10]
    assert [batch["id"].device[-5:] for batch in batches] == ["CPU:0"] * 2


def test_batches_need_no_framework(tmp_path):
    Stored(tmp_path, layout="csv", compression="gzip").numbered(5).publish()
    script = """
import sys, shardmill
assert "numpy" not in sys.modules and "pydantic" not in sys.modules
sys.modules["tensorflow"] = sys.modules["torch"] = sys.modules["airflow"] = None
print([int(sum(batch["id"])) for batch in shardmill.load(sys.argv[1]).batches()])
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[10]\n"


WITHOUT_POSIX = """
import os, sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
for name in "fork register_at_fork getuid geteuid pread O_DIRECT O_DIRECTORY sched_getaffinity".split():
    vars(os).pop(name, None)
opened = os.open
os.open = lambda path, *rest, **named: sys.exit(path) if os.path.isdir(path) else opened(path, *rest, **named)

import shardmill
data = shardmill.load(sys.argv[1], cache_dir=sys.argv[2], cache_limit="1MB")
readers = [data.batches(), data.batches(shuffle=False), [data.take(range(5000))]]
print([sum(int(batch["id"].sum()) for batch in batches) for batches in readers])
"""


def test_reading_uses_nothing_that_windows_lacks(tmp_path):
    """The kernel cache is empty, so compiling is covered too."""
    Stored(tmp_path / "data").numbered(5000).publish()
    env = os.environ | {name: str(tmp_path / "kernels") for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    command = [sys.executable, "-c", WITHOUT_POSIX, tmp_path / "data", tmp_path / "cache"]

    assert json.loads(subprocess.check_output(command, env=env)) == [sum(range(5000))] * 3


def test_numbers_in_blocks_need_no_kernel(tmp_path):
    Stored(tmp_path / "data", layout="blocks").numbered(9000).publish()
    script = """
import sys, shardmill
data = shardmill.load(sys.argv[1])
print(len(list(data.batches())), len(list(data.batches(global_batch_size=900))), *data.take([7])["id"])
"""
    env = os.environ | {name: str(tmp_path / "kernels") for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}

    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "data"], env=env) == b"36 10 7\n"
    assert not list((tmp_path / "kernels").rglob("*.kernel"))
