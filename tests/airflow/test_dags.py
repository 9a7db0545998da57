"""The DAGs in dags/, run by one real Airflow through its scheduler and REST API."""

import json
import os
import shutil
from collections import Counter
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from shardmill.catalog.folder import Folder
from shardmill.catalog.versions import latest, version_numbers
from shardmill.maintenance.gc import collect
from tests.support import bucket as buckets
from tests.support.airflow import Airflow, Run
from tests.support.browser import chromium, fresh_page, visit
from tests.support.datasets import Converted, convert
from tests.support.docs import snippets
from tests.support.machine import ROOT, real_data
from tests.support.pubsub import Subscription

pytestmark = pytest.mark.xdist_group("dags")

AT_ONCE = {"quiet_period": 0, "wait": 0}
SPECS = {
    "taxi": {"range_size": "64KiB", "output": {"layout": "rows"}},
    "stream": {"schedule": "@continuous", "sense": {"quiet_period": 0, "interval": 0.5, "wait": 3600}},
    "quiet": {"sense": {"interval": 0.5, "wait": 2}},
    "demo": {},
    "mixed": {},
    "moving": {
        "source": "gs://moving/*.csv",
        "destination": "gs://datasets/moving",
        "google_connection": "anonymous",
    },
    "trips": {"gates": [{"column": "id", "max": 100}]},
    "sorted": {"gates": [{"column": "id", "max": 100}]},
    "cleared": {},
    "undone": {"unique": ["id"]},
    "defaulted": {},
    "reshaped": {"output": {"compression": "gzip"}},
    "notified": {
        "source": "gs://uploads/*.csv",
        "destination": "gs://datasets/notified",
        "google_connection": "anonymous",
        "sense": {"subscription": Subscription.name, "interval": 3600, "wait": 3600},
    },
    "unconnected": {"source": "gs://uploads/*.csv", "destination": "gs://datasets/unconnected"},
    "broken": {"splitz": {"train": 1}},
    "watched": {
        "schedule": "on_upload",
        "sense": {"quiet_period": 0, "interval": 0.5},
        "splits": {"train": 0.5, "eval": 0.5},
        "gates": [{"column": "id", "max": 100}],
    },
    "neglected": {"sense": {**AT_ONCE, "expect_every": "1h"}, "output": {"layout": "rows"}},
}
DATASET_DAGS = """
import json
from pathlib import Path

from airflow.sdk import BaseNotifier

from shardmill.airflow import dataset_dags


class ToFile(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, text):
        super().__init__()
        self.text = text

    def notify(self, context):
        with (Path(__file__).parent / f"{context['dag'].dag_id}.told").open("a") as file:
            print(json.dumps(self.text), file=file)


failed = ToFile("failure: {{ ti.task_id }}")
dataset_dags(
    notifiers=ToFile("{{ problem.kind }}: {{ problem }}"),
    default_args={"owner": "data team", "on_failure_callback": failed},
)
"""


@pytest.fixture(scope="module")
def bucket():
    with buckets.serve() as served:
        yield served


@pytest.fixture(scope="module")
def subscription():
    with Subscription() as served:
        yield served


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, bucket, subscription):
    env = {
        **bucket.env(),
        **subscription.env,
        "AIRFLOW_CONN_ANONYMOUS": json.dumps(
            {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True}}
        ),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "true",
        "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.web.auth.AnnMayNotSeeTrips",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    }
    airflow = Airflow(
        tmp_path_factory.mktemp("airflow"), env=env, users={"olga": "op", "ann": "op", "vic": "viewer"}
    )
    shutil.copytree(ROOT / "dags", airflow.dags, dirs_exist_ok=True)
    (airflow.dags / "shardmill_datasets.py").write_text(DATASET_DAGS)
    (airflow.home / "examples").mkdir()  # test_demo.py runs the real script
    (airflow.home / "examples/train_keras.py").write_text("import sys; print('train', *sys.argv[1:])")
    (airflow.dags / "from_the_docs.py").write_text(snippets("reference/airflow.md")[0])
    for name, settings in SPECS.items():
        places = {
            "source": airflow.home / f"uploads/{name}/*.csv",
            "destination": airflow.home / f"datasets/{name}",
        }
        airflow.add_spec(name, **{**places, "sense": AT_ONCE, **settings})
    airflow.preload()
    with airflow:
        yield airflow


