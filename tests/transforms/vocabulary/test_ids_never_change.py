"""No id changes or is used twice, whatever happens to a dataset."""

import os
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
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
from shardmill.build.publish import publish
from shardmill.build.sense import Request
from shardmill.build.workers.local import run_locally
from shardmill.catalog import versions
from shardmill.catalog.folder import Folder
from shardmill.errors import ConflictError, FormatError, GateError, ProofError
from shardmill.schema.specs import parse_spec
from tests.support.builds import planned
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, upload
from tests.support.faults import crashing, intercepted
from tests.support.vocabularies import assert_ids_mean_their_values, grown, users, values_of

SETTINGS = {"columns": {"user": {"vocabulary": {"min_count": 2}}}}
NAMES = st.sampled_from(["a.csv", "b.csv", "c.csv"])
VALUES = st.lists(st.sampled_from([*"pqrstuvwxyz", ""]), min_size=1, max_size=5).map(tuple)


class Life(RuleBasedStateMachine):
    """The model holds each version's files, and the one list of values that all versions share."""

    def __init__(self, place):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.root = Path(self.scratch.name).resolve()
        self.uri = f"{place}-{self.root.name}"
        self.spec = parse_spec(
            {**SETTINGS, "destination": self.uri, "csv": {"header": True}, "allow": {"copies": True}}
        )
        self.known, self.versions, self.on_disk, self.clock = [], {}, {}, 0

    def teardown(self):
        self.scratch.cleanup()

    @property
    def current(self):
        return self.versions[max(self.versions)] if self.versions else {}

    def committed(self, files, *, fitted=False):
        if fitted:
            self.known = grown(self.known, [value for _, values in files.values() for value in values], 2)
        self.versions[versions.newest_number(Folder(self.uri))] = files

    def write(self, name, values):
        self.clock += 1
        os.utime(path := upload(self.root, users(values), name), (0, self.clock))
        self.on_disk[name] = (self.clock, values)
        return Request(named=(str(path),))

    @initialize(values=VALUES)
    def first_version(self, values):
        self.convert("a.csv", values)

    @rule(name=NAMES, values=VALUES)
    def convert(self, name, values):
        driver.run(self.spec, self.write(name, values))
        self.committed(self.current | {name: self.on_disk[name]}, fitted=True)

    @rule(name=NAMES, values=VALUES, moment=st.integers(0, 110))
    def crash(self, name, values, moment):
        request = self.write(name, values)
        with crashing(self.uri, moment):
            driver.run(self.spec, request)
        if versions.newest_number(Folder(self.uri)) > max(self.versions):
            self.committed(self.current | {name: self.on_disk[name]}, fitted=True)

    @rule(slow=VALUES, fast=VALUES)
    def race(self, slow, fast):
        rival = [lambda: self.convert("c.csv", fast)]

        def overtaken(build, name):
            run_locally(build, name)
            if name == "encode" and rival:
                rival.pop()()

        driver.run(self.spec, self.write("b.csv", slow), overtaken)
        self.committed(self.current | {"b.csv": self.on_disk["b.csv"]}, fitted=True)

    @precondition(lambda self: self.current and self.current.items() <= self.on_disk.items())
    @rule()
    def rebuild(self):
        driver.run(self.spec, Request(rebuild=True))
        self.committed(self.current, fitted=True)
        for row in Converted.at(self.uri).rows():
            assert row["user"] != 1 or row["raw"][1:] not in self.known

    @precondition(lambda self: self.current)
    @rule(data=st.data())
    def remove(self, data):
        name = data.draw(st.sampled_from(sorted(self.current)))
        shardmill.remove(self.uri, str(self.root / "uploads" / name))
        self.committed({other: file for other, file in self.current.items() if other != name})

    @rule(data=st.data())
    def roll_back(self, data):
        target = data.draw(st.sampled_from([one.version for one in shardmill.versions(self.uri)]))
        shardmill.rollback(self.uri, target)
        self.committed(self.versions[target])

    @rule()
    def compact(self):
        shardmill.compact(self.uri)
        self.committed(self.current)

    @rule(keep=st.integers(1, 3))
    def gc(self, keep):
        shardmill.gc(self.uri, keep=keep, grace=0)
        self.committed(self.current)
        shardmill.verify(self.uri)

    @invariant()
    def every_version_has_a_prefix_of_the_one_vocabulary(self):
        assert values_of(self.uri) == self.known
        for version in shardmill.versions(self.uri)[:3]:
            values = values_of(self.uri, version.version)
            assert values == self.known[: len(values)]
            assert_ids_mean_their_values(self.uri, version.version)


