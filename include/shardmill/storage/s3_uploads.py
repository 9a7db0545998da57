"""Sending one object to S3. A large one goes in parts, so a cut connection costs only one of them."""

import base64
from contextlib import suppress
from typing import Any, Self

from botocore.exceptions import BotoCoreError, ClientError

from shardmill.storage import traffic
from shardmill.storage.base import Data, spelled_crc32c
from shardmill.storage.s3_checksums import OUR_CRC32C, md5
from shardmill.storage.s3_client import Client
from shardmill.storage.s3_errors import code_of, status_of

PART = 2**24


class Upload:
    """One object's bytes on their way up. Leaving its block discards the parts of an unfinished one.

    The CRC32C goes with the bytes, so S3 refuses damaged ones and keeps it. Until a bucket is seen to do
    that, an MD5 goes too, which every server checks, and the CRC32C is also stored as metadata.
    """

    def __init__(self, client: Client, bucket: str, key: str, data: Data, metadata: dict[str, str]) -> None:
        self._client, self._place = client, {"Bucket": bucket, "Key": key}
        self._data = memoryview(data).cast("B")
        self._checksum = spelled_crc32c(self._data)
        self._needs_md5 = bucket not in client.checks_crc32c
        self._description = {
            "ContentType": "application/json" if key.endswith(".json") else "application/octet-stream",
            "Metadata": metadata | ({OUR_CRC32C: self._checksum} if self._needs_md5 else {}),
        }
        self._session: dict[str, str] = {}
        self._parts: list[dict[str, Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._abandon()

    def kept(self) -> int:
        """Say how many parts the service has."""
        return len(self._parts)

    def attempt(self, **condition: str) -> None:
        """Send whatever the service lacks. After a failure, call it again."""
        if len(self._data) <= PART:
            body = self._body(self._data, self._checksum)
            reply = self._client.api.put_object(**self._place, **self._description, **body, **condition)
            if reply.get("ChecksumCRC32C") == self._checksum:
                self._client.checks_crc32c.add(self._place["Bucket"])
            return
        try:
            self._send_in_parts(condition)
        except ClientError as error:
            if status_of(error) == 409 or code_of(error) == "NoSuchUpload":  # it cannot be completed any more
                self._abandon()
            raise

    def _send_in_parts(self, condition: dict[str, str]) -> None:
        api, whole = self._client.api, {"ChecksumType": "FULL_OBJECT"}
        if not self._session:
            begun = api.create_multipart_upload(
                **self._place, **self._description, **whole, ChecksumAlgorithm="CRC32C"
            )
            self._session = {**self._place, "UploadId": begun["UploadId"]}
        for start in range(len(self._parts) * PART, len(self._data), PART):
            part, number = self._data[start : start + PART], len(self._parts) + 1
            checksum = spelled_crc32c(part)
            reply = api.upload_part(**self._session, PartNumber=number, **self._body(part, checksum))
            self._parts.append({"PartNumber": number, "ETag": reply["ETag"], "ChecksumCRC32C": checksum})
            traffic.note_sent()
        api.complete_multipart_upload(
            **self._session,
            **whole,
            **condition,
            MultipartUpload={"Parts": self._parts},
            ChecksumCRC32C=self._checksum,
        )
        self._session = {}

    def _body(self, data: memoryview, checksum: str) -> dict[str, Any]:
        body = {"Body": bytes(data), "ChecksumCRC32C": checksum}
        if self._needs_md5:
            body["ContentMD5"] = base64.b64encode(md5(data).digest()).decode()
        return body

    def _abandon(self) -> None:
        if self._session:
            with suppress(BotoCoreError, ClientError):
                self._client.api.abort_multipart_upload(**self._session)
        self._session, self._parts = {}, []
