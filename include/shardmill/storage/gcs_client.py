"""Google's client for Cloud Storage, and downloads that take a fraction of its CPU time.

All that we use of its private parts is here. A test in tests/storage notices if they change.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import requests
from google.api_core.exceptions import from_http_status
from google.cloud import storage

from shardmill.storage.base import spelled_crc32c
from shardmill.storage.buckets import CONNECTIONS, DAMAGED, Failure, note_sent
from shardmill.storage.http import AlteredDownload, Host, Reply

_HOSTS = 2  # how many hosts keep a pool of connections
_REFRESHES = 2  # as in Google's client, since a new token can be refused too
_SLICE = 2**18
"""A timeout bounds each write to the socket, so a link only has to carry this much within it."""


class Client:
    """Reaches Cloud Storage as one identity, from one process. Downloads share Google's connections."""

    def __init__(self, supplied: Any) -> None:
        self.api = api = supplied or storage.Client(project=None)  # anonymous where an emulator is named
        self.session = session = api._http
        # Read the proxy and certificate variables once. Doing so for each request is a third of its cost.
        found = session.merge_environment_settings(api.api_endpoint, {}, None, None, None)
        session.proxies, session.verify, session.trust_env = found["proxies"], found["verify"], False
        for adapter in session.adapters.values():
            adapter.init_poolmanager(_HOSTS, CONNECTIONS)
            adapter.send = partial(_send_in_slices, adapter.send)
        session.hooks["response"].append(_refuse_empty_reply)
        # It only labels traces, at the price of a request about the bucket after every 404.
        api._bucket_metadata_cache = None
        self._endpoint = endpoint = api._connection.get_api_base_url_for_mtls()
        adapter, request = session.get_adapter(endpoint), requests.Request("GET", endpoint).prepare()
        pool = adapter.get_connection_with_tls_context(request, session.verify, session.proxies, session.cert)
        adapter.cert_verify(pool, endpoint, session.verify, session.cert)
        self._host = Host(pool, endpoint)
        self._headers = {"User-Agent": api._connection.user_agent, **api._extra_headers}

    def close(self) -> None:
        self._host.close()

    def download(
        self, bucket: str, name: str, generation: str | None, start: int, stop: int | None, timeout: float
    ) -> bytes:
        """Download a range once. A gzip-encoded object arrives as it is stored.

        Only a whole object has a checksum to check.
        """
        target = f"/download/storage/v1/b/{quote(bucket, safe='')}/o/{quote(name, safe='')}?alt=media"
        if generation:
            target += f"&generation={int(generation)}"
        reply = self._authorized(target, start, stop, timeout)
        if reply.status == HTTPStatus.PARTIAL_CONTENT:
            return reply.content
        if reply.status != HTTPStatus.OK:
            raise from_http_status(reply.status, "", response=reply)
        stored, served = (reply.headers.get(f"{of}content-encoding") for of in ("x-goog-stored-", ""))
        if stored == "gzip" and served != "gzip":
            raise AlteredDownload
        hashes = reply.headers.get("x-goog-hash", "")
        if stop is None and "crc32c=" in hashes and f"crc32c={spelled_crc32c(reply.content)}" not in hashes:
            raise Failure(DAMAGED)
        return reply.content

    def _authorized(self, target: str, start: int, stop: int | None, timeout: float) -> Reply:
        """Make the request with a valid token, and again with a new one if that is refused."""
        transport, refreshes = partial(self.session._auth_request, timeout=timeout), 0
        while True:
            headers = {**self._headers, "Accept-Encoding": "gzip"}
            self.session.credentials.before_request(transport, "GET", self._endpoint + target, headers)
            reply = self._host.get(target, headers, timeout, start, stop)
            if reply.status != HTTPStatus.UNAUTHORIZED or refreshes == _REFRESHES:
                return reply
            self.session.credentials.refresh(transport)
            refreshes += 1


def _refuse_empty_reply(response: requests.Response, **_options: Any) -> None:
    """Raise, as a response hook, if a listing or a description was cut off before its first byte."""
    if response.status_code == 200 and response.request.method == "GET" and not response.content:
        raise requests.ConnectionError("The reply is empty.")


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
            note_sent()