def test_the_vocabulary_agrees_with_the_model(place):
    examples = 2 if place.startswith("gs://") else 15
    run_state_machine_as_test(
        lambda: Life(place), settings=settings(max_examples=examples, stateful_step_count=12)
    )


def test_a_crash_before_or_after_any_write(tmp_path):
    old, new = upload(tmp_path, users("aab")), upload(tmp_path, users("bccd"))
    for moment in count():
        uri = str(tmp_path / f"dataset{moment}")
        convert(tmp_path, old, destination=uri, **SETTINGS)
        with crashing(uri, moment) as crashed:
            convert(tmp_path, new, destination=uri, **SETTINGS)
        assert values_of(uri) in (["a"], ["a", "b", "c"])
        dataset = convert(tmp_path, new, destination=uri, **SETTINGS)
        assert (values_of(uri), sorted(dataset.column("user"))) == (["a", "b", "c"], [1, 1, 2, 2, 3, 4, 4])
        shardmill.verify(uri)
        if not crashed:
            break
    assert moment > 60


def test_gc_at_any_write_of_a_build_harms_no_vocabulary(tmp_path):
    uri = convert(tmp_path, users("aab"), **SETTINGS).uri
    with intercepted(uri, lambda target: "/leases/" in target or shardmill.gc(uri, keep=1, grace=0)):
        convert(tmp_path, users("bccd"), **SETTINGS)
    shardmill.gc(uri, keep=1, grace=0)
    shardmill.verify(uri)
    assert values_of(convert(tmp_path, users("d"), **SETTINGS).uri) == ["a", "b", "c", "d"]
    shardmill.gc(uri, keep=1, grace=0)
    assert len(Folder(uri).list("vocabularies/")) == 2, "older states of the vocabulary are collected"
    assert not Folder(uri).list("builds/")


def test_an_overtaken_build_is_never_published_with_its_own_ids(tmp_path):
    uri = convert(tmp_path, users("aa"), **SETTINGS).uri
    slow = planned(upload(tmp_path, users("ssx")), uri, **SETTINGS)
    driver.prove(slow, run_locally)
    convert(tmp_path, users("ffx"), **SETTINGS)
    with pytest.raises(ConflictError, match="vocabularies"):
        publish(slow)
    assert values_of(uri) == ["a", "f"]


def test_approving_an_overtaken_build_converts_the_same_sources_again(tmp_path):
    gated = {**SETTINGS, "gates": [{"column": "user", "max_missing": 0}]}
    uri = convert(tmp_path, users("aa"), **gated).uri
    with pytest.raises(GateError):
        convert(tmp_path, users(["s", "s", "x", ""]), **gated)
    convert(tmp_path, users("ffx"), **gated)
    upload(tmp_path, users("nn"))
    assert "version 3" in command("approve", uri)
    dataset = Converted.at(uri)
    assert (values_of(uri), dataset.manifest.rows, dataset.manifest.approved) == (
        ["a", "f", "s", "x"],
        9,
        True,
    )
    assert_ids_mean_their_values(uri)
    assert "Blocked" not in command("show", uri)


@pytest.mark.parametrize("lost", ["shards/*", "counts/*.counts", "counts/*.json", "vocabularies/*.index"])
def test_repair_gives_the_same_ids_and_counts(tmp_path, lost):
    uri = in_order(tmp_path, users("aabz"), **SETTINGS).uri
    before = in_order(tmp_path, users("bcc"), **SETTINGS).column("user")
    shardmill.gc(uri, keep=1, grace=0)
    for path in Path(uri).glob(lost):
        path.write_bytes(b"damaged")
    with pytest.raises(FormatError, match="damaged"):
        shardmill.verify(uri)
    command("repair", uri)
    shardmill.verify(uri, deep=True)
    assert Converted.at(uri).column("user") == before
    assert values_of(in_order(tmp_path, users("z"), **SETTINGS).uri) == ["a", "b", "c", "z"]


