"""Objects in S3, or in a server that speaks its protocol. A URI is `s3://BUCKET/KEY`."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from typing import Any

import google_crc32c
from botocore.parsers import ResponseParserError

from shardmill.errors import StorageError, UnsafeStoreError
from shardmill.storage.base import Data, Entry, not_there, spelled_crc32c
from shardmill.storage.buckets import CONTENDED, DAMAGED, WRITER, BucketStore, Current, Failure, split
from shardmill.storage.http import Reply
from shardmill.storage.s3_checksums import crc32c_in, etag_in, other_checksum_in
from shardmill.storage.s3_client import Client
from shardmill.storage.s3_errors import failure_of, ignoring
from shardmill.storage.s3_uploads import Upload

_ABSENT, _OTHER = HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED
_NO_ATTRIBUTES = (
    _ABSENT,
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
)
_PAGE = 1000
_keeps_crc32c: dict[tuple[str, str], bool] = {}
"""By endpoint and bucket, for those that this process has seen to obey the conditions of a write."""
_sound_folders: set[tuple[str, str]] = set()
"""The endpoints and URIs of the folders that `_check_folders` has passed."""


class S3Store(BucketStore[Client]):
    """The `Store` for S3.

    A generation is `ETAG@SECOND`. The ETag pins reads, with or without versioning. The time tells apart two
    uploads of the same bytes. It is cut to whole seconds, since only a listing gives more.
    """

    _failure_of = staticmethod(failure_of)

    def stat(self, uri: str) -> Entry | None:
        def attempt() -> Entry | None:
            if not (headers := self._head(uri)) or self._is_only_a_folder(uri, headers):
                return None
            written = parsedate_to_datetime(headers["last-modified"])
            entry = _entry(uri, int(headers["content-length"]), headers["etag"], written)
            if (crc32c := crc32c_in(headers)) is not None:
                return replace(entry, crc32c=crc32c)
            return replace(entry, other_checksum=other_checksum_in(headers, partial(self._part_sizes, uri)))

        return self._retried("read", uri, attempt)

    def _is_only_a_folder(self, uri: str, headers: Mapping[str, str]) -> bool:
        """Recognise a folder in a versioned SeaweedFS bucket. It passes for an empty object, unlisted."""
        if int(headers["content-length"]) or headers.get("x-amz-version-id") != "null":
            return False
        return all(entry.uri != uri for entry in self.list(uri, deep=False))

    def list(self, prefix: str, *, deep: bool = True) -> Iterator[Entry]:
        bucket, start = split(prefix)
        options = {"Bucket": bucket, "Prefix": start, "MaxKeys": _PAGE} | ({} if deep else {"Delimiter": "/"})

        def next_page() -> Any:
            page = self.client().api.list_objects_v2(**options)
            if "IsTruncated" not in page:
                raise ConnectionError("The reply is empty.")
            return page

        found = set()
        while True:
            page = self._retried("list", prefix, next_page)
            found |= {
                _entry(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"], item["LastModified"])
                for item in page.get("Contents", ())
                if not item["Key"].endswith("/")  # a console's stand-in for a folder
            }
            found |= {
                Entry.of_folder(f"s3://{bucket}/{one['Prefix']}") for one in page.get("CommonPrefixes", ())
            }
            if not page["IsTruncated"]:
                break
            options["ContinuationToken"] = page["NextContinuationToken"]
        yield from sorted(found, key=lambda entry: entry.uri)  # SeaweedFS goes folder by folder

    def read(self, uri: str, start: int = 0, stop: int | None = None, generation: str | None = None) -> bytes:
        etag = generation.rpartition("@")[0] if generation else None
        if reply := self._retried("read", uri, lambda: self._download(uri, etag, start, stop)):
            return reply.content
        raise not_there(uri, generation)

    def delete(self, uri: str) -> None:
        def attempt() -> None:
            with ignoring(_ABSENT):
                self.client().api.delete_object(**_place(uri))

        self._retried("delete", uri, attempt)

    def environment(self, uri: str, with_keys: bool) -> dict[str, str]:
        return self._retried("read", uri, lambda: self.client().environment(with_keys))

    def _head(self, uri: str) -> Mapping[str, str] | None:
        if _place(uri)["Key"] and not uri.endswith("/"):
            with ignoring(_ABSENT):
                reply = self.client().api.head_object(**_place(uri), ChecksumMode="ENABLED")
                return dict(reply["ResponseMetadata"]["HTTPHeaders"])
        return None

    def _part_sizes(self, uri: str) -> Sequence[int]:
        """Ask for the sizes of the parts in which an object was uploaded. A server may not tell them."""
        ask = partial(
            self.client().api.get_object_attributes, **_place(uri), ObjectAttributes=["ObjectParts"]
        )
        sizes = []
        with ignoring(*_NO_ATTRIBUTES), suppress(ResponseParserError):
            page = ask().get("ObjectParts", {})
            while page.get("Parts"):
                sizes += [part["Size"] for part in page["Parts"]]
                if not page.get("IsTruncated"):
                    break
                page = ask(PartNumberMarker=page["NextPartNumberMarker"])["ObjectParts"]
        return sizes

    def _download(
        self, uri: str, etag: str | None = None, start: int = 0, stop: int | None = None
    ) -> Reply | None:
        """Fetch a range once. None if there is no such object, or it has another ETag."""
        with ignoring(_ABSENT, _OTHER):
            reply = self.client().download(_place(uri), etag, start, stop, self.silence)
            if reply.headers.get("etag") == '""':  # as SeaweedFS serves a folder
                return None
            if etag and etag_in(reply.headers) not in (etag, ""):  # the server has ignored If-Match
                return None
            is_whole = not start and stop is None
            if is_whole and crc32c_in(reply.headers) not in (None, google_crc32c.value(reply.content)):
                raise Failure(DAMAGED)
            return reply
        return None

    def _current(self, uri: str) -> Current | None:
        if not (reply := self._download(uri)):
            return None
        return Current(reply.content, reply.headers["etag"], reply.headers.get(f"x-amz-meta-{WRITER}"))

    def _upload(self, uri: str, data: Data, replaces: str | None, metadata: dict[str, str]) -> Upload:
        """Prepare a write. Before the first to a bucket, make sure that commits would be safe there."""
        if replaces and not self._head(uri):  # MinIO lets If-Match pass where there is no object
            raise Failure(CONTENDED)
        api = self._retried("write", uri, self.client).api
        self._check_folders(api.meta.endpoint_url, uri)
        if (bucket := (api.meta.endpoint_url, _place(uri)["Bucket"])) not in _keeps_crc32c:
            _keeps_crc32c[bucket] = self._try_out(api, uri)
        return Upload(api, _place(uri), data, replaces, metadata, _keeps_crc32c[bucket])

    def _check_folders(self, endpoint: str, uri: str) -> None:
        """Refuse a name that a server with real folders would not list, or that would hide another object."""
        bucket, key = split(uri)
        folder = f"s3://{bucket}"
        for name in key.split("/")[:-1]:
            folder += f"/{name}"
            if (endpoint, folder) in _sound_folders:
                continue
            if name in ("", ".", "..") or "\\" in name:
                raise UnsafeStoreError(
                    f"Cannot write {uri}: some servers would store it under another name. Choose a folder "
                    "that has no //, /./, /../ or backslash in it."
                )
            if self._retried("write", uri, partial(self._holds_bytes, folder)):
                raise UnsafeStoreError(f"Cannot write {uri}: {folder} is a file. Choose another folder.")
            _sound_folders.add((endpoint, folder))

    def _holds_bytes(self, uri: str) -> bool:
        with ignoring(HTTPStatus.FORBIDDEN):  # rights may begin further down
            headers = self._head(uri)
            return bool(headers and int(headers["content-length"]))
        return False

    def _try_out(self, api: Any, uri: str) -> bool:
        """Try writes on an object beside the URI, and tell whether the server keeps its CRC32C.

        It raises unless two writes that should fail do. If the process is killed, gc deletes the object.
        """
        probe = f"{uri.rpartition('/')[0]}/.shardmill-{uuid.uuid4().hex}.tmp"
        write = partial(
            api.put_object, **_place(probe), Body=b"probe", ChecksumCRC32C=spelled_crc32c(b"probe")
        )

        def is_refused(condition: dict[str, str]) -> bool:
            with ignoring(_OTHER):
                with ignoring(HTTPStatus.NOT_IMPLEMENTED):
                    write(**condition)
                return False
            return True

        reply = self._retried("write", uri, write)
        try:
            conditions = {"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'}
            is_safe = self._retried("write", uri, lambda: all(map(is_refused, conditions)))
        finally:
            with suppress(StorageError):
                self.delete(probe)
        if not is_safe:
            raise UnsafeStoreError(
                f"Cannot write {uri}: the server at {api.meta.endpoint_url} does not obey conditional "
                "writes, so two builds could overwrite each other's version. It can hold sources. Write to "
                "Amazon S3, MinIO, SeaweedFS 4.18 or later, Cloud Storage or a disk."
            )
        return "ChecksumCRC32C" in reply


def _place(uri: str) -> dict[str, str]:
    """Name an object as boto3's calls do."""
    bucket, key = split(uri)
    return {"Bucket": bucket, "Key": key}


def _entry(uri: str, size: int, etag: str, written: datetime) -> Entry:
    second = int(written.timestamp())
    return Entry(uri, size, "@".join([etag.strip('"'), str(second)]), second)
