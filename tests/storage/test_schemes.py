import re

import pytest

from shardmill.errors import UsageError
from shardmill.storage import URI_PATTERN, absolute, schemes, store_for
from shardmill.storage.local import LocalStore


@pytest.mark.parametrize("uri", ["az://data/a", "s3://", "gs://", "gs:///a", "://a"])
@pytest.mark.parametrize("use", [store_for, absolute])
def test_a_location_in_no_store_is_refused(use, uri):
    with pytest.raises(UsageError, match="is neither a local path nor a gs://BUCKET/ or s3://BUCKET/ URI"):
        use(uri)


def test_one_row_adds_a_store(monkeypatch):
    store = LocalStore()
    monkeypatch.setitem(schemes._REMOTE_STORES, "az", lambda: store)
    assert store_for("az://data/a") is store
    assert absolute("b.csv", absolute("az://data/a/")) == "az://data/a/b.csv"


def test_the_pattern_takes_absolute_locations_only():
    uris = ["/a", "gs://a", "s3://a", "file:///a", "a", "az://a"]
    assert [uri for uri in uris if re.match(URI_PATTERN, uri)] == uris[:4]
