"""Local folders, Cloud Storage and S3 behind one small interface."""

from shardmill.storage.base import Entry, Store
from shardmill.storage.overlap import overlapped, requests_at_once, with_checksums
from shardmill.storage.schemes import URI_PATTERN, absolute, store_for

__all__ = [
    "URI_PATTERN",
    "Entry",
    "Store",
    "absolute",
    "overlapped",
    "requests_at_once",
    "store_for",
    "with_checksums",
]