class Dataset:
    def __init__(self, airflow, name):
        self.airflow, self.name, self.dag_id = airflow, name, f"shardmill_{name}"
        self.uploads = airflow.home / "uploads" / name
        self.folder = Folder(airflow.home / "datasets" / name)
        self.uploads.mkdir(parents=True)

    def upload(self, name, ids):
        """Whole at once, as a bucket's objects appear."""
        part = self.uploads / f"{name}.part"
        part.write_text(ids if isinstance(ids, str) else "id,fare\n" + "".join(f"{n},{n}.5\n" for n in ids))
        return part.rename(self.uploads / name)

    def convert(self, *files):
        convert(self.airflow.home, files, destination=self.folder.uri)

    def trigger(self, **conf):
        return trigger(self.airflow, self.dag_id, **conf)

    def told(self):
        """What the notifier and the failure callback have been given."""
        file = self.airflow.dags / f"{self.dag_id}.told"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def question(self, about):
        """Wait for the required action about a file, and give it with its run."""
        dag_id = f"{self.dag_id}.approval"

        def asked():
            found = self.airflow.api("GET", f"dags/{dag_id}/dagRuns/~/hitlDetails", state="awaiting_input")
            return [one for one in found["hitl_details"] if about in one["subject"]]

        [question] = self.airflow.wait(asked, f"a question about {about}")
        return question, Run(self.airflow, dag_id, question["task_instance"]["dag_run_id"])

    def ids(self):
        return ids_in(self.folder.uri)

    def events(self):
        return events(self.airflow, self.folder.uri)


def pause(airflow, dag_id, paused=True):
    airflow.wait_for_dag(dag_id)
    airflow.api("PATCH", f"dags/{dag_id}", {"is_paused": paused})


def trigger(airflow, dag_id, **conf):
    pause(airflow, dag_id, False)
    return airflow.trigger(dag_id, **conf)


def answer(run, task_id, option):
    run.airflow.api(
        "PATCH", f"{run.path}/taskInstances/{task_id}/-1/hitlDetails", {"chosen_options": [option]}
    )


def parse_again(airflow, dag_id):
    token = airflow.api("GET", f"dags/{dag_id}")["file_token"]
    airflow.client().put(f"/api/v2/parseDagFile/{token}").raise_for_status()


def nth_run(airflow, dag_id, n):
    return Run(airflow, dag_id, airflow.wait(lambda: airflow.runs(dag_id)[n:], "a run")[0]["dag_run_id"])


def ids_in(uri):
    return sorted(Converted.at(uri).column("id"))


def events(airflow, uri):
    """Airflow answers 500 while a run that an event started is still queued, so wait for such runs first."""
    found = airflow.api("GET", "assets/events", order_by="timestamp")["asset_events"]
    return [event["extra"] for event in found if event["uri"] == uri]


def failure(run):
    """The one task that failed besides `report_problems`, which must not have been retried, and its log."""
    assert run.wait() == "failed", run.logs()
    [task] = [
        one for name, one in run.tasks().items() if one["state"] == "failed" and name != "report_problems"
    ]
    assert task["try_number"] == 1 <= task["max_tries"], run.logs()
    return task["task_id"], run.log(task["task_id"])


def test_a_broken_spec_hides_no_other_dag_and_fails_by_itself(airflow):
    expected = {
        f"shardmill_{name}" for name in (*SPECS, "convert", "doctor", "maintenance", "maintenance.check")
    } | {
        *(f"shardmill_{name}.approval" for name in SPECS if "gates" in SPECS[name]),
        *(f"shardmill_{name}.undo" for name in SPECS if name != "broken"),
        "shardmill_broken.approval",
        "train_demo",
        "train_pod",
        "train_trips",
    }
    for dag_id in expected:
        airflow.wait_for_dag(dag_id)
    listed = {dag["dag_id"]: dag for dag in airflow.api("GET", "dags", limit=100)["dags"]}
    assert set(listed) == expected
    assert airflow.api("GET", "importErrors")["import_errors"] == []
    assert "splitz is not a setting" in listed["shardmill_broken"]["description"]

    pause(airflow, "shardmill_broken", False)
    run = nth_run(airflow, "shardmill_broken", 0)
    assert run.wait() == "failed"
    assert "Did you mean splits?" in run.log("read_spec")
    assert "The spec is broken" in run.note()
    assert airflow.trigger("shardmill_broken").wait() == "failed"
    assert [text.partition(":")[0] for text in Dataset(airflow, "broken").told()].count("broken spec") == 1


