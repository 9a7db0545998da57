"""A strict Cloud Storage on loopback: generations, preconditions, paging, checksums and faults.

    from tests.support.bucket import bucket          # a fixture; it sets STORAGE_EMULATOR_HOST

    def test_something(bucket):
        bucket.put("gs://uploads/a.csv", b"x\\n1\\n")
        bucket.fail(503, "read", "a.csv", times=2)
        ...
        assert bucket.uris("gs://datasets/")

For a wider scope use `with serve() as bucket:`, and give child processes `bucket.env()`.
`serve(process=True)` runs it in a process of its own, and `serve(certificate=...)` over TLS, with a file from
`certificates.write_certificate`. Every bucket exists, except `no-such-bucket`.
"""

import multiprocessing
import os
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.managers import BaseManager
from unittest import mock

import google_crc32c
import pytest

from tests.support.bucket_http import Server


@dataclass
class Repeated:
    """Content that is made on demand: a head, then one block over and over."""

    head: bytes
    block: bytes
    repeats: int

    def __len__(self):
        return len(self.head) + len(self.block) * self.repeats

    def __getitem__(self, span):
        start, stop, _ = span.indices(len(self))
        pieces, at = [self.head[start:stop]], max(start, len(self.head))
        while at < stop:
            inside = (at - len(self.head)) % len(self.block)
            pieces.append(memoryview(self.block)[inside : inside + stop - at])
            at += len(pieces[-1])
        return b"".join(pieces)


@dataclass
class Stored:
    data: object
    crc32c: int | None
    generation: int
    created: float
    updated: float
    encoding: str | None = None
    metadata: dict | None = None


@dataclass
class Fault:
    what: object
    operation: str | None
    pattern: str
    times: float
    after: int


@dataclass
class Settings:
    latency: float = 0
    """Seconds before each reply."""
    page_size: int = 1000
    one_write_a_second: bool = False
    """Answer 429 to a write within a second of the last one to the same name."""
    versioning: bool = False
    """Keep overwritten generations readable."""
    largest_kept: float = float("inf")
    """Of a larger upload, which must come in one request, keep only the size and the checksum."""
    token: str | None = None
    """Answer 401 to a request without this bearer token."""
    customer_keys: bool = False
    """List no checksums, as for objects under customer-managed keys. A get still gives one."""
    uplink: float | None = None
    """Bytes a second at which each request's body is taken."""
    cut_uploads_after: int | None = None
    """Hang up on a request after this many bytes of its body. An upload session keeps what has come."""
    reads_a_second: float | None = None
    writes_a_second: float | None = None
    """Answer 429 beyond these rates, with a second's worth as a burst. Listing reads, and deleting writes."""


@dataclass
class Bucket:
    certificate: str | None = None
    objects: dict = field(default_factory=dict)
    old: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)
    log: list = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)

    def __post_init__(self):
        self.lock = threading.RLock()
        self._spent_until = {}
        self._generation = time.time_ns() // 1000
        self._server = Server(self)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def endpoint(self):
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self._server.server_port}"

    def token_uri(self):
        """Where OAuth credentials can get `Settings.token`."""
        return f"{self.endpoint()}/token"

    def env(self):
        trust = {"REQUESTS_CA_BUNDLE": self.certificate} if self.certificate else {}
        return {"STORAGE_EMULATOR_HOST": self.endpoint(), **trust}

    def configure(self, **settings):
        """Change some `Settings`."""
        self.settings = Settings(**{**vars(self.settings), **settings})

    def put(self, uri, data, encoding=None, metadata=None, generation=None):
        """Store bytes, as `Content-Encoding: gzip` if `encoding` says so. Returns the generation."""
        return self.store(uri, data, google_crc32c.value(data), encoding, metadata, generation)

    def synthesize(self, uri, head, block, repeats, crc32c=None):
        """An object of any size that takes no memory."""
        return self.store(uri, Repeated(head, block, repeats), crc32c)

    def store(self, uri, data, crc32c, encoding=None, metadata=None, generation=None):
        with self.lock:
            self.delete(uri)
            self._generation += 1
            generation, now = generation or self._generation, time.time()
            self.objects[uri] = Stored(data, crc32c, generation, now, now, encoding, metadata)
            return str(generation)

    def age(self, uri, seconds):
        """Make an object look as if it was written this much earlier."""
        self.objects[uri].created -= seconds
        self.objects[uri].updated -= seconds

    def relabel(self, uri, **metadata):
        """Change an object's metadata, which moves `updated` and keeps its generation."""
        self.objects[uri].metadata, self.objects[uri].updated = metadata, time.time()

    def get(self, uri):
        return bytes(self.objects[uri].data[:])

    def delete(self, uri):
        with self.lock:
            if (gone := self.objects.pop(uri, None)) and self.settings.versioning:
                self.old[uri, gone.generation] = gone

    def uris(self, prefix="gs://"):
        with self.lock:
            return sorted(uri for uri in self.objects if uri.startswith(prefix))

    def fail(self, what, operation=None, pattern="", times=1, after=0):
        """Spoil `times` requests (None: all) of an operation whose URI matches, once `after` have passed.

        The operations are "stat", "list", "read", "write" and "delete". `what` is an HTTP status, or:
        "cut" (hang up; a read gets half its bytes first), "lost" (do it, then hang up), "corrupt" (flip
        a bit on the way), "proxy" (drop Range and Accept-Encoding), "short" or "empty" (a 200 with half of
        its body or none), or a function to call first. `token_uri()` has the operation "token".
        """
        self.faults.append(Fault(what, operation, pattern, float("inf") if times is None else times, after))

    def heal(self):
        self.faults.clear()

    def requests(self, operation=None, pattern=""):
        """The log of `Request`s, oldest first."""
        return [r for r in self.log if operation in (None, r.operation) and re.search(pattern, r.uri)]

    def forget_requests(self):
        self.log.clear()

    def within_rate(self, kind):
        """Count a request against `reads_a_second` or `writes_a_second`, unless that is used up."""
        if rate := getattr(self.settings, f"{kind}_a_second"):
            with self.lock:
                now = time.monotonic()
                if (spent := max(self._spent_until.get(kind, 0), now - 1) + 1 / rate) > now:
                    return False
                self._spent_until[kind] = spent
        return True

    def fault_for(self, operation, uri):
        with self.lock:
            for fault in self.faults:
                if fault.times and fault.operation in (None, operation) and re.search(fault.pattern, uri):
                    fault.after -= 1
                    if fault.after < 0:
                        fault.times -= 1
                        return fault.what
        return None


class _Manager(BaseManager):
    pass


_Manager.register("Bucket", Bucket)


@contextmanager
def serve(process=False, certificate=None, **settings):
    """A running bucket server, which this process and its children use until the block ends."""
    with ExitStack() as stack:
        home = process and stack.enter_context(_Manager(ctx=multiprocessing.get_context("spawn")))
        served = home.Bucket(certificate) if home else Bucket(certificate)
        stack.callback(served.close)
        served.configure(**settings)
        stack.enter_context(mock.patch.dict(os.environ, served.env()))
        yield served


@pytest.fixture
def bucket():
    with serve() as served:
        yield served
