"""Fetches an object's stored bytes with a client's identity, for a fraction of the client's CPU time."""

from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from google.api_core.exceptions import from_http_status
from google.cloud.storage.exceptions import DataCorruption

from shardmill.storage.base import spelled_crc32c
from shardmill.storage.http import AlteredDownload, Host, Reply

_REFRESHES = 2  # as in Google's client, since a new token can be refused too


@dataclass(frozen=True)
class Downloads:
    """What one client needs to download: see `gcs_internals.tuned`."""

    host: Host
    endpoint: str
    headers: dict[str, str]
    credentials: Any
    token_transport: Any

    def read(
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
            raise DataCorruption(None)
        return reply.content

    def _authorized(self, target: str, start: int, stop: int | None, timeout: float) -> Reply:
        """Make the request with a valid token, and again with a new one if that is refused."""
        transport, refreshes = partial(self.token_transport, timeout=timeout), 0
        while True:
            headers = {**self.headers, "Accept-Encoding": "gzip"}
            self.credentials.before_request(transport, "GET", self.endpoint + target, headers)
            reply = self.host.get(target, headers, timeout, start, stop)
            if reply.status != HTTPStatus.UNAUTHORIZED or refreshes == _REFRESHES:
                return reply
            self.credentials.refresh(transport)
            refreshes += 1
