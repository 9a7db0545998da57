"""A shard is published only if its bytes hold its rows, and under a name that says what it is."""

import re
from pathlib import Path

import numpy as np
import pytest
from isal import igzip

from shardmill.errors import ProofError
from shardmill.maintenance.compact import compact
from shardmill.maintenance.remove import remove
from shardmill.maintenance.verify import verify
from shardmill.shards.blocks_layout import BlockCodec
from shardmill.shards.csv_layout import CsvCodec
from shardmill.shards.packed.codec import PackedCodec
from shardmill.shards.rows_layout import ExampleCodec
from shardmill.shards.transpose import Packer
from tests.support.builds import converted, numbers, planned
from tests.support.datasets import Converted, convert, upload

CODECS = {"rows": ExampleCodec, "blocks": BlockCodec, "csv": CsvCodec}
SABOTAGES = {"drop": lambda order: order[1:], "repeat": lambda order: np.append(order, order[0])}


def sabotage(patch, layout, change, below=10**9):
    """Make the layout's encoder get wrong every shard of fewer rows than `below`."""
    encode = CODECS[layout].encode

    def wrongly(self, rows, order, sizes):
        return encode(self, rows, change(order) if len(order) < below else order, sizes)

    patch.setattr(CODECS[layout], "encode", wrongly)


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("change", SABOTAGES)
@pytest.mark.parametrize("layout", CODECS)
def test_a_faulty_encoder_publishes_nothing(tmp_path, layout, change, compression):
    settings = {"output": {"layout": layout, "compression": compression}}
    folder = convert(tmp_path, [numbers(0, 300), numbers(300, 310), numbers(310, 320)], **settings).folder
    compact(folder)
    convert(tmp_path, numbers(320, 330), **settings)
    later = upload(tmp_path, numbers(330, 430))
    with pytest.MonkeyPatch.context() as patch:
        sabotage(patch, layout, SABOTAGES[change])
        for command in (
            lambda: convert(tmp_path, later, **settings),
            lambda: compact(folder),
            lambda: remove(folder, [str(tmp_path / "uploads/0001.csv")]),
        ):
            with pytest.raises(ProofError, match="rows were encoded as a shard that holds"):
                command()
    assert Converted.at(folder.uri).manifest.version == 3
    assert sorted(convert(tmp_path, later, **settings).column("n")) == list(range(430))


@pytest.mark.parametrize("layout", CODECS)
def test_a_sample_is_counted_too(tmp_path, monkeypatch, layout):
    sabotage(monkeypatch, layout, SABOTAGES["drop"], below=100)
    with pytest.raises(ProofError, match="rows were encoded"):
        convert(tmp_path, numbers(0, 100), sample=0.3, output={"layout": layout, "compression": "none"})


@pytest.mark.parametrize("layout", CODECS)
def test_a_shard_that_is_cut_short_is_not_published(tmp_path, monkeypatch, layout):
    encode = CODECS[layout].encode
    monkeypatch.setattr(CODECS[layout], "encode", lambda *arguments: encode(*arguments)[:-1])
    with pytest.raises(ProofError, match="cut short"):
        convert(tmp_path, numbers(0, 100), output={"layout": layout, "compression": "none"})


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("change", SABOTAGES)
def test_a_faulty_packer_publishes_nothing(tmp_path, monkeypatch, change, shuffle):
    record = PackedCodec.record
    monkeypatch.setattr(
        PackedCodec,
        "record",
        lambda self, rows, own, size: record(self, rows, SABOTAGES[change](own), 2 * size),
    )
    with pytest.raises(ProofError, match="100 rows were encoded"):
        convert(tmp_path, numbers(0, 100), output={"shuffle": shuffle})


def test_a_block_must_hold_the_rows_that_it_states(tmp_path, monkeypatch):
    start = Packer.__init__

    def one_short(self, *arguments):
        start(self, *arguments)
        self._cells, self._here = self._cells[:, 1:], self._here[:, 1:]

    monkeypatch.setattr(Packer, "__init__", one_short)
    with pytest.raises(ProofError, match="does not hold the rows that it states"):
        convert(tmp_path, numbers(0, 100), output={"layout": "blocks", "compression": "none"})


def test_a_compressor_that_loses_a_row_publishes_nothing(tmp_path, monkeypatch):
    compress = igzip.compress
    monkeypatch.setattr(igzip, "compress", lambda data, **kw: compress(data[: -len('9,"value 9"\n')], **kw))
    with pytest.raises(ProofError, match="does not unpack to"):
        convert(tmp_path, numbers(0, 10), output={"layout": "csv", "compression": "gzip"})


def flip_a_byte(folder, path):
    data = bytearray(folder.store.read(folder / path))
    data[len(data) // 2] ^= 1
    folder.store.put(folder / path, bytes(data))


@pytest.mark.parametrize("kind", ["shard", "sample", "rejects"])
def test_retaking_a_source_does_not_adopt_its_damaged_file(tmp_path, place, kind):
    settings = {"destination": place, "sample": 0.5, "bad_rows": {"max": 1}}
    source = upload(tmp_path, numbers(0, 50) + "bad\n")
    dataset = convert(tmp_path, source, **settings)
    (rejects,) = (path for path in dataset.folder.list("rejects/") if path.endswith(".jsonl"))
    paths = {"shard": dataset.manifest.shards[0].path, "sample": dataset.manifest.samples[0].path}
    flip_a_byte(dataset.folder, paths.get(kind, rejects))
    remove(dataset.folder, [str(source)])
    again = convert(tmp_path, source, request={"retake": True}, **settings)
    verify(again.folder, deep=True)
    assert sorted(again.column("n")) == list(range(50))


@pytest.mark.parametrize("kind", ["shards/", "receipts/", "/reports/"])
def test_a_stopped_build_converts_again_only_what_was_damaged(tmp_path, kind):
    source, settings = upload(tmp_path, numbers(0, 300)), {"output": {"shard_size": 4000}}
    folder = converted(planned(source, tmp_path / "dataset", **settings)).folder
    shards, path = set(folder.list("shards/")), next(path for path in folder.list("") if kind in path)
    if kind == "shards/":
        flip_a_byte(folder, path)
    else:
        Path(folder / path).write_text("{")
    dataset = convert(tmp_path, source, **settings)
    verify(folder, deep=True)
    assert sorted(dataset.column("n")) == list(range(300))
    assert len(shards - {shard.path for shard in dataset.manifest.shards}) <= 1


def test_no_glob_for_a_split_finds_a_sample(tmp_path):
    dataset = convert(tmp_path, [numbers(0, 50), numbers(50, 100), numbers(100, 150)], sample=0.5)
    folder = dataset.folder
    manifests = [dataset.manifest, compact(folder), remove(folder, [str(tmp_path / "uploads/0000.csv")])]
    samples = {sample.path for manifest in manifests for sample in manifest.samples}
    assert len(samples) == 5
    for path in samples:
        assert re.fullmatch(r"samples/[0-9a-f]{16}-[0-9a-f]{12}-sample-[0-9a-f]{8}\.tfrecord", path)
    globbed = {str(path.relative_to(folder.uri)) for path in Path(folder.uri).rglob("*-train-*")}
    assert globbed == {shard.path for manifest in manifests for shard in manifest.shards}