def test_the_taxi_file_in_small_ranges_gives_exactly_the_examples_of_tfx(airflow):
    source = real_data() / "taxi"
    taxi = Dataset(airflow, "taxi")
    (taxi.uploads / "data.csv").symlink_to(source / "data.csv")

    run = taxi.trigger()

    assert run.wait() == "success", run.logs()
    manifest = latest(taxi.folder)
    assert manifest.sources[0].ranges >= manifest.sources[0].data_bytes / 65536 > 25
    ours = examples([taxi.folder / shard.path for shard in manifest.shards], "")
    assert ours.total() == 15_000
    assert ours == examples([str(path) for path in (source / "csv_example_gen").rglob("*.gz")], "GZIP")


def examples(files, compression):
    """As a multiset. TFX writes a missing value as a feature with no kind, where shardmill writes none."""
    import tensorflow as tf

    def cells(record):
        features = tf.train.Example.FromString(record).features.feature
        return frozenset(
            (name, f.SerializeToString()) for name, f in features.items() if f.WhichOneof("kind")
        )

    return Counter(map(cells, tf.data.TFRecordDataset(files, compression).as_numpy_iterator()))


def test_files_from_before_the_dag_in_a_burst_and_during_a_run_are_each_taken_once(airflow):
    stream = Dataset(airflow, "stream")
    stream.upload("before.csv", range(10))
    pause(airflow, stream.dag_id, False)
    first = nth_run(airflow, stream.dag_id, 0)
    first.wait_for_task("plan", "success")
    for n in range(10, 40):
        stream.upload(f"burst-{n}.csv", [n])
    assert first.wait() == "success", first.logs()

    def caught_up():
        return (
            nth_run(airflow, stream.dag_id, -1).states().get("sense") == "deferred"
            and len(stream.ids()) >= 40
        )

    airflow.wait(caught_up, "every file")
    waiting = nth_run(airflow, stream.dag_id, -1)
    pause(airflow, stream.dag_id)
    waiting.mark("sense", "skipped")

    assert stream.ids() == list(range(40))
    assert stream.events()[0] == {
        "dataset": stream.folder.uri,
        "manifest": stream.folder / "versions/000001.json",
        "version": 1,
        "rows": 10,
    }
    assert [event["version"] for event in stream.events()] == version_numbers(stream.folder)
    assert latest(stream.folder).airflow_run.dag_id == stream.dag_id
    links = airflow.api("GET", f"{first.path}/taskInstances/publish/links")["extra_links"]
    assert [link.rstrip("/").rpartition("/")[2] for link in links.values()] == ["stream"]


def test_a_run_ends_quietly_when_nothing_comes(airflow):
    quiet = Dataset(airflow, "quiet")
    run = quiet.trigger()
    assert run.wait() == "success"
    assert set(run.states().values()) == {"skipped"}
    assert "Pausing task as DEFERRED" in run.log("sense")
    assert (quiet.events(), "Nothing new in" in run.note()) == ([], True)


def test_training_takes_the_announced_version_and_not_a_later_one(airflow):
    demo = Dataset(airflow, "demo")
    demo.convert(demo.upload("a.csv", range(50)))
    demo.convert(demo.upload("b.csv", range(50, 120)))
    pause(airflow, "train_demo", False)
    [asset] = [asset for asset in airflow.api("GET", "assets")["assets"] if asset["uri"] == demo.folder.uri]
    extra = {
        "dataset": demo.folder.uri,
        "manifest": demo.folder / "versions/000001.json",
        "version": 1,
        "rows": 50,
    }

    airflow.api("POST", "assets/events", {"asset_id": asset["id"], "extra": extra})

    run = nth_run(airflow, "train_demo", 0)
    assert run.wait() == "success", run.logs()
    assert f"train {demo.folder.uri} --version 1" in run.log("train")


