"""Sending one object to S3. A large one goes in parts, so a cut connection costs only one of them."""

import base64
import hashlib
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self

from botocore.exceptions import BotoCoreError, ClientError

from shardmill.storage.base import Data, spelled_crc32c
from shardmill.storage.buckets import NO_OBJECT, content_type, note_sent
from shardmill.storage.s3_checksums import OUR_CRC32C
from shardmill.storage.s3_errors import code_of, status_of

PART = 2**24


class Upload:
    """One object's bytes on their way up. Leaving its block discards the parts of an unfinished one.

    A checksum goes with the bytes, so the server refuses damaged ones. That is the CRC32C where the server
    `keeps_crc32c`. Elsewhere it is the MD5, which every server checks, and the CRC32C is stored as metadata.
    """

    def __init__(
        self,
        api: Any,
        place: dict[str, str],
        data: Data,
        replaces: str | None,
        metadata: dict[str, str],
        keeps_crc32c: bool,
    ) -> None:
        self._api, self._place, self._keeps_crc32c = api, place, keeps_crc32c
        self._data = memoryview(data).cast("B")
        self._condition = {"IfMatch": replaces} if replaces else {}
        if replaces == NO_OBJECT:
            self._condition = {"IfNoneMatch": "*"}
        self._description = {
            "ContentType": content_type(place["Key"]),
            "Metadata": metadata if keeps_crc32c else {**metadata, OUR_CRC32C: spelled_crc32c(self._data)},
        }
        self._session: dict[str, str] = {}
        self._parts: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandon()

    def kept(self) -> int:
        return len(self._parts)

    def attempt(self) -> bool:
        try:
            if len(self._data) <= PART:
                body = self._body(self._data)
                self._api.put_object(**self._place, **self._description, **body, **self._condition)
            else:
                self._send_in_parts()
        except ClientError as error:
            if status_of(error) == HTTPStatus.CONFLICT or code_of(error) == "NoSuchUpload":
                self._abandon()  # it cannot be completed any more
            is_gone = status_of(error) == HTTPStatus.NOT_FOUND and "IfMatch" in self._condition
            if is_gone or status_of(error) == HTTPStatus.PRECONDITION_FAILED:
                return False
            raise
        return True

    def _send_in_parts(self) -> None:
        at_start, at_end = {}, {}
        if self._keeps_crc32c:  # or it would keep only a checksum of the parts' checksums
            at_start = {"ChecksumType": "FULL_OBJECT", "ChecksumAlgorithm": "CRC32C"}
            at_end = {"ChecksumType": "FULL_OBJECT", "ChecksumCRC32C": spelled_crc32c(self._data)}
        if not self._session:
            begun = self._api.create_multipart_upload(**self._place, **self._description, **at_start)
            self._session = {**self._place, "UploadId": begun["UploadId"]}
        for start in range(len(self._parts) * PART, len(self._data), PART):
            part = {"PartNumber": len(self._parts) + 1, **self._body(self._data[start : start + PART])}
            part["ETag"] = self._api.upload_part(**self._session, **part)["ETag"]
            self._parts.append({name: part[name] for name in part.keys() - {"Body", "ContentMD5"}})
            note_sent()
        parts = {"MultipartUpload": {"Parts": self._parts}}
        self._api.complete_multipart_upload(**self._session, **parts, **at_end, **self._condition)
        self._session = {}

    def _body(self, data: memoryview) -> dict[str, Any]:
        if self._keeps_crc32c:
            return {"Body": bytes(data), "ChecksumCRC32C": spelled_crc32c(data)}
        md5 = hashlib.md5(data, usedforsecurity=False).digest()
        return {"Body": bytes(data), "ContentMD5": base64.b64encode(md5).decode()}

    def _abandon(self) -> None:
        if self._session:
            with suppress(BotoCoreError, ClientError):
                self._api.abort_multipart_upload(**self._session)
        self._session, self._parts = {}, []
