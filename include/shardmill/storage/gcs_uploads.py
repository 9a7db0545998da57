"""Sending one object, in a way that goes on from where a cut connection left it."""

import io
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from google.api_core.exceptions import PreconditionFailed, from_http_response

from shardmill.storage.base import Data, spelled_crc32c
from shardmill.storage.buckets import content_type, split
from shardmill.storage.gcs_client import Client

_ONE_REQUEST = 8 * 2**20
"""Up to here the first attempt is one multipart request, which saves a round trip but cannot be resumed."""
_KEPT_IN_STEPS_OF = 2**18
"""The service keeps multiples of this of an unfinished upload, so a smaller one gains nothing by resuming."""
_INCOMPLETE = HTTPStatus.PERMANENT_REDIRECT
_SESSION_OVER = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.GONE,
    HTTPStatus.PRECONDITION_FAILED,
)


class Upload:
    """One object's bytes on their way up. The checksum goes first, so the service refuses damaged ones."""

    def __init__(
        self,
        client: Callable[[], Client],
        uri: str,
        data: Data,
        replaces: str | None,
        metadata: dict[str, str],
        timeout: float,
    ) -> None:
        self._client, self._uri, self._metadata, self._timeout = client, uri, metadata, timeout
        self._data = memoryview(data).cast("B")
        self._checksum = spelled_crc32c(self._data)
        self._options = {
            "size": len(self._data),
            "content_type": content_type(uri),
            "checksum": None,
            "retry": None,
            "timeout": timeout,
            "if_generation_match": None if replaces is None else int(replaces or 0),
        }
        self._tried = False
        self._session: str | None = None
        self._kept = 0

    def kept(self) -> int:
        return self._kept

    def attempt(self) -> bool:
        bucket, name = split(self._uri)
        blob = self._client().api.bucket(bucket).blob(name)
        blob.crc32c = self._checksum
        if self._metadata:
            blob.metadata = self._metadata
        with suppress(PreconditionFailed):
            self._send(blob)
            return True
        return False

    def _send(self, blob: Any) -> None:
        size, again, self._tried = len(self._data), self._tried, True
        if size <= (_KEPT_IN_STEPS_OF if again else _ONE_REQUEST):
            blob.upload_from_file(io.BytesIO(self._data), **self._options)
            return
        if self._session is None:
            self._session, self._kept = blob.create_resumable_upload_session(**self._options), 0
        elif self._put(b"", f"bytes */{size}"):  # which only asks how far it has come
            return
        while True:
            start = self._kept
            if self._put(self._data[start:], f"bytes {start}-{size - 1}/{size}"):
                return
            if self._kept <= start:
                raise ConnectionError("The service kept none of the bytes.")

    def _put(self, body: Data, span: str) -> bool:
        """Make one request of the session, and tell whether the object is now complete."""
        headers = {"Content-Range": span}
        reply = self._client().session.put(self._session, data=body, headers=headers, timeout=self._timeout)
        if reply.status_code == _INCOMPLETE:
            last = reply.headers.get("Range", "").rpartition("-")[2]
            self._kept = int(last) + 1 if last else 0
            return False
        if reply.ok:
            return True
        if reply.status_code in _SESSION_OVER:
            self._session = None
        if reply.status_code == HTTPStatus.NOT_FOUND:  # an expired session; a lost bucket shows at the next
            raise ConnectionError("The service has forgotten the upload.")
        raise from_http_response(reply)
