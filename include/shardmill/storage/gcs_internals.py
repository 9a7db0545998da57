"""All that we use of the private parts of Google's client. A test in tests/storage notices if they change."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import requests

from shardmill.storage import traffic
from shardmill.storage.gcs_downloads import Downloads
from shardmill.storage.gcs_errors import refuse_empty_reply
from shardmill.storage.http import Host

_HOSTS = 2  # how many hosts keep a pool of connections
_CONNECTIONS = 64  # room for several steps' requests at once; the default of 10 would drop and redial
_SLICE = 2**18
"""A timeout bounds each write to the socket, so a link only has to carry this much within it."""


def session_of(client: Any) -> Any:
    """Give the `requests` session that carries a client's identity."""
    return client._http


def tuned(client: Any) -> Any:
    """Make a client's requests cheaper, and add `downloads` to it. Gives the same client."""
    session = session_of(client)
    # Read the proxy and certificate variables once. Doing so for each request is a third of its cost.
    found = session.merge_environment_settings(client.api_endpoint, {}, None, None, None)
    session.proxies, session.verify, session.trust_env = found["proxies"], found["verify"], False
    for adapter in session.adapters.values():
        adapter.init_poolmanager(_HOSTS, _CONNECTIONS)
        adapter.send = partial(_send_in_slices, adapter.send)
    session.hooks["response"].append(refuse_empty_reply)
    # It only labels traces, at the price of a request about the bucket after every 404.
    client._bucket_metadata_cache = None
    client.downloads = _downloads(client, session)
    return client


def _downloads(client: Any, session: Any) -> Downloads:
    """Make downloads that go through the client's own connections, with its credentials and headers."""
    endpoint = client._connection.get_api_base_url_for_mtls()
    adapter, request = session.get_adapter(endpoint), requests.Request("GET", endpoint).prepare()
    pool = adapter.get_connection_with_tls_context(request, session.verify, session.proxies, session.cert)
    adapter.cert_verify(pool, endpoint, session.verify, session.cert)
    headers = {"User-Agent": client._connection.user_agent, **client._extra_headers}
    return Downloads(Host(pool, endpoint), endpoint, headers, session.credentials, session._auth_request)


def _send_in_slices(send: Callable[..., Any], request: Any, **options: Any) -> Any:
    """Send a request so that its timeout counts from the last progress, and not from its start."""
    if isinstance(request.body, bytes | memoryview) and len(request.body) > _SLICE:
        request.body = _Slices(memoryview(request.body))
    return send(request, **options)


@dataclass
class _Slices:
    body: memoryview

    def __iter__(self) -> Iterator[memoryview]:
        for start in range(0, len(self.body), _SLICE):
            yield self.body[start : start + _SLICE]
            traffic.note_sent()