def test_a_refused_file_fails_the_run_after_the_good_one_is_announced_and_is_not_tried_again(airflow):
    mixed = Dataset(airflow, "mixed")
    mixed.upload("good.csv", [1, 2])
    mixed.upload("bad.csv", "id,fare\n3,3.5\n4,4.5,surplus\n5,5.5\n")

    task, log = failure(mixed.trigger())

    assert task == "report_refusals"
    assert "bad.csv, byte 14" in log
    assert mixed.ids() == [1, 2]
    assert [event["rows"] for event in mixed.events()] == [2]
    again = mixed.trigger()
    assert again.wait() == "success"
    assert (again.states()["sense"], again.states()["report_problems"]) == ("skipped", "failed")
    assert "Needs a person: bad.csv was refused." in again.note()
    assert [text.partition(":")[0] for text in mixed.told()] == ["failure", "refused"]
    assert "Correct the file and it will be taken" in mixed.told()[1]


def test_a_source_overwritten_midway_is_not_retried_but_a_passing_fault_of_the_bucket_is(airflow, bucket):
    bucket.put("gs://moving/a.csv", b"id\n1\n")
    bucket.fail(
        lambda: bucket.put("gs://moving/a.csv", b"id\n2\n3\n"), "write", "moving/builds/.*/convert.json"
    )

    _, log = failure(trigger(airflow, "shardmill_moving"))

    assert "The next run plans again" in log
    assert bucket.uris("gs://datasets/moving/versions") == []

    bucket.fail(403, "write", r"moving/shards/")
    again = trigger(airflow, "shardmill_moving")

    assert again.wait() == "success", again.logs()
    assert again.tasks()["convert"]["try_number"] == 2
    assert ids_in("gs://datasets/moving") == [2, 3]
    [event] = events(airflow, "gs://datasets/moving")
    assert event["manifest"] == "gs://datasets/moving/versions/000001.json"


def test_a_new_default_is_published_with_no_upload(airflow):
    defaulted = Dataset(airflow, "defaulted")
    defaulted.convert(source := defaulted.upload("a.csv", [1, 2]))
    settings = {"source": source, "destination": defaulted.folder.uri, "sense": AT_ONCE}
    airflow.add_spec("defaulted", **settings, columns={"fare": {"default": -1}})

    run = defaulted.trigger()

    assert run.wait() == "success", run.logs()
    assert latest(defaulted.folder).columns[1].default == -1
    assert [(event["version"], event["rows"]) for event in defaulted.events()] == [(2, 2)]


def test_approving_publishes_the_blocked_build_alone_without_converting_again(airflow):
    trips = Dataset(airflow, "trips")
    trips.upload("a.csv", [1, 500])
    task, log = failure(trips.trigger())
    assert task == "publish"
    assert "500" in log
    assert latest(trips.folder) is None
    shards = trips.folder.list("shards/")
    trips.upload("unseen.csv", [900])
    pause(airflow, "train_trips", False)

    run = trips.trigger(approve=True)

    assert run.wait() == "success", run.logs()
    assert (latest(trips.folder).approved, latest(trips.folder).decided_by) == (True, "admin")
    assert trips.ids() == [1, 500]
    assert trips.folder.list("shards/") == shards != {}
    training = nth_run(airflow, "train_trips", 0)
    assert training.wait() == "success", training.logs()
    assert training.xcom("train") == 2
    assert [event["version"] for event in trips.events()] == [1]


def test_only_the_failing_file_waits_and_only_new_rows_are_announced(airflow):
    data = Dataset(airflow, "sorted")
    for name, ids in {"a.csv": [1], "bad.csv": [2, 500], "c.csv": [3], "worse.csv": [900]}.items():
        data.upload(name, ids)
    task, log = failure(data.trigger())
    assert (task, data.ids(), "worse.csv" in log) == ("report_refusals", [1, 3], True)

    data.upload("empty.csv", [])
    run = data.trigger()
    assert run.wait() == "success", run.logs()

    question, approval = data.question("bad.csv")
    body = " ".join(question["body"].split())
    assert ("line 3: 500" in body, "worse" in body) == (True, False)
    spec = airflow.specs / f"{data.name}.yaml"
    for text, state in (("gates: [", "removed"), (spec.read_text(), None)):
        spec.write_text(text)
        parse_again(airflow, approval.dag_id)
        approval.wait_for_task("plan", state, seconds=100)
        data.question("bad.csv")
    answer(approval, "decide", "Approve")
    assert approval.wait() == "success", approval.logs()
    assert data.ids() == [1, 2, 3, 500]
    assert (latest(data.folder).version, [event["version"] for event in data.events()]) == (3, [1, 3])
    assert "Needs a person: A gate blocked bad.csv" not in run.note()
    assert "Needs a person: A gate blocked worse.csv" in run.note()
    data.question("worse.csv")


