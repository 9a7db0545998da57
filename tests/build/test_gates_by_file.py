"""Gates judge each upload: only the failing file waits, and an approval stays with it."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill.build import driver
from shardmill.catalog.approvals import blocked_build
from shardmill.catalog.folder import Folder
from shardmill.catalog.versions import latest
from shardmill.catalog.waiting import to_decide
from shardmill.errors import DataError, GateError, UsageError
from shardmill.maintenance.discard import discard
from shardmill.web.history import History
from shardmill.web.trends import trend
from shardmill.web.uploads import compared, newest_upload
from tests.support.commands import command
from tests.support.datasets import Converted

MAX = [{"column": "v", "max": 100}]


class Uploads:
    """A dataset of a folder's files, whose rows are given as `k,v`."""

    def __init__(self, home, gates=MAX, **settings):
        self.home, self.folder = home / "uploads", Folder(home / "dataset")
        self.home.mkdir()
        self.uri, self.spec = self.folder.uri, {"source": str(self.home), "gates": gates, **settings}

    def put(self, header="k,v", **files):
        for name, rows in files.items():
            lines = rows.split() if isinstance(rows, str) else rows
            (self.home / f"{name}.csv").write_text("\n".join([header, *lines, ""]))

    def convert(self, **options):
        return shardmill.convert(to=self.uri, spec=self.spec, **options)

    def blocked(self, **options):
        with pytest.raises(GateError) as raised:
            self.convert(**options)
        return str(raised.value).replace(f"{self.home}/", "")

    def waiting(self):
        return {" ".join(Path(file.uri).stem for file in one.files): one for one in to_decide(self.folder)}

    def approve(self, names):
        return shardmill.approve(self.uri, self.waiting()[names].build.id)

    def published(self):
        return sorted(Path(source.uri).stem for source in latest(self.folder).read_sources())

    def column(self, name):
        """Give a column's values in the order of `v`."""
        data = Converted.at(self.uri)
        return [value for _, value in sorted(zip(data.column("v"), data.column(name), strict=True))]


def test_failing_files_wait_and_are_decided_apart(tmp_path):
    data = Uploads(tmp_path)
    data.put(a="1,1", b="2,2 3,500 4,4", c="5,5", d="6,900.5")
    message = data.blocked()
    assert "b.csv, line 3: 3,500" in message
    assert not re.search(r"\b[ac]\.csv", message)
    assert (data.published(), set(data.waiting())) == (["a", "c"], {"b", "d"})
    assert latest(data.folder).columns[1].type == "int64"  # the fraction waits with its file
    assert data.convert().version == 1
    with pytest.raises(UsageError, match="decided apart"):
        blocked_build(data.folder)

    discard(data.waiting()["d"].build, by="olga")
    shardmill.gc(data.uri, keep=1, grace=0)
    shardmill.approve(data.uri)
    assert (data.column("v"), data.waiting()) == ([1, 2, 4, 5, 500], {})
    assert [Path(one.uri).stem for one in latest(data.folder).excluded] == ["d"]


def test_an_approval_with_no_id_takes_all_that_the_last_run_blocked(tmp_path):
    data = Uploads(tmp_path, unique="k")
    data.put(earlier="9,900")
    data.blocked()
    data.put(a="1,1", b="2,500", c="3,600", d="4,700")
    data.blocked()
    data.put(d="4,4")
    assert shardmill.approve(data.uri).rows == 3
    assert (data.published(), list(data.waiting())) == (["a", "b", "c"], ["earlier"])


def test_an_approved_file_widens_the_types_that_the_others_got_without_it(tmp_path):
    data = Uploads(tmp_path)
    data.put(a="1,1", b="2,900.5")
    data.blocked()
    data.approve("b")
    assert (data.column("v"), data.waiting()) == ([1, 900.5], {})


