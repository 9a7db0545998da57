"""What storage/gcs_client.py counts on. A failure here means that Google's private parts changed."""

import pytest
from google.cloud.storage import Client

from shardmill.storage import gcs_client

pytestmark = pytest.mark.cloud


def test_requests_go_through_the_session_that_is_tuned(bucket):
    client, seen = gcs_client.Client(None).api, []
    client._http.hooks["response"].append(lambda response, **_options: seen.append(response.status_code))
    assert client.bucket("data").get_blob("absent") is None
    assert seen == [404]
    assert not client._http.trust_env
    adapter = client._http.get_adapter(client.api_endpoint)
    assert adapter.poolmanager.connection_pool_kw["maxsize"] == 64


def test_the_client_still_has_the_cache_that_is_switched_off(bucket):
    client = Client(project=None)
    assert client._bucket_metadata_cache is not None
    assert gcs_client.Client(client).api._bucket_metadata_cache is None
