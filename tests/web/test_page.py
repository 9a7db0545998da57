"""The Datasets page, served by real Airflow and seen in Chromium."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

import shardmill
from shardmill.build.plan import plan
from shardmill.build.sense import Request
from shardmill.catalog import reported
from shardmill.catalog.folder import Folder
from shardmill.catalog.waiting import to_decide
from shardmill.format.parts import Progress
from shardmill.schema.specs import parse_spec
from tests.stats.uploads import Uploads
from tests.support.airflow import Airflow
from tests.support.browser import visit
from tests.support.bucket import serve
from tests.support.machine import ROOT
from tests.web.datasets import MARKUP, SCRIPT, orders, trips, wide_and_old

pytestmark = pytest.mark.xdist_group("web")

INSIDE_AIRFLOW = """
import json, sys, types
import shardmill.web.plugin
from shardmill.airflow.links import DatasetPageLink
light = not {"fastapi", "numpy", "shardmill.web.routes"} & set(sys.modules)
link = DatasetPageLink().get_link(None, ti_key=types.SimpleNamespace(dag_id="shardmill_trips"))
from shardmill.web.routes import app
print(json.dumps({"light": light, "link": link, "routes": [route.path for route in app.routes]}))
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    home = tmp_path_factory.mktemp("page")
    with serve() as bucket:
        env = {
            "AIRFLOW__CORE__AUTH_MANAGER": "tests.web.auth.AnnMayNotSeeTrips",
            "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": "google-cloud-platform://?is_anonymous=true",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            **bucket.env(),
        }
        airflow = Airflow(home / "airflow", dags=ROOT / "dags", env=env, users={"ann": "viewer"})
        remote = Uploads(home / "remote", "gs://datasets/remote")
        remote.convert({"a": "word\nin the bucket\n"}, csv={"header": True})
        made = {"trips": trips(home / "trips"), "wide": wide_and_old(home / "wide"), "remote": remote}
        for name in ("trips", "wide", "remote", "new", "busy", "live"):
            uploads = made.get(name) or Uploads(home / name)
            airflow.add_spec(name, source=uploads.folder, destination=uploads.uri, sense={"quiet_period": 0})
        airflow.add_spec("lost", source=home / "typo", destination=home / "lost")
        late = Uploads(home / "late")
        late.convert({"a": "n\n1\n"})
        changed = {"sense": {"expect_every": 0.001}, "output": {"layout": "rows"}}
        airflow.add_spec("late", source=late.folder, destination=late.uri, **changed)
        airflow.add_spec("broken", colums={})
        airflow.migrate()
        try:
            airflow.start("api-server")
            yield airflow
        finally:
            airflow.stop()


def log_in(page, airflow, user):
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(airflow.passwords[user])
    page.locator("button[type=submit]").click()


@pytest.fixture(scope="module")
def inside(airflow):
    """What a process with Airflow's settings finds."""
    output = subprocess.check_output([sys.executable, "-c", INSIDE_AIRFLOW], env=airflow.env)
    return json.loads(output.splitlines()[-1])


@pytest.fixture
def paths(inside):
    return [f"/shardmill{route.format(name='trips')}?version=1" for route in inside["routes"]]


def test_every_route_needs_a_login(airflow, page, paths):
    assert len(paths) == 6
    for path in paths:
        assert airflow.client().get(path, follow_redirects=True).status_code == 200
        anonymous = page.goto(airflow.url + path)
        assert (anonymous.status, "fare" in anonymous.text()) == (401, False)
        assert httpx.get(airflow.url + path, cookies={"_token": "made up"}, trust_env=False).status_code in (
            401,
            403,
        )
    expect(page.locator("h1")).to_have_text("Please log in to Airflow")
    for path in ("docs", "redoc", "openapi.json"):
        assert airflow.client().get(f"/shardmill/{path}").status_code == 404


def test_a_dataset_needs_access_to_its_dag(airflow, paths):
    listing, *own = (airflow.client("ann").get(path) for path in paths)
    assert [reply.status_code for reply in own] == [403] * 5
    assert ("trips" in listing.text, "wide" in listing.text) == (False, True)
    assert airflow.client("ann").get("/shardmill/datasets/trips?dag_id=shardmill_wide").status_code == 403
    assert airflow.client("ann").get("/shardmill/datasets/wide").status_code == 200


