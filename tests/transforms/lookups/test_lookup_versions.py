"""A version pins its lookup tables, through changes of the table and all maintenance."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shardmill
from shardmill.airflow.work import work_of
from shardmill.build import lookup_tables
from shardmill.build.publish import publish
from shardmill.build.sense import sense
from shardmill.errors import DataError, SchemaError, ShardmillError, SourceChangedError, SpecError
from shardmill.schema.specs import parse_spec
from shardmill.storage import store_for
from tests.support.builds import proven
from tests.support.commands import command
from tests.support.datasets import Converted

LOOKUPS = {"s": {"source": "shops.csv", "key": "shop"}}
SPEC = {"source": "sales", "destination": "dataset", "lookups": LOOKUPS, "sense": {"quiet_period": 0}}


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales").mkdir()


def shops(staff):
    Path("shops.csv").write_text(f"shop,staff\n1,{staff}\n")


def sell(name, *numbers):
    Path(f"sales/{name}.csv").write_text("n,shop\n" + "".join(f"{n},1\n" for n in numbers))


def run(rebuild=False, retake=False, **settings):
    return shardmill.convert(spec=SPEC | settings, rebuild=rebuild, retake=retake)


def staff(version=None):
    return {row["n"]: row["s_staff"] for row in Converted.at("dataset", version).rows()}


def served(version=None, uri="dataset"):
    return shardmill.load(uri, version).parse_records([{"n": 0, "shop": 1}])["s_staff"].item()


def two_tables(**settings):
    """Publish row 1 with a staff of 10, and then row 2 with one of 200."""
    shops(10)
    sell("a", 1)
    run(**settings)
    shops(200)
    sell("b", 2)
    run(**settings)


def test_a_changed_table_reaches_serving_and_later_rows_and_old_rows_only_by_a_rebuild():
    spec = parse_spec(SPEC)
    shops(10)
    sell("a", 1)
    run()
    assert not any((sense(spec), sense(spec), work_of(spec).keys))
    shops(200)
    assert "Changed lookup tables: s." in work_of(spec).reason
    assert (run().version, run().version, bool(sense(spec))) == (2, 2, False)
    sell("b", 2)
    run()
    assert (staff(), served(), served(1)) == ({1: 10, 2: 200}, 200, 10)
    old, new = (one.lookups["s"].short_id for one in Converted.at("dataset").manifest.sources)
    shown, changes = command("show", "dataset"), command("diff", "dataset", 1)
    assert f"Lookup   s: table {new}, 1 row from" in shown
    assert [line.split()[2] for line in shown.splitlines() if ".csv  s " in line] == [old, new]
    assert f"- lookup s: table {old}" in changes
    assert f"b.csv (1 row, s table {new})" in changes
    command("report", "dataset", "--to", "page.html")
    assert f'An earlier table <code class="muted">{old}</code>' in Path("page.html").read_text()
    run(rebuild=True)
    assert staff() == {1: 200, 2: 200}
    assert f"+ source {Path('sales/a.csv').resolve()} (1 row, s table {new})" in command("diff", "dataset", 3)


def test_uploads_wait_for_a_table_that_is_being_written_and_do_without_one_that_is_gone():
    shops(10)
    sell("a", 1)
    run()
    shops(200)
    sell("b", 2)
    Path("sales/_READY").touch()
    found = sense(parse_spec(SPEC | {"sense": {"marker": "_READY", "quiet_period": 600}}))
    assert not found
    assert found.unfinished == (str(Path("shops.csv").resolve()),)
    Path("shops.csv").unlink()
    with pytest.raises(DataError, match=r"no file at .*shps.csv"):
        run(**{"lookups.s.source": "shps.csv"})
    assert "lookups.s has no files, so its stored table stays in use." in run().manifest.notes
    assert staff() == {1: 10, 2: 10}


def test_a_changed_table_must_give_the_published_columns():
    shops(0.5)
    sell("a", 1)
    run()
    Path("shops.csv").write_text("shop,staff,more\n1,2,x\nA,3,y\n")
    sell("b", 2)
    assert 'new columns, which a rebuild would take: "more"' in run().manifest.notes[0]
    assert (staff(), Converted.at("dataset").types["s_staff"]) == ({1: 0.5, 2: 2}, "float32")
    shops("many")
    with pytest.raises(SchemaError, match=r'lookups.s: .*line 2.*"many" does not fit the published type'):
        run()
    Path("shops.csv").write_text("shop,people\n1,2\n")
    with pytest.raises(SpecError, match='no column "staff"'):
        run()
    assert "s_people" in [column.name for column in run(rebuild=True).columns]


def test_a_column_that_had_no_value_gets_its_type_from_a_later_table():
    shops("")
    sell("a", 1)
    run()
    shops(200)
    sell("b", 2)
    run()
    assert staff() == {1: None, 2: 200}


def test_a_large_upload_in_which_nothing_matches_stops_the_build():
    shops(10)
    sell("a", 1)
    run()
    Path("sales/b.csv").write_text("n,shop\n" + "2,7\n" * 100)
    with pytest.raises(DataError, match="finds nothing for 100 of 100 rows"):
        run()
    assert run(gates=[{"lookup": "s", "max_unmatched": 1}]).rows == 101


def test_a_column_keeps_its_type_and_settings_even_if_it_is_not_stored():
    settings = {"drop": ["s_staff"], "derive": {"is_open": "s_staff IS NOT NULL"}}
    shops(10)
    sell("a", 1)
    run(**settings)
    with pytest.raises(SpecError, match='took "staff" as an int64, and it would become a string'):
        run(**settings, **{"lookups.s.columns.staff.type": "string"})
    with pytest.raises(SpecError, match=r"^lookups.s.columns.staff.scale and offset changed"):
        run(**settings, **{"lookups.s.columns.staff.scale": 2})


def test_a_small_upload_may_match_nothing_unless_its_table_has_lost_all_its_keys():
    shops(10)
    sell("a", 1)
    run()
    Path("sales/b.csv").write_text("n,shop\n2,7\n")
    run()
    Path("shops.csv").write_text("shop,staff\nS1,3\n")
    with pytest.raises(DataError, match="a changed table with none of the keys that it had"):
        run()
    sell("c", 3)
    with pytest.raises(DataError, match="a changed table with none of the keys that it had"):
        run()
    shops(3)
    run()
    shops(4)
    Path("sales/d.csv").write_text("n,shop\n4,7\n")
    run()
    assert staff() == {1: 10, 2: None, 3: 3, 4: None}


def test_a_small_upload_may_match_nothing_though_it_replaces_all_earlier_rows():
    shops(10)
    sell("a", 1)
    run()
    Path("sales/a.csv").write_text("n,shop\n22,7\n")
    run()
    assert staff() == {22: None}


@pytest.mark.parametrize(
    "changes",
    [
        {"lookups": {}},
        {"lookups": LOOKUPS | {"t": LOOKUPS["s"]}},
        {"lookups.s.by": "n"},
        {"lookups.s.columns.staff.scale": 2},
        {"columns.s_staff.scale": 2},
        {"drop": ["s_staff"]},
    ],
)
def test_other_values_need_a_rebuild(changes):
    shops(10)
    sell("a", 1)
    run()
    with pytest.raises(SpecError, match="Rebuild the dataset"):
        run(**changes)


def test_a_table_that_changes_while_it_is_read_is_not_stored(monkeypatch):
    shops(10)
    sell("a", 1)
    with monkeypatch.context() as patched:
        patched.setattr(lookup_tables, "judge", lambda *_, **__: shops(200))
        with pytest.raises(SourceChangedError):
            run()
    run()
    assert staff() == {1: 200}


def test_a_build_keeps_its_table_and_does_not_undo_a_newer_one():
    shops(10)
    sell("a", 1)
    run()
    Path("b.csv").write_text("n,shop\n2,1\n")
    slow = proven("b.csv", "dataset", lookups=LOOKUPS)
    shops(200)
    run()
    publish(slow)
    assert (staff(), served()) == ({1: 10, 2: 10}, 200)


def test_a_rollback_holds_the_later_table_back():
    two_tables()
    shardmill.rollback("dataset", 1)
    sell("c", 3)
    run()
    assert (staff(), served()) == ({1: 10, 3: 10}, 10)
    with pytest.raises(DataError, match="a change to it was rolled back"):
        run(**{"lookups.s.csv.header": True})
    run(retake=True, **{"lookups.s.csv.header": True})
    assert (staff(), served()) == ({1: 10, 2: 200, 3: 10}, 200)


def test_duplicates_come_back_with_the_table_that_their_source_had():
    shops(10)
    sell("a", 1)
    sell("b", 1, 2)
    run(unique="n")
    shops(200)
    run(unique="n")
    shardmill.remove("dataset", "sales/a.csv")
    assert (staff(), served()) == ({1: 10, 2: 10}, 200)


def test_a_late_upload_changes_the_history_of_later_rows_but_not_their_lookups():
    settings = {"order_by": ["at"], "history": {"total": {"by": ["shop"], "agg": "sum", "of": "s_staff"}}}
    shops(10)
    Path("sales/b.csv").write_text("n,shop,at\n2,1,2024-05-02\n3,1,2024-05-03\n")
    run(**settings)
    shops(200)
    Path("sales/a.csv").write_text("n,shop,at\n1,1,2024-05-01\n")
    run(**settings)
    assert staff() == {1: 200, 2: 10, 3: 10}
    assert {row["n"]: row["total"] for row in Converted.at("dataset").rows()} == {1: 0, 2: 200, 3: 210}
    shops(3000)
    run(**settings)
    shardmill.remove("dataset", "sales/a.csv")
    assert (staff(), Converted.at("dataset").column("total")) == ({2: 10, 3: 10}, [0, 10])
    row, earlier = {"n": 5, "shop": 1, "at": "2024-06-01"}, [{"n": 4, "shop": 1, "at": "2024-05-09"}]
    assert shardmill.load("dataset").parse_records([row], earlier=earlier)["total"].item() == 3000


def test_repair_converts_with_the_recorded_table_after_compact_and_gc():
    two_tables()
    shardmill.compact("dataset")
    shardmill.gc("dataset", keep=1, grace=0)
    assert len(list(Path("dataset/lookups").iterdir())) == 2
    for shard in Converted.at("dataset").manifest.shards:
        Path("dataset", shard.path).unlink()
    shardmill.repair("dataset")
    assert staff() == {1: 10, 2: 200}


def test_gc_keeps_a_table_for_as_long_as_a_tag_or_a_folded_source_needs_it():
    shops(10)
    sell("a", 0)
    run()
    shardmill.tag("dataset", "prod")
    shops(200)
    shardmill.remove("dataset", "sales/a.csv")
    for n in range(1, 120):
        sell(n, n)
    run()
    shops(3000)
    sell("z", 500)
    assert Converted.at("dataset", run().version).manifest.folded_sources
    for tables in (3, 2):
        shardmill.gc("dataset", keep=1, grace=0)
        shardmill.verify("dataset")
        assert len(list(Path("dataset/lookups").iterdir())) == tables
        if tables == 3:
            shardmill.untag("dataset", "prod")


def test_a_damaged_table_is_found_and_read_again_if_its_file_is_still_there():
    two_tables()
    manifest = Converted.at("dataset").manifest
    old, new = (Path("dataset", one.lookups["s"].table.path) for one in manifest.sources)
    new.unlink()
    with pytest.raises(ShardmillError, match=r"\.table is missing"):
        shardmill.verify("dataset")
    shardmill.repair("dataset")
    shardmill.verify("dataset")
    old.unlink()
    assert "rebuild the dataset with the lookup tables" in command("repair", "dataset", status=65)
    run(rebuild=True)
    shardmill.verify("dataset")


def test_a_moved_dataset_serves_in_a_new_process_without_its_files():
    two_tables()
    shutil.move("dataset", "moved")
    Path("shops.csv").unlink()
    program = "import shardmill; print(shardmill.load('moved', 1).parse_csv('5,1')['s_staff'])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[10]\n"


@pytest.mark.usefixtures("bucket")
def test_tables_and_datasets_can_be_in_buckets():
    store, lookups = store_for("gs://uploads"), {"s": {"source": "gs://uploads/shops/*.csv", "key": "shop"}}
    store.put("gs://uploads/shops/a.csv", b"shop,staff\n2,5\n")
    sell("a", 1)
    store.put("gs://uploads/shops/b.csv", b"shop,staff\n1,77\n")
    assert run(lookups=lookups, destination="gs://datasets/sales").to_arrow()["s_staff"].to_pylist() == [77]
    store.delete("gs://uploads/shops/a.csv")
    assert run(lookups=lookups, destination="gs://datasets/sales").lookup("s").num_rows == 1


def test_a_server_that_waits_for_a_version_gets_a_changed_table():
    shops(3)
    sell("a", 1)
    run()
    sell("empty")
    assert run().version == 2
    with pytest.raises(TimeoutError):
        shardmill.wait_for_version("dataset", 1, timeout=0)
    shops(44)
    run()
    data = shardmill.wait_for_version("dataset", 1, timeout=0)
    assert data.parse_records([{"n": 0, "shop": 1}])["s_staff"].item() == 44
