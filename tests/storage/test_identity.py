import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from google.auth.exceptions import DefaultCredentialsError, RefreshError, TransportError
from google.cloud.storage import Client
from google.oauth2.credentials import Credentials

from shardmill.errors import NotFoundError, StorageError
from shardmill.storage import store_for
from shardmill.storage.identity import use_identity
from tests.support.bucket import serve

pytestmark = pytest.mark.cloud


def holding(token):
    return lambda _scheme: Client(project=None, credentials=Credentials(token))


def look(name):
    return store_for("gs://data").stat(f"gs://data/{name}")


def tokens(bucket):
    return {request.uri.rpartition("/")[2]: request.authorization for request in bucket.requests()}


def test_a_supplied_client_holds_inside_its_block_and_in_threads_started_there(bucket):
    with use_identity(holding("t")), ThreadPoolExecutor(1) as pool:
        look("inside")
        pool.submit(look, "thread").result()
    look("after")
    assert tokens(bucket) == {"inside": "Bearer t", "thread": "Bearer t", "after": None}


def test_a_client_is_made_once_and_only_when_a_bucket_is_used(bucket, tmp_path):
    made = []
    with use_identity(lambda scheme: made.append(scheme) or holding("t")(scheme)):
        store_for(str(tmp_path)).stat(str(tmp_path / "a"))
        assert made == []
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(look, range(8)))
    assert made == ["gs"]


def test_concurrent_triggers_each_keep_their_own_client(bucket):
    async def trigger(name, both):
        with use_identity(holding(name)):
            await both.wait()
            await asyncio.to_thread(look, name)
            await both.wait()

    async def triggerer():
        both = asyncio.Barrier(2)
        await asyncio.gather(trigger("a", both), trigger("b", both))

    asyncio.run(triggerer())
    assert tokens(bucket) == {"a": "Bearer a", "b": "Bearer b"}


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_an_identity_that_is_no_longer_used_leaves_no_connection_open(bucket, s3_server, scheme):
    """The page makes one for each request, in a process that seldom collects all its garbage."""
    server = s3_server("minio")
    root, endpoint = (
        (server.new_bucket(), server.endpoint) if scheme == "s3" else ("gs://b", bucket.endpoint())
    )

    def connections():
        ports = [one.raddr.port for one in psutil.Process().net_connections() if one.raddr]
        return ports.count(int(endpoint.rpartition(":")[2]))

    gc.collect()
    before = connections()
    with use_identity(lambda _scheme: None):
        store = store_for(root)
    store.put(f"{root}/a", b"x")
    assert store.read(f"{root}/a") == b"x"
    assert connections() > before
    del store
    assert connections() == before


def test_a_thread_never_guesses_between_two_identities(bucket):
    with use_identity(holding("a")), use_identity(holding("b")), ThreadPoolExecutor(1) as pool:
        assert "inherited none" in str(pool.submit(look, "x").exception())


def test_a_refused_token_is_explained_and_not_shown(bucket):
    bucket.configure(token="right")
    with (
        use_identity(holding("wrong-secret")),
        pytest.raises(StorageError, match="Airflow connection") as caught,
    ):
        look("x")
    assert "wrong-secret" not in str(caught.value)


def refreshing(bucket):
    bucket.configure(token="right")
    secrets = {"refresh_token": "r", "client_id": "i", "client_secret": "s"}
    return lambda _scheme: Client(
        project=None, credentials=Credentials(None, token_uri=bucket.token_uri(), **secrets)
    )


@pytest.mark.parametrize(("fault", "times"), [(503, 3), ("lost", 1)])
def test_a_token_that_cannot_be_had_for_a_while_is_waited_for(bucket, fault, times):
    """google-auth tries three times itself, and then raises a `RefreshError`."""
    bucket.fail(fault, "token", times=times)
    with use_identity(refreshing(bucket)):
        look("x")
    assert tokens(bucket)["x"] == "Bearer right"


def test_a_download_gets_a_token_and_a_new_one_when_that_is_refused(bucket):
    bucket.put("gs://data/x", b"abc")
    with use_identity(refreshing(bucket)):
        assert store_for("gs://data").read("gs://data/x", 1, 2) == b"b"
        bucket.configure(token="newer")
        assert store_for("gs://data").read("gs://data/x") == b"abc"
    answers = [(request.authorization, request.status) for request in bucket.requests("read")]
    assert answers == [("Bearer right", 206), ("Bearer right", 401), ("Bearer newer", 200)]


def test_a_revoked_login_fails_at_once(bucket):
    bucket.fail(400, "token", times=None)
    with use_identity(refreshing(bucket)), pytest.raises(StorageError, match="no usable Google credentials"):
        look("x")
    assert len(bucket.requests()) == 1


def test_a_new_pod_waits_for_its_identity(bucket, monkeypatch):
    """On GKE, google-auth first finds no credentials, and then wraps the metadata server's failure."""
    refused = RefreshError("no token")
    refused.__cause__ = TransportError("the metadata server is not ready")
    failures = [DefaultCredentialsError("none"), refused]

    def client(scheme):
        if failures:
            raise failures.pop(0)
        return holding("t")(scheme)

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    with use_identity(client):
        look("x")
    assert tokens(bucket) == {"x": "Bearer t"}


def test_absent_credentials_are_explained(monkeypatch, tmp_path):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    with pytest.raises(StorageError, match="gcloud auth application-default login"):
        look("x")


@pytest.mark.parametrize("bypassed", [False, True])
def test_proxy_variables_are_obeyed(bucket, monkeypatch, bypassed):
    with serve() as proxy:
        monkeypatch.setenv("http_proxy", proxy.endpoint())
        monkeypatch.setenv("no_proxy", "127.0.0.1" if bypassed else "elsewhere")
        options = {"api_endpoint": bucket.endpoint()}
        with use_identity(lambda _scheme: Client(project=None, client_options=options)):
            look("x")
            with pytest.raises(NotFoundError):
                store_for("gs://data").read("gs://data/x", 1, 2)
    assert (len(bucket.requests()), len(proxy.requests())) == ((2, 0) if bypassed else (0, 2))