def test_it_only_reads_and_only_configured_datasets(airflow, paths):
    client, elsewhere = airflow.client(), str(airflow.home.parent / "trips/dataset")
    for path in paths:
        assert {client.request(method, path).status_code for method in ("POST", "PUT", "DELETE")} == {405}
    for name in ("unknown", elsewhere.replace("/", "%2F"), f"wide?version={elsewhere}", "wide?version=9999"):
        assert client.get(f"/shardmill/datasets/{name}").status_code == 404
    assert "fare" not in client.get("/shardmill/datasets/new", params={"uri": elsewhere}).text
    assert client.get("/shardmill/datasets/wide?page=0").status_code == 400


def test_from_the_menu_to_a_dataset(airflow, page):
    dialogs = []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    page.goto(airflow.url)
    log_in(page, airflow, "admin")
    page.get_by_role("link", name="Datasets", exact=True).click()
    frame = page.frame_locator("iframe")

    def line(name):
        return frame.locator("tr", has=frame.get_by_role("link", name=name, exact=True))

    expect(line("trips").locator("td")).to_contain_text(
        ["Blocked by a gate", "2", "60", "3", "bytes", re.compile("ago|now")]
    )
    expect(line("remote")).to_contain_text("Published")
    expect(line("lost")).to_contain_text("Source folder missing")
    expect(line("late").locator(".badge")).to_have_text(["Rebuild needed", "Upload overdue"])
    expect(line("trips")).to_contain_text("1 file refused")
    expect(line("new")).to_contain_text("No version yet")
    expect(line("broken")).to_contain_text("Did you mean columns?")

    frame.get_by_role("link", name="trips").click()
    shown = {
        ".notice.warn": "the greatest new value is 999.5; max is 100",
        "#changes": "3 of 3 columns changed",
        "#drift-chart": "in version 2",
        "#builds": "Published as version 2",
        "#columns": SCRIPT,
        "#versions": f"added {MARKUP}.csv",
        "#gates": f'not allowed ("{MARKUP}")',
        "#files": "61 records = 60 rows + 1 reject",
        "#rejects": f"1,2,3,{MARKUP}",
        "#refused": "other.csv",
        "#sample": MARKUP,
        "#load": "version=2",
    }
    for part, text in shown.items():
        expect(frame.locator(part)).to_contain_text(text)
    fare, words, tip = frame.locator("#columns tbody tr").all()
    assert fare.locator(".bins i").last.get_attribute("title") == "67.58 to 70.5: 50%"
    expect(words.locator("td").last).to_have_text("1.000")
    expect(tip).to_contain_text("16.7%")
    assert (frame.locator("img, body script").count(), dialogs) == (0, [])

    frame.locator("#versions").get_by_role("link", name="1", exact=True).click()
    expect(frame.locator("#load")).to_contain_text("version=1")
    expect(frame.locator("#versions tbody th")).to_have_text(["2", "1"])
    page.reload()
    expect(frame.locator("#load")).to_contain_text("version=1")
    page.evaluate("history.back()")
    expect(frame.locator("#load")).to_contain_text("version=2")
    frame.get_by_role("button", name="Copy").click()
    expect(frame.locator("#load button")).to_have_text("Copied")
    page.get_by_role("link", name="Datasets", exact=True).click()
    expect(frame.locator("h1")).to_have_text("Datasets")
    frame.get_by_role("link", name="trips").click()
    frame.get_by_role("link", name="Open the DAG").click()
    page.wait_for_url("**/dags/shardmill_trips")


def test_a_tasks_link_opens_its_dataset_in_the_theme_of_airflow(airflow, page, inside):
    page.emulate_media(color_scheme="light")
    page.add_init_script("localStorage.setItem('theme', 'dark')")
    visit(page, airflow, inside["link"].removeprefix(airflow.url))
    frame = page.frame_locator("iframe")
    expect(frame.locator("h1")).to_have_text("Datasets / trips")
    expect(frame.locator("html")).to_have_css("color-scheme", "dark")
    page.evaluate("document.documentElement.classList.replace('dark', 'light')")
    expect(frame.locator("html")).to_have_css("color-scheme", "light")


def test_a_link_leads_past_the_login_to_the_page_for_one_who_may_not_list_plugins(airflow, page, inside):
    page.goto(inside["link"].replace("trips", "new"))
    page.get_by_role("link", name="Log in").click()
    log_in(page, airflow, "ann")
    expect(page.locator("h1")).to_have_text("Datasets / new")


