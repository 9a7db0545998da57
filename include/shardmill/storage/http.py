"""Downloads byte ranges over HTTP/1.1, for any store, with little CPU time for each request.

urllib3 makes and keeps the connections, so proxies and certificates are those of the store's own client.
The request is written and its reply read here, since urllib3 spends as long on that as TLS does on 400 kB.
The private parts of urllib3 that this uses are `_get_conn`, `_put_conn` and `_prepare_proxy`.
"""

import io
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import cache
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from urllib3.connection import port_by_scheme
from urllib3.exceptions import HTTPError
from urllib3.util.proxy import connection_requires_http_tunnel
from urllib3.util.ssl_ import create_urllib3_context, resolve_cert_reqs

from shardmill.storage.buckets import Failure

_LONGEST_LINE = 2**16


class ConnectionFailed(ConnectionError):
    """No whole reply came. The message is only the name of the cause, whose own may hold a credential."""


def cause_of(error: Exception) -> str:
    """Name why a connection failed, with nothing that could hold a credential."""
    return str(error) if isinstance(error, ConnectionFailed) else type(error).__name__


class AlteredDownload(Failure):
    """The reply holds other bytes than the stored ones that were asked for."""

    def __init__(self) -> None:
        advice = "A proxy may be dropping or changing Accept-Encoding or Range."
        super().__init__(f"it arrived unpacked or as another range. {advice}", patience=0)


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    """By lower-case name. The values of a repeated header are joined by commas."""
    content: bytes


class Host:
    """One server, reached through a urllib3 pool that its client may use too. Safe in several threads."""

    def __init__(self, pool: Any, endpoint: str) -> None:
        url = urlsplit(endpoint.rstrip("/"))
        self._pool = pool
        self._tunnels = connection_requires_http_tunnel(pool.proxy, pool.proxy_config, url.scheme)
        forwards = pool.proxy and not self._tunnels
        # S3's signature covers the host in this spelling: lower case, and without the scheme's usual port.
        host = url.netloc.rpartition("@")[2].lower().removesuffix(f":{port_by_scheme[url.scheme]}")
        self._before_target = f"{url.scheme}://{host}{url.path}" if forwards else url.path
        self._headers = {"Host": host, **(pool.proxy_headers if forwards else {})}
        _load_certificates_once(pool)

    def get(
        self, target: str, headers: Mapping[str, str], timeout: float, start: int = 0, stop: int | None = None
    ) -> Reply:
        """Ask once for the bytes from `start` up to `stop` or the end, of what follows the endpoint in a URL.

        A range that starts past the end gives 206 and no bytes. `timeout` bounds each silence.
        """
        fields = {**self._headers, **headers}
        if start or stop is not None:
            fields["Range"] = f"bytes={start}-{'' if stop is None else max(stop - 1, start)}"
        request = _request(self._before_target + target, fields)
        connection = self._pool._get_conn()
        try:
            if connection.sock is None:
                self._connect(connection, timeout)
            connection.sock.settimeout(timeout)
            connection.sock.sendall(request)
            reply, is_reusable = _receive(io.BufferedReader(_Incoming(connection.sock)), start, stop)
            if not is_reusable:
                connection.close()
            return reply
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | ValueError | HTTPException | HTTPError):
                raise ConnectionFailed(type(error).__name__) from None
            raise
        finally:
            self._pool._put_conn(connection)

    def close(self) -> None:
        self._pool.close()

    def _connect(self, connection: Any, timeout: float) -> None:
        connection.timeout = timeout
        if self._tunnels:
            self._pool._prepare_proxy(connection)
        else:
            connection.connect()


def _load_certificates_once(pool: Any) -> None:
    """Give a pool's connections one TLS context. Each would parse the CA bundle, which is slow."""
    if pool.scheme != "https" or not (pool.ca_certs or pool.ca_cert_dir):
        return
    context: Any = pool.conn_kw.get("ssl_context")
    context = context or create_urllib3_context(cert_reqs=resolve_cert_reqs(pool.cert_reqs))
    load, lock = cache(context.load_verify_locations), threading.Lock()

    def load_once(*places: Any, **named: Any) -> None:
        with lock:
            load(*places, **named)

    context.load_verify_locations = load_once
    pool.conn_kw["ssl_context"] = context


def _request(target: str, headers: Mapping[str, str]) -> bytes:
    lines = [f"GET {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    if not "".join(lines).isprintable():
        raise ConnectionFailed("InvalidHeader")
    return "\r\n".join([*lines, "", ""]).encode()


class _Incoming(io.RawIOBase):
    """What a socket receives. A buffered read of it decrypts straight into the `bytes` that it returns."""

    def __init__(self, socket: Any) -> None:
        self.readinto = socket.recv_into  # type: ignore[method-assign]

    def readable(self) -> bool:
        return True


def _receive(file: io.BufferedReader, start: int, stop: int | None) -> tuple[Reply, bool]:
    """Read the reply to a request for a range, and tell whether the connection can carry another."""
    version, status, headers = _head(file)
    while status < HTTPStatus.OK:
        version, status, headers = _head(file)
    wanted = sys.maxsize if stop is None else max(stop - start, 0)
    first, size = 0, None
    if status == HTTPStatus.PARTIAL_CONTENT:
        span, _, total = headers.get("content-range", "").removeprefix("bytes ").partition("/")
        first, last = map(int, span.split("-", 1))
        size = max(last + 1 - first, 0)
        if total.isdigit() and size < min(wanted, int(total) - first):  # it would pass for the object's end
            raise AlteredDownload
    if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        wanted = sys.maxsize  # the body tells of an error
    elif first != start:
        raise AlteredDownload
    content, is_whole = _body(file, headers, wanted)
    if size is not None and len(content) != min(size, wanted):
        raise IncompleteRead(b"")
    if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        status, content = HTTPStatus.PARTIAL_CONTENT, b""
    stays_open = version == b"HTTP/1.1" and "close" not in headers.get("connection", "").lower()
    return Reply(status, headers, content), is_whole and stays_open


def _head(file: io.BufferedReader) -> tuple[bytes, int, dict[str, str]]:
    version, status, *_ = _line(file).split()
    return version, int(status), _fields(file)


def _fields(file: io.BufferedReader) -> dict[str, str]:
    fields: dict[str, str] = {}
    while line := _line(file):
        name, _, value = line.decode("latin-1").partition(":")
        name, value = name.lower(), value.strip()
        fields[name] = f"{fields[name]},{value}" if name in fields else value
    return fields


def _body(file: io.BufferedReader, headers: dict[str, str], most: int) -> tuple[bytes, bool]:
    """Read a body as far as `most` bytes, and tell whether the next reply would follow."""
    if "transfer-encoding" in headers:
        body = bytearray()
        for chunk in _chunks(file):
            body += chunk
            if len(body) > most:
                return bytes(body[:most]), False
        return bytes(body), True
    if "content-length" in headers:
        length = int(headers["content-length"])
        return _exactly(file, min(length, most)), length <= most
    return file.read(None if most == sys.maxsize else most), False


def _chunks(file: io.BufferedReader) -> Iterator[bytes]:
    while size := int(_line(file).partition(b";")[0], 16):
        yield _exactly(file, size)
        _line(file)
    _fields(file)


def _exactly(file: io.BufferedReader, size: int) -> bytes:
    data = file.read(size)
    if len(data) != size:
        raise IncompleteRead(b"")
    return data


def _line(file: io.BufferedReader) -> bytes:
    line = file.readline(_LONGEST_LINE)
    if not line.endswith(b"\n"):
        raise IncompleteRead(b"")
    return line.rstrip()