def test_a_person_removes_a_file_and_takes_it_back_and_a_stale_confirmation_does_nothing(airflow):
    undone, dag_id, name = Dataset(airflow, "undone"), "shardmill_undone.undo", "![b](x) {{ 1 }}.csv"
    for file in (undone.upload("a.csv", [1]), undone.upload(name, [2, 3]), undone.upload("c.csv", [3])):
        convert(airflow.home, file, destination=undone.folder.uri, unique=["id"])
    stale = airflow.trigger(dag_id, rollback="1")

    with chromium() as browser, fresh_page(browser) as page:
        visit(page, airflow, f"/dags/{dag_id}", "olga")
        page.get_by_role("button", name="Trigger").first.click()
        page.locator("#element_remove").fill(name)
        page.locator("#element_rollback").click()
        page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
        removal = nth_run(airflow, dag_id, 1)
        for run in (removal, stale):
            run.wait_for_task("confirm", "awaiting_input")
        page.goto(f"{airflow.url}/{removal.path.replace('dagRuns', 'runs')}/tasks/confirm/required_actions")
        expect(page.locator("code", has_text=f"{name} (2 rows)")).to_be_visible()
        assert undone.ids() == [1, 2, 3]
        page.get_by_role("button", name="Publish version 4").click()
        assert removal.wait() == "success", removal.logs()
    assert (undone.ids(), "Remove, confirmed by olga" in removal.note()) == ([1, 3], True)
    cleared = {"dry_run": False, "only_failed": False, "dag_run_id": removal.id, "task_ids": ["publish"]}
    airflow.api("POST", f"dags/{dag_id}/clearTaskInstances", cleared)

    retake = airflow.trigger(dag_id, retake=[name])
    retake.wait_for_task("confirm", "awaiting_input")  # an answer within a second would be asked for again
    answer(stale, "confirm", "Publish version 4")
    assert (failure(stale)[0], "Nothing was done" in stale.note()) == ("publish", True)
    answer(retake, "confirm", "Publish version 5")
    assert retake.wait() == "success", retake.logs()
    assert (latest(undone.folder).excluded, "Took back" in retake.note()) == ((), True)
    assert [run["state"] for run in airflow.runs(undone.dag_id)] == ["queued"]  # the DAG is still paused
    assert (removal.wait(), removal.states()["publish"]) == ("success", "skipped")
    assert [event["version"] for event in undone.events()] == [4]


@pytest.mark.parametrize(("user", "status"), [("vic", 403), ("ann", 403), ("olga", 404)])
def test_undo_is_only_for_those_who_may_edit_the_datasets_own_dag(airflow, user, status):
    """The auth manager keeps ann from shardmill_trips alone. olga gets as far as the missing run."""
    airflow.wait_for_dag("shardmill_trips.undo")
    client, runs = airflow.client(user), "/api/v2/dags/shardmill_trips.undo/dagRuns"
    reply = client.patch(
        f"{runs}/none/taskInstances/confirm/-1/hitlDetails", json={"chosen_options": ["Cancel"]}
    )
    assert reply.status_code == status
    if status == 403:
        assert client.post(runs, json={"logical_date": None, "conf": {"rollback": "1"}}).status_code == 403


