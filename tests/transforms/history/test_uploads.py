"""`history` as a dataset changes: each version is one whole build, and costs only what it must."""

import os
import re
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import shardmill
from shardmill.build import driver
from shardmill.build.sense import Request
from shardmill.build.workers.local import run_locally
from shardmill.catalog import history, versions
from shardmill.catalog.builds import open_builds
from shardmill.catalog.damage import indexed_files
from shardmill.catalog.folder import Folder
from shardmill.errors import DataError, FormatError, GateError, SpecError
from shardmill.maintenance.compact import compact
from shardmill.maintenance.gc import collect
from shardmill.maintenance.problems import problems
from shardmill.maintenance.remove import remove
from shardmill.maintenance.repair import repair
from shardmill.maintenance.verify import verify
from shardmill.schema.specs import parse_spec
from shardmill.transforms.history import reducer
from tests.support.commands import command
from tests.support.datasets import Converted, convert, upload
from tests.support.faults import crashing
from tests.support.history import DECLARED, events, expected, stored, text

ORDER = ("at", "seq")
WINDOWS = {
    "spend": {"by": ["user"], "agg": "sum", "of": "amount", "over": 7},
    "risk": {"by": ["shop"], "agg": "mean", "of": "n", "over": 8, "delay": 4},
}
TAILS = {
    "seen": {"by": ["user"], "agg": "list", "of": "item", "last": 2},
    "total": {"by": ["shop"], "agg": "sum", "of": "n", "last": 3, "delay": 12},
}
NAMES = st.sampled_from(["a.csv", "b.csv", "c.csv", "d.csv", "e.csv"])


def spec_with(rules, **more):
    return {"order_by": ORDER, "history": rules, "columns": DECLARED, "csv": {"header": True}, **more}


def day(number, rows=12, seed=None):
    return events(number if seed is None else seed, rows, 10 * number, 10 * number + 9, gaps=0)


def days(tmp_path, numbers, rules=WINDOWS, **more):
    paths = [upload(tmp_path, text(day(number)), f"{number}.csv") for number in numbers]
    return convert(tmp_path, paths, **spec_with(rules, **more))


def whole(numbers, rules=WINDOWS):
    return expected([row for number in numbers for row in day(number)], ORDER, rules)


def converted_in(manifest):
    return sorted(Path(one.uri).name for one in manifest.read_sources() if one.added_in == manifest.version)


