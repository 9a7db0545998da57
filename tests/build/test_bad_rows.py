import gzip

import pytest

from shardmill.errors import DataError
from tests.support.datasets import convert, in_order

MESSY = b'id,v\n1,"a\nb"\n2\n3,c\n\n4,d,e\n5,"f"g\nx,h\n6,\xff\n7,i\n'
TYPED = {"columns": {"id": {"type": "int64"}}}


@pytest.mark.parametrize(("pack", "range_size"), [(bytes, 1), (bytes, 6), (bytes, 999), (gzip.compress, 999)])
def test_bad_rows_are_set_aside_with_their_place_and_good_neighbours_are_kept(tmp_path, pack, range_size):
    dataset = in_order(tmp_path, pack(MESSY), bad_rows={"max": 5}, range_size=range_size, **TYPED)
    assert dataset.column("id") == [1, 3, 7]
    assert [reject[1:] for reject in dataset.rejects()] == [
        (13, 4, "too few cells (1, not 2)", "2"),
        (20, 7, "too many cells (3, not 2)", "4,d,e"),
        (26, 8, "text after a closing quote", '5,"f"g'),
        (33, 9, 'column "id": "x" is not an int64', "x,h"),
        (37, 10, "bytes that are not utf-8", "6,\\xff"),
    ]
    source = dataset.manifest.sources[0]
    assert (source.rows, source.rejected_rows, source.records) == (3, 5, 8)


@pytest.mark.parametrize("budget", [{}, {"max": 4}, {"max_fraction": 0.6}, {"max": 9, "max_fraction": 0.1}])
def test_past_the_budget_nothing_is_published(tmp_path, budget):
    with pytest.raises(DataError, match=r"5 of .* 8 records are bad"):
        convert(tmp_path, MESSY, bad_rows=budget, **TYPED)
    assert not (tmp_path / "dataset/versions").exists()


def test_a_share_of_bad_rows_is_allowed(tmp_path):
    assert convert(tmp_path, MESSY, bad_rows={"max_fraction": 0.625}, **TYPED).manifest.rejected_rows == 5


def late_faults():
    lines = [f"{n},{'p' * 100}" for n in range(40_000)]
    lines[30_000], lines[30_500], lines[39_000], lines[25_000] = "a", "b", "c", "1,2,3"
    return "n,pad\n" + "\n".join(lines)


def test_the_message_gives_the_commonest_reason_first_with_a_true_line(tmp_path):
    with pytest.raises(DataError) as raised:
        convert(tmp_path, late_faults(), output={"shard_size": "500KB"})
    lines = str(raised.value).splitlines()
    assert "(line 30002): too few cells (1, not 2), and 2 more like it" in lines[0]
    assert "(line 25002): too many cells" in lines[2]
    assert "4 of its 40,000 records are bad, and 0 may be" in lines[-1]


def test_raising_the_budget_converts_again_only_the_units_that_gave_up(tmp_path):
    with pytest.raises(DataError):
        in_order(tmp_path, late_faults(), output={"shard_size": "500KB"})
    finished = {f"shards/{path.name}" for path in (tmp_path / "dataset/shards").iterdir()}
    dataset = in_order(
        tmp_path, tmp_path / "uploads/0000.csv", output={"shard_size": "500KB"}, bad_rows={"max": 4}
    )
    assert len(finished) > 5
    assert finished < {shard.path for shard in dataset.manifest.shards}
    assert [reject.line for reject in dataset.rejects()] == [25002, 30002, 30502, 39002]


def test_a_wrong_spec_fails_before_any_worker_starts(tmp_path):
    for budget in ({}, {"max_fraction": 0.01}):
        with pytest.raises(DataError, match="of the first"):
            convert(tmp_path, late_faults(), columns={"pad": {"type": "int64"}}, bad_rows=budget)
    assert not (tmp_path / "dataset/builds").exists()


@pytest.mark.parametrize("range_size", [100, 10**6])
@pytest.mark.parametrize(
    ("limit", "message"), [("64MiB", "a quote is never closed"), (1000, "longer than 1,000 bytes")]
)
def test_no_budget_hides_an_unclosed_quote(tmp_path, range_size, limit, message):
    text = 'a,b\n1,2\n3,"open\n' + "4,5\n" * 1000
    with pytest.raises(DataError, match=rf"byte 8 \(line 3\): .*{message}"):
        convert(
            tmp_path, text, bad_rows={"max_fraction": 1}, limits={"record_size": limit}, range_size=range_size
        )


@pytest.mark.parametrize("rest", ["3,def", "3,c\n" * 50 + '4,"q, r"\n'])
def test_a_stray_quote_cannot_take_many_good_rows_into_one_reject(tmp_path, rest):
    with pytest.raises(DataError, match=r"line 3\): a (stray )?quote"):
        convert(tmp_path, 'a,b\n1,a\n2,"abc\n' + rest, bad_rows={"max": 1})


def test_an_unclosed_quote_past_the_head_is_refused_after_reading_little_more_than_the_limit(tmp_path):
    text = "a,b\n" + f"1,{'p' * 98}\n" * 30_000 + '2,"open\n' + "3,4\n" * 200_000
    with pytest.raises(DataError, match=r"byte 3030004 \(line 30002\): a record is longer than 50,000 bytes"):
        convert(tmp_path, text, limits={"record_size": 50_000}, range_size="200KB")


def test_the_column_limit_is_adjustable(tmp_path):
    text = ",".join(f"c{n}" for n in range(5000)) + "\n" + (",".join(["1.5"] * 5000) + "\n") * 3
    with pytest.raises(DataError, match=r"5,000 columns.*limits\.columns"):
        convert(tmp_path, text, limits={"columns": 4999})
    assert convert(tmp_path, text).column("c4999") == [1.5] * 3