def test_clearing_an_old_run_announces_nothing_again_even_after_gc(airflow):
    cleared = Dataset(airflow, "cleared")
    cleared.upload("a.csv", [1])
    run = cleared.trigger()
    assert run.wait() == "success", run.logs()

    def clear(task):
        asked = {"dry_run": False, "only_failed": False, "dag_run_id": run.id, "task_ids": [task]}
        airflow.api("POST", f"dags/{cleared.dag_id}/clearTaskInstances", asked)
        assert (run.wait(), run.states()[task]) == ("success", "skipped"), run.logs()
        return run.log(task)

    assert "already been published and announced" in clear("publish")
    cleared.convert(cleared.upload("b.csv", [2]))
    collect(cleared.folder, keep=1, grace=0)
    assert "has been cleaned up" in clear("publish")
    assert [event["version"] for event in cleared.events()] == [1]
    assert cleared.folder.list("leases/") == {}


def test_a_rebuild_stops_for_a_source_that_is_gone_until_told_to_drop_it(airflow):
    reshaped = Dataset(airflow, "reshaped")
    reshaped.convert(reshaped.upload("kept.csv", [1, 2]), gone := reshaped.upload("gone.csv", [3]))
    gone.unlink()

    task, log = failure(reshaped.trigger(rebuild=True))
    assert task == "plan"
    told = log.rpartition("::group::Post Execute")[2].rpartition("A rebuild needs every source")[2]
    assert told.splitlines()[1].strip() == str(gone)
    assert ("Drop missing" in told, "--drop-missing" in told) == (True, False)

    run = reshaped.trigger(rebuild=True, drop_missing=True)
    assert run.wait() == "success", run.logs()
    assert (latest(reshaped.folder).operation, latest(reshaped.folder).compression) == ("rebuild", "gzip")
    assert reshaped.ids() == [1, 2]


def test_a_notification_wakes_the_sensor_but_only_the_listing_starts_a_build(airflow, bucket, subscription):
    run = trigger(airflow, "shardmill_notified")
    run.wait_for_task("sense", "deferred")
    subscription.notify()
    airflow.wait(lambda: subscription.acknowledged, "a stale notification to be taken")
    pulls = subscription.pulls
    airflow.wait(lambda: subscription.pulls > pulls, "the listing that it causes")
    assert run.states()["sense"] == "deferred"

    bucket.put("gs://uploads/announced.csv", b"id\n1\n")
    bucket.put("gs://uploads/unannounced.csv", b"id\n2\n")
    subscription.notify()

    run.wait_for_task("sense", "success")
    pause(airflow, run.dag_id)  # the rest is like any other run
    assert run.xcom("sense") == {"new": 2, "gone": 0}
    assert subscription.acknowledged == ["1", "2"]


def test_a_bucket_without_its_connection_says_which_to_add(airflow):
    task, log = failure(trigger(airflow, "shardmill_unconnected"))
    assert task == "sense"
    assert "Airflow has no connection 'google_cloud_default'" in log


def test_the_form_converts_with_its_options_through_rescan_and_reconvert_and_announces_the_version(airflow):
    form = Dataset(airflow, "form")
    # Read from the wrong side of a quote, the first rows look just as good, so workers guess wrong.
    text = "key;note\n" + '";\n";";\n"\n' * 400 + "".join(f"k{n};?\n" for n in range(40))
    source = form.upload("{{ a }}.csv", text)
    options = {
        "delimiter": ";",
        "header": "yes",
        "missing": ["?"],
        "compression": "gzip",
        "eval_share": 0.3,
        "split_by": ["key"],
        "range_size": "37",
    }

    places = {"source": f"{source} ", "destination": form.folder.uri}

    run = trigger(airflow, "shardmill_convert", **places, **options)

    assert run.wait() == "success", run.logs()
    assert [run.states()[name] for name in ("convert", "rescan", "reconvert")] == ["success"] * 3
    made = Converted.at(form.folder.uri)
    rows = Counter((row["key"], row["note"]) for row in made.rows())
    assert rows == {(";\n", ";\n"): 400, **{(f"k{n}", None): 1 for n in range(40)}}
    assert made.manifest.compression == "gzip"
    assert all(made.manifest.split_rows()[split] for split in ("train", "eval"))
    assert [event["rows"] for event in form.events()] == [440]

    task, log = failure(run := trigger(airflow, "shardmill_convert", **places, missing=["k1"]))
    assert "plan failed: These files are already in version 1" in run.note()
    assert (task, "the changed settings did nothing: csv" in log) == ("plan", True)