class Life(RuleBasedStateMachine):
    """The model holds each version's files, in the order in which they arrived."""

    def __init__(self, rules, unique):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.root, self.rules, self.unique = Path(self.scratch.name).resolve(), rules, unique
        self.folder, self.seeds, self.now = Folder(self.root / "dataset"), count(1), 0
        self.versions, self.files, self.checked = {}, {}, 0
        more = {"unique": ["at", "seq", "user"]} if unique else {}
        self.spec = parse_spec(spec_with(rules, destination=self.folder.uri, **more))

    def teardown(self):
        self.scratch.cleanup()

    @property
    def current(self):
        return self.versions[max(self.versions)] if self.versions else {}

    def rows(self, files):
        rows, keys = [], set()
        for row in (row for own in files.values() for row in own):
            key = row["at"], row["seq"], row["user"]
            if not self.unique or None in key or key not in keys:
                rows.append(row)
            keys.add(key)
        return rows

    def results(self, files):
        return expected(self.rows(files), ORDER, self.rules)

    def write(self, name, lateness):
        seed, self.now = next(self.seeds), self.now + 8
        self.files[name] = events(seed, 8, self.now - lateness, self.now - lateness + 7)
        os.utime(path := upload(self.root, text(self.files[name]), name), (0, seed))
        return Request(named=(str(path),))

    def arrived(self, name):
        return {other: rows for other, rows in self.current.items() if other != name} | {
            name: self.files[name]
        }

    def change(self, files, act):
        """Make a change. It must convert the files whose rows change, or be refused if one is gone."""
        before, old, new = self.current, self.results(self.current), self.results(files)
        changing = {
            name: sum(old.get(row["id"]) != new.get(row["id"]) for row in rows)
            for name, rows in before.items()
            if files.get(name) is rows
        }
        affected = {name for name, rows in changing.items() if rows}
        try:
            act()
        except DataError as error:
            lost = [name for name in changing if self.files.get(name) is not before[name]]
            if not any(name in str(error) for name in lost if self.unique or name in affected):
                raise
            return
        manifest = versions.resolve(self.folder)
        self.versions[manifest.version] = files
        if not self.unique:
            assert converted_in(manifest) == sorted(affected | (files.keys() - changing.keys()))
            said = re.findall(r"history of (\d+) published row", " ".join(manifest.notes))
            assert said == [str(sum(changing.values()))] * bool(affected)

    @initialize()
    def first_version(self):
        self.upload_or_overwrite("a.csv", 0)

    @rule(name=NAMES, lateness=st.sampled_from([0, 0, 0, 1, 10, 25]))
    def upload_or_overwrite(self, name, lateness):
        request = self.write(name, lateness)
        self.change(self.arrived(name), lambda: driver.run(self.spec, request).check())

    @rule(lateness=st.sampled_from([0, 0, 12]))
    def upload_another(self, lateness):
        self.upload_or_overwrite(f"{self.now}.csv", lateness)

    @rule(name=NAMES, lateness=st.sampled_from([0, 15]), moment=st.integers(0, 170))
    def crash_and_go_on(self, name, lateness, moment):
        request = self.write(name, lateness)

        def act():
            with crashing(self.folder.uri, moment):
                driver.run(self.spec, request)
            driver.run(self.spec, request).check()

        self.change(self.arrived(name), act)

    @precondition(lambda self: all(self.files.get(name) is rows for name, rows in self.current.items()))
    @rule(lateness=st.sampled_from([0, 15]), stage=st.sampled_from(["convert", "history", "encode"]))
    def race(self, lateness, stage):
        name = f"slow {self.now}.csv"
        request, waiting = self.write(name, lateness), [stage]

        def run_round(build, round_name):
            run_locally(build, round_name)
            if round_name in waiting:
                waiting.clear()
                self.upload_another(12)

        driver.run(self.spec, request, run_round).check()
        self.versions[versions.resolve(self.folder).version] = self.arrived(name)

    @precondition(lambda self: self.current)
    @rule(data=st.data())
    def remove(self, data):
        name = data.draw(st.sampled_from(sorted(self.current)))
        files = {other: rows for other, rows in self.current.items() if other != name}
        self.change(files, lambda: remove(self.folder, [str(self.root / "uploads" / name)]))

    @rule(data=st.data())
    def roll_back(self, data):
        target = data.draw(st.sampled_from(sorted(self.versions)))
        history.rollback(self.folder, target)
        self.versions[versions.resolve(self.folder).version] = self.versions[target]

    @rule()
    def compact_and_gc(self):
        compact(self.folder)
        collect(self.folder, keep=1, grace=0)
        self.versions = {verify(self.folder).version: self.current}

    @invariant()
    def the_newest_version_is_one_whole_build(self):
        if self.versions and self.checked != max(self.versions):
            self.checked = versions.resolve(self.folder).version
            assert self.checked == max(self.versions)
            assert stored(self.folder.uri, self.rules) == self.results(self.current)


@pytest.mark.usefixtures("tiny_pages")
@pytest.mark.parametrize(("rules", "unique"), [(WINDOWS, False), (WINDOWS | TAILS, False), (TAILS, True)])
def test_the_dataset_agrees_with_the_model(rules, unique):
    examples = int(os.environ.get("SHARDMILL_TEST_HISTORIES", 4))
    chosen = settings(max_examples=examples, stateful_step_count=12, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Life(rules, unique), settings=chosen)


@pytest.fixture
def read(monkeypatch):
    """How many events each read of a file gave."""
    read, original = [], reducer.read_events

    def counting(*arguments):
        read.append(len((batch := original(*arguments)).events))
        return batch

    monkeypatch.setattr(reducer, "read_events", counting)
    return read


