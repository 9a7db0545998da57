"""Any sequence of events leaves a dataset as a simple model says, however its spec and its uploads change."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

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
from shardmill.build.sense import Request, sense
from shardmill.catalog import history, versions
from shardmill.catalog.damage import miscounts
from shardmill.catalog.folder import Folder
from shardmill.catalog.tags import tags
from shardmill.errors import UsageError
from shardmill.maintenance.compact import compact
from shardmill.maintenance.gc import collect
from shardmill.maintenance.remove import remove
from shardmill.schema.specs import parse_spec
from tests.support.datasets import Converted, upload
from tests.support.faults import crashing
from tests.support.manners import MANNERS, TEXT_MANNERS, saved

FILES = ["a.dat", "b.dat", "c.dat", "d.dat", "e.dat", "f.dat"]
NAMES = st.sampled_from(FILES)
LOOKS = st.tuples(st.sampled_from(MANNERS), st.sampled_from(["pay", "pay_type"]))
PAYMENTS = ["card", "cash", "crypto", "cheque", "voucher"]


class Upload(NamedTuple):
    """A file of two rows, which follow from its number."""

    number: int
    manner: str
    pay_column: str
    units: bool

    def rows(self, pay_column="payment"):
        texts = ["C:\\data\\temp", "two\nlines"]
        return [
            {
                "n": n,
                pay_column: PAYMENTS[n * n // 3 % 5],
                "price": 1000.125 + n,
                "paid": n % 3 > 0,
                "text": text,
            }
            for n, text in enumerate(texts, self.number)
        ]


class Version(NamedTuple):
    files: dict
    layout: str
    factor: int
    """What the derived column multiplies by."""
    folds: bool


class Life(RuleBasedStateMachine):
    def __init__(self, place, mode, folded):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.root = Path(self.scratch.name).resolve()
        self.folder = Folder(f"{place}-{self.root.name}")
        self.mode, self.units, self.renamed = mode, False, set()
        self.files, self.excluded, self.tags, self.rolled_back = {}, set(), {}, False
        self.versions, self.by_gc, self.newest, self.uploads = {}, set(), 0, 0
        self.first, self.ids = Version({}, "rows", 2, folded), {}

    def teardown(self):
        self.scratch.cleanup()

    @property
    def current(self):
        return self.versions.get(self.newest, self.first)

    @property
    def new(self):
        known = {*self.current.files.values(), *self.excluded}
        return {name: file for name, file in self.files.items() if file not in known}

    def spec(self, reading, **changes):
        """The spec for a build that reads these files. What is stored stays as published, unless changed."""
        self.renamed = {file.pay_column for file in reading.values()} or self.renamed
        return parse_spec(
            {
                "source": str(self.root / "uploads"),
                "destination": self.folder.uri,
                "mode": self.mode,
                "sense": {"quiet_period": 0},
                "csv": {"units_row": True} if self.units else {},
                "rename": dict.fromkeys(sorted(self.renamed), "payment"),
                "columns": {"payment": {"vocabulary": {}}},
                "derive": {"multiple": f"n * {changes.pop('factor', self.current.factor)}"},
                **changes,
            }
        )

    def commit(self, version):
        self.newest += 1
        self.versions[self.newest] = version

    def built(self, files, **changes):
        self.commit(self.current._replace(files=files, **changes))
        self.rolled_back = False

    def after_a_build(self):
        files = self.current.files
        remaining = {name: file for name, file in files.items() if name in self.files}
        if self.mode == "replace" and (self.new or (remaining and not self.rolled_back)):
            files = remaining
        return files | self.new

    @initialize(look=LOOKS)
    def first_version(self, look):
        for name in FILES[: 4 if self.first.folds else 2]:
            self.upload_or_overwrite(name, look)
        driver.run(self.spec(self.new, fold_history=self.first.folds, output={"layout": "rows"}), Request())
        self.built(self.new)

    @rule(name=NAMES, look=LOOKS)
    def upload_or_overwrite(self, name, look):
        self.uploads += 2
        file = self.files[name] = Upload(self.uploads, *look, self.units and look[0] in TEXT_MANNERS)
        content = saved(file.rows(file.pay_column), file.manner, file.units)
        os.utime(upload(self.root, content, name), (0, self.uploads))

    @precondition(lambda self: self.files)
    @rule(data=st.data())
    def delete(self, data):
        name = data.draw(st.sampled_from(sorted(self.files)))
        (self.root / "uploads" / name).unlink()
        del self.files[name]

    @rule()
    def build(self):
        driver.run(self.spec(self.new), Request()).check()
        if self.after_a_build() != self.current.files:
            self.built(self.after_a_build())

    @rule(name=NAMES, look=LOOKS, units=st.booleans(), mode=st.sampled_from(["append", "replace"]))
    def change_the_spec_and_upload(self, name, look, units, mode):
        self.build()
        self.units, self.mode = units, mode
        self.upload_or_overwrite(name, look)
        self.build()

    def to_rebuild(self):
        """The files that a rebuild would read, if the spec's `units_row` suits them all."""
        files = {name: file for name, file in self.after_a_build().items() if self.files.get(name) == file}
        alike = all(file.units == self.units for file in files.values() if file.manner in TEXT_MANNERS)
        return files if alike else {}

    @precondition(to_rebuild)
    @rule(layout=st.sampled_from([None, "rows", "blocks", "csv"]), factor=st.integers(2, 3))
    def rebuild(self, layout, factor):
        files, output = self.to_rebuild(), {"layout": layout} if layout else {}
        driver.run(self.spec(files, factor=factor, output=output), Request(rebuild=True, drop_missing=True))
        self.built(files, layout=layout or self.current.layout, factor=factor)

    @rule(name=NAMES, look=LOOKS, moment=st.integers(0, 110))
    def crash(self, name, look, moment):
        self.upload_or_overwrite(name, look)
        with crashing(self.folder.uri, moment):
            driver.run(self.spec(self.new), Request())
        if versions.resolve(self.folder).version > self.newest:
            self.built(self.after_a_build())

    @precondition(lambda self: self.current.files)
    @rule(data=st.data())
    def remove(self, data):
        files = dict(self.current.files)
        name = data.draw(st.sampled_from(sorted(files)))
        remove(self.folder, [str(self.root / "uploads" / name)])
        self.excluded.add(files.pop(name))
        self.commit(self.current._replace(files=files))

    @rule(data=st.data())
    def roll_back(self, data):
        target = data.draw(st.integers(1, self.newest))
        if target not in self.versions:
            with pytest.raises(UsageError):
                history.rollback(self.folder, target)
            return
        history.rollback(self.folder, target)
        self.excluded = {*self.excluded, *self.current.files.values()} - {
            *self.versions[target].files.values()
        }
        self.commit(self.versions[target])
        self.rolled_back = True

    @rule(name=st.sampled_from(["prod", "test"]), data=st.data())
    def tag(self, name, data):
        self.tags[name] = data.draw(st.sampled_from(sorted(self.versions)))
        history.tag(self.folder, name, self.tags[name])

    @rule()
    def compact(self):
        if compact(self.folder):
            self.commit(self.current)

    @rule(keep=st.integers(1, 3))
    def gc(self, keep):
        collect(self.folder, keep=keep, grace=0)
        if versions.resolve(self.folder).version > self.newest:
            self.commit(self.current)
            self.by_gc.add(self.newest)
        alive = {manifest.version for manifest in history.history(self.folder)}
        promised = {*sorted(set(self.versions) - self.by_gc)[-keep:], self.newest}
        assert alive >= promised & set(
            range(versions.resolve(self.folder).expiry.below, self.newest + 1)
        ) | set(self.tags.values())
        assert alive <= promised | set(self.tags.values()) | self.by_gc
        self.versions = {number: self.versions[number] for number in alive}

    @invariant()
    def a_poll_sees_just_what_is_new(self):
        found = sense(self.spec(self.new))
        assert {Path(file.uri).name for file in found.new} == set(self.new)
        assert {Path(source.uri).name for source in found.gone} == {*self.current.files} - {
            *self.after_a_build()
        }

    @invariant()
    def every_kept_version_has_its_rows(self):
        assert versions.resolve(self.folder).version == self.newest
        assert tags(self.folder) == self.tags
        for number, version in self.versions.items():
            dataset = Converted.at(self.folder.uri, number)
            manifest, stored = dataset.manifest, sorted(dataset.rows(), key=lambda row: row["n"])
            expected = [row for file in sorted(version.files.values()) for row in file.rows()]
            values = list(shardmill.load(self.folder.uri, number).vocabulary("payment"))
            assert [row | {"payment": values[row["payment"]]} for row in stored] == [
                row | {"multiple": row["n"] * version.factor} for row in expected
            ]
            assert all(self.ids.setdefault(id_, value) == value for id_, value in enumerate(values))
            assert sorted(Path(source.uri).name for source in manifest.read_sources()) == sorted(
                version.files
            )
            assert (manifest.layout, list(miscounts(manifest))) == (version.layout, [])
            assert bool(manifest.folded_sources) == (version.folds and len(version.files) > 2)


@pytest.mark.usefixtures("tiny_pages")
@pytest.mark.parametrize(("mode", "folded"), [("append", True), ("replace", False)])
def test_the_dataset_agrees_with_the_model(place, mode, folded):
    examples = int(os.environ.get("SHARDMILL_TEST_HISTORIES", 2 if place.startswith("gs://") else 12))
    # Shrinking a history would take longer than the time limit allows.
    chosen = settings(max_examples=examples, stateful_step_count=14, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Life(place, mode, folded), settings=chosen)
