"""What is exact is exact, and what is estimated keeps to its stated error, however rows fall into shards."""

import math
import statistics as exact
import string
import subprocess
import sys
import zlib
from collections import Counter
from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pytest
from datasketches import kll_doubles_sketch
from hypothesis import given
from hypothesis import strategies as st

from shardmill.errors import ProofError
from shardmill.rows.arrow import arrow_type, from_arrow
from shardmill.rows.slices import slice_at
from shardmill.spec.columns import Column
from shardmill.stats.collect import summarise
from shardmill.stats.kernels import hash_texts
from shardmill.stats.merge import merge
from shardmill.stats.sketches import quantile_sketch, unpack_registers
from shardmill.stats.summary import Summaries
from tests.stats.tables import statistics_of, summary_of

INT64 = st.integers(-(2**63), 2**63 - 1)


def shards_of(values):
    return st.lists(st.lists(st.none() | values, min_size=1, max_size=12), min_size=1, max_size=4)


def unevenly(values):
    return np.split(values, [1, 40, 700, 700 + len(values) // 20, len(values) // 2])


@pytest.mark.parametrize(
    ("type_", "values"),
    [
        ("int64", INT64),
        ("int64", st.integers(2**62, 2**62 + 9)),
        ("float64", st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False)),
        ("float64", st.floats(-5, 5, allow_subnormal=False)),
    ],
)
@given(data=st.data())
def test_figures_equal_exact_arithmetic(type_, values, data):
    shards = data.draw(shards_of(values))
    cells = [cell for shard in shards for cell in shard]
    present, found = [cell for cell in cells if cell is not None], summary_of(type_, *shards)
    assert (found.count, found.missing) == (len(present), len(cells) - len(present))
    assert (found.min, found.max) == (min(present, default=None), max(present, default=None))
    assert (found.commonest, found.distinct, found.commonest_error) == (
        Counter(present),
        len(set(present)),
        0,
    )
    if present:
        assert list(found.quantiles.values()) == [
            sorted(present)[math.ceil(Fraction(str(rank)) * len(present)) - 1] for rank in found.quantiles
        ]
        std = exact.pstdev(map(Fraction, present))
        assert found.std == pytest.approx(
            std, rel=1e-9, abs=1e-300 + (type_ != "int64") * abs(found.mean) * 1e-15
        )
        assert found.mean == pytest.approx(
            float(exact.mean(map(Fraction, present))), rel=1e-12, abs=std * 1e-12
        )


@given(shards_of(st.text(max_size=20)))
def test_text_is_counted_exactly(shards):
    counts = Counter(cell for shard in shards for cell in shard if cell is not None)
    found = summary_of("string", *shards)
    assert (found.commonest, found.distinct, found.min, found.mean) == (counts, len(counts), None, None)
    assert list(found.commonest.values()) == sorted(counts.values(), reverse=True)


def test_a_small_spread_far_from_zero_survives():
    values = 1e9 + np.random.default_rng(0).normal(0, 0.01, 100_000)
    found = summary_of("float64", *unevenly(values))
    assert found.std == pytest.approx(values.std(), rel=1e-6)
    assert found.mean == pytest.approx(values.mean(), rel=1e-15)


def test_estimated_quantiles_of_huge_integers_are_integers_in_range():
    found = summary_of("int64", 2**62 + 1 + np.arange(2000))
    assert found.quantile_error
    assert all(type(value) is int and found.min <= value <= found.max for value in found.quantiles.values())


def test_whole_floats_stay_floats_when_stored():
    found = summary_of("float64", [1.0, *np.arange(2.5, 500), 1e18])
    assert found.quantiles[0.5] % 1 == 0.5


def test_a_constant_has_no_spread():
    found = summary_of("float64", [0.1] * 7, [0.1] * 3, [0.1] * 20_000)
    assert (found.mean, found.std) == (0.1, 0)


def test_float32_is_described_as_stored():
    found = summary_of("float32", [0.1, 16777217.0, 16777216.0, -0.0, 0.0])
    assert found.commonest == {16777216.0: 2, 0.0: 2, float(np.float32(0.1)): 1}
    assert found.max == 16777216


def test_infinities_are_extremes_but_leave_the_mean_alone():
    found = summary_of("float64", [1.0, math.inf, 3.0, math.nan], [-math.inf], [math.nan])
    assert (found.min, found.max, found.mean, found.std, found.not_finite) == (-math.inf, math.inf, 2, 1, 4)
    assert set(found.quantiles.values()) == {1, 3}
    parts = statistics_of("float64", [math.nan, math.inf], [1.0], [math.nan])
    assert parts.splits["train"].columns["x"].nans == 2


def test_nan_is_one_value_whatever_its_sign():
    assert list(summary_of("float32", [math.nan, -math.nan, math.nan]).commonest.values()) == [3]


@pytest.mark.parametrize("length", [8, 16, 24, 40, 72])
def test_texts_that_differ_in_two_letters_are_told_apart(length):
    pairs = np.array(list(product(string.printable.encode(), repeat=2)), np.uint8)
    cells = slice_at(np.arange(len(pairs)) * length, length)
    for places in combinations([0, *range(7, length, 8)], 2):
        texts, keys = np.full((len(pairs), length), ord("x"), np.uint8), np.empty_like(cells)
        texts[:, places] = pairs
        hash_texts(cells, texts.ravel(), keys)
        assert len(np.unique(keys)) == len(pairs)


def test_every_letter_and_the_length_tell_texts_apart():
    texts = [f"{'x' * before}y{'x' * after}" for before in range(70) for after in range(70)]
    texts += [letter * length for letter in "x\0" for length in range(1, 140)]
    assert summary_of("string", texts).commonest == Counter(texts)


def test_hashes_stay_those_of_stored_statistics():
    """Were they to change, a value in two uploads would count as two distinct ones."""
    parts = [statistics_of("string", ["abcdefg" * n for n in range(20)]), statistics_of("float32", [0.1, -2])]
    registers = [unpack_registers(part.splits["train"].columns["x"].registers) for part in parts]
    assert [zlib.crc32(one) for one in registers] == [8546166, 3909062866]


def test_text_in_long_lists_is_counted_exactly():
    words = [f"word {number % 77}" for number in range(1000)]
    assert summary_of("list<string>", [words[:300], words[300:]]).commonest == Counter(words)


def test_lists_are_described_by_their_elements():
    numbers = summary_of("list<float32>", [[1.0, 2.0], None, []], [[]], [[3.0, 4.0, 5.0]])
    assert (numbers.count, numbers.missing, numbers.values, numbers.mean) == (4, 1, 5, 3)
    assert (numbers.min_length, numbers.max_length) == (0, 3)
    assert summary_of("list<string>", [["a", "b"], ["a"]], [["a", ""]]).commonest == {"a": 3, "b": 1, "": 1}


@pytest.mark.parametrize("shape", ["normal", "sorted", "periodic", "zipf"])
@pytest.mark.parametrize("shards", [1, 6, 200])
def test_quantiles_keep_to_their_error(shape, shards):
    rng, count = np.random.default_rng(1), 2**18
    values = {
        "normal": rng.normal(size=count),
        "sorted": np.sort(rng.lognormal(size=count)),
        "periodic": np.arange(count) % 32 + rng.random(count),
        "zipf": rng.zipf(1.3, count).astype(float),
    }[shape]
    found = summary_of("float64", *(unevenly(values) if shards == 6 else np.array_split(values, shards)))
    assert found.quantile_error == 0.02
    for rank, value in found.quantiles.items():
        assert (values < value).mean() - 0.02 <= rank <= (values <= value).mean() + 0.02


@pytest.mark.parametrize("count", [1, 2, 256, 257, 513, 10**5, 10**12])
def test_datasketches_reads_a_sketch_with_the_weight_of_its_shard(count):
    sketch = kll_doubles_sketch.deserialize(quantile_sketch(np.arange(min(count, 8192)), count))
    assert sketch.n == pytest.approx(count, rel=0.004)
    twice = kll_doubles_sketch(sketch.k)
    twice.merge(sketch)
    twice.merge(kll_doubles_sketch.deserialize(quantile_sketch(np.full(min(count, 8192), 10**6), count)))
    assert twice.get_rank(10**5) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("distinct", [2_000, 15_000, 300_000])
@pytest.mark.parametrize("type_", ["int64", "float32", "string"])
def test_distinct_counts_keep_to_their_error(type_, distinct):
    values = np.arange(distinct).astype({"string": str}.get(type_, type_))
    found = summary_of(type_, values[: distinct // 2], values[:10], values[distinct // 3 :])
    assert found.distinct == pytest.approx(distinct, rel=found.distinct_error)


def test_a_vocabulary_of_ten_thousand_is_complete():
    values = np.char.add("word ", (np.random.default_rng(2).zipf(1.2, 200_000) % 10_000).astype(str))
    found = summary_of("string", *unevenly(values))
    assert (found.commonest, found.commonest_error) == (Counter(values.tolist()), 0)


@pytest.mark.parametrize("type_", ["int64", "float64", "string"])
@pytest.mark.parametrize("shards", [1, 30])
def test_a_list_that_is_cut_short_keeps_to_its_error(type_, shards):
    values = (np.random.default_rng(3).zipf(1.1, 200_000) % 10**6).astype({"string": str}.get(type_, type_))
    values = np.concatenate([values, np.full(5_000, 987_654_321).astype(values.dtype)])  # common, but late
    found, counts = summary_of(type_, *np.array_split(values, shards)), Counter(values.tolist())
    assert 0 < found.commonest_error < 0.03 * len(values)
    assert all(0 <= count - found.commonest.get(v, 0) <= found.commonest_error for v, count in counts.items())
    assert next(iter(found.commonest)) == counts.most_common(1)[0][0]
    assert values[-1].item() in found.commonest


def test_ids_and_huge_text_stay_out_of_receipts():
    assert len(statistics_of("string", [f"id-{n}" for n in range(50_000)]).dump()) < 5_000
    huge = ["x" * 2**20, "x" * 2**20, "y" * 2**20, "a", "a"]
    found = summary_of("string", huge)
    assert (found.commonest, found.commonest_error, found.distinct) == ({"a": 2}, 2, 3)


def test_only_the_chosen_rows_of_each_column_count():
    rng, types = np.random.default_rng(4), ["int64", "string", "float64"] * 13
    cells = rng.integers(0, 9, (40_000, len(types)))
    arrays = [
        pa.array(cells[:, i], mask=cells[:, i] == i % 9).cast(arrow_type(t)) for i, t in enumerate(types)
    ]
    columns = [Column(name=f"c{i}", type=type_) for i, type_ in enumerate(types)]
    chosen = rng.permutation(len(cells))[:30_000]
    found = Summaries(
        summarise(columns, from_arrow(arrays, types), chosen, "eval"), columns, ["eval"], "eval"
    )
    for i, column in enumerate(columns):
        counts = Counter(cells[chosen, i].tolist())
        assert found[column.name].missing == counts.pop(i % 9)
        assert {int(value): count for value, count in found[column.name].commonest.items()} == counts


def test_a_column_is_missing_where_it_was_absent_or_unbound():
    parts = [
        statistics_of("string", [None] * 3),
        statistics_of("int64", [1], name="y"),
        statistics_of("int64", [7]),
    ]
    found = Summaries(merge(parts), [Column(name="x", type="int64")], ["train"])["x"]
    assert (found.count, found.missing, found.mean) == (1, 4, 7)


def test_two_types_are_never_mixed():
    with pytest.raises(ProofError, match='"x" are of both int64 and string'):
        merge([statistics_of("int64", [1]), statistics_of("string", ["1"])])


def test_reading_loads_no_kernels_and_collecting_no_pandas():
    program = """
import sys, numpy as np
import shardmill.stats.gates, shardmill.stats.summary
assert "numba" not in sys.modules
from shardmill.stats.collect import Column, Rows, summarise
types = ("string", "float32")
rows = Rows(types, np.ones((2, 2), np.int64), np.ones((2, 2), bool), np.frombuffer(b"a", np.uint8))
found = summarise([Column(name=type_, type=type_) for type_ in types], rows, np.arange(2), "train")
assert found.splits["train"].columns["string"].counts == {"a": 2} and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