@pytest.mark.parametrize(("rules", "most"), [(WINDOWS, 24 + 36), (TAILS, 120)])
def test_an_upload_in_order_reads_what_it_reaches_and_rewrites_nothing(tmp_path, read, rules, most):
    before = days(tmp_path, range(8), rules).manifest
    for number in range(8, 14):
        read.clear()
        (tmp_path / "uploads" / f"{number - 1}.csv").unlink()
        dataset = days(tmp_path, [number], rules)
        assert 24 < sum(read) <= most
    assert dataset.manifest.shards[:8] == before.shards
    assert stored(dataset.uri, rules) == whole(range(14), rules)
    assert not list((tmp_path / "dataset" / "events").glob("*.results"))


def test_uploads_that_each_overlap_the_last_do_not_read_ever_more(tmp_path, read):
    rules, rows = {"seen": TAILS["seen"]}, []
    for number in range(10):
        read.clear()
        own = events(number, 30, 10 * number, 10 * number + 14, gaps=0)
        rows += own
        dataset = convert(tmp_path, text(own), **spec_with(rules))
        assert len(converted_in(dataset.manifest)) == 1 + bool(number)
        assert sum(read) < 10 * 30
    assert stored(dataset.uri, rules) == expected(rows, ORDER, rules)


def test_small_uploads_after_a_large_one_do_not_open_ever_more_files(tmp_path, read):
    settings = {"order_by": "at", "history": {"before": {"by": "user", "agg": "last", "of": "at"}}}
    convert(tmp_path, "at,user\n" + "".join(f"0,{user}\n" for user in range(9000)), **settings)
    for at in range(1, 10):
        read.clear()
        dataset = convert(tmp_path, f"at,user\n{at},7\n", **settings)
        assert len(read) <= 5
    assert shardmill.load(dataset.uri).to_arrow()["before"].to_pylist()[-9:] == list(range(9))


def test_compact_and_gc_leave_only_the_events_in_use_and_a_few_tails(tmp_path):
    for number in range(1, 13):
        dataset = days(tmp_path, [number], TAILS)
    remove(dataset.folder, [str(tmp_path / "uploads" / "12.csv")])
    assert sum(bool(one.events.tail) for one in Converted.at(dataset.uri).manifest.read_sources()) > 4
    compact(dataset.folder)
    collect(dataset.folder, keep=1, grace=0)
    indexes = [path.read_text() for path in (tmp_path / "dataset" / "events").glob("*.json")]
    assert (len(indexes), sum("covers" in index for index in indexes)) == (11 + 4, 4)
    assert len(list((tmp_path / "dataset" / "events").glob("*.events"))) == len(TAILS) * (11 + 4)
    assert stored(days(tmp_path, [0, 13], TAILS).uri, TAILS) == whole([*range(12), 13], TAILS)


def test_a_refused_change_does_not_hold_up_an_overwrite_that_changes_no_other_file(tmp_path):
    dataset = days(tmp_path, range(3))
    (tmp_path / "uploads" / "2.csv").unlink()
    with pytest.raises(DataError, match="would change"):
        convert(tmp_path, upload(tmp_path, text(day(1, seed=9)), "1.csv"), **spec_with(WINDOWS))
    with pytest.raises(DataError, match="would change"):
        remove(dataset.folder, [str(tmp_path / "uploads" / "1.csv")])
    mended = upload(tmp_path, text([row | {"item": "other"} for row in day(1)]), "1.csv")
    assert converted_in(convert(tmp_path, mended, **spec_with(WINDOWS)).manifest) == ["1.csv"]
    assert stored(dataset.uri, WINDOWS) == whole(range(3))