@pytest.mark.parametrize(
    "lost", ["counts/*.counts", "counts/*.json", "vocabularies/*.index", "vocabularies/*.arrow"]
)
def test_a_build_stops_at_a_damaged_file_that_its_ids_rest_on(tmp_path, lost):
    uri = convert(tmp_path, users("aab"), **SETTINGS).uri
    for path in Path(uri).glob(lost):
        path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(FormatError, match=r"shardmill\.repair"):
        convert(tmp_path, users("ab"), **SETTINGS)


def test_a_lost_vocabulary_is_beyond_repair_but_for_a_new_one(tmp_path):
    uri = convert(tmp_path, users("aab"), **SETTINGS).uri
    next(Path(uri).glob("vocabularies/*.arrow")).unlink()
    assert "--new-vocabulary" in command("repair", uri, status=65)
    command("convert", "--to", uri, "--rebuild", "--new-vocabulary")
    assert values_of(uri) == ["a"]


def named(header, values):
    return users(values).replace("user", header, 1)


def renaming(*headers):
    return {"rename": dict.fromkeys(headers, "user"), "columns": {"user": {"vocabulary": {}}}}


@pytest.mark.parametrize("headers", ["pay kind", "pay user", "user pay", "pay kind pay"])
def test_a_column_keeps_its_ids_when_its_header_changes(tmp_path, headers):
    for header, values in zip(headers.split(), ("aab", "ccb", "dda"), strict=False):
        uri = convert(tmp_path, named(header, values), **renaming(*{header} - {"user"})).uri
        assert_ids_mean_their_values(uri)
    before = values_of(uri)
    assert before[:3] == ["a", "b", "c"]
    shardmill.rollback(uri, 1)
    convert(tmp_path, named("other", "zzc"), **renaming("other"))
    convert(tmp_path, [], request={"rebuild": True}, **renaming("other", *{headers.split()[0]} - {"user"}))
    assert values_of(uri) == [*before, "z"]
    assert_ids_mean_their_values(uri)
    shardmill.verify(uri, deep=True)


def test_a_rebuild_keeps_the_ids_of_a_file_whose_header_changed(tmp_path):
    uri = convert(tmp_path, upload(tmp_path, named("pay", "aab"), "a.csv"), **renaming("pay")).uri
    convert(
        tmp_path,
        upload(tmp_path, named("kind", "ccb"), "a.csv"),
        request={"rebuild": True},
        **renaming("kind"),
    )
    assert values_of(uri) == ["a", "b", "c"]


def test_vocabularies_follow_swapped_names_and_none_is_lost_to_another(tmp_path):
    def rebuilt(**settings):
        convert(tmp_path, [], request={"rebuild": True}, columns=columns, **settings)
        data = shardmill.load(uri)
        return {name: list(data.vocabulary(name))[2:] for name in Converted.at(uri).types}

    columns = {"*": {"vocabulary": {}}}
    uri = convert(tmp_path, "x,y\nb,q\n", columns=columns).uri
    convert(tmp_path, "x,y\na,p\n", columns=columns)
    assert rebuilt(rename={"x": "y", "y": "x"}) == {"y": ["b", "a"], "x": ["q", "p"]}
    assert rebuilt(rename={"x": "x2", "y": "y2"}, drop=["y2"]) == {"x2": ["b", "a"]}
    assert rebuilt(rename={"x": "y2", "y": "x2"}, drop=["x2"]) == {"y2": ["b", "a"]}
    assert rebuilt() == {"x": ["b", "a"], "y": ["q", "p"]}
    shardmill.verify(uri, deep=True)


