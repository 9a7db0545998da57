import asyncio
import json
import time
from unittest.mock import Mock

from shardmill.airflow.notifications import Notifications
from tests.support.pubsub import Subscription


def test_a_subscription_that_fails_leaves_the_listing_to_the_clock(monkeypatch):
    monkeypatch.setattr("shardmill.airflow.notifications.log", log := Mock())  # Airflow resets the handlers
    connection = {"conn_type": "google_cloud_platform", "extra": {"is_anonymous": True}}
    monkeypatch.setenv("AIRFLOW_CONN_ANONYMOUS", json.dumps(connection))
    with (
        Subscription() as served,
        Notifications("projects/p/subscriptions/none", "anonymous") as notifications,
    ):
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", served.env["PUBSUB_EMULATOR_HOST"])
        for _ in range(2):  # the first also imports Google's client
            began = time.monotonic()
            asyncio.run(notifications.wait(3))
    assert time.monotonic() - began >= 2.9
    assert str(log.warning.call_args_list).count("Resource not found") == 2
