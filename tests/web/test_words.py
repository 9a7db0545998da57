"""The page says what happened in the words of the spec and the uploads."""

import gzip
import re
from html import unescape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.build.workers.local import run_locally
from shardmill.catalog.folder import Folder
from shardmill.schema.specs import parse_spec
from shardmill.storage.local import LocalStore
from shardmill.web.ids import id_label
from shardmill.web.render import render_report
from shardmill.web.status import current_builds
from tests.stats.uploads import Uploads
from tests.support.datasets import convert
from tests.web.datasets import MARKUP, orders


def sections(uri):
    """Each part's text by its id, with a bar between cells."""
    html = render_report(Folder(uri), None)
    assert MARKUP not in html
    found = re.findall(r'<(section|dl) id="(\w+)"(.*?)</\1>', html, re.DOTALL)
    texts = {
        name: re.sub(r"<.*?>", "", re.sub(r"</t[dh]>|</dt>|<small>", " | ", part)) for _, name, part in found
    }
    return {name: " ".join(unescape(text).split()) for name, text in texts.items()}


def test_ids_lookups_history_and_dropped_rows(tmp_path):
    shown = sections(orders(tmp_path).uri)
    expected = {
        "facts": ["Records read | 23", "Rejected | 1", "Dropped | 3", "= Rows | 19"],
        "changes": ["Version 3 added 6 rows from day2.csv, and converted 6 rows from day3.csv again."],
        "columns": [
            f"buyer | vocabulary ids | {MARKUP} · id 3",
            "unknown · id 1",
            "shop | hashed into 1,000 ids | hash ",
        ],
        "sample": [f"{MARKUP} · id 3 | ann · id 2 | hash "],
        "builds": ["Ended | day2.csv | It changes published rows, so it was planned again"],
        "vocabularies": ["people | for buyer, seller | 2 |"],
        "lookups": ["finds each row's shop in shops.csv, which has 3 rows, and takes city", '2 of 7 | "s2"'],
        "history": [
            "The sum of price values in earlier rows | buyer | 36 hours",
            "Version 3 The history of 6 published rows changed",
        ],
        "versions": ["added day2.csv; changed published rows of day3.csv; changed the lookup table shop"],
        "dropped": [
            "price < 100 is not true | day3.csv, line 2 2,2026-03-03T09:00:00,ann,ann,s0,250 |",
            "no value in price | day3.csv, line 3 3,2026-03-03T09:00:00,ann,ann,s0, |",
            "the same id | day3.csv, line 5 10,2026-03-03T09:00:00,bob,ann,s0,7.5 |",
        ],
    }
    for part, texts in expected.items():
        for text in texts:
            assert text in shown[part]
    assert re.findall(r"(day\d).csv \| (This|An earlier) table", shown["lookups"]) == [
        ("day2", "This"),
        ("day3", "An earlier"),
        ("day1", "An earlier"),
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl", "a.parquet"])
def test_a_dropped_row_is_shown_from_its_upload_and_is_not_in_the_dataset(tmp_path, name):
    rows = [{"n": n, "who": "secret" if n == 150 else "x"} for n in range(200)]
    text = "n,who\n" + "".join("{n},{who}\n".format(**row) for row in rows)
    path = tmp_path / name
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=64)
    elif name.endswith("jsonl"):
        path.write_text("".join(f"{row}\n".replace("'", '"') for row in rows))
    else:
        path.write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    uri = convert(tmp_path, path, where="n < 150", range_size=256, output={"layout": "csv"}).uri
    place = {"a.jsonl": 'line 151 {"n": 150', "a.parquet": 'row 151 {"n": 150'}.get(
        name, "line 152 150,secret"
    )
    assert f"{name}, {place}" in sections(uri)["dropped"]
    kept = ["versions/000001.json", *(file.path for file in shardmill.load(uri).manifest.files())]
    assert not any(b"secret" in (tmp_path / "dataset" / file).read_bytes() for file in kept)
    path.unlink()
    assert re.search(rf"{name}, (byte|row) [\d,]+ \|", sections(uri)["dropped"])


