"""Statistics and layers can be taken over just the sources and splits that a reader is given."""

import json
from collections import Counter

import numpy as np
import pytest

import shardmill
from shardmill.errors import UsageError
from tests.support.commands import command
from tests.support.datasets import convert, upload

FOLDS = {"splits": {"train": ["a"], "fold1": ["b"], "eval": ["c"]}, "split_by": "part"}


def day(number, count):
    """Rows of (part, x, city), whose x and cities tell the day and the part."""
    return [
        ("abc"[n % 3], number * 100 + n % 3 * 10 + n % 7, f"{'abc'[n % 3]}{number}") for n in range(count)
    ]


def add(tmp_path, name, rows, **settings):
    text = "part,x,city\n" + "".join(f"{part},{x},{city}\n" for part, x, city in rows)
    return convert(tmp_path, upload(tmp_path, text, name), **FOLDS | settings).uri


def check(statistics, rows):
    values = np.array([x for _, x, _ in rows])
    x = statistics["x"]
    assert (statistics.rows, x.min, x.max) == (len(rows), values.min(), values.max())
    assert (x.mean, x.std) == pytest.approx((values.mean(), values.std()))
    assert statistics["city"].commonest == Counter(city for *_, city in rows)


@pytest.mark.parametrize(
    ("place", "layout"), [("bucket", "rows"), ("folder", "blocks"), ("folder", "csv")], indirect=["place"]
)
def test_the_last_day_is_eval_as_days_arrive_and_after_compaction(tmp_path, place, layout):
    days = [day(0, 40_000), day(1, 30), day(2, 50)]
    for number, rows in enumerate(days):
        add(tmp_path, f"{number}.csv", rows, destination=place, output={"layout": layout})
    with_own_file = [bool(source.statistics) for source in shardmill.load(place).manifest.sources]
    assert with_own_file == [layout != "blocks", False, False]  # packed, even the first day is small
    assert shardmill.compact(place)

    for version, arrived in ((2, 2), (3, 3), (4, 3)):
        data = shardmill.load(place, version)
        earlier = [row for rows in days[: arrived - 1] for row in rows]
        check(data.statistics_of(sources=data.sources[:-1]), earlier)
        check(data.statistics_of(["train", "fold1"], data.sources[:-1]), [r for r in earlier if r[0] != "c"])
        check(data.statistics_of("eval", data.sources[-1]), [r for r in days[arrived - 1] if r[0] == "c"])
    check(data.statistics_of(["eval", "train"]), [row for rows in days for row in rows if row[0] != "b"])
    with pytest.raises(UsageError, match="no split"):
        data.statistics_of("train", data.sources[:-1]).split("eval")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The first name is also a glob for the last, and the second file was overwritten at the end."""
    folder = tmp_path_factory.mktemp("days")
    for name, rows in (
        ("[2].csv", day(0, 60)),
        ("1.csv", day(9, 9)),
        ("2.csv", day(2, 30)),
        ("1.csv", day(1, 45)),
    ):
        uri = add(folder, name, rows, sample=0.5)
    return shardmill.load(uri)


def test_layers_see_what_the_reader_gives(data):
    chosen = {"split": ["train", "fold1"], "sources": data.sources[:-1]}
    rows = [row for row in day(0, 60) + day(1, 45) if row[0] != "c"]
    (batch,) = data.batches(**chosen)

    assert sorted(batch["x"]) == sorted(x for _, x, _ in rows)
    scaled = data.normalization("x", **chosen)(batch["x"]).numpy()
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=1e-5)
    assert set(data.string_lookup("city", **chosen).get_vocabulary()) == {"[UNK]", "a0", "b0", "a1", "b1"}


@pytest.mark.parametrize("split", ["sample", "sample:train"])
def test_a_sample_is_described_by_its_own_rows(data, split):
    (batch,) = data.batches(split, sources=data.sources[1:])
    rows = [(None, x, city.decode()) for x, city in zip(batch["x"], batch["city"], strict=True)]

    check(data.statistics_of(split, data.sources[1:]), rows)


def test_the_command_takes_sources_and_several_splits(data):
    def figures(*options):
        document = json.loads(command("stats", data.uri, "--json", *options))
        return document["rows"], document["columns"]["x"]["max"], [uri[-5:] for uri in document["sources"]]

    assert figures("--skip-newest", 1, "--split", "train,fold1") == (70, 116, ["].csv", "1.csv"])
    assert figures("--source", "1.csv", "--source", "2.*") == (75, 226, ["1.csv", "2.csv"])
    printed = command("stats", data.uri, "--source", "1.csv", "--source", "7.csv", "--split", "eval")
    assert "15 rows in the split eval from 1 of its sources" in printed
    assert "Warning: No source of version 4 matches '7.csv'" in printed
    assert "leaves no source" in command("stats", data.uri, "--skip-newest", 3, status=2)
