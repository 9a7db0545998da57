"""Random bytes through every kernel: python -m tests.fuzz ROUNDS [SEED].

Meant to be run with bounds checks on, as tests/kernels/test_kernels.py does. Any error that is not one of
shardmill's own is a fault, and so is a result that depends on how the source was cut.
"""

import json
import random
import sys
import tempfile
from contextlib import suppress

import numpy as np

from shardmill.errors import FormatError, PermanentError
from shardmill.kernels import as_bytes
from shardmill.rows.slices import length_of, start_of
from shardmill.shards.layouts import codec_for
from shardmill.shards.packed.arrays import column_array
from shardmill.shards.packed.records import blocks_in
from shardmill.shards.packed.unpacking import Block, Unpacked, Unpacker
from shardmill.spec.columns import Column
from tests.read.stored import as_rows, made_up
from tests.support.datasets import in_order, upload

PIECES = [
    *(bytes([byte]) for byte in b',,,;\t""\\\n\n\r #.-+eE[]0179aTZ:/\0\xff'),
    *(
        b"\r\n",
        b'""',
        b'\\"',
        b"NA",
        b"\\N",
        b"true",
        b"inf",
        b"1,234",
        b"1e308",
        b"9" * 19,
        b"0." + b"3" * 20,
    ),
    *(
        b"2024-02-29",
        b"1/2/2026",
        b"Jan 5, 2026",
        b" 12:30:15.5",
        b" PM",
        b"+02:00",
        "é".encode(),
        b"x" * 130,
    ),
]
TYPES = [
    "int64",
    "float32",
    "float64",
    "bool",
    "timestamp",
    "string",
    "list<float32>",
    "list<int64>",
    "list<string>",
]


def random_json(rng):
    """Write objects with values of any kind, and spoil a byte in some."""

    def value(depth):
        text = b"".join(rng.choices([*PIECES, "😀€".encode(), b"{}"], k=rng.randrange(4))).decode(
            errors="replace"
        )
        scalars = [text, None, True, rng.randrange(-9, 9), rng.random(), 10**20, float("inf"), float("nan")]
        if depth and rng.random() < 0.4:
            return rng.choice([[value(depth - 1) for _ in range(rng.randrange(3))], an_object(depth - 1)])
        return rng.choice(scalars[: rng.choice([1, len(scalars)])])

    def an_object(depth):
        return {key: value(depth) for key in rng.sample(["a", "b", 'c"'], rng.randrange(1, 3))}

    def line():
        text = bytearray(json.dumps(an_object(2), ensure_ascii=rng.random() < 0.5).encode())
        if rng.random() < 0.3:
            text[(at := rng.randrange(len(text))) : at + 1] = rng.choice(
                [*PIECES, b"", b"\\udc00", b"\\ud800"]
            )
        return bytes(text) + b"\n"

    return b"".join(line() for _ in range(rng.randrange(12)))


def random_case(rng):
    def cell():
        text = b"".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 1, 2, 3, 6])))
        return b'"' + text.replace(b'"', b'""') + b'"' if rng.random() < 0.4 else text

    delimiter = rng.choice([",", ",", ",", "::", "§", "whitespace"])
    between = b" \t" if delimiter == "whitespace" else delimiter.encode()
    data = (b"a%sb\n" % between) * (rng.random() < 0.9) + b"".join(
        cell() + between + cell() + b"\n" for _ in range(rng.randrange(12))
    )
    choices = {
        "escape": ["\\"],
        "comment": ["#"],
        "trim": [False],
        "pad_short_rows": [True],
        "skip_footer": [1],
    }
    choices |= {"encoding": ["cp1252"], "thousands": [","], "quote": ["none"], "skip_empty_rows": [True]}
    choices |= {"escape_sequences": [True], "cr_ends_line": [False]}
    csv = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.2}
    settings = {"csv": csv | ({"delimiter": delimiter, "header": True} if rng.random() < 0.8 else {})}
    settings |= {
        "bad_rows": {"max_fraction": 1},
        "output": {"layout": rng.choice(["rows", "rows", "blocks", "csv"])},
    }
    if rng.random() < 0.5:
        settings["columns"] = {"a": rng.choice([{"scale": 2}, *({"type": type_} for type_ in TYPES)])}
    if rng.random() < 0.3:
        settings["splits"] = {"train": 0.5, "eval": 0.5}
    if rng.random() < 0.25:
        data, settings = random_json(rng), settings | {"format": "jsonl"}
    return data[: len(data) - rng.randrange(2)], settings


