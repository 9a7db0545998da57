import subprocess
import sys
import tarfile
import time

import pytest
from playwright.sync_api import expect

from shardmill.catalog.builds import Build, Lease
from shardmill.catalog.folder import Folder
from shardmill.catalog.history import rollback
from shardmill.web.render import render_report
from tests.stats.uploads import Uploads
from tests.support.datasets import shardmill
from tests.support.machine import ROOT
from tests.web.datasets import MARKUP, SCRIPT, trips

pytestmark = pytest.mark.xdist_group("web")

WITHOUT_AIRFLOW = """
import sys
sys.modules.update(airflow=None, fastapi=None, tensorflow=None)
from shardmill.cli import main
main()
"""


def test_the_report_is_one_file_and_needs_no_airflow(tmp_path, page):
    report = tmp_path / "trips.html"
    subprocess.run(
        [sys.executable, "-c", WITHOUT_AIRFLOW, "report", trips(tmp_path).uri, "--to", report], check=True
    )
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator("#columns")).to_contain_text(SCRIPT)
    expect(page.locator("#sample")).to_contain_text(MARKUP)
    expect(page.locator("#files")).to_contain_text("61 records = 60 rows + 1 reject")
    assert page.locator("img, body script, a:not([href^='#'])").count() == 0
    assert requests == [report.as_uri()]


@pytest.mark.parametrize("layout", ["rows", "blocks", "csv"])
def test_every_type_and_extreme_can_be_shown(tmp_path, layout):
    text = (
        "big,huge,endless,same,never,flag,time,list\n"
        f'{-(2**63)},-1.7e308,inf,1.5,,true,0001-01-01,"[1,2]"\n'
        f"{2**63 - 1},1.7e308,-inf,1.5,,false,9999-12-31,[]\n"
    )
    types = {"huge": "float64", "endless": "float32", "list": "list<int64>"}
    uploads, columns = Uploads(tmp_path), {name: {"type": type_} for name, type_ in types.items()}
    for name, content in {"a": text, "b": text + "\n"}.items():
        uploads.convert({name: content}, columns=columns, output={"layout": layout, "compression": "gzip"})
    html = render_report(Folder(uploads.uri), None)
    for expected in ("9,223,372,036,854,775,807", "1.7e+308", "No finite values", "9999-12-31", "[1, 2]"):
        assert expected in html
    assert "cannot be shown" not in html


def test_shares_of_a_list_that_is_cut_short_are_marked_as_estimates(tmp_path):
    uploads = Uploads(tmp_path)
    for name in "ab":
        uploads.convert({name: {"n": [1, 1, 1, 2], "word": ["usual", "usual", "usual", name * 5000]}})
    html = render_report(Folder(uploads.uri), None)
    assert "<bdi>usual</bdi><span>~75%</span>" in html


def test_damage_spoils_only_its_own_part(tmp_path):
    uploads = Uploads(tmp_path)
    manifest = uploads.convert({"a": "n\n1\n2\n"})
    (tmp_path / "dataset" / manifest.statistics.path).write_text("{}")
    (tmp_path / "dataset" / manifest.shards[0].path).write_text("x")
    html = render_report(Folder(uploads.uri), None)
    assert html.count("is damaged") == 2
    assert "2 records = 2 rows + 0 rejects" in html


def test_a_part_that_cannot_be_shown_says_how_to_repair_it(tmp_path):
    uploads = Uploads(tmp_path)
    uploads.convert({"a": "n\n1\n2\n"})
    (tmp_path / "dataset" / "tags.json").write_text("{")
    assert f"To repair: shardmill repair {uploads.uri}" in render_report(Folder(uploads.uri), None)


def test_counts_that_do_not_add_up_are_not_called_a_proof(tmp_path):
    uploads = Uploads(tmp_path)
    manifest = uploads.convert({"a": "n\n1\n2\n"}, statistics=False)
    assert "Every record is accounted for" in render_report(Folder(uploads.uri), None)
    Folder(uploads.uri).put("versions/000001.json", manifest.but(shards=()))
    assert "The counts do not add up" in render_report(Folder(uploads.uri), None)


@pytest.mark.parametrize(
    ("silence", "shown"), [(60, "Building"), (3600, "Build is quiet"), (10**6, "Build abandoned")]
)
def test_a_killed_build_does_not_seem_to_run_for_ever(tmp_path, silence, shown):
    folder, then = Folder(tmp_path), time.time() - silence
    folder.put(
        Build(folder, "0" * 24).lease_path, Lease(state="running", step="plan", started=then, renewed=then)
    )
    assert shown in render_report(folder, None)


def test_there_is_no_report_of_nothing(tmp_path):
    assert "no published version" in shardmill("report", tmp_path, cwd=tmp_path, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_the_newest_upload_is_held_against_the_earlier_rows_with_the_worst_column_first(tmp_path, page):
    uploads, fares = Uploads(tmp_path), [5.5 + n % 40 for n in range(200)]
    calm = {f"c{n}": fares for n in range(25)}
    for day in range(4):
        uploads.convert({f"day{day}": {**calm, "tip": [1] * 200, "fare": fares}}, allow={"copies": True})
    odd = {**calm, "tip": [1] * 20 + [None] * 180, "fare": [fare * 100 for fare in fares]}
    uploads.convert({"odd": odd})
    shardmill("report", uploads.uri, "--to", f"{tmp_path}/new/")

    page.goto((tmp_path / "new/report.html").as_uri())

    expect(page.locator("#changes .badge").first).to_have_text("2 of 27 columns changed")
    fare, tip, _ = page.locator("#changes tbody tr").all()
    expect(fare.locator("th, .badge.bad")).to_have_text(["fare", "1.000"])
    expect(tip.locator("th, .badge.bad")).to_have_text(["tip", "90%"])
    expect(page.locator("#drift-chart .bars .bad")).to_have_text(["5"])
    page.get_by_label("Column name").fill(" FARE ")
    expect(page.locator("#columns tbody tr:visible")).to_have_count(1)
    page.get_by_label("Column name").fill("fares")
    expect(page.get_by_text("No column has that in its name")).to_be_visible()


def test_a_rollback_says_what_it_restored_and_the_snippet_names_a_split_with_rows(tmp_path):
    uploads = Uploads(tmp_path)
    settings = {"mode": "replace", "splits": {"train": ["x"], "test": ["a", "b"]}, "split_by": ["part"]}
    for name in "ab":
        uploads.convert({name: f"n,part\n1,{name}\n"}, **settings)
    rollback(Folder(uploads.uri), 1)
    html = render_report(Folder(uploads.uri), None)
    assert "the rows of version 1; restored a.csv; removed b.csv" in html
    assert "split=&#39;test&#39;" in html


def test_a_build_that_an_old_release_left_blocked_is_shown(tmp_path):
    with tarfile.open(ROOT / "tests/golden/0.1.0/histories.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert "A gate blocked a build" in render_report(Folder(tmp_path / "datasets/blocks"), None)
