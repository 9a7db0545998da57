"""Workers sample the files of a build that has very many, and the plan is the same as without them."""

import pytest

import shardmill
from shardmill.build import driver, plan
from shardmill.build.planning import admission
from shardmill.build.sense import Request
from shardmill.build.workers.worker import work
from shardmill.catalog import versions
from shardmill.errors import SpecError
from shardmill.schema.specs import parse_spec
from shardmill.web.status import current_builds
from tests.support.builds import numbers
from tests.support.datasets import Converted, upload

FILES = 30


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    for module in (plan, admission):
        monkeypatch.setattr(module, "MANY_FILES", FILES)
    monkeypatch.setattr(plan, "_FILES_PER_BUCKET", 4)
    monkeypatch.setattr(admission, "_FILES_FOR_NAMES", 2)


@pytest.fixture
def sampled(monkeypatch):
    """The files that were probed, in order."""
    files, samples = [], admission.Samples
    monkeypatch.setattr(
        admission, "Samples", lambda file, *more, **how: files.append(file) or samples(file, *more, **how)
    )
    return files


def uploads(tmp_path, first=0, **settings):
    for n in range(first, first + FILES):
        upload(tmp_path, numbers(2 * n, 2 * n + 2), f"day={n // 10}/{n:02}.csv")
    places = {"source": str(tmp_path / "uploads"), "destination": str(tmp_path / "dataset")}
    return parse_spec({**places, "sense": {"quiet_period": 0}, **settings})


def in_this_process(build, name):
    for index in range(round_.workers if (round_ := build.round(name)) else 0):
        work(build.round_uri(name), index)


@pytest.mark.parametrize("asked", ["first", "later", "rebuild"])
def test_the_plan_is_the_same_and_the_planner_probes_few_files(tmp_path, sampled, asked):
    spec = uploads(tmp_path, derive={"twice": "2 * n"})
    request = Request(workers=3, rebuild=asked == "rebuild")
    if asked != "first":
        driver.run(spec, Request(workers=1)).check()
        spec = uploads(tmp_path, FILES, derive={"twice": "2 * n"})
    else:
        upload(tmp_path, "n,v\n1,2,3\n4,5\n", "day=1/15.csv")
    alone = plan.draft(spec, request, versions.latest(plan.destination(spec))).plan

    in_this_process(survey := plan.plan_survey(spec, request), "survey")
    sampled.clear()
    build = plan.plan(spec, request)

    assert survey.round("survey").workers > 1
    assert build.plan == alone
    assert len(set(sampled)) <= 7
    assert [one.uri[-6:] for one in build.plan.refused] == ["15.csv"] * (asked == "first")
    assert [shown.id for shown in current_builds(build.folder)] == [build.id]


def test_the_driver_runs_the_round_and_leaves_nothing_behind(tmp_path):
    spec, rounds = uploads(tmp_path), []
    driver.run(spec, Request(workers=2), lambda *given: rounds.append(given[1]) or in_this_process(*given))
    assert rounds[:2] == ["survey", "convert"]
    assert sorted(Converted.at(spec.destination).column("n")) == list(range(2 * FILES))
    assert not shardmill.repair(spec.destination)
    shardmill.gc(spec.destination, keep=1, grace=0)
    assert not plan.destination(spec).list("builds/")


def test_surveys_under_another_spec_are_not_used(tmp_path):
    in_this_process(plan.plan_survey(uploads(tmp_path), Request(workers=2)), "survey")
    spec = parse_spec(uploads(tmp_path, FILES).recorded() | {"csv": {"header": False}})
    assert not any(cut.table.dialect.header for cut in plan.plan(spec).plan.cuts)


@pytest.mark.parametrize("wrong", [{"columns": {"nn": {"type": "int64"}}}, {"label": "nn"}])
def test_a_wrong_name_in_the_spec_fails_before_any_worker_starts(tmp_path, sampled, wrong):
    with pytest.raises(SpecError, match='names "nn", but'):
        driver.run(uploads(tmp_path, **wrong), Request(workers=2))
    assert len(sampled) <= 7
    assert not (tmp_path / "dataset/builds").exists()


def test_a_column_that_one_file_has_can_still_be_dropped(tmp_path):
    spec = uploads(tmp_path, drop=["extra"])
    upload(tmp_path, "n,v,extra\n-1,a,b\n-2,c,d\n", "day=1/15.csv")
    driver.run(spec, Request(workers=2), in_this_process).check()
    assert -2 in Converted.at(spec.destination).column("n")
