"""The part of Cloud Storage's JSON API that the bucket in bucket.py speaks."""

import base64
import bisect
import gzip
import json
import re
import socket
import ssl
import sys
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import google_crc32c

ROUTE = re.compile(r"(?:/download|/upload)?/storage/v1/b/([^/]+)(/o)?(?:/(.+))?")
OPERATIONS = {"POST": "write", "PUT": "write", "DELETE": "delete"}
KEPT_IN_STEPS_OF = 2**18


@dataclass
class Request:
    operation: str
    uri: str
    query: dict
    authorization: str | None
    status: int | None = None
    """None if the server hung up."""
    bytes: int = 0
    """The size of the reply's body."""
    sent: int = 0
    """How much of the request's body arrived."""


@dataclass
class Drained:
    """All that is kept of a large body. Holding it would cost a benchmark more CPU than sending it does."""

    size: int = 0
    crc32c: int = 0

    @classmethod
    def read(cls, file, size):
        body = cls()
        while piece := file.read(min(2**20, size - body.size)):
            body.size, body.crc32c = body.size + len(piece), google_crc32c.extend(body.crc32c, piece)
        return body

    def __len__(self):
        return self.size


class Refused(Exception):
    pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, bucket):
        super().__init__(("127.0.0.1", 0), Handler)
        self.bucket, self.uploads = bucket, {}
        if bucket.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(bucket.certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):  # tests kill their clients
            super().handle_error(request, client_address)


def encoded(crc32c):
    return base64.b64encode(crc32c.to_bytes(4)).decode()