@pytest.mark.parametrize("operation", ["convert", "rebuild", "remove", "compact", "gc", "rollback"])
def test_no_commit_takes_a_vocabulary_that_does_not_extend_the_last(tmp_path, operation):
    first = convert(tmp_path, users("aa"), **SETTINGS).manifest.vocabularies["user"]
    rival = planned(upload(tmp_path, users("ssxxyy")), tmp_path / "dataset", **SETTINGS)
    driver.prove(rival, run_locally)
    dataset = convert(tmp_path, users("bb"), **SETTINGS)
    last = dataset.manifest.vocabularies["user"]
    wrong = [{"user": first}, rival.settlement().recipe.vocabularies]
    wrong += [{"user": last.but(origin="new")}, {}] * (operation != "rollback")
    wrong += [{"user": last.but(origin="new"), "pay": last}] * (operation not in ("rollback", "rebuild"))
    for vocabularies in wrong:
        manifest = dataset.manifest.but(
            **versions.stamp(dataset.manifest, operation), vocabularies=vocabularies
        )
        with pytest.raises(ProofError, match="ids of user would not mean"):
            versions.commit(dataset.folder, lambda _, manifest=manifest: manifest)
    assert versions.newest_number(dataset.folder) == 2


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize("later", [["ccd"], ["c"], ["ccd", "e"]])
def test_a_deep_check_finds_ids_that_have_changed_meaning(tmp_path, monkeypatch, later, expired):
    def by_header(newest, spec, *_, **__):
        """How format 2 was written: a vocabulary went with its header, away from the published rows."""
        headers = {name: header for header, name in newest.spec["rename"].items()}
        return {spec.rename.get(h := headers.get(n, n), h): one for n, one in newest.vocabularies.items()}

    uri = convert(tmp_path, named("pay", "aab"), **renaming("pay")).uri
    with monkeypatch.context() as patch:
        patch.setattr("shardmill.build.plan.inherited", by_header)
        patch.setattr(versions, "_check_ids_kept", lambda *_: None)
        for header, values in zip(("kind", "pay"), later, strict=False):
            convert(tmp_path, named(header, values), **renaming(header))
    if expired:
        shardmill.gc(uri, keep=1, grace=0)
    told = command("verify", uri, "--deep", status=65)
    assert f"{len(later) - 1:04d}.csv are from another vocabulary" in told
    assert ("holds the id 3, but its vocabulary ends at 2" in told) == (later == ["c"])
    assert "Rebuild the dataset. If a header changed, give it a spec whose rename has both names" in told
    convert(tmp_path, [], request={"rebuild": True}, **renaming("pay", "kind"))
    shardmill.verify(uri, deep=True)
    assert_ids_mean_their_values(uri)


@pytest.mark.parametrize("how", ["damaged", "deleted, with a tag"])
def test_a_rollback_goes_on_from_a_lost_manifest_and_keeps_the_ids_that_it_gave(tmp_path, how):
    uri = convert(tmp_path, users("aa"), **SETTINGS).uri
    unpublished = planned(upload(tmp_path, users("ssxxyy")), uri, **SETTINGS)
    driver.prove(unpublished, run_locally)
    convert(tmp_path, users("bb"), **SETTINGS)
    if how != "damaged":
        shardmill.tag(uri, "prod")
    for path in (Path(uri, "latest.json"), Path(uri, "versions/000002.json")):
        path.write_bytes(path.read_bytes()[:200]) if how == "damaged" else path.unlink()
    assert f"shardmill rollback {uri} 1" in command("repair", uri, status=65)
    command("rollback", uri, 1)
    assert values_of(convert(tmp_path, users("ccb"), **SETTINGS).uri) == ["a", "b", "c"]
    assert_ids_mean_their_values(uri)


def test_a_rollback_says_so_if_a_lost_versions_ids_cannot_be_known(tmp_path, caplog):
    convert(tmp_path, users("aa"), **SETTINGS)
    uri = convert(tmp_path, users("bb"), **SETTINGS).uri
    shardmill.gc(uri, keep=2, grace=0)
    for name in ("latest.json", "versions/000002.json"):
        Path(uri, name).write_bytes(b"damaged")
    assert shardmill.rollback(uri, 1).version == 3
    assert "If the lost version 2 gave out new ids" in caplog.text