def test_a_running_build_shows_its_pace_and_keeps_up(airflow, page):
    uploads = Uploads(airflow.home.parent / "busy")
    (source,) = uploads.write({"a": "n\n" + "123456789\n" * 100_000})
    visit(page, airflow, "/shardmill/datasets/busy")
    with page.expect_event("requestfailed"):
        page.route("**/build", lambda route: route.abort(), times=1)
    build = plan(
        parse_spec({"destination": uploads.uri, "output": {"shard_size": "64KiB"}}),
        Request(named=(str(source),)),
    )
    now = time.time()

    def report(done, size):
        progress = Progress(units=done, bytes=size, started=now - 10, updated=now)
        build.folder.put(build.worker_path("convert", "progress", 0), progress)

    report(3, 100_000)
    expect(page.locator(".notice")).to_contain_text(
        re.compile(r"Step 1 of 2: Converting.*100\.0 kB of.*10\.0 kB/s · about 90 s left", re.S)
    )
    report(9, 500_000)
    expect(page.locator(".notice")).to_contain_text("500.0 kB of")
    (other,) = uploads.write({"b": "n\n1\n"})
    second = plan(parse_spec({"destination": uploads.uri}), Request(named=(str(other),)))
    second.renew("validate", "failed", "Too many bad rows.")
    expect(page.locator("header .badge")).to_have_text(["Build failed", "Building"])


def test_the_list_follows_a_new_version_and_keeps_its_search(airflow, page):
    page.clock.install()
    visit(page, airflow, "/shardmill/")
    search, lines = page.get_by_label("Dataset name"), page.locator("tbody tr:visible")
    search.fill("nothing")
    expect(page.get_by_text("No dataset has that in its name")).to_be_visible()
    search.fill("LIV")
    expect(lines).to_contain_text(["No version yet"])
    Uploads(airflow.home.parent / "live").convert({"a": "n\n1\n"})
    page.clock.fast_forward(8000)
    expect(lines).to_contain_text(["Published"])
    expect(lines).to_have_count(1)
    expect(search).to_be_focused()
    page.context.clear_cookies()
    page.clock.fast_forward(8000)
    expect(page.locator("#datasets")).to_have_attribute("data-stale", re.compile("You are logged out"))


def test_a_new_version_leaves_the_scroll_the_focus_and_typed_text_alone(airflow, page):
    uploads, settings = Uploads(airflow.home.parent / "typed"), {"splits": {"train": 0.5, "eval": 0.5}}
    uploads.convert({"a": {f"c{n}": list(range(20)) for n in range(30)}}, **settings)
    airflow.add_spec("typed", source=uploads.folder, destination=uploads.uri, **settings)
    page.clock.install()
    visit(page, airflow, "/shardmill/datasets/typed")
    page.get_by_role("link", name="eval", exact=True).click()
    page.wait_for_url("**?split=eval#columns")
    search, table = page.get_by_label("Column name"), page.locator("#columns .scroll")
    search.fill("half a wo")
    table.evaluate("table => table.scrollTop = 200")
    place = search.bounding_box()["y"]

    uploads.convert({"b": {f"c{n}": list(range(50, 70)) for n in range(30)}}, **settings)
    page.clock.fast_forward(4000)

    expect(page.locator("#load")).to_contain_text("version=2")
    expect(page.locator("#rows-chart")).to_be_attached()
    expect(search).to_be_focused()
    assert (search.input_value(), table.evaluate("table => table.scrollTop")) == ("half a wo", 200)
    assert search.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_those_who_may_run_the_dag_can_undo_and_see_dropped_lines(airflow, page):
    uploads = orders(airflow.home.parent / "orders")
    shardmill.rollback(uploads.uri, 2)
    airflow.add_spec("orders", source=uploads.folder, destination=uploads.uri, **uploads.settings)
    for_viewer = airflow.client("ann").get("/shardmill/datasets/orders").text
    assert [text in for_viewer for text in ("line 2", "s0,250", "data-undo=")] == [True, False, False]
    visit(page, airflow, "/shardmill/datasets/orders")
    expect(page.locator("#dropped")).to_contain_text("s0,250")
    asked = {
        "#version-1": {"rollback": "1"},
        "#files tr:has-text('day1.csv')": {"remove": [str(uploads.folder / "day1.csv")]},
        "#excluded tr:has-text('day2.csv')": {"retake": [str(uploads.folder / "day2.csv")]},
    }
    for line, conf in asked.items():
        with page.expect_request("**/api/v2/dags/shardmill_orders.undo/dagRuns") as request:
            page.locator(line).get_by_role("button").click()
        assert request.value.post_data_json["conf"] == conf
    # No DAG is parsed here, so Airflow knows of none.
    expect(page.locator("#excluded")).to_have_attribute(
        "data-stale", re.compile("Nothing was started.*not found")
    )