def test_the_rebuild_of_an_approval_joins_old_rows_with_their_own_table(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("k,size\n1,10\n2,20\n")
    gates = [*MAX, {"column": "*", "max_drift": 0.9}]
    data = Uploads(tmp_path, gates, lookups={"of": {"source": str(table), "key": ["k"]}})
    data.put(a="1,1", b="2,900.5")
    data.blocked()
    table.write_text("k,size\n1,11\n2,21\n")
    data.put(c="1,3")
    data.convert()
    assert (data.approve("b").operation, data.column("of_size")) == ("rebuild", [10, 11, 21])
    shardmill.gc(data.uri, keep=1, grace=0)
    shardmill.verify(data.uri, deep=True)
    data.convert(rebuild=True)
    assert data.column("of_size") == [11, 11, 21]


def test_waiting_files_can_be_approved_after_a_table_that_was_never_published_has_changed(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("k,size\n1,10\n2,20\n")
    data = Uploads(tmp_path, lookups={"of": {"source": str(table), "key": ["k"]}})
    data.put(a="1,500", b="2,600")
    data.blocked()
    table.write_text("k,size\n1,11\n2,21\n3,31\n")
    shardmill.approve(data.uri)
    assert data.column("of_size") == [10, 20]


@pytest.mark.parametrize("published", [{}, {"a": "1,1"}])
@pytest.mark.parametrize("planned_apart", [False, True])
def test_an_approval_that_is_overtaken_goes_again(tmp_path, monkeypatch, published, planned_apart):
    data, publish = Uploads(tmp_path), driver.publish

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        data.put(c="3,3")
        data.convert()
        return publish(*arguments, **options)

    data.put(**published, b="2,900.5")
    data.blocked()
    build = data.waiting()["b"].build
    build = driver.to_approve(build) if planned_apart else build  # as a DAG's first task does
    monkeypatch.setattr(driver, "publish", overtaken)
    driver.approve(build)
    assert (data.column("v"), data.waiting()) == ([1] * len(published) + [3, 900.5], {})


@pytest.mark.parametrize(("rows", "reason"), [("2,500", "line 2: 2,500"), ("2,5 3,4,5 4,4", "line 3")])
def test_a_new_dataset_whose_only_file_is_kept_out_says_why_each_time(tmp_path, rows, reason):
    data = Uploads(tmp_path)
    data.put(b=rows)
    for _ in range(2):
        with pytest.raises((DataError, GateError), match=reason):
            data.convert()


def test_an_approval_rebuilds_nothing_if_the_published_type_is_wider(tmp_path):
    data = Uploads(tmp_path)
    data.put(b="2,500")
    data.blocked()
    data.put(a="1,1.5")
    data.convert()
    assert (data.approve("b").operation, data.column("v")) == ("convert", [1.5, 500])


@pytest.mark.parametrize(
    ("gate", "uploads", "waiting"),
    [
        ({"max_row_change": 1}, {"c": "x,4 x,5 x,6 x,7"}, "c"),
        ({"max_row_change": 0.3}, {"a": ""}, "a"),
        ({"column": "k", "max_vocabulary": 4}, {"c": "p,4 q,5 r,6", "d": "x,7 s,8"}, "c"),
        ({"column": "k", "max_vocabulary": 3}, {"c": "p,4", "d": "x,5 q,6"}, "c d"),
        ({"column": "*", "max_vocabulary_growth": 9}, {"c": [f"w{n},4" for n in range(3000)]}, "c"),
    ],
)
def test_a_limit_on_growth_holds_back_only_the_files_that_break_it(tmp_path, gate, uploads, waiting):
    data = Uploads(tmp_path, [gate], columns={"k": {"vocabulary": {}}})
    data.put(a="x,1 y,2 y,2 y,2" if "a" in uploads else "x,1 y,2")
    data.convert()
    data.put(b="x,3", **uploads)
    assert "b.csv" not in data.blocked()
    assert ("b" in data.published(), list(data.waiting())) == (True, [waiting])
    if "column" in gate:
        data.approve(waiting)
        data.put(e="y,9")
        assert not data.convert().manifest.approved
        assert not data.convert(rebuild=True).manifest.approved


@pytest.mark.parametrize(
    ("cells", "line"),
    [([*[1] * 333_333, "oops", *[1] * 266_666], 333_335), ([1, "oops", 2], 3), (["oops"] * 3, 2)],
    ids=["far down", "near the top", "throughout"],
)
def test_a_word_in_a_column_with_a_range_holds_back_only_its_file(tmp_path, cells, line):
    data = Uploads(tmp_path)
    data.put(a="1,1", b=[f"{n},{cell}" for n, cell in enumerate(cells)])
    message = data.blocked()
    assert (f"b.csv, line {line}: {line - 2},oops" in message, "a.csv" in message) == (True, False)
    assert (data.column("v"), list(data.waiting())) == ([1], ["b"])


def test_an_approval_rebuilds_nothing_if_the_types_agree(tmp_path):
    columns = {"word": {"vocabulary": {}}, "x": {"impute": "mean", "standardize": True}}
    data = Uploads(tmp_path, columns=columns, vectors={"all": ["k", "word"]}, derive={"twice": "v * 2"})
    data.put("k,v,word,x", a="1,1,fine,1", b="2,500,odd,2")
    data.blocked()
    assert data.approve("b").operation == "convert"


def test_the_command_publishes_the_others_and_an_approval_converts_nothing_again(tmp_path):
    data = Uploads(tmp_path)
    data.put(a="1,1")
    data.convert()
    data.put(b="2,500", c="3,3")
    said = command("convert", data.home, "--to", data.uri, status=65)
    assert re.search(r"(?s)Published version 2.*line 2: 2,500.*shardmill approve", said)
    shards = data.folder.list("shards/")
    command("approve", data.uri)
    assert (data.published(), data.folder.list("shards/")) == (["a", "b", "c"], shards)


def test_a_waiting_file_gives_out_no_id_wins_no_duplicate_and_is_no_earlier_event(tmp_path):
    (tmp_path / "sizes.csv").write_text("k,size\n1,10\n2,20\n3,30\n")
    data = Uploads(
        tmp_path,
        [*MAX, {"max_dropped": 0.4}],
        unique="k",
        columns={"word": {"vocabulary": {}}},
        lookups={"of": {"source": str(tmp_path / "sizes.csv"), "key": ["k"]}},
        order_by="at",
        history={"before": {"by": "user", "agg": "count"}},
    )
    data.put(
        "k,v,word,user,at", a="1,5,odd,u,10 2,500,odd,u,11 4,501,odd,u,12", b="1,1,fine,u,20 3,3,fine,u,21"
    )
    data.blocked()
    assert (data.published(), list(data.waiting())) == (["b"], ["a"])
    assert [data.column(name) for name in ("v", "word", "before", "of_size")] == [
        [1, 3],
        [2, 2],
        [0, 1],
        [10, 30],
    ]
    data.approve("a")
    assert [data.column(name) for name in ("v", "word", "before")] == [
        [1, 3, 500, 501],
        [2, 2, 3, 3],
        [2, 3, 0, 1],
    ]
    shardmill.verify(data.uri, deep=True)


def test_replace_mode_is_all_or_nothing_and_names_the_file(tmp_path):
    data = Uploads(tmp_path, mode="replace")
    data.put(a="1,1", b="2,500")
    assert "a.csv" not in data.blocked()
    assert (latest(data.folder), data.waiting()["a b"].about) == (None, "b.csv")


def test_a_partition_that_is_written_again_waits_whole(tmp_path):
    data = Uploads(tmp_path, rerun="replace")
    for day in (1, 2, 3):
        (data.home / f"day={day}").mkdir()
    data.put(**{"day=1/a": "1,1", "day=1/b": "2,2", "day=3/old": "6,6"})
    data.convert()
    for path in data.home.glob("*/*.csv"):
        path.unlink()
    data.put(**{"day=1/c": "1,3", "day=1/d": "2,500", "day=2/e": "5,5", "day=3/f": "6,7"})
    assert "old.csv" not in data.blocked()
    assert data.published() == ["a", "b", "e", "f"]
    data.approve("c d")
    assert (data.published(), data.column("day")) == (["c", "d", "e", "f"], [1, 2, 3, 1])


def test_overwrites_that_lost_duplicates_to_one_file_do_not_wait_for_each_other(tmp_path):
    data = Uploads(tmp_path, unique="k")
    data.put(a="1,1", b="1,2 2,3", c="1,4 3,5")
    data.convert()
    data.put(a="5,11", b="6,500", c="7,13")
    data.blocked()
    assert (data.column("v"), list(data.waiting())) == ([1, 3, 13], ["b"])
    data.approve("b")
    data.convert()
    assert data.column("v") == [11, 13, 500]


@pytest.mark.parametrize(
    ("files", "waiting"),
    [
        ({"a": (1, 1), **{f"s{n}": (3, 0) for n in range(5)}}, []),
        ({"a": (3, 1), "big": (200, 0)}, []),
        ({"a": (2, 2), "b": (2, 1), "c": (4, 0)}, ["a b"]),
        ({"a": (30, 20), "big": (2000, 0)}, ["a"]),
        ({"a": (100, 11), "big": (2000, 0)}, ["a"]),
    ],
)
def test_small_files_are_judged_together_on_a_share_unless_they_are_plainly_over(tmp_path, files, waiting):
    data = Uploads(tmp_path, [{"column": "v", "max_missing": 0.1}], columns={"v": {"type": "int64"}})
    data.put(
        **{k: [f"{k},{'' if n < gaps else n}" for n in range(rows)] for k, (rows, gaps) in files.items()}
    )
    assert "line 2: a," in data.blocked() if waiting else data.convert()
    assert list(data.waiting()) == waiting
    assert not data.convert(rebuild=True).manifest.approved


@pytest.mark.parametrize(
    ("gate", "settings", "line"),
    [
        ({"column": "k", "allowed": [1, 2]}, {}, "line 3: 7,8"),
        ({"max_dropped": 0}, {"where": "k < 7"}, "line 3: 7,8"),
        ({"unique": "k"}, {}, "line 4: 2,9"),
        ({"max_unmatched": 0}, {"lookups": {"of": {"source": "table.csv", "key": ["k"]}}}, "line 3: 7,8"),
    ],
)
def test_each_kind_of_gate_shows_a_line(tmp_path, monkeypatch, gate, settings, line):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text("k,size\n1,1\n2,2\n")
    data = Uploads(tmp_path, [gate], **settings)
    data.put(a="1,1", b="2,2 7,8 2,9")
    assert line in data.blocked()
    assert data.convert().manifest.rows == 1
    if "lookups" in settings:
        (tmp_path / "table.csv").write_text("k,size\n1,1\n2,2\n7,7\n")
        assert (data.convert().manifest.rows, data.waiting()) == (4, {})


def test_the_line_is_found_in_a_later_range_and_in_parquet(tmp_path):
    data = Uploads(tmp_path)
    values = [500 if n == 700 else 1 for n in range(1000)]
    data.put(a=[f"{n},{v}" for n, v in enumerate(values)])
    pq.write_table(pa.table({"k": range(1000), "v": values}), data.home / "b.parquet", row_group_size=300)
    message = data.blocked(range_size=500)
    assert ("line 702: 700,500" in message, "b.parquet, row 701: " in message) == (True, True)


@pytest.mark.parametrize("format_version", [2, 3])
def test_an_approval_stays_with_its_file_and_covers_no_other(tmp_path, format_version):
    data = Uploads(tmp_path)
    data.put(a="1,1", b="2,500")
    data.blocked()
    data.approve("b")
    if format_version == 2:
        for path in (Path(data.uri, "versions/000002.json"), Path(data.uri, "latest.json")):
            stored = json.loads(path.read_text())
            del stored["approvals"], stored["checksum"]
            path.write_text(json.dumps(stored | {"format_version": 2}))
    data.convert(rebuild=True)
    shardmill.rollback(data.uri, 1)
    data.convert(retake=True)
    Path(data.uri, latest(data.folder).shards[-1].path).unlink()
    shardmill.repair(data.uri)
    shardmill.gc(data.uri, keep=1, grace=0)

    data.put(c="3,3", d="4,600")
    assert "b.csv" not in data.blocked(rebuild=True)
    assert (data.published(), latest(data.folder).operation) == (["a", "b", "c"], "rebuild")
    data.put(b="2,501")
    data.blocked()
    assert set(data.waiting()) == {"b", "d"}


def test_a_rebuild_that_fails_names_the_file_and_discarding_it_excludes_no_good_upload(tmp_path):
    data = Uploads(tmp_path)
    data.put(a="1,1", b="2,90")
    data.convert()
    data.put(c="3,3")
    data.spec["gates"] = [{"column": "v", "max": 50}]
    assert re.findall(r"\w\.csv", data.blocked(rebuild=True)) == ["b.csv"] * 3
    [waiting] = data.waiting().values()
    assert waiting.about == "a rebuild, for b.csv"
    assert discard(waiting.build, by="olga").excluded == ()
    data.convert()
    data.blocked(rebuild=True)
    shardmill.approve(data.uri)
    assert data.convert(rebuild=True).manifest.rows == 3


def test_a_rebuild_that_holds_an_upload_back_keeps_a_file_that_was_published_meanwhile(tmp_path, monkeypatch):
    data, without = Uploads(tmp_path), driver.without

    def overtaken(*arguments):
        monkeypatch.undo()
        data.put(c="3,3")
        data.convert()
        return without(*arguments)

    data.put(a="1,1")
    data.convert()
    data.put(b="2,500")
    monkeypatch.setattr(driver, "without", overtaken)
    data.blocked(rebuild=True)
    assert (data.published(), latest(data.folder).operation) == (["a", "c"], "rebuild")


def test_only_a_version_that_changes_what_a_model_gets_is_news(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("k,size\n1,1\n2,2\n")
    data = Uploads(tmp_path, [], unique="k", lookups={"of": {"source": str(table), "key": ["k"]}})

    def is_news(**options):
        return not data.convert(**options).manifest.changes_no_row

    for files, news in [
        ({"a": "1,1"}, True),
        ({"header": "k,v", "empty": ""}, False),
        ({"a": "1,1"}, False),
        ({"a": "1,2"}, True),
        ({"duplicate": "1,7"}, False),
    ]:
        data.put(**files)
        assert is_news() == news, files
    assert not is_news(rebuild=True)
    table.write_text("k,size\n1,5\n2,2\n")
    assert (is_news(), is_news(rebuild=True)) == (False, True)
    data.spec["columns"] = {"v": {"default": 3}}
    assert is_news()
    shardmill.rollback(data.uri, 1)
    assert not latest(data.folder).changes_no_row


def test_the_gate_and_the_page_find_one_drifted_file_and_the_next_upload_is_not_marked(tmp_path):
    data, rng = Uploads(tmp_path, [{"column": "*", "max_drift": 0.1}]), np.random.default_rng(0)
    numbers = iter(range(10**6))

    def rows(factor=1):
        return [f"{next(numbers)},{factor * v * (v > 9):.2f}" for v in rng.uniform(0, 10, 500)]

    data.put(a=rows())
    data.convert()
    data.put(b=rows(), c=rows(100), d=rows())
    assert re.search(r'"v".*scale of the values other than 0.*\n  c\.csv.*,9\d\d\.', data.blocked())
    assert data.published() == ["a", "b", "d"]
    discard(data.waiting()["c"].build, by="olga")
    data.spec["gates"] = []
    data.put(e=rows(), f=rows(100), g=rows())
    manifest = data.convert().manifest
    [change] = compared(data.folder, newest_upload(History(data.folder, manifest), manifest)).notable
    assert (change.name, [Path(uri).stem for uri in change.files]) == ("v", ["f"])

    data.put(h=[row if n % 2 else row.partition(",")[0] + "," for n, row in enumerate(rows())])
    data.convert()
    points = trend(data.folder)
    assert [point.version for point in points if point.worst and point.worst.distance > 0.1] == [4]


@pytest.mark.parametrize("action", ["block", "warn"])
def test_small_files_that_drift_a_little_alone_and_not_together_are_not_blamed(tmp_path, action):
    data = Uploads(tmp_path, [{"column": "k", "max_drift": 0.1, "action": action}])
    data.put(old=["a,1", "b,1"] * 500)
    data.convert()
    data.put(a=["a,1"] * 80 + ["b,1"] * 10, b=["a,1"] * 10 + ["b,1"] * 80, c=["A,1", "B,1"] * 45)
    if action == "warn":
        message = " ".join(one.message for one in data.convert().manifest.gates if not one.passed)
    else:
        message = data.blocked()
    assert set(re.findall(r"\w+\.csv", message)) == {"c.csv"}


def test_a_column_that_is_nearly_blank_fails_drift_with_a_line_that_lacks_it(tmp_path):
    data = Uploads(tmp_path, [{"column": "*", "max_drift": 0.1}])
    data.put(old=["a,1"] * 200)
    data.convert()
    data.put(new=["a,1"] * 10 + ["a,"] * 190)
    assert "new.csv, line 12: a,\n" in data.blocked()