def test_a_key_that_is_done_in_periods_finds_the_same_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(reducer, "BYTES_AT_ONCE", 400)
    monkeypatch.setattr(reducer, "_SAMPLED", 2)
    rules = WINDOWS | TAILS
    days(tmp_path, [0, 1, 3, 4, 5], rules)
    late = days(tmp_path, [2], rules)
    old, new = whole([0, 1, 3, 4, 5], rules), whole(range(6), rules)
    assert f"history of {sum(new[id_] != own for id_, own in old.items())} published rows" in late.notes
    assert stored(days(tmp_path, [6], rules).uri, rules) == whole(range(7), rules)


def test_a_late_upload_that_needs_a_lost_file_is_refused_alone(tmp_path):
    uri = days(tmp_path, [0, 2, 4, 6]).uri
    (lost := tmp_path / "uploads" / "2.csv").unlink()
    with pytest.raises(DataError, match=r"1\.csv is late\. The history of rows in \S+2\.csv would change"):
        days(tmp_path, [1, 5, 7])
    assert stored(uri, WINDOWS) == whole([0, 2, 4, 5, 6, 7])
    spec = parse_spec(spec_with(WINDOWS, source=str(tmp_path / "uploads"), destination=uri))
    assert [problem.kind for problem in problems(spec)] == ["refused"]
    remove(Folder(uri), [str(lost)])
    driver.run(spec, Request(at_once=True)).check()
    assert stored(uri, WINDOWS) == whole([0, 1, 4, 5, 6, 7])


def test_a_blocked_upload_is_approved_with_those_that_came_after_it(tmp_path):
    gates = [{"column": "n", "min": -5}]
    dataset = days(tmp_path, [0], gates=gates)
    odd = [row | {"n": -9} for row in day(1)]
    with pytest.raises(GateError):
        convert(tmp_path, text(odd), **spec_with(WINDOWS, gates=gates))
    days(tmp_path, [2], gates=gates)
    ((build, _),) = open_builds(dataset.folder)
    assert converted_in(driver.approve(build).manifest) == ["0001.csv", "2.csv"]
    assert stored(dataset.uri, WINDOWS) == expected([*day(0), *odd, *day(2)], ORDER, WINDOWS)
    later = convert(tmp_path, text(day(0, seed=9)), **spec_with(WINDOWS, gates=gates))
    assert "0001.csv" in converted_in(later.manifest)  # and what was approved in it blocks nothing again


def test_an_upload_that_is_held_back_is_in_no_history_until_it_is_approved(tmp_path):
    odd, uri = [row | {"n": -9} for row in day(1)], str(tmp_path / "dataset")
    with pytest.raises(GateError):
        convert(
            tmp_path,
            list(map(text, (day(0), odd, day(2)))),
            **spec_with(WINDOWS, gates=[{"column": "n", "min": -5}]),
        )
    assert stored(uri, WINDOWS) == whole([0, 2])
    shardmill.approve(uri)
    assert stored(uri, WINDOWS) == expected([*day(0), *odd, *day(2)], ORDER, WINDOWS)


def test_rows_that_only_a_waiting_upload_would_change_are_not_counted(tmp_path):
    rules, gates = {"visits": {"by": ["user"], "agg": "count"}}, [{"column": "n", "min": -5}]
    uri = days(tmp_path, [2], rules, gates=gates).uri
    odd, late = [row | {"n": -9} for row in day(0)], day(1)[:1]
    with pytest.raises(GateError):
        convert(tmp_path, [text(odd), text(late)], **spec_with(rules, gates=gates))
    changed = sum(row["user"] == late[0]["user"] for row in day(2))
    assert f"history of {changed} published row" in Converted.at(tmp_path / "dataset").notes
    assert stored(uri, rules) == expected([*late, *day(2)], ORDER, rules)


def test_the_commands_say_how_many_rows_changed(tmp_path):
    uri, late = days(tmp_path, [0, 2]).uri, upload(tmp_path, text(day(1)), "1.csv")
    old, new = whole([0, 2]), whole(range(3))
    said = f"The history of {sum(new[id_] != own for id_, own in old.items())} published rows changed"
    printed = command("convert", late, "--to", uri)
    assert said in printed
    assert "Added    12 rows from 1.csv" in printed
    assert said in command("remove", uri, late)