def test_a_value_costs_a_few_small_reads_of_a_large_vocabulary(tmp_path, monkeypatch):
    words = [f"{n:060d}é" for n in range(30_000)]
    made = convert(
        tmp_path,
        "n,word\n" + "".join(f"1,{word[-59:]}\n" for word in words),
        columns={"word": {"vocabulary": True}},
    )
    values, sizes, read = shardmill.load(made.uri).vocabulary("word"), [], LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda *given: sizes.append(len(data := read(*given))) or data)
    for id_ in (2, 8191, 30_001):
        assert (
            id_label(made.folder, made.manifest, made.manifest.columns[1], id_) == f"{values[id_]} · id {id_}"
        )
    assert 0 < sum(sizes) < made.manifest.vocabularies["word"].values.bytes / 3


def test_what_was_added_last_is_true_after_every_kind_of_version(tmp_path):
    uploads, settings = Uploads(tmp_path), {"columns": {"word": {"vocabulary": True}}}

    def said(added, sentence):
        shown = sections(uploads.uri)
        assert f"| {added} |" in shown["vocabularies"]
        assert sentence in shown["changes"]

    for name, words in {"a": "ab", "b": "cde", "c": "f"}.items():
        uploads.convert({name: {"n": [1] * len(words), "word": list(words)}}, **settings)
    shardmill.remove(uploads.uri, [str(uploads.folder / "b.csv")])
    said("1 in version 3", "Version 3 added 1 row from c.csv.")
    shardmill.rollback(uploads.uri, 2)
    said("3 in version 2", "Version 2 added 3 rows from b.csv.")
    uploads.convert({"b": {"n": [2, 2], "word": ["a", "g"]}}, **settings)
    said("1 in version 6", "Version 6 replaced 3 rows from b.csv with 2.")
    convert(tmp_path, uploads.folder / "a.csv", request={"rebuild": True}, **settings)
    said("0 in version 7", "Version 7 converted 4 rows from a.csv, b.csv again.")


def test_a_file_that_changed_a_column_is_named_though_another_changed_it_more(tmp_path):
    uploads, usual = Uploads(tmp_path), [n % 100 for n in range(500)]
    uploads.convert({"a": {"v": usual}})
    shifts = {"less": 40, "most": 1000, "fine": 0}
    uploads.convert({name: {"v": [v + shift for v in reversed(usual)]} for name, shift in shifts.items()})
    assert "v in most.csv, and also in less.csv |" in sections(uploads.uri)["changes"]


def test_counts_of_rejects_add_up(tmp_path):
    columns = {name: {"type": "int64"} for name in "abcdefg"}
    lines = [",".join("x" if n == bad else "1" for n in range(7)) for bad in range(8)]
    made = convert(tmp_path, "\n".join([",".join(columns), *lines, ""]), columns=columns, bad_rows={"max": 9})
    assert "2 for 2 other reasons" in sections(made.uri)["rejects"]


def test_progress_counts_steps_and_never_goes_back(tmp_path):
    (source,) = Uploads(tmp_path).write({"a": "n,word\n1,a\n1,b\n2,c\n"})
    settings = {"unique": ["n"], "columns": {"word": {"vocabulary": True}}}
    seen = []

    def watched(build, name):
        run_locally(build, name)
        seen.append(current_builds(build.folder)[0].pace)

    driver.run(
        parse_spec({"destination": str(tmp_path / "dataset"), **settings}),
        Request(named=(str(source),)),
        watched,
    )
    assert [pace.share for pace in seen] == sorted(pace.share for pace in seen)
    assert list(dict.fromkeys((pace.step, pace.steps, pace.doing) for pace in seen)) == [
        (2, 6, "Finding duplicates"),
        (3, 6, "Adding up counts"),
        (4, 6, "Giving out ids"),
        (5, 6, "Encoding"),
        (6, 6, "Checking and publishing"),
    ]
