"""Objects in Cloud Storage buckets. A URI is `gs://BUCKET/NAME`."""

import base64
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from datetime import datetime
from typing import Any

from google.api_core.exceptions import NotFound

from shardmill.storage.base import Data, Entry, not_there
from shardmill.storage.buckets import CONTENDED, WRITER, BucketStore, Current, Failure, split
from shardmill.storage.gcs_client import Client
from shardmill.storage.gcs_errors import failure_of
from shardmill.storage.gcs_uploads import Upload

_LISTED = "items(name,size,generation,timeCreated,crc32c),prefixes,nextPageToken"


class GcsStore(BucketStore[Client]):
    """The `Store` for Cloud Storage."""

    _failure_of = staticmethod(failure_of)

    def stat(self, uri: str) -> Entry | None:
        blob = self._retried("read", uri, lambda: self._find(uri))
        return _entry(blob) if blob else None

    def list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        bucket, start = split(prefix)
        options = {"prefix": start, "delimiter": None if deep else "/", "fields": _LISTED, **self._once}
        token = None

        def page() -> tuple[Any, str | None]:
            listing = self.client().api.list_blobs(bucket, page_token=token, **options)
            return next(listing.pages), listing.next_page_token

        while True:
            blobs, token = self._retried("list", prefix, page)
            # A name that ends with a slash is the console's stand-in for a folder.
            files = [_entry(blob) for blob in blobs if not blob.name.endswith("/")]
            folders = [Entry.of_folder(prefix.removesuffix(start) + name) for name in blobs.prefixes]
            yield from sorted(files + folders, key=lambda entry: entry.uri)
            if not token:
                return

    def read(self, uri: str, start: int = 0, stop: int | None = None, generation: str | None = None) -> bytes:
        def attempt() -> bytes:
            try:
                return self.client().download(*split(uri), generation, start, stop, self.silence)
            except NotFound:
                raise not_there(uri, generation) from None

        return self._retried("read", uri, attempt)

    def delete(self, uri: str) -> None:
        bucket, name = split(uri)

        def attempt() -> None:
            with suppress(NotFound):
                self.client().api.bucket(bucket).delete_blob(name, **self._once)

        self._retried("delete", uri, attempt)

    @property
    def _once(self) -> dict[str, Any]:
        """Switch the client's retries off. Ours repeat a whole operation, and so know what a repeat means."""
        return {"retry": None, "timeout": self.silence}

    def _find(self, uri: str) -> Any:
        bucket, name = split(uri)
        return self.client().api.bucket(bucket).get_blob(name, **self._once) if name else None

    def _current(self, uri: str) -> Current | None:
        if not (blob := self._find(uri)):
            return None
        try:
            content = self.client().download(*split(uri), blob.generation, 0, None, self.silence)
        except NotFound:
            raise Failure(CONTENDED) from None
        return Current(content, str(blob.generation), (blob.metadata or {}).get(WRITER))

    def _upload(
        self, uri: str, data: Data, replaces: str | None, metadata: dict[str, str]
    ) -> nullcontext[Upload]:
        return nullcontext(Upload(self.client, uri, data, replaces, metadata, self.silence))


def _entry(blob: Any) -> Entry:
    crc32c = int.from_bytes(base64.b64decode(blob.crc32c)) if blob.crc32c else None
    written: datetime = blob.time_created  # of this generation; `updated` also moves with its metadata
    uri = f"gs://{blob.bucket.name}/{blob.name}"
    return Entry(uri, blob.size or 0, str(blob.generation), written.timestamp(), crc32c)
