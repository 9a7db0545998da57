"""Sending one object to S3. A large one goes in parts, so a cut connection costs only one of them."""

import base64
import hashlib
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self

from botocore.exceptions import BotoCoreError, ClientError

from shardmill.storage import traffic
from shardmill.storage.base import Data, spelled_crc32c
from shardmill.storage.s3_checksums import OUR_CRC32C
from shardmill.storage.s3_errors import code_of, status_of

PART = 2**24


class Upload:
    """One object's bytes on their way up. Leaving its block discards the parts of an unfinished one.

    A checksum goes with the bytes, so the server refuses damaged ones. That is the CRC32C where the server
    `keeps_crc32c`. Elsewhere it is the MD5, which every server checks, and the CRC32C is stored as metadata.
    """

    def __init__(
        self, api: Any, place: dict[str, str], data: Data, metadata: dict[str, str], keeps_crc32c: bool
    ) -> None:
        self._api, self._place, self._keeps_crc32c = api, place, keeps_crc32c
        self._data = memoryview(data).cast("B")
        self._description = {
            "ContentType": "application/json"
            if place["Key"].endswith(".json")
            else "application/octet-stream",
            "Metadata": metadata if keeps_crc32c else {**metadata, OUR_CRC32C: spelled_crc32c(self._data)},
        }
        self._session: dict[str, str] = {}
        self._parts: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandon()

    def kept(self) -> int:
        """Say how many parts the server has."""
        return len(self._parts)

    def attempt(self, **condition: str) -> None:
        """Send whatever the server lacks. After a failure, call it again."""
        if len(self._data) <= PART:
            self._api.put_object(**self._place, **self._description, **self._body(self._data), **condition)
            return
        try:
            self._send_in_parts(condition)
        except ClientError as error:
            if status_of(error) == HTTPStatus.CONFLICT or code_of(error) == "NoSuchUpload":
                self._abandon()  # it cannot be completed any more
            raise

    def _send_in_parts(self, condition: dict[str, str]) -> None:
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
            traffic.note_sent()
        parts = {"MultipartUpload": {"Parts": self._parts}}
        self._api.complete_multipart_upload(**self._session, **parts, **at_end, **condition)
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