def result(source, folder, settings, range_size):
    try:
        dataset = in_order(folder, source, range_size=range_size, **settings)
    except PermanentError as error:
        return type(error)
    return dataset.types, repr(dataset.rows()), dataset.rejects()


def fuzz(rounds, seed):
    for number in range(seed, seed + rounds):
        rng = random.Random(number)
        data, settings = random_case(rng)
        with tempfile.TemporaryDirectory() as folder:
            source = upload(folder, data)
            try:
                whole = result(source, f"{folder}/whole", settings, 10**6)
                assert result(source, f"{folder}/cut", settings, rng.choice([1, 3, 17])) == whole
            except Exception as error:
                error.add_note(f"seed {number}: {data!r} {settings}")
                raise


def fuzz_packed(rounds, seed):
    """Spoil packed blocks, and decode them as if their checksums were right. Counts those refused."""
    columns, rng, refused = [Column(name=type_, type=type_) for type_ in TYPES], random.Random(seed), 0
    keys, unpacker = (
        [f"packed/{type_}".encode() for type_ in TYPES],
        Unpacker(TYPES, [[0] * 3, [1] * 5, [3]], [True, False, True], range(len(TYPES))),
    )
    codec, blocks = codec_for("blocks", columns, {}, compression="packed"), []
    for count in (1, 3, 70, 200):
        rows = as_rows(columns, made_up(columns, count, seed))
        blocks += blocks_in(codec.encode(rows, np.arange(count), codec.sizes(rows)), keys)
    for _ in range(rounds):
        data, ends, count = rng.choice(blocks)
        data, ends = bytearray(data), ends.copy()
        for _ in range(rng.randrange(1, 4)):
            at = rng.choice([rng.randrange(len(data)), *[rng.choice(ends) - rng.randrange(1, 30)] * 3])
            data[at] = rng.choice([0, 1, 64, 255, rng.randrange(256), data[at] ^ 1])
        if rng.random() < 0.1:
            ends[rng.randrange(len(ends))] = rng.randrange(-9, len(data) + 9)
        data = as_bytes(bytes(data))
        for type_, end in zip(TYPES, ends, strict=True):
            with suppress(FormatError):
                array = column_array(type_, data, np.array([end, end]), np.array([count, count]))
                array.validate()
                assert len(array) == 2 * count
        try:
            # With an index nothing is parsed, so the kernels alone must notice.
            for block in blocks_in(data, keys) if rng.random() < 0.3 else [Block(data, ends, count)]:
                chosen = np.array(rng.sample(range(block.rows), rng.randint(1, block.rows)))
                unpacked = Unpacked(unpacker, len(chosen))
                unpacked.add(block, chosen, np.arange(len(chosen)))
                check_slices(unpacked.cells())
        except FormatError:
            refused += 1
    return refused


def check_slices(rows):
    for cells, type_ in zip(rows.values.T, rows.types, strict=True):
        if type_.startswith("list"):
            assert (start_of(cells) + length_of(cells)).max() <= len(rows.items)
            cells = np.concatenate([rows.items[start_of(one) :][: length_of(one)] for one in cells])
        if "string" in type_:
            assert (start_of(cells) + length_of(cells)).max(initial=0) <= len(rows.text)


if __name__ == "__main__":
    rounds, seed = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    fuzz(rounds, seed)
    fuzz_packed(20 * rounds, seed)
