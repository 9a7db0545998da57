"""Downloads over TLS, through proxies, and from servers that frame their replies in other ways."""

import selectors
import socket
import socketserver
import ssl
import threading
import tracemalloc
from contextlib import contextmanager

import pytest
import urllib3

from shardmill.errors import StorageError
from shardmill.storage import overlapped, store_for
from shardmill.storage.http import AlteredDownload, ConnectionFailed, Host
from tests.support.bucket import serve
from tests.support.certificates import write_certificate

pytestmark = pytest.mark.cloud

URI = "gs://data/file"
OK = b"HTTP/1.1 200 OK\r\n"
PARTIAL = b"HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 2-4/10\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n1;note\r\n2\r\n2\r\n34\r\n0\r\nTrailer: x\r\n\r\n"
SIZED = b"Content-Length: 3\r\n\r\n234"


@contextmanager
def listening(handle):
    """Runs `handle(socket, file)` for each connection, and gives the server's URL."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            handle(self.connection, self.rfile)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def head_of(file):
    return list(iter(lambda: file.readline().strip(), b""))


@contextmanager
def answering(reply, hang_up=False):
    """Gives a host that answers every request alike, and the list of the connections made to it."""
    connections = []

    def handle(connection, file):
        connections.append(connection)
        while head_of(file):
            connection.sendall(reply)
            if hang_up:
                return

    with listening(handle) as url, urllib3.connection_from_url(url) as pool:
        yield Host(pool, url), connections


@pytest.mark.parametrize(
    ("reply", "start", "connections"),
    [
        (PARTIAL + SIZED, 2, 1),
        (PARTIAL + CHUNKED, 2, 1),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + PARTIAL + SIZED, 2, 1),
        (PARTIAL + b"Connection: close\r\n" + SIZED, 2, 2),
        (PARTIAL.replace(b"1.1", b"1.0") + b"\r\n234", 2, 2),
        (OK + b"Content-Length: 1000000000000\r\n\r\n23456", 0, 2),
        (OK + CHUNKED.replace(b"2\r\n34", b"4\r\n3456"), 0, 2),
    ],
)
def test_a_reply_gives_its_range_and_leaves_nothing_for_the_next(reply, start, connections):
    with answering(reply) as (host, made):
        assert [host.get("/a", {}, 60, start, start + 3).content for _ in range(2)] == [b"234"] * 2
    assert len(made) == connections


@pytest.mark.parametrize("reply", [PARTIAL + SIZED, PARTIAL + CHUNKED, PARTIAL + b"\r\n234"])
def test_a_reply_that_is_cut_anywhere_is_a_failure(reply):
    for cut in range(len(reply) - 1, -1, -7):
        with answering(reply[:cut], hang_up=True) as (host, _), pytest.raises(ConnectionFailed):
            host.get("/a", {}, 60, 2, 5)


@pytest.mark.parametrize("reply", [OK + SIZED, PARTIAL + SIZED])
@pytest.mark.parametrize(("start", "stop"), [(1, 4), (2, 6), (2, None)])
def test_a_reply_that_starts_elsewhere_or_ends_early_is_refused(reply, start, stop):
    with answering(reply) as (host, _), pytest.raises(AlteredDownload):
        host.get("/a", {}, 60, start, stop)


def test_silence_ends_in_a_failure():
    with answering(PARTIAL) as (host, _), pytest.raises(ConnectionFailed, match="Timeout"):
        host.get("/a", {}, 0.05, 2, 5)


def test_a_header_with_a_line_break_is_not_sent():
    with answering(OK + SIZED) as (host, made), pytest.raises(ConnectionFailed, match=r"^InvalidHeader$"):
        host.get("/a", {"Authorization": "Bearer secret\n"}, 60)
    assert not made


@pytest.fixture
def secure(tmp_path):
    with serve(certificate=write_certificate(tmp_path / "ca.pem")) as bucket:
        bucket.put(URI, b"0123456789")
        yield bucket


def test_many_connections_load_the_ca_bundle_once(secure, monkeypatch):
    loads, load = [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *given: loads.append(load(*given)))
    secure.configure(latency=0.1)
    store = store_for(URI)
    assert b"".join(overlapped(lambda at: store.read(URI, at, at + 1), range(10), 8)) == b"0123456789"
    assert {entry.size for entry in overlapped(store.stat, [URI] * 12, 12)} == {10}
    assert len(loads) == 1


@pytest.mark.parametrize("wrong", ["issuer", "name"])
def test_a_server_with_the_wrong_certificate_gets_no_request(secure, tmp_path, monkeypatch, wrong):
    if wrong == "issuer":
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", write_certificate(tmp_path / "other.pem"))
    else:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", secure.endpoint().replace("127.0.0.1", "localhost"))
    store = store_for(URI)
    store.patience = 0
    with pytest.raises(StorageError, match="SSLCertVerificationError"):
        store.read(URI, 1, 3)
    assert not secure.requests()


def test_a_proxy_is_asked_for_a_tunnel_with_its_password(secure, monkeypatch):
    heads = []

    def tunnel(near, file):
        heads.append(head_of(file))
        with socket.create_connection(("127.0.0.1", int(secure.endpoint().rpartition(":")[2]))) as far:
            near.sendall(OK + b"\r\n")
            with selectors.DefaultSelector() as sockets:
                sockets.register(near, selectors.EVENT_READ, far)
                sockets.register(far, selectors.EVENT_READ, near)
                while data := (ready := sockets.select()[0][0]).fileobj.recv(2**16):
                    ready.data.sendall(data)

    with listening(tunnel) as proxy:
        monkeypatch.setenv("https_proxy", proxy.replace("//", "//user:word@"))
        monkeypatch.setenv("no_proxy", "elsewhere")
        assert [store_for(URI).read(URI, at, at + 2) for at in (1, 5)] == [b"12", b"56"]
    (head,) = heads
    assert head[0].startswith(f"CONNECT {secure.endpoint().removeprefix('https://')} ".encode())
    assert b"Proxy-Authorization: Basic dXNlcjp3b3Jk" in head


def test_a_large_read_is_held_once(tmp_path):
    size = 8 * 2**20
    with serve(process=True, certificate=write_certificate(tmp_path / "ca.pem")) as bucket:
        bucket.put(URI, bytes(size + 2))
        store = store_for(URI)
        store.read(URI, 0, 1)
        tracemalloc.start()
        try:
            assert len(store.read(URI, 1, size + 1)) == size
            assert tracemalloc.get_traced_memory()[1] < 1.05 * size
        finally:
            tracemalloc.stop()