def test_replace_follows_the_files_that_are_there(tmp_path):
    days(tmp_path, range(4), TAILS, mode="replace")
    (tmp_path / "uploads" / "1.csv").unlink()
    dataset = convert(tmp_path, list((tmp_path / "uploads").iterdir()), **spec_with(TAILS, mode="replace"))
    assert stored(dataset.uri, TAILS) == whole([0, 2, 3], TAILS)


def test_rows_that_downsample_dropped_are_history_to_later_uploads(tmp_path):
    for number in (0, 2, 1):
        dataset = days(tmp_path, [number], downsample={"keep": 0.5})
    found, all_rows = stored(dataset.uri, WINDOWS), whole(range(3))
    assert found == {id_: all_rows[id_] for id_ in found}
    assert 5 < len(found) < 30


def test_a_list_keeps_the_ids_of_its_column_as_they_grow(tmp_path):
    for number in (0, 2, 1):
        dataset = days(tmp_path, [number], TAILS, columns=DECLARED | {"item": {"vocabulary": True}})
    values = list(shardmill.load(dataset.uri).vocabulary("item"))
    found = {
        id_: own["seen"] and [values[one] for one in own["seen"]]
        for id_, own in stored(dataset.uri, TAILS).items()
    }
    assert found == {id_: own["seen"] for id_, own in whole(range(3), TAILS).items()}
    verify(dataset.folder, deep=True)


def test_repair_makes_shards_and_events_again(tmp_path):
    rules = WINDOWS | TAILS
    for number in (0, 2, 1, 3):
        dataset = days(tmp_path, [number], rules)
    for path in (*(tmp_path / "dataset" / "events").iterdir(), *(tmp_path / "dataset" / "shards").iterdir()):
        path.unlink()
    with pytest.raises(FormatError, match="Repair the dataset"):
        days(tmp_path, [4], rules)
    assert all(fault.mend for fault in repair(dataset.folder))
    assert stored(days(tmp_path, [4], rules).uri, rules) == whole(range(5), rules)
    verify(dataset.folder, deep=True)


@pytest.mark.parametrize("lost", [0, 1], ids=["its index", "its events"])
def test_a_lost_tail_is_repaired_without_any_upload(tmp_path, lost):
    for number in range(2):
        dataset = days(tmp_path, [number], TAILS)
    tail = [source.events.tail for source in dataset.manifest.read_sources() if source.events.tail][-1]
    dataset.folder.delete([tail, *indexed_files(dataset.folder, [tail])][lost].path)
    for path in (tmp_path / "uploads").iterdir():
        path.unlink()
    assert [bool(fault.mend) for fault in repair(dataset.folder)] == [True]
    assert stored(days(tmp_path, [2], TAILS).uri, TAILS) == whole(range(3), TAILS)
    verify(dataset.folder, deep=True)


def test_a_source_whose_events_and_file_are_lost_can_be_removed(tmp_path):
    dataset = days(tmp_path, range(5))
    source = dataset.manifest.read_sources()[1]
    for path in (
        source.uri,
        *(dataset.folder / file.path for file in indexed_files(dataset.folder, [source.events.index])),
    ):
        Path(path).unlink()
    assert converted_in(remove(dataset.folder, [source.uri])) == ["2.csv"]
    assert stored(dataset.uri, WINDOWS) == whole([0, 2, 3, 4])


def test_another_window_needs_a_rebuild(tmp_path):
    days(tmp_path, [0])
    stated = WINDOWS | {"spend": WINDOWS["spend"] | {"delay": 0}}
    days(tmp_path, [1], dict(reversed(stated.items())))
    wider = WINDOWS | {"spend": WINDOWS["spend"] | {"over": 20}}
    with pytest.raises(SpecError, match=r"history\.spend changed"):
        days(tmp_path, [2], wider)
    days(tmp_path, [2], wider, request={"rebuild": True})
    assert stored(Converted.at(tmp_path / "dataset").uri, wider) == whole(range(3), wider)