def test_a_paused_dag_says_what_waits(airflow):
    uploads = Uploads(airflow.home.parent / "paused")
    uploads.convert({"a": "n\n1\n"})
    uploads.write({"b": "n\n2\n"})
    airflow.add_spec("paused", source=uploads.folder, destination=uploads.uri)
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database, database:
        required = [name for _, name, _, needed, *_ in database.execute("pragma table_info(dag)") if needed]
        row = dict.fromkeys(required, 0) | {"dag_id": "shardmill_paused", "is_paused": 1}
        database.execute(
            f"insert into dag ({', '.join(row)}) values ({', '.join('?' * len(row))})", [*row.values()]
        )
    shown = airflow.client().get("/shardmill/datasets/paused").text
    assert ("Paused, 1 file waiting" in shown, ">Published</span>" in shown) == (True, False)


def test_a_block_leads_to_required_actions_only_once_airflow_has_asked(airflow):
    folder = Folder(trips(airflow.home.parent / "asked").uri)
    gates = [{"column": "fare", "max": 100}]
    airflow.add_spec(
        "asked", source=airflow.home.parent / "asked/uploads", destination=folder.uri, gates=gates
    )
    shown = airflow.client().get("/shardmill/datasets/asked/build").text
    assert "A gate blocked july.csv" in shown
    assert ("required_actions" in shown, "shardmill approve" in shown) == (False, True)
    reported.record(folder, to_decide(folder)[0].block.request, "approval")
    assert "required_actions" in airflow.client().get("/shardmill/datasets/asked/build").text


def test_rejects_come_by_file_in_order_and_a_page_at_a_time(airflow, page):
    uploads = Uploads(airflow.home.parent / "spoiled")
    for day in (1, 2):
        (uploads.folder / f"day={day}").mkdir()
    texts = {"day=1/part": "n\n" + "1\nx\n1,2\n" * 60, "day=2/part": "n\n1\ny\n"}
    small = {"range_size": 32, "output": {"shard_size": 512}, "columns": {"n": {"type": "int64"}}}
    uploads.convert(texts, bad_rows={"max": 500}, csv={"header": True, "delimiter": ","}, **small)
    airflow.add_spec("spoiled", source=uploads.folder, destination=uploads.uri)

    visit(page, airflow, "/shardmill/datasets/spoiled")
    expect(page.locator("#rejects strong")).to_have_text(["day=1/part.csv", "day=2/part.csv"])
    expect(page.locator(".reason")).to_contain_text(
        [re.compile(r"60 . column"), re.compile(r"60 . too many"), "1"]
    )
    page.get_by_role("link", name="See all 120").click()
    page.get_by_role("link", name="Later lines").click()
    lines = [str(line) for line in range(2, 182) if line % 3 != 2]
    expect(page.locator("#rejects tbody td.n")).to_have_text(lines[50:100])


def test_a_thousand_columns_and_versions_come_a_page_at_a_time(airflow, page):
    visit(page, airflow, "/shardmill/datasets/wide")
    expect(page.locator("#columns tbody tr")).to_have_count(100)
    page.get_by_role("link", name="Next columns").click()
    expect(page.locator("#columns tbody th").first).to_contain_text("c100")
    page.get_by_label("Column name").fill(" C999 ")
    page.get_by_role("button", name="Find").click()
    expect(page.locator("#columns tbody tr")).to_have_count(1)
    for shown in ("990 to 981", "980 to 971"):
        page.get_by_role("link", name="Older versions").click()
        expect(page.locator("#versions")).to_contain_text(f"{shown} of 1,000 versions")
    expect(page.locator("#versions").get_by_text("Expired")).to_have_count(5)
    visit(page, airflow, "/shardmill/datasets/wide?history=3&find=none")
    expect(page.locator("#columns")).to_contain_text("No column has “none” in its name")
    page.get_by_role("link", name="Newer versions").click()
    expect(page.locator("#versions")).to_contain_text("13 to 4 of")


def test_empty_broken_and_remote_datasets(airflow):
    expected = {
        "new": "Nothing is published yet",
        "broken": "colums is not a setting",
        "remote": "in the bucket",
    }
    for name, text in expected.items():
        assert text in airflow.client().get(f"/shardmill/datasets/{name}").text


def test_tasks_do_not_pay_for_the_page(inside):
    assert inside["light"]
