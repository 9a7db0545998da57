"""The CRC32C of an S3 object: as the store states it, or by way of another checksum that it has."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import google_crc32c
from botocore.httpchecksum import Crc32Checksum

from shardmill.storage.s3_errors import Damaged

OUR_CRC32C = "shardmill-crc32c"
"""The metadata key that holds the CRC32C on a server that keeps none, and has checked an MD5 instead."""
_PIECE = 2**23

md5 = partial(hashlib.md5, usedforsecurity=False)


def etag_in(headers: Mapping[str, str]) -> str:
    return headers.get("etag", "").strip('"')


def crc32c_in(headers: Mapping[str, str]) -> int | None:
    """Find the CRC32C of a whole object. An upload in parts may only have one of its parts' checksums."""
    stated = headers.get("x-amz-checksum-crc32c") if _covers_whole_object(headers) else None
    stated = stated or headers.get(f"x-amz-meta-{OUR_CRC32C}")
    return int.from_bytes(base64.b64decode(stated)) if stated else None


def translated(
    headers: Mapping[str, str], read: Callable[[int, int], bytes], first_part_size: Callable[[], int]
) -> int | None:
    """Read an object, and give its CRC32C if its bytes have the stated CRC32, or the MD5 that its ETag is.

    An ETag need not be an MD5, and parts need not be of one size. So only a whole object's CRC32 can show
    that bytes are damaged, and any other difference gives None.
    """
    size, crc32 = int(headers["content-length"]), headers.get("x-amz-checksum-crc32")
    if not crc32 and "kms" in headers.get("x-amz-server-side-encryption", ""):  # whose ETags are random
        return None
    new_digest: Callable[[], Any] = Crc32Checksum if crc32 else md5
    in_parts = not _covers_whole_object(headers) if crc32 else "-" in etag_in(headers)
    part_size = first_part_size() if in_parts else size
    crc32c, digest, of_parts = 0, new_digest(), new_digest()
    for part in range(0, size, max(part_size, 1)):
        digest, end = new_digest(), min(part + part_size, size)
        for start in range(part, end, _PIECE):
            data = read(start, min(start + _PIECE, end))
            digest.update(data)
            crc32c = google_crc32c.extend(crc32c, data)
        of_parts.update(digest.digest())
    found = (of_parts if in_parts else digest).digest()
    spelled = base64.b64encode(found).decode() if crc32 else found.hex()
    if spelled == (crc32 or etag_in(headers)).partition("-")[0]:
        return crc32c
    if crc32 and not in_parts:
        raise Damaged
    return None


def _covers_whole_object(headers: Mapping[str, str]) -> bool:
    """Tell whether a stated checksum is that of the bytes. The ETag of an upload in parts has a hyphen."""
    usual = "COMPOSITE" if "-" in etag_in(headers) else "FULL_OBJECT"
    return headers.get("x-amz-checksum-type", usual) == "FULL_OBJECT"
