"""`rowmill serve` behind a load balancer: many connections, slow ones, TLS and SIGTERM.

tests/unit/http_server_test.cc has the time limits, which it makes short.
"""

import contextlib
import gzip
import http.client
import json
import resource
import socket
import ssl
import subprocess
import time
import zlib

import pytest

from http_client import Client, serving
from support import SMALL, refusal, train

BODY = b'{"rows": [{"user_id": 7}]}'


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    out = tmp_path_factory.mktemp("connections") / "model"
    train(table, out, "--epochs", 1, *SMALL)
    return out


@pytest.fixture
def connect():
    """Opens connections that last until the end of the test, and sends their first bytes."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:

        def one(port, first=b""):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", port), 20))
            link.sendall(first)
            return link

        yield one
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def header(size, more=b""):
    return b"POST /v1/predict HTTP/1.1\r\nContent-Length: %d\r\n%s\r\n" % (size, more)


def reply_on(link):
    with contextlib.closing(http.client.HTTPResponse(link)) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


def file_limit(soft, hard):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))}


def test_an_idle_connection_outlasts_a_pause_between_requests(model, connect):
    with serving(model) as client:
        link = connect(client.port, header(len(BODY)) + BODY)
        first = reply_on(link)
        time.sleep(3)
        link.sendall(header(len(BODY)) + BODY)
        assert reply_on(link) == first


def test_5000_idle_or_slow_connections_leave_200_clients_served(model, connect):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 6000:
        pytest.skip("ulimit -n is too low for so many connections")
    with serving(model, "--threads", 2, **file_limit(1024, hard)) as client:
        expected = client.answer("/v1/predict", BODY)
        before = client.metric("peak_memory_bytes")
        beginnings = [b"", b"", b"POST /v1/predict HTTP/1.1\r\nX: y", header(4 << 20) + b"{"]
        waiting = [connect(client.port, beginnings[i % 4]) for i in range(5000)]
        active = [connect(client.port) for _ in range(200)]
        for _ in range(10):
            for link in active:
                link.sendall(header(len(BODY)) + BODY)
            with contextlib.closing(Client(client.port)) as probe:
                assert probe.send("/healthz") == (200, "ok\n")
            assert [reply_on(link) for link in active] == [(200, expected)] * 200
        assert client.metric("peak_memory_bytes") - before < 200 << 20
        # None of the idle ones had to make way.
        waiting[0].sendall(header(len(BODY)) + BODY)
        assert reply_on(waiting[0]) == (200, expected)


def test_a_new_client_gets_in_when_the_files_run_out(model, connect):
    with serving(model, **file_limit(100, 100)) as client:
        idle = [connect(client.port) for _ in range(300)]
        assert client.send("/healthz") == (200, "ok\n")
        assert idle[0].recv(1) == b""
        idle[-1].sendall(header(len(BODY)) + BODY)
        assert reply_on(idle[-1])[0] == 200


@pytest.mark.parametrize(
    "first",
    [
        b"GET /" + b"a" * (1 << 20),
        b"GET /healthz HTTP/1.1\r\n" + b"A: b\r\n" * 101 + b"\r\n",
        b"POST /v1/predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + b"a" * (1 << 20),
    ],
    ids=["line", "fields", "chunk"],
)
def test_a_header_is_bounded(first, model, connect):
    with serving(model) as client:
        link = connect(client.port, first)
        status, answer = reply_on(link)
        link.close()
        assert (status, "32.0 KiB or 100 fields" in answer["error"]) == (431, True)


def test_sigterm_finishes_a_request_and_does_not_wait_for_a_slow_one(model, connect):
    with serving(model, "--json") as client:
        idle, slow = connect(client.port), connect(client.port, b"GET /heal")
        begun = connect(client.port, header(len(BODY), b"Expect: 100-continue\r\n"))
        assert begun.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.server.terminate()
        assert idle.recv(1) == b""
        begun.sendall(BODY)
        assert reply_on(begun)[0] == 200
        for _ in range(200):
            with contextlib.suppress(OSError):
                slow.sendall(b"t")
            with contextlib.suppress(subprocess.TimeoutExpired):
                client.server.wait(0.1)
        assert client.server.returncode == 0
        assert json.loads(client.server.stdout.read())["requests"] == 1


def test_head_and_every_compression(model):
    # Brotli's form for bytes that are stored as they are.
    brotli = ((len(BODY) - 1) << 4 | 1 << 20).to_bytes(3, "little") + BODY + b"\x03"
    members = gzip.compress(BODY[:9]) + gzip.compress(BODY[9:])
    with serving(model) as client:
        assert client.send("/healthz?probe=1", method="HEAD") == (200, "")
        expected = client.answer("/v1/predict", BODY)
        for name, body in (("gzip", members), ("deflate", zlib.compress(BODY)), ("br", brotli)):
            encoding = {"Content-Encoding": name}
            assert client.answer("/v1/predict", body, **encoding) == expected
            status, text = client.send("/v1/predict", body[:-1], **encoding)
            assert (status, "damaged" in text) == (400, True)
        assert client.send("/v1/predict", BODY, **{"Content-Encoding": "lz4"})[0] == 415


def make_certificate(folder):
    folder.mkdir(exist_ok=True)
    line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key"
    line += " -out certificate -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate", folder / "key"


def test_tls(model, connect, tmp_path):
    certificate, key = make_certificate(tmp_path)
    trust = ssl.create_default_context(cafile=certificate)
    with serving(model, "--tls-cert", certificate, "--tls-key", key, tls=trust) as client:
        assert "https://" in client.greeting
        with connect(client.port, b"\x16\x03\x01"):  # A handshake that stalls.
            (one,) = client.answer("/v1/predict", BODY)["predictions"]
            assert client.predict([{"user_id": 7}] * 4096)["predictions"] == [one] * 4096
            assert client.send("/v1/predict", b" " * (5 << 20))[0] == 413
        with contextlib.closing(Client(client.port)) as plain, pytest.raises(ConnectionError):
            plain.send("/healthz")


def test_wrong_tls_files_are_named(tmp_path):
    certificate, key = make_certificate(tmp_path)
    _, other = make_certificate(tmp_path / "other")

    def error(*files):
        return refusal("serve", tmp_path, "--tls-cert", files[0], "--tls-key", files[1])

    assert "give both" in refusal("serve", tmp_path, "--tls-cert", certificate)
    assert "No such file" in error(tmp_path / "absent", key)
    assert f"{key}: cannot use this as a certificate" in error(key, key)
    assert f"{other}: this is not the key of" in error(certificate, other)
    other.write_text("not a key")
    assert f"{other}: it must hold a private key" in error(certificate, other)
    key.chmod(0o644)
    assert "anyone can read this TLS key" in error(certificate, key)
