"""Where tasks listen, and what they make of peers that are silent, slow or garbled."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from processes import has_ended, listeners, require, slow
from support import (
    SMALL,
    children,
    digest,
    finish,
    free_port,
    refusal,
    result_of,
    saved_step,
    train,
    wait_until,
)

ENDLESS = [*SMALL, "--epochs", 10**6, "--checkpoint-every", 5]
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}  # 127.0.0.1, as /proc/net spells it.


def role(name, port):
    return ["--ps_hosts", f"127.0.0.1:{port}", "--workers", 1, "--job_name", name]


@slow
def test_a_suspended_server_is_named_by_its_worker(table, spawn, out):
    line, port = ["train", "--data", table, "--out", out, *ENDLESS, "--timeout", 2], free_port()
    server, worker = (spawn(*line, *role(name, port)) for name in ("ps", "worker"))
    wait_until(lambda: saved_step(out) > 0)
    server.send_signal(signal.SIGSTOP)
    assert "server 0" in finish(worker, 1).split("error: ")[1]


@pytest.mark.parametrize(
    "how", [pytest.param("success", marks=slow), "failure", "Ctrl-C", "killed launcher"]
)
def test_a_local_job_listens_on_loopback_and_frees_its_port(how, table, spawn, tmp_path, out):
    flags = [*SMALL, "--epochs", 20, "--json"] if how == "success" else ENDLESS
    flags = [*flags, "--workers", 1, "--servers", 1, "--max-restarts", 0]
    launcher = spawn("train", "--data", table, "--out", out, *flags)
    wait_until(lambda: len(children(launcher)) == 2)
    tasks = children(launcher)
    wait_until(lambda: listeners(tasks["ps", 0]))
    [(host, port)] = listeners(tasks["ps", 0])
    assert host in LOOPBACK
    assert listeners(tasks["worker", 0]) == []
    if how != "success":
        wait_until(lambda: saved_step(out) > 0)
    if how == "Ctrl-C":
        os.killpg(launcher.pid, signal.SIGINT)
    elif how != "success":
        os.kill(tasks["worker", 0] if how == "failure" else launcher.pid, signal.SIGKILL)
    finish(launcher, {"success": 0, "killed launcher": -signal.SIGKILL}.get(how, 1))
    wait_until(lambda: all(map(has_ended, tasks.values())))
    socket.create_server(("127.0.0.1", port)).close()


def test_servers_listen_on_loopback_unless_told_otherwise(table, spawn, tmp_path, out):
    train(table, out, "--model", "lr", "--epochs", 1)
    tables = spawn("server", "--dir", tmp_path / "tables", "--metrics", f":{free_port()}")
    wait_until(lambda: len(listeners(tables.pid)) == 2)
    assert {host for host, _ in listeners(tables.pid)} <= LOOPBACK
    # In a network namespace of its own, so that the default port is free.
    alone = [
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    ]
    require(*alone, "true")
    scores = spawn("serve", out, prefix=alone)
    wait_until(lambda: listeners(scores.pid))
    [(host, _)] = listeners(scores.pid)
    assert host in LOOPBACK


def test_noise_and_an_absurd_length_get_errors_and_the_server_goes_on(table, spawn, tmp_path, out):
    port = free_port()
    server = spawn("server", "--dir", tmp_path / "t", "--listen", f"127.0.0.1:{port}", "--insecure")
    assert any("listening on" in line for line in server.stderr)
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary("/rowmill.Cluster/Call")
        reply = call(bytes(32 << 20), timeout=60, metadata=[("rowmill-length", str(32 << 20))])
        assert b"not from this version of rowmill" in reply
        with pytest.raises(grpc.RpcError, match="cut off"):
            call(bytes(100), timeout=60, metadata=[("rowmill-length", str(2**62))])
    assert digest(table, out, *role("worker", port), "--insecure") == digest(table, tmp_path / "a")


@slow
def test_a_slow_save_is_not_taken_for_a_dead_server(table, spawn, tmp_path, out):
    require("strace", "true")
    line = ["train", "--data", table, "--out", out, *SMALL, "--epochs", 2, "--timeout", 2]
    # The server's write of its shard takes longer than a task may be away.
    shard, log, port = out / "weights-000001-000.safetensors", tmp_path / "calls", free_port()
    delay = ["-P", shard, "-e", "trace=openat", "-e", "inject=openat:delay_enter=3000000:when=1"]
    server = spawn(*line, *role("ps", port), prefix=["strace", "-f", "-o", log, *delay])
    result = result_of(*line, *role("worker", port))
    finish(server)
    assert "DELAYED" in log.read_text()
    assert (result["digest"], result["resumed_from_step"]) == (digest(table, tmp_path / "a"), 0)


def test_a_frame_beyond_the_limit_is_refused(spawn, tmp_path):
    port = free_port()
    server = spawn("server", "--dir", tmp_path / "t", "--listen", f"127.0.0.1:{port}", "--insecure")
    assert any("listening on" in line for line in server.stderr)
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call, size = channel.unary_unary("/rowmill.Cluster/Call"), 66 << 20
        with pytest.raises(grpc.RpcError) as refused:
            call(bytes(size), timeout=60, metadata=[("rowmill-length", str(size))])
        assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_reply_that_ends_well_but_short_is_asked_for_again(clicks, out):
    calls = []

    def answer(request, context):
        calls.append(request)
        context.set_trailing_metadata([("rowmill-length", "40")])
        return b"\0"

    methods = {"Call": grpc.unary_unary_rpc_method_handler(answer)}
    handler = grpc.method_handlers_generic_handler("rowmill.Cluster", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        line = ["train", "--data", clicks, "--out", out, "--insecure", "--timeout", 1]
        line += ["--ps_hosts", address, "--workers", 1, "--job_name", "worker"]
        assert "cannot reach server 0" in refusal(*line, status=1)
    finally:
        server.stop(None).wait()
    assert len(calls) > 1