@pytest.mark.parametrize(
    "conf",
    [
        {},
        {"source": "/a", "destination": "/d", "spec": "an-image:latest"},
        {"source": "/a", "destination": "/d", "layout": "x"},
    ],
)
def test_the_form_refuses_a_wrong_entry_before_any_run(airflow, conf):
    airflow.wait_for_dag("shardmill_convert")
    body = {"logical_date": None, "conf": conf}
    assert airflow.client().post("/api/v2/dags/shardmill_convert/dagRuns", json=body).status_code == 400


def test_problems_that_no_upload_shows_fail_a_run_and_reach_the_notifier(airflow):
    neglected = Dataset(airflow, "neglected")
    neglected.convert(neglected.upload("a.csv", [1]))
    long_ago = latest(neglected.folder).but(created_at=datetime(2020, 1, 1, tzinfo=UTC))
    neglected.folder.put("versions/000001.json", long_ago)
    shutil.rmtree(neglected.uploads)

    task, log = failure(run := neglected.trigger())

    assert (task, "trigger with Rebuild ticked" in log) == ("sense", True)
    kinds = [text.partition(":")[0] for text in neglected.told()]
    assert kinds == ["failure", "rebuild", "missing source", "overdue"]
    assert ("An upload is overdue" in run.note(), "until you rebuild" in run.note()) == (True, True)
    assert run.states()["report_problems"] == "failed"


def test_uploads_start_runs_and_a_person_decides_about_those_that_are_blocked(airflow):
    watched = Dataset(airflow, "watched")

    def run_ends(n):
        run = nth_run(airflow, watched.dag_id, n)
        return run.wait(), run

    watched.upload("before.csv", range(10))
    airflow.wait_for_dag(watched.dag_id)
    airflow.switch_on(watched.dag_id)
    nth_run(airflow, watched.dag_id, 0).wait_for_task("plan", "success")
    watched.upload("![high](x).csv", [500])  # during a run
    state, first = run_ends(0)
    assert state == "success", first.logs()
    for said in ("Published version 1", "1 float32, 1 int64", "Splits   train", 'delimiter: ","'):
        assert said in first.note()
    assert failure(run_ends(1)[1])[0] == "publish"

    airflow.stop("triggerer")
    for n in range(10, 30):
        watched.upload(f"burst-{n}.csv", [n])
    watched.upload("bad.csv", "id,fare\n1,2,3\n")
    airflow.start("triggerer")
    assert failure(run_ends(2)[1])[0] == "report_refusals"
    assert watched.ids() == list(range(30))
    watched.upload("higher.csv", [900])

    question, approval = watched.question("high]")
    assert ("the greatest new value is 500" in question["body"], "higher" in question["body"]) == (
        True,
        False,
    )
    with chromium() as browser, fresh_page(browser) as page:
        visit(
            page,
            airflow,
            f"/{approval.path.replace('dagRuns', 'runs')}/tasks/decide/required_actions",
            "olga",
        )
        expect(page.locator("code", has_text="![high](x).csv").first).to_be_visible()
        _, discarding = watched.question("higher")
        page.get_by_role("button", name="Approve").click()
        assert approval.wait() == "success", approval.logs()
    assert (watched.ids(), latest(watched.folder).decided_by) == ([*range(30), 500], "olga")

    answer(discarding, "decide", "Discard")
    assert discarding.wait() == "success", discarding.logs()
    newest = latest(watched.folder)
    assert (newest.rows, newest.made_by, newest.decided_by) == (31, "discard", "admin")
    assert [one.uri for one in newest.excluded] == [str(watched.uploads / "higher.csv")]

    assert [event["version"] for event in watched.events()] == [1, 2, 3]
    assert len(airflow.runs(watched.dag_id)) == 4
    kinds = [text.partition(":")[0] for text in watched.told() if not text.startswith("failure")]
    assert kinds == ["blocked", "refused", "blocked"]
    [uploads] = airflow.api("GET", "assets", name_pattern="shardmill_watched uploads")["assets"]
    assert "publish" in [task["task_id"] for task in uploads["consuming_tasks"]]
    assert airflow.api("GET", f"dags/{watched.dag_id}")["owners"] == ["data team"]
    pause(airflow, watched.dag_id)
