"""Results of expressions stay within a worker's memory, or are refused by a stated limit."""

import io
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.errors import DataError
from tests.support.datasets import convert, in_order, upload

ONE_HOT = "list_transform(range(1000), lambda i: (i = n)::INTEGER)"


@pytest.mark.parametrize(
    ("sql", "small"),
    [
        ("range(n)", [0, 1, 2]),
        ("TRY(range(1, n))", [1, 2]),
        ("generate_series(n, 0, -2)", [3, 1]),
        ("len(range(DATE '2020-01-01', DATE '2020-01-01' + to_seconds(n), INTERVAL 1 SECOND))", 3),
        ("repeat('ab', n)", "ababab"),
        ("repeat([7], n)", [7, 7, 7]),
        ("lpad('x', n::INTEGER, '0')", "00x"),
        ("rpad('x', n::INTEGER, '0')", "x00"),
        ("list_resize([1], n, 0)", [1, 0, 0]),
        ("bitstring('1', n::INTEGER)::VARCHAR", "001"),
        ("printf('%d%%%0*d', 2000000000, n::INTEGER, 7)", "2000000000%007"),
        ("printf('%0' || n || 'd', 2000000000)", "2000000000"),
        ("format('{}{:0{}d}', 2000000000, 7, n)", "2000000000007"),
        ("replace(repeat('a', least(n, 9999)), 'a', repeat('b', least(n, 9999)))", "b" * 9),
        ("regexp_replace(repeat('a', least(n, 9999)), '.', repeat('b', least(n, 9999)), 'g')", "b" * 9),
        ("regexp_replace(repeat('(', least(n, 9999)), '(', repeat('b', least(n, 9999)), 'gl')", "b" * 9),
        ("regexp_replace(repeat('a', least(n, 9999)), 'A', repeat('b', least(n, 9999)), 'gi')", "b" * 9),
        ("repeat('ab'::BLOB, n)::VARCHAR", "ababab"),
        ("flatten([range(least(n, 9999)) for i in range(least(n, 9999))])", [0, 1, 2] * 3),
    ],
)
def test_one_huge_cell_refuses_its_file_and_the_advice_works(tmp_path, sql, small):
    text, spec = "n\n3\n2000000000\n3\n", {"derive": {"made": sql}}
    with pytest.raises(DataError, match=r'the row "2000000000" needs more than 16 MiB.*with where'):
        convert(tmp_path, text, bad_rows={"max": 9}, **spec)
    dataset = convert(tmp_path / "mended", text, where="n < 100", **spec)
    assert dataset.column("made") == [small] * 2
    with pytest.raises(DataError, match=r"The call needs more than 256 MiB"):
        shardmill.load(dataset.uri).parse_records([{"n": 2_000_000_000}] * 4)


def test_all_pairs_of_a_long_list_are_refused(tmp_path):
    spec = {
        "columns": {"tags": {"separator": "|"}},
        "derive": {"pairs": "flatten([[a || b for b in tags] for a in tags])"},
    }
    assert convert(tmp_path, "n,tags\n1,a|b\n", **spec).column("pairs") == [["aa", "ab", "ba", "bb"]]
    with pytest.raises(DataError, match="needs more than 16 MiB"):
        convert(tmp_path, f"n,tags\n1,{'a|' * 50_000}b\n", **spec)


def test_a_cell_that_was_bad_before_the_expressions_keeps_its_reason(tmp_path):
    text, rules = (
        "n,m\n" + "1,1\n" * 100 + "x,1\n1,\n",
        {"n": {"type": "int64"}, "m": {"if_missing": "reject"}},
    )
    dataset = convert(tmp_path, text, derive={"all": "range(n)"}, columns=rules, bad_rows={"max": 2})
    assert [(reject.line, reject.reason) for reject in dataset.rejects()] == [
        (102, 'column "n": "x" is not an int64'),
        (103, 'column "m": its value is missing'),
    ]


def test_only_what_is_evaluated_counts(tmp_path):
    derive = {"bounded": "range(least(n, 2))", "chosen": "CASE WHEN n < 9 THEN range(n) END"}
    assert in_order(tmp_path, "n\n1\n2000000000\n", derive=derive).rows() == [
        {"n": 1, "bounded": [0], "chosen": [0]},
        {"n": 2_000_000_000, "bounded": [0, 1], "chosen": None},
    ]
    with pytest.raises(DataError, match="needs more than 16 MiB"):
        convert(tmp_path / "constant", "n\n1\n", derive={"all": "range(4000000000)"})


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_rows_keep_their_values_and_places_when_they_go_in_pieces(tmp_path, form):
    """Small results come first, so that a piece which is too large has to be done again."""
    sizes = [n % 5 if n < 600 else 100_000 + n for n in range(700)]
    sizes[650] = -1
    lines = {"csv": [f"{n}\n" for n in sizes], "jsonl": [f'{{"n": {n}}}\n' for n in sizes]}.get(form)
    pq.write_table(pa.table({"n": sizes}), file := io.BytesIO())
    content = "n\n" * (form == "csv") + "".join(lines) if lines else file.getvalue()
    derive = {"total": "list_sum(range(n + 1))", "unsigned": "n::UBIGINT"}
    dataset = in_order(tmp_path, content, derive=derive, lineage=True, bad_rows={"max": 1})
    offsets = [2 * (form == "csv") + len("".join(lines[:at])) if lines else at for at in range(700)]
    assert [(row["total"], row["_offset"]) for row in dataset.rows()] == [
        (n * (n + 1) // 2, offset) for n, offset in zip(sizes, offsets, strict=True) if n >= 0
    ]
    [reject] = dataset.rejects()
    assert (reject.offset, "n = -1" in reject.reason) == (offsets[650], True)


def test_a_one_hot_column_takes_little_memory_besides_its_shards(tmp_path):
    source = upload(tmp_path, "n\n" + "".join(f"{n % 1000}\n" for n in range(60_000)))
    spec = {"derive": {"hot": ONE_HOT}, "output": {"shard_size": "8MiB"}, "statistics": False}
    convert(tmp_path / "compiled", "n\n1\n", **spec)
    program = f"""
import re, shardmill
assert shardmill.convert({str(source)!r}, {str(tmp_path / "hot")!r}, {spec!r}, workers=1).rows == 60_000
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert int(done.stdout) < 480_000  # kB, which the results alone would fill
