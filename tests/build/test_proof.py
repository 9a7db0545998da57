"""Repair mends wrong guesses, and each check of validation can stop a build."""

from pathlib import Path

import pytest

from shardmill.build.publish import publish
from shardmill.build.validate import validate
from shardmill.build.workers.local import run_locally
from shardmill.errors import ProofError, SourceChangedError
from shardmill.format.receipts import Report
from tests.support.builds import converted, numbers, planned
from tests.support.datasets import Converted, in_order, upload

SMALL = {"range_size": 500, "output": {"shard_size": 4000, "shuffle": False}}
DECOYS = "\n".join(f"{n}.5,not a row" for n in range(3000))


def test_a_wrong_guess_is_repaired_and_leaves_no_trace_in_rows_types_or_rejects(tmp_path):
    text = numbers(0, 300) + f'300,"{DECOYS}\nbroken"\n' + numbers(301, 600).partition("\n")[2]
    build = converted(planned(upload(tmp_path, text), tmp_path / "dataset", **SMALL))
    assert build.round("reconvert")
    first_round = (tmp_path / "dataset/receipts").glob("*.json")
    assert len(list(first_round)) < 2 * build.plan.cuts[0].units, (
        "units with right starts were converted again"
    )
    validate(build)
    publish(build)
    dataset = Converted.at(tmp_path / "dataset")
    assert (dataset.types["n"], dataset.column("n"), dataset.rejects()) == ("int64", list(range(600)), [])
    assert dataset.column("v")[300] == f"{DECOYS}\nbroken"


def test_there_is_no_repair_when_all_guesses_hold(tmp_path):
    text = "n,v\n" + "".join(f'{n},"one, ""two""\nthree"\n' for n in range(500))
    build = converted(planned(upload(tmp_path, text), tmp_path / "dataset", **SMALL))
    assert (build.round("rescan"), build.round("reconvert")) == (None, None)


def test_many_wrong_guesses_are_rescanned_by_a_worker_and_one_repair_is_enough(tmp_path):
    # Read from the wrong side of a quote, these rows look just as good.
    text = "a,b\n" + '",\n",",\n"\n' * 400
    build = converted(
        planned(upload(tmp_path, text), tmp_path / "dataset", range_size=37, csv={"header": True})
    )
    assert build.round("rescan")
    validate(build)
    publish(build)
    assert Converted.at(tmp_path / "dataset").rows() == [{"a": ",\n", "b": ",\n"}] * 400


def first_file(build, folder):
    return Path(build.folder / min(build.folder.list(f"{folder}/")))


def tamper(change):
    def edit_first_output(build):
        path = min(build.folder.list(build.path("reports/")))
        (task,) = build.folder.get(path, Report).tasks
        build.folder.put(path, Report(tasks=(task.but(outputs=change(*task.outputs)),)))

    return edit_first_output


def with_span(**shifts):
    def change(first, *rest):
        span = first.spans[0]
        moved = span._replace(**{name: getattr(span, name) + shift for name, shift in shifts.items()})
        return (first.but(spans=(moved, *first.spans[1:])), *rest)

    return tamper(change)


BREAKS = {
    "a lost receipt": (lambda build: first_file(build, "receipts").unlink(), "receipt .* is missing"),
    "a lost shard": (lambda build: first_file(build, "shards").unlink(), "shards/.* is missing"),
    "a short shard": (lambda build: first_file(build, "shards").write_bytes(b"short"), "has 5 bytes, not"),
    "a lost report": (lambda build: first_file(build, build.path("reports")).unlink(), "has not finished"),
    "an overlap": (with_span(stop=5), "overlap between bytes"),
    "a gap": (with_span(stop=-5), "leave a gap between bytes"),
    "an unwritten record": (with_span(records=1), "records, but"),
    "an unwritten reject": (with_span(rejects=1), "records, but"),
    "a unit left out": (tamper(lambda first, *rest: rest), "not all reported exactly once"),
    "a unit counted twice": (
        tamper(lambda first, *rest: (first, first, *rest)),
        "not all reported exactly once",
    ),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_build_publishes_nothing_and_running_again_mends_it(tmp_path, name):
    source = upload(tmp_path, numbers(0, 300))
    build = converted(planned(source, tmp_path / "dataset", **SMALL))
    damage, message = BREAKS[name]
    damage(build)
    with pytest.raises(ProofError, match=message):
        validate(build)
    with pytest.raises(ProofError, match="has not passed validation"):
        publish(build)
    assert not (tmp_path / "dataset/versions").exists()
    assert in_order(tmp_path, source, **SMALL).column("n") == list(range(300))


def test_shards_that_do_not_suit_their_cells_are_not_published(tmp_path):
    build = converted(planned(upload(tmp_path, numbers(0, 300)), tmp_path / "dataset", **SMALL))
    tamper(
        lambda first, *rest: (first.but(findings=first.findings.but(kinds=first.findings.kinds[::-1])), *rest)
    )(build)
    with pytest.raises(ProofError, match="not written with the types"):
        validate(build)


def test_in_a_bucket_the_checksums_of_source_and_shards_are_checked(tmp_path, bucket):
    bucket.put("gs://in/a.csv", b"title\n" + numbers(0, 300).encode() + b"end\n")
    settings = {"csv": {"skip_footer": 1}, **SMALL}
    build = converted(planned("gs://in/a.csv", "gs://out/d", **settings))
    with_span(crc32c=1)(build)
    with pytest.raises(ProofError, match="do not have its checksum"):
        validate(build)
    converted(build)
    for uri in bucket.uris("gs://out/d/shards/"):
        bucket.put(uri, bucket.get(uri)[::-1])
    with pytest.raises(ProofError, match="has the wrong checksum"):
        validate(build)
    assert in_order(tmp_path, "gs://in/a.csv", destination="gs://out/d", **settings).manifest.rows == 300


@pytest.mark.parametrize("moment", ["before converting", "after converting"])
def test_a_source_that_changes_midway_publishes_nothing(tmp_path, moment):
    source = upload(tmp_path, numbers(0, 300))
    build = planned(source, tmp_path / "dataset", **SMALL)
    if moment == "after converting":
        converted(build)
    source.write_text(numbers(1000, 1300))
    with pytest.raises(SourceChangedError, match="changed while"):
        validate(build) if moment == "after converting" else run_locally(build, "convert")
    assert not (tmp_path / "dataset/versions").exists()
    assert in_order(tmp_path, source, **SMALL).column("n") == list(range(1000, 1300))


def test_the_rows_do_not_depend_on_the_number_of_workers(tmp_path):
    source = upload(tmp_path, numbers(0, 2000))
    build = converted(planned(source, tmp_path / "dataset", {"workers": 3}, **SMALL))
    assert build.round("convert").workers == 3
    shards = set(build.folder.list("shards/"))
    dataset = in_order(tmp_path, source, request={"workers": 1}, **SMALL)
    assert dataset.column("n") == list(range(2000))
    assert {shard.path for shard in dataset.manifest.shards} == shards, "finished units were converted again"