def moment(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"


def flipped(data):
    return bytes([data[0] ^ 1]) + bytes(data[1:])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.bucket, url = self.server.bucket, urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.receive(size)
        self.close_connection = len(self.body) < size
        if self.close_connection:
            return self.keep_unfinished()
        if url.path == "/token":
            return self.give_token()
        operation, authorization = self.route(url.path), self.headers.get("Authorization")
        self.logged = Request(operation, self.uri, self.query, authorization, sent=size)
        self.bucket.log.append(self.logged)
        time.sleep(self.bucket.settings.latency)
        # Opening an upload session or asking about one stores nothing, so a fault waits for the bytes.
        asking = self.headers.get("Content-Range", "").startswith("bytes */")
        opening = self.command == "POST" and self.query.get("uploadType") == "resumable"
        self.fault = None if opening or asking else self.bucket.fault_for(operation, self.uri)
        if self.fault == "cut" and operation != "read":
            self.close_connection = True
            return None
        try:
            self.admit()
            act = self.open_upload if opening else self.upload_status if asking else getattr(self, operation)
            self.reply(*act())
        except Refused as refusal:
            status, message = refusal.args
            self.reply(status, {"error": {"code": status, "message": message}})

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def receive(self, size):
        settings = self.bucket.settings
        if self.command == "PUT" and size > settings.largest_kept:
            return Drained.read(self.rfile, size)
        size = min(size, settings.cut_uploads_after or size)
        if not settings.uplink:
            return self.rfile.read(size)
        # With a large buffer, the kernel would take the body at once in the link's place.
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)
        body = bytearray()
        while piece := self.rfile.read(min(2**16, size - len(body))):
            body += piece
            time.sleep(len(piece) / settings.uplink)
        return bytes(body)

    def keep_unfinished(self):
        if self.command == "PUT" and isinstance(self.body, bytes):
            self.route(urlsplit(self.path).path)
            self.bucket.log.append(Request("write", self.uri, self.query, None, sent=len(self.body)))
            with self.bucket.lock:
                if self.span()[0] == sum(map(len, self.upload["chunks"])):
                    self.upload["chunks"].append(
                        self.body[: len(self.body) // KEPT_IN_STEPS_OF * KEPT_IN_STEPS_OF]
                    )

    def give_token(self):
        self.logged, self.fault = Request("token", "", {}, None), self.bucket.fault_for("token", "")
        self.bucket.log.append(self.logged)
        if isinstance(self.fault, int):
            self.reply(self.fault, {"error": "invalid_grant" if self.fault == 400 else "unavailable"})
        else:
            self.reply(200, {"access_token": self.bucket.settings.token, "expires_in": 3600})

    def route(self, path):
        self.bucket_name, objects, name = ROUTE.fullmatch(path).groups()
        if self.command == "PUT":
            self.upload = self.server.uploads[self.query["upload_id"]]
        elif self.command == "POST":
            self.upload = self.new_upload()
        if self.command in ("POST", "PUT"):
            name = self.upload["resource"].get("name") or self.query["name"]
        else:
            name = unquote(name) if name else self.query.get("prefix", "")
        self.uri = f"gs://{self.bucket_name}/{name}"
        if self.command != "GET":
            return OPERATIONS[self.command]
        if objects and path.endswith(f"/b/{self.bucket_name}/o"):
            return "list"
        return "read" if self.query.get("alt") == "media" else "stat"

    def admit(self):
        token = self.bucket.settings.token
        if callable(self.fault):
            self.fault()
        if isinstance(self.fault, int):
            raise Refused(self.fault, f"Injected failure of a {self.logged.operation}.")
        if token and self.logged.authorization != f"Bearer {token}":
            raise Refused(401, "Invalid credentials.")
        if self.bucket_name == "no-such-bucket":
            raise Refused(404, "The specified bucket does not exist.")
        # The limit counts objects, so a session counts once, when it is opened.
        kind = "writes" if self.logged.operation in ("write", "delete") else "reads"
        if self.command != "PUT" and not self.bucket.within_rate(kind):
            raise Refused(429, "The rate of requests to the bucket exceeds the limit.")

    def reply(self, status, body=b"", headers=None):
        self.close_connection = self.fault in ("cut", "lost")
        if self.fault == "lost":
            return
        headers = dict(headers or {})
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        if self.fault in ("short", "empty"):
            body = body[: len(body) // 2 * (self.fault == "short")]
        self.logged.status, self.logged.bytes = status, len(body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self.fault == "cut" else body)

    def found(self):
        stored = self.bucket.objects.get(self.uri)
        wanted = int(self.query.get("generation", 0))
        if wanted and (not stored or stored.generation != wanted):
            stored = self.bucket.old.get((self.uri, wanted))
        if not stored:
            raise Refused(404, f"No such object: {self.uri[5:]}")
        self.require(self.query, stored)
        return stored

    def require(self, query, stored):
        if query.get("ifGenerationMatch") not in (None, str(stored.generation if stored else 0)):
            raise Refused(412, "At least one of the pre-conditions you specified did not hold.")

    def resource(self, uri, stored):
        fields = {
            "bucket": self.bucket_name,
            "name": uri.split("/", 3)[3],
            "size": str(len(stored.data)) if len(stored.data) else None,  # as the service may leave out a 0
            "generation": str(stored.generation),
            "timeCreated": moment(stored.created),
            "updated": moment(stored.updated),
            "crc32c": None if stored.crc32c is None else encoded(stored.crc32c),
            "contentEncoding": stored.encoding,
            "metadata": stored.metadata,
        }
        return {key: value for key, value in fields.items() if value is not None}

    def listed(self, uri):
        """An item of a listing, with only the fields that were asked for."""
        item = self.resource(uri, self.bucket.objects[uri])
        if self.bucket.settings.customer_keys:
            item.pop("crc32c", None)
        asked = re.search(r"items\((.*?)\)", self.query.get("fields", ""))
        return {key: value for key, value in item.items() if not asked or key in asked[1].split(",")}

    def stat(self):
        return 200, self.resource(self.uri, self.found())

    def list(self):
        with self.bucket.lock:
            uris = self.bucket.uris(self.uri)
            if delimiter := self.query.get("delimiter"):
                cuts = (uri.find(delimiter, len(self.uri)) + 1 or None for uri in uris)
                uris = sorted({uri[:cut] for uri, cut in zip(uris, cuts, strict=True)})
            first = bisect.bisect_right(uris, self.query.get("pageToken", ""))
            page = uris[first : first + self.bucket.settings.page_size]
            folders = [uri for uri in page if delimiter and uri[len(self.uri) :].endswith(delimiter)]
            reply = {"items": [self.listed(uri) for uri in page if uri not in folders]} if page else {}
            if folders and "prefixes" in self.query.get("fields", "prefixes"):
                reply["prefixes"] = [uri.split("/", 3)[3] for uri in folders]
        if first + len(page) < len(uris):
            reply["nextPageToken"] = page[-1]
        return 200, reply

    def read(self):
        stored, asked = self.found(), {} if self.fault == "proxy" else self.headers
        data, status = stored.data, 200
        headers = {
            "x-goog-generation": stored.generation,
            "x-goog-stored-content-length": len(data),
            "x-goog-stored-content-encoding": stored.encoding or "identity",
        }
        if stored.crc32c is not None:
            headers["x-goog-hash"] = f"crc32c={encoded(stored.crc32c)}"
        if stored.encoding == "gzip":
            if "gzip" not in asked.get("Accept-Encoding", ""):
                return 200, gzip.decompress(data), headers  # and Range is ignored
            headers["Content-Encoding"] = "gzip"
        start, stop = 0, len(data)
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", asked.get("Range", "")):
            start, stop, status = int(span[1]), min(int(span[2] or stop) + 1, stop), 206
            if start >= stop:
                raise Refused(416, "The requested range cannot be satisfied.")
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        body = memoryview(data)[start:stop] if isinstance(data, bytes) else data[start:stop]
        return status, flipped(body) if self.fault == "corrupt" else body, headers

    def delete(self):
        with self.bucket.lock:
            self.found()
            self.bucket.delete(self.uri)
        return (204,)

    def new_upload(self):
        if self.query["uploadType"] == "resumable":
            return {"resource": json.loads(self.body or "{}"), "query": self.query, "chunks": []}
        boundary = b"\r\n--" + self.headers.get_boundary().encode()
        head, _, rest = self.body.partition(boundary)
        self.body = rest.partition(b"\r\n\r\n")[2].rpartition(boundary)[0]
        return {"resource": json.loads(head.partition(b"\r\n\r\n")[2]), "query": self.query, "chunks": []}

    def open_upload(self):
        self.require(self.query, self.bucket.objects.get(self.uri))
        self.server.uploads[session := f"session-{uuid.uuid4().hex}"] = self.upload
        return 200, b"", {"Location": f"{self.bucket.endpoint()}{self.path}&upload_id={session}"}

    def span(self):
        """The first byte of the request's body in the object, its last, and the object's size."""
        found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", self.headers.get("Content-Range", ""))
        return tuple(map(int, found.groups())) if found else None

    def upload_status(self):
        if "result" in self.upload:
            return self.upload["result"]
        if self.upload.get("dropped"):
            raise Refused(410, "The upload session is no longer available.")
        kept = sum(map(len, self.upload["chunks"]))
        return 308, b"", {"Range": f"bytes=0-{kept - 1}"} if kept else {}

    def write(self):
        chunks, span = self.upload["chunks"], self.span()
        body = flipped(self.body) if self.fault == "corrupt" else self.body
        with self.bucket.lock:
            kept = sum(map(len, chunks))
            if span and span[0] > kept:
                raise Refused(400, "The chunk does not follow the last one.")
            chunks.append(body[kept - span[0] :] if span and span[0] < kept else body)  # repeats are ignored
        if span and span[1] + 1 != span[2]:
            return self.upload_status()
        data = body if isinstance(body, Drained) else b"".join(chunks)
        self.upload |= {"chunks": [], "dropped": True}
        crc32c = data.crc32c if isinstance(data, Drained) else google_crc32c.value(data)
        self.upload["result"] = self.commit(data, crc32c, self.upload["resource"])
        return self.upload["result"]

    def commit(self, data, crc32c, resource):
        if resource.get("crc32c", encoded(crc32c)) != encoded(crc32c):
            raise Refused(400, f"Provided CRC32C {resource['crc32c']} doesn't match calculated CRC32C.")
        with self.bucket.lock:
            before = self.bucket.objects.get(self.uri)
            self.require(self.upload["query"], before)
            if self.bucket.settings.one_write_a_second and before and time.time() - before.updated < 1:
                raise Refused(429, "The object exceeded the rate limit for object mutation operations.")
            self.bucket.store(
                self.uri, data, crc32c, resource.get("contentEncoding"), resource.get("metadata")
            )
            return 200, self.resource(self.uri, self.bucket.objects[self.uri])
