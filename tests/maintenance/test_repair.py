"""Whatever file of a dataset is lost or damaged, there is a way on, and it keeps every row."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from shardmill.catalog.builds import leased
from shardmill.catalog.folder import Folder
from shardmill.catalog.rewriting import without_sources
from shardmill.errors import DataError, GateError
from tests.support.builds import numbers, proven
from tests.support.commands import command
from tests.support.datasets import Converted, convert, in_order, upload
from tests.support.formats import parquet
from tests.support.machine import program

SETTINGS = {
    "splits": {"train": 0.7, "eval": 0.3},
    "sample": 0.5,
    "bad_rows": {"max": 1},
    "gates": [{"column": "n", "max": 10**6}],
}


def delete(path):
    path.unlink()


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path):
    path.write_bytes(b"")


def alter(path):
    """Change one digit near the middle, which leaves JSON as JSON."""
    data = bytearray(path.read_bytes())
    digits = [found.start() for found in re.finditer(rb"[2-9]", data)] or [len(data) // 2]
    data[digits[len(digits) // 2]] ^= 1
    path.write_bytes(data)


def contents(uri, version=None):
    dataset = Converted.at(uri, version)
    rows = {split: sorted(dataset.rows(split), key=str) for split in ("train", "eval", "sample")}
    return rows, dataset.rejects()


def files_of(uri):
    return {str(path.relative_to(uri)): path.read_bytes() for path in Path(uri).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def lived_in(tmp_path_factory):
    """A dataset with a file of every kind, and one path of each kind."""
    root = tmp_path_factory.mktemp("lived-in")
    uri = convert(root, numbers(0, 5), **SETTINGS).uri
    convert(root, numbers(5, 40) + "bad\n", **SETTINGS)
    command("tag", uri, "prod")
    command("compact", uri)
    command("gc", uri, "--keep", 1, "--grace", 0)
    convert(root, "n,v\n" + "".join(f"{n % 7},{'long text ' * 420}{n}\n" for n in range(300)), **SETTINGS)
    with pytest.raises(DataError):
        convert(root, "n,v\nword,x\n", **SETTINGS)
    with pytest.raises(GateError):
        convert(root, numbers(10**7, 10**7 + 2), **SETTINGS)
    manifest = Converted.at(uri).manifest
    merged, newest = next(s for s in manifest.shards if s.origins), manifest.sources[-1]
    blocked = re.search(r"--build (\w+)", command("show", uri))[1]
    kinds = {
        "shard": manifest.shards[-1].path,
        "compacted shard": merged.path,
        "origins": merged.origins.path,
        "index of a shard": next(shard.index.path for shard in manifest.shards if shard.index),
        "sample": manifest.samples[-1].path,
        "index of rejects": manifest.sources[1].rejects.path,
        "rejects": next(path for path in files_of(uri) if path.endswith(".jsonl")),
        "statistics of the version": manifest.statistics.path,
        "statistics of a source": newest.statistics.path,
        "newest manifest": f"versions/{manifest.version:06d}.json",
        "older manifest": f"versions/{manifest.version - 1:06d}.json",
        "tombstone": "versions/000001.json",
        "lease": f"leases/{blocked}.json",
        "refusal": next(path for path in files_of(uri) if path.startswith("refused/")),
        "receipt": next(path for path in files_of(uri) if path.startswith(f"receipts/{newest.key}")),
        "report": next(path for path in files_of(uri) if path.startswith(f"builds/{blocked}/reports/")),
        "part": f"builds/{blocked}/convert/parts/00000.json",
        **{name: f"builds/{blocked}/{name}.json" for name in ("plan", "convert", "settlement", "proof")},
        **{name: name for name in ("latest.json", "tags.json", "tags.copy.json", ".reserve")},
    }
    assert {path.partition("/")[0] for path in files_of(uri)} == {p.partition("/")[0] for p in kinds.values()}
    return uri, kinds, contents(uri)


UNSEEN_BY_VERIFY = ["receipt", "report", "part", "plan", "convert", "settlement", "proof", ".reserve"]
MAY_BE_ABSENT = ["lease", "refusal", "tags.copy.json"]
NEEDED = [
    *("shard", "index of a shard", "compacted shard", "origins", "sample", "index of rejects", "rejects"),
    *("statistics of the version", "statistics of a source"),
    *("newest manifest", "older manifest", "tombstone", "latest.json", "tags.json"),
]


@pytest.mark.parametrize("damage", [delete, truncate, alter])
@pytest.mark.parametrize("kind", NEEDED + MAY_BE_ABSENT + UNSEEN_BY_VERIFY)
def test_every_kind_of_file_can_be_lost_or_damaged(tmp_path, lived_in, kind, damage):
    original, kinds, expected = lived_in
    uri = shutil.copytree(original, tmp_path / "dataset")
    damage(uri / kinds[kind])
    damaged = files_of(uri)

    if kind in NEEDED or (kind in MAY_BE_ABSENT and damage is not delete):
        assert kinds[kind] in command("verify", uri, status=65)
        assert "Would repair" in command("repair", uri, "--dry-run")
    assert files_of(uri) == damaged
    command("repair", uri)

    command("verify", uri, "--deep")
    assert "nothing to repair" in command("repair", uri)
    assert contents(uri) == expected
    assert json.loads(command("stats", uri, "--json"))["columns"]["n"]["count"] == 340
    command("convert", Path(original).parent / "uploads/0004.csv", "--to", uri, status=65)
    command("approve", uri)
    command("gc", uri, "--keep", 1, "--grace", 0)
    command("verify", uri, "--deep")
    assert (Converted.at(uri).manifest.rows, Converted.at(uri, "prod").manifest.rows) == (342, 40)


@pytest.fixture
def two_versions(tmp_path, place):
    convert(tmp_path, numbers(0, 3), destination=place)
    return convert(tmp_path, numbers(3, 6), destination=place).folder


@pytest.mark.parametrize("remains", [None, b"", b'{"format_version":1,"version":2,"cre'], ids=str)
def test_a_lost_newest_manifest_is_seen_and_its_number_and_shards_are_safe(tmp_path, two_versions, remains):
    folder, path = two_versions, "versions/000002.json"

    def lose():
        folder.delete(path) if remains is None else folder.store.put(folder / path, remains)

    lose()
    assert path in command("verify", folder.uri, status=65)
    assert "Version 2" in command("show", folder.uri)
    command("gc", folder.uri, "--keep", 5, "--grace", 0)
    lose()
    dataset = convert(tmp_path, numbers(6, 9), destination=folder.uri)
    assert (dataset.manifest.version, sorted(dataset.column("n"))) == (3, list(range(9)))
    assert sorted(Converted.at(folder.uri, 2).column("n")) == list(range(6))
    command("verify", folder.uri)


def test_with_its_copy_lost_too_repair_drops_no_row_and_a_rollback_goes_on(tmp_path, two_versions):
    folder = two_versions
    for path in ("versions/000002.json", "latest.json"):
        folder.store.put(folder / path, b"{")
    assert "shardmill repair" in command("show", folder.uri, status=65)
    assert f"shardmill rollback {folder.uri} 1" in command("repair", folder.uri, status=65)
    command("rollback", folder.uri, 1)
    assert "Version 2 is marked as expired" in command("repair", folder.uri)
    assert sorted(convert(tmp_path, tmp_path / "uploads", destination=folder.uri).column("n")) == list(
        range(6)
    )


def test_gc_goes_on_past_damaged_bookkeeping_but_never_guesses_what_a_version_needs(tmp_path):
    for rows in (3, 4, 5):
        uri = Path(convert(tmp_path, upload(tmp_path, numbers(0, rows), "a.csv")).uri)
    empty(uri / "versions/000001.json")
    empty(next((uri / "leases").iterdir()))
    assert "no shard was deleted" in command("gc", uri, "--keep", 5, "--grace", 0)
    assert len(list((uri / "shards").iterdir())) == 3
    command("gc", uri, "--keep", 1, "--grace", 0)
    assert len(list((uri / "shards").iterdir())) == 1
    command("verify", uri)


def test_a_tagged_version_is_not_given_up_without_its_owner(tmp_path, two_versions):
    folder = two_versions
    command("tag", folder.uri, "prod", 1)
    folder.delete("versions/000001.json")
    assert "Beyond repair: The tag prod" in command("repair", folder.uri, status=65)
    command("tag", folder.uri, "prod", "--delete")
    command("repair", folder.uri)
    command("verify", folder.uri)


def test_tags_that_have_no_copy_are_replaced_by_ones_that_keep_every_version(tmp_path, two_versions):
    folder = two_versions
    folder.store.put(folder / "tags.json", b'{"tags": {"pro')
    assert "shardmill repair" in command("gc", folder.uri, "--keep", 1, "--grace", 0, status=65)
    assert "recovered-N" in command("repair", folder.uri)
    command("gc", folder.uri, "--keep", 1, "--grace", 0)
    assert Converted.at(folder.uri, "recovered-1").manifest.rows == 3


def test_copies_with_no_checksum_are_told_apart_by_their_files_or_left_to_their_owner(tmp_path):
    dataset = convert(tmp_path, numbers(0, 3))
    own, copy = (Path(dataset.uri, path) for path in ("versions/000001.json", "latest.json"))
    plain = dataset.manifest.dump()
    copy.write_bytes(plain)
    own.write_bytes(plain.replace(b'"rows":3,', b'"rows":4,', 1))
    assert "restored from latest.json" in command("repair", dataset.uri)
    own.write_bytes(plain.replace(b'"name":"v"', b'"name":"w"'))
    assert "either could be" in command("repair", dataset.uri, status=65)


@pytest.mark.parametrize("output", [{"layout": "blocks", "compression": "gzip"}, {"layout": "csv"}], ids=str)
def test_a_source_is_converted_again_as_it_was_then_and_keeps_its_place(tmp_path, place, output):
    settings = {"destination": place, "output": output}
    in_order(tmp_path, "n;v\n1;?\n2;0,5x\n", **settings)
    later = {"csv": {"missing": ["?"], "delimiter": ","}, "allow": {"new_columns": True}, **settings}
    dataset = in_order(tmp_path, "n,v,w\n3,?,7\n", **later)
    rows, folder = dataset.rows(), dataset.folder
    folder.delete(dataset.manifest.shards[0].path)
    assert "0000.csv is converted again, into version 3" in command("repair", place)
    repaired = Converted.at(place)
    assert (repaired.rows(), repaired.manifest.spec) == (rows, dataset.manifest.spec)
    assert "repair" in command("versions", place)


def test_a_shard_whose_source_is_gone_is_beyond_repair_and_the_advice_works(tmp_path):
    uri = convert(tmp_path, [numbers(0, 3), numbers(3, 6)]).uri
    command("compact", uri)
    dataset = convert(tmp_path, numbers(6, 9))
    for shard in dataset.manifest.shards:
        alter(Path(uri, shard.path))
    (tmp_path / "uploads/0000.csv").unlink()

    told = command("repair", uri, status=65)

    assert "0002.csv is converted again" in told
    assert Converted.at(uri).manifest.rows == 9
    command(*re.search(r"Beyond repair: .*0000\.csv, which is gone.*`shardmill (.*)`", told)[1].split())
    command("verify", uri, "--deep")
    assert sorted(Converted.at(uri).column("n")) == [6, 7, 8]


def test_a_source_that_would_give_other_rows_is_not_taken(tmp_path):
    convert(tmp_path, "n,v\n1,x\n?,y\n", columns={"n": {"type": "int64"}}, bad_rows={"max": 1})
    dataset = convert(tmp_path, "n,v\n2,z\n", columns={"n": {"type": "int64", "missing": ["?"]}})
    command("gc", dataset.uri, "--keep", 1, "--grace", 0)
    Path(dataset.uri, dataset.manifest.shards[0].path).unlink()
    assert "would not give the same rows" in command("repair", dataset.uri, status=65)
    assert Converted.at(dataset.uri).manifest.operation == "gc"


@pytest.mark.parametrize("expired", [False, True])
def test_markers_in_a_column_that_had_no_type_yet_never_turn_into_text(tmp_path, expired):
    convert(tmp_path, "k,x\n1,NA\n2,null\n")
    dataset = convert(tmp_path, "k,x\n3,hello\n")
    if expired:
        command("gc", dataset.uri, "--keep", 1, "--grace", 0)
    dataset.folder.delete(dataset.manifest.shards[0].path)
    command("repair", dataset.uri, status=65 if expired else 0)
    if not expired:
        assert sorted(Converted.at(dataset.uri).column("x"), key=str) == [None, None, "hello"]


@pytest.mark.parametrize(
    ("cell", "before", "after"),
    [("01/02/2020", {"format": "day_first"}, {"format": "month_first"}), ("-999", {}, {"missing": ["-999"]})],
)
def test_a_source_is_not_converted_again_under_settings_that_change_its_values(tmp_path, cell, before, after):
    convert(tmp_path, f"k,x\n1,{cell}\n", columns={"x": before})
    dataset = convert(tmp_path, f"k,x\n2,{cell}\n", columns={"x": after})
    command("gc", dataset.uri, "--keep", 1, "--grace", 0)
    dataset.folder.delete(dataset.manifest.shards[0].path)
    assert "may not give the same values" in command("repair", dataset.uri, status=65)


def test_other_settings_do_no_harm_if_the_shard_comes_out_the_same(tmp_path):
    convert(tmp_path, numbers(0, 3))
    dataset = convert(tmp_path, numbers(3, 6), columns={"n": {"missing": ["-999"]}})
    command("gc", dataset.uri, "--keep", 1, "--grace", 0)
    dataset.folder.delete(dataset.manifest.shards[0].path)
    command("repair", dataset.uri)
    assert sorted(Converted.at(dataset.uri).column("n")) == list(range(6))


def test_a_new_default_does_not_keep_a_compacted_shard_from_being_mended(tmp_path):
    convert(tmp_path, numbers(0, 3))
    uri = convert(tmp_path, numbers(3, 6), columns={"n": {"default": -1}}).uri
    command("compact", uri)
    command("gc", uri, "--keep", 1, "--grace", 0)
    Folder(uri).delete(Converted.at(uri).manifest.shards[0].path)
    command("repair", uri)
    assert sorted(Converted.at(uri).column("n")) == list(range(6))


def test_an_altered_number_in_the_copy_does_not_make_a_version_look_lost(two_versions):
    folder, copy = two_versions, two_versions / "latest.json"
    folder.store.put(copy, folder.store.read(copy).replace(b'"version":2', b'"version":3', 1))
    assert Converted.at(folder.uri).manifest.version == 2
    assert "latest.json is damaged" in command("repair", folder.uri)


def test_one_command_gives_up_every_source_that_is_lost(tmp_path):
    dataset = convert(tmp_path, [numbers(0, 3), numbers(3, 6), numbers(6, 9)])
    for source, shard in zip(dataset.manifest.sources[:2], dataset.manifest.shards, strict=False):
        Path(source.uri).unlink()
        dataset.folder.delete(shard.path)
    command(*re.search(r"`shardmill (.*)`", command("repair", dataset.uri, status=65))[1].split())
    assert sorted(Converted.at(dataset.uri).column("n")) == [6, 7, 8]


def test_a_shard_that_only_an_older_version_has_stops_a_rollback_and_is_reported_if_tagged(tmp_path):
    old = convert(tmp_path, upload(tmp_path, numbers(0, 3), "a.csv"))
    convert(tmp_path, upload(tmp_path, numbers(0, 4), "a.csv"))
    old.folder.delete(old.manifest.shards[0].path)
    assert "Version 1 is not whole" in command("rollback", old.uri, 1, status=65)
    assert "nothing to repair" in command("repair", old.uri)
    command("tag", old.uri, "prod", 1)
    assert "The tag prod needs it" in command("repair", old.uri, status=65)


@pytest.mark.parametrize("copy", [None, b'{"format_version":1,"version":2,"cre'], ids=str)
def test_a_number_is_not_used_again_while_a_tag_or_a_scrap_of_the_copy_shows_it(two_versions, copy):
    folder = two_versions
    if copy:
        folder.store.put(folder / "latest.json", copy)
    else:
        command("tag", folder.uri, "prod")
        folder.delete("latest.json")
    folder.delete("versions/000002.json")
    assert "Beyond repair: versions/000002.json is missing" in command("repair", folder.uri, status=65)
    assert "version 3" in command("rollback", folder.uri, 1)


def test_a_build_under_airflow_is_abandoned_only_after_a_long_silence(tmp_path, monkeypatch):
    uri = convert(tmp_path, numbers(0, 3)).uri
    proven(upload(tmp_path, numbers(3, 6)), uri)
    assert "nothing to repair" in command("repair", uri)
    monkeypatch.setattr("shardmill.maintenance.bookkeeping.DEAD_AFTER", 0)
    assert "has been silent" in command("repair", uri)
    assert len(Folder(uri).list("shards/")) == 1


def test_a_removal_that_has_been_writing_shards_for_hours_is_not_abandoned(tmp_path):
    uri = convert(tmp_path, [numbers(0, 3), numbers(3, 6)]).uri
    command("compact", uri)
    folder, manifest = Folder(uri), Converted.at(uri).manifest
    with leased(folder, "remove") as holder:
        folder.put(holder.lease_path, holder.lease().but(renewed=0))
        [shard] = without_sources(holder, manifest, [manifest.sources[0].key]).shards
        assert "nothing to repair" in command("repair", uri)
        assert folder.read_file(shard)


def test_a_dataset_that_holds_something_unknown_is_read_but_never_written(tmp_path):
    dataset = convert(tmp_path, numbers(0, 3))
    for path in ("versions/000001.json", "latest.json"):
        stored = json.loads(Path(dataset.uri, path).read_text())
        stored["shards"][0]["future"] = {"path": "shards/x"}
        Path(dataset.uri, path).write_text(json.dumps(stored))
    assert len(command("cat", dataset.uri).splitlines()) == 3
    source = upload(tmp_path, numbers(3, 6))
    for arguments in (("convert", source, "--to"), ("gc", "--keep", 1), ("rollback",)):
        told = command(*arguments, dataset.uri, *["1"] * (arguments == ("rollback",)), status=65)
        assert "shards.0.future" in told


FULL_DISK = """
set -e
mount -t tmpfs -o size=3m tmpfs disk
convert() { "$0" convert a.csv --to disk/d --spec spec.yaml; }
for rows in 9000 9001; do (echo n; seq $rows) > a.csv; convert; done
"$0" gc disk/d --keep 5 --grace 0
cat /dev/zero > disk/filler || true
"$0" gc disk/d --keep 1 --grace 0
ls disk/d/shards | wc -l
rm disk/filler
(echo n; seq 300000) > a.csv
convert 2>&1 || "$0" repair disk/d
ls disk/d/shards | wc -l
"$0" verify disk/d
"""


def test_gc_and_repair_make_room_on_a_disk_that_is_really_full(tmp_path):
    (tmp_path / "disk").mkdir()
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"]).returncode:
        pytest.skip("this machine gives a process no mounts of its own")
    (tmp_path / "spec.yaml").write_text("output: {layout: rows, shard_size: 500kB}")
    done = subprocess.run(
        [*own_mounts, "sh", "-c", FULL_DISK, program("shardmill")],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert re.search(
        r"Expired 1 version \(1\).*\n1\nError: .*No space left.*\nRepaired: Build .*\n1\n", done.stdout
    ), done.stdout


def test_a_local_parquet_source_with_no_checksum_is_converted_again(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # as format 2 stored it
        patch.setattr("shardmill.build.plan.with_checksums", list)
        dataset = in_order(tmp_path, parquet({"n": [1, 2]}))
    assert dataset.manifest.sources[0].crc32c is None
    delete(Path(dataset.uri, dataset.manifest.shards[0].path))
    command("repair", dataset.uri)
    assert Converted.at(dataset.uri).column("n") == [1, 2]
