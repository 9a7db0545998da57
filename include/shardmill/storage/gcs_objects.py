"""Objects in Cloud Storage buckets. A URI is `gs://BUCKET/NAME`."""

import base64
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from google.api_core.exceptions import NotFound, PreconditionFailed

from shardmill.storage.base import Data, Entry, not_there
from shardmill.storage.buckets import WRITER, BucketStore, split
from shardmill.storage.gcs_downloads import Downloads
from shardmill.storage.gcs_errors import explained, share_of_patience
from shardmill.storage.gcs_uploads import Upload
from shardmill.storage.retries import Contended, retried

T = TypeVar("T")

_LISTED = "items(name,size,generation,timeCreated,crc32c),prefixes,nextPageToken"


class GcsStore(BucketStore[Any]):
    """The `Store` for Cloud Storage."""

    def stat(self, uri: str) -> Entry | None:
        blob = self._retried("read", uri, lambda: self._find(uri))
        return _entry(blob) if blob else None

    def list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        bucket, start = split(prefix)
        options = {"prefix": start, "delimiter": None if deep else "/", "fields": _LISTED, **self._once}
        token = None

        def page() -> tuple[Any, str | None]:
            listing = self.client().list_blobs(bucket, page_token=token, **options)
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
                return self._download(uri, generation, start, stop)
            except NotFound:
                raise not_there(uri, generation) from None

        return self._retried("read", uri, attempt)

    def create(self, uri: str, data: Data) -> bool:
        upload = Upload(data, self.silence)

        def attempt() -> bool:
            with suppress(PreconditionFailed):
                upload.attempt(self._blob(uri), if_generation_match=0)
                return True
            # What is there may be from an earlier attempt whose reply was lost.
            with suppress(NotFound):
                if there := self._find(uri):
                    may_be_ours = there.crc32c in (None, upload.checksum)
                    return may_be_ours and self._download(uri, there.generation) == bytes(data)
            raise Contended

        return self._retried("write", uri, attempt, upload.kept)

    def put(self, uri: str, data: Data) -> None:
        upload = Upload(data, self.silence)
        self._retried("write", uri, lambda: upload.attempt(self._blob(uri)), upload.kept)

    def update(self, uri: str, change: Callable[[bytes | None], bytes | None]) -> None:
        mark = {WRITER: uuid.uuid4().hex}

        def attempt() -> None:
            there, blob = self._find(uri), self._blob(uri)
            if there and there.metadata == mark:  # an earlier attempt's reply was lost
                return
            try:
                data = change(self._download(uri, there.generation) if there else None)
            except NotFound:
                raise Contended from None
            if data is not None:
                blob.metadata = mark
                upload, condition = Upload(data, self.silence), there.generation if there else 0
                try:
                    retried(
                        lambda: upload.attempt(blob, if_generation_match=condition),
                        share_of_patience,
                        self.patience,
                        upload.kept,
                    )
                except PreconditionFailed:
                    raise Contended from None

        self._retried("write", uri, attempt)

    def delete(self, uri: str) -> None:
        def attempt() -> None:
            with suppress(NotFound):
                self._blob(uri).delete(**self._once)

        self._retried("delete", uri, attempt)

    @property
    def _once(self) -> dict[str, Any]:
        """Switch the client's retries off. Ours repeat a whole operation, and so know what a repeat means."""
        return {"retry": None, "timeout": self.silence}

    def _blob(self, uri: str) -> Any:
        bucket, name = split(uri)
        return self.client().bucket(bucket).blob(name)

    def _find(self, uri: str) -> Any:
        bucket, name = split(uri)
        return self.client().bucket(bucket).get_blob(name, **self._once) if name else None

    def _download(self, uri: str, generation: str | None, start: int = 0, stop: int | None = None) -> bytes:
        downloads: Downloads = self.client().downloads
        return downloads.read(*split(uri), generation, start, stop, self.silence)

    def _retried(
        self, verb: str, uri: str, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0
    ) -> T:
        with explained(verb, uri):
            return retried(attempt, share_of_patience, self.patience, progress)


def _entry(blob: Any) -> Entry:
    crc32c = int.from_bytes(base64.b64decode(blob.crc32c)) if blob.crc32c else None
    written: datetime = blob.time_created  # of this generation; `updated` also moves with its metadata
    uri = f"gs://{blob.bucket.name}/{blob.name}"
    return Entry(uri, blob.size or 0, str(blob.generation), written.timestamp(), crc32c)
