"""Real processes over loopback, or in network namespaces made here."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from processes import require
from support import (
    SMALL,
    children,
    digest,
    finish,
    free_port,
    namespaces,
    predictions,
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
)

SHORT = [*SMALL, "--epochs", 2]
LONG = [*SMALL, "--epochs", 12, "--checkpoint-every", 100]


@pytest.fixture(scope="module")
def short_digest(clicks, tmp_path_factory):
    return digest(clicks, tmp_path_factory.mktemp("short"))


@pytest.fixture(scope="module")
def long_digest(clicks, tmp_path_factory):
    return train(clicks, tmp_path_factory.mktemp("long"), *LONG)["digest"]


def is_alive(pid):
    with contextlib.suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    return False


def by_hand(line, server, workers=2):
    """Each task's arguments, the chief's first."""
    hosts = ["--ps_hosts", server, "--worker_hosts", ",".join(["unused:1"] * workers)]
    roles = [("worker", i) for i in range(workers)] + [("ps", 0)]
    return [[*line, *hosts, "--job_name", role, "--task_index", index] for role, index in roles]


@pytest.mark.parametrize(("workers", "servers"), [(2, 1), (3, 2), (4, 3)])
def test_a_cluster_gives_the_one_process_model(workers, servers, clicks, short_digest, out):
    result = train(clicks, out, *SHORT, "--workers", workers, "--servers", servers)
    assert result["digest"] == short_digest
    tasks = result["tasks"]
    assert [task["role"] for task in tasks] == ["worker"] * workers + ["server"] * servers
    assert sum(task["examples"] for task in tasks) == result["examples"] == 6000
    assert sum(task["rows"] for task in tasks) == result["rows"]
    assert all(task["bytes_sent"] > 0 and not is_alive(task["pid"]) for task in tasks)
    assert not (out / "job.key").exists()  # It would be published with the model.


def test_automatic_epochs_names_and_scores_match_one_process(table, tmp_path, out):
    flags = [*SMALL, "--test", table, "--lr", 0.3, "--batch", 500, "--lanes", 2]
    alone = train(table, tmp_path / "alone", *flags)
    cluster = rowmill(
        "train", "--data", table, "--out", out, *flags, "--workers", 3, "--servers", 2, "--json"
    )
    assert "1 of the 3 workers will idle" in cluster.stderr
    for key in ("digest", "test", "examples", "best_epoch"):
        assert json.loads(cluster.stdout)[key] == alone[key]
    exports = [
        rowmill("export", m, "--to", "tsv", "--out", "-").stdout for m in (tmp_path / "alone", out)
    ]
    assert sorted(exports[0].splitlines()) == sorted(exports[1].splitlines())


def test_scoring_on_a_cluster_equals_scoring_alone(clicks, out):
    train(clicks, out, *SHORT)
    cluster = ["--workers", 2, "--servers", 3]
    np.testing.assert_array_equal(predictions(out, clicks, *cluster), predictions(out, clicks))
    assert result_of("evaluate", out, "--data", clicks, *cluster) == result_of(
        "evaluate", out, "--data", clicks
    )
    assert not (out / "job.key").exists()


def test_predictions_keep_their_order_over_several_gathers(tmp_path, out):
    data = tmp_path / "ids.csv"
    data.write_text("label,id\n" + "".join(f"{i % 7 % 2},u{i % 997}\n" for i in range(150_001)))
    train(data, out, "--model", "lr", "--epochs", 1)
    np.testing.assert_array_equal(predictions(out, data, "--workers", 2), predictions(out, data))


def test_a_step_takes_one_call(clicks, out):
    short, long = (
        train(clicks, out, "--overwrite", "--epochs", epochs, "--model", "lr", "--workers", 2)
        for epochs in (1, 2)
    )
    more_calls = long["tasks"][1]["calls"] - short["tasks"][1]["calls"]
    assert 0 <= more_calls - (long["step"] - short["step"]) < 8


@pytest.mark.parametrize(
    ("task", "how"),
    [
        (("ps", 0), signal.SIGKILL),
        (("ps", 1), signal.SIGKILL),
        (("worker", 0), signal.SIGKILL),
        (("worker", 1), signal.SIGKILL),
        (("worker", 1), signal.SIGSTOP),
    ],
    ids=str,
)
def test_the_launcher_restarts_a_task(task, how, clicks, long_digest, spawn, out):
    launcher = spawn(
        "train",
        "--data",
        clicks,
        "--out",
        out,
        *LONG,
        "--workers",
        2,
        "--servers",
        2,
        "--timeout",
        20,
        "--json",
    )
    wait_until(lambda: saved_step(out) > 0)
    os.kill(children(launcher)[task], how)
    result = finish(launcher)
    assert result["resumed_from_step"] > 0
    assert result["digest"] == long_digest


@pytest.mark.parametrize("how", ["terminate", "kill", "terminate a server", "no restarts"])
def test_a_stopped_job_leaves_nothing_and_resumes_at_any_size(how, clicks, long_digest, spawn, out):
    line = ["train", "--data", clicks, "--out", out, *LONG, "--resume"]
    launcher = spawn(*line, "--workers", 3, "--servers", 2, "--max-restarts", 0)
    wait_until(lambda: saved_step(out) > 0)
    tasks = children(launcher)
    victim = launcher.pid if how in ("terminate", "kill") else tasks["ps", 1]
    os.kill(victim, signal.SIGTERM if "terminate" in how else signal.SIGKILL)
    message = finish(launcher, -signal.SIGKILL if how == "kill" else 1)
    assert "terminate" not in how or message.count(f"Step {saved_step(out)} is saved") == 1
    assert how != "no restarts" or "server 1 was killed" in message
    wait_until(lambda: not any(map(is_alive, tasks.values())))
    size = ["--workers", 2, "--servers", 3] if how == "kill" else []
    assert result_of(*line, *size)["digest"] == long_digest


def test_a_bad_line_ends_the_job_with_one_message(clicks, tmp_path, out):
    bad = tmp_path / "bad.tsv"
    bad.write_text(clicks.read_text() + "1\tshort\n")
    result = rowmill("train", "--data", bad, "--out", out, *SHORT, "--workers", 3, status=2)
    assert result.stderr.count("error:") == 1
    assert "bad.tsv:3001: found 2 columns" in result.stderr
    assert "pipe" in refusal("train", "--data", "-", "--out", out, "--workers", 2, input="")


def test_a_task_that_stays_away_is_named_by_all(clicks, spawn, out):
    line = [
        "train",
        "--data",
        clicks,
        "--out",
        out,
        *SMALL,
        "--epochs",
        9999,
        "--checkpoint-every",
        50,
    ]
    chief, victim, server = (
        spawn(*words) for words in by_hand([*line, "--timeout", 4], f"127.0.0.1:{free_port()}")
    )
    wait_until(lambda: saved_step(out) > 0)
    victim.send_signal(signal.SIGSTOP)
    assert "lost worker 1" in finish(chief, 1)
    assert "lost worker 1" in finish(server, 1)
    victim.send_signal(signal.SIGCONT)
    assert "server 0" in finish(victim, 1)


def test_strangers_are_refused_and_the_job_goes_on(clicks, short_digest, spawn, tmp_path, out):
    port, metrics = free_port(), free_port()
    chief, second, server = by_hand(
        ["train", "--data", clicks, "--out", out, *SHORT, "--json"], f"localhost:{port}"
    )
    running = [spawn(*chief), spawn(*server, "--metrics", metrics)]
    assert "its --dim is 9, and the job's is 4" in refusal(*second, "--dim", 9)
    assert "another job key" in refusal(*second, "--out", tmp_path / "other")
    assert "another job key" in refusal(*second, "--insecure")
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"this is not gRPC\n" * 100)

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{metrics}/healthz").read() == b"ok\n"
    page = direct.open(f"http://127.0.0.1:{metrics}/metrics").read().decode()
    assert re.search(
        r'^rowmill_received_bytes_total\{role="server",index="0"\} [1-9]', page, re.MULTILINE
    )
    rowmill(*second)
    assert finish(running[0])["digest"] == short_digest
    finish(running[1])
    assert (out / "job.key").stat().st_mode & 0o777 == 0o600


def test_a_key_from_a_secret_volume(clicks, short_digest, spawn, tmp_path, out):
    """Kubernetes gives it the mode 644, on a tmpfs that is read-only."""
    (tmp_path / "secret").mkdir()
    script = 'mount -t tmpfs none "$0" && echo 0123456789abcdef >"$0/key" && chmod 644 "$0/key"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    require(*prefix, script, tmp_path / "secret")
    line = ["train", "--data", clicks, "--out", out, *SHORT, "--json", "--workers", 1]
    line += ["--key-file", tmp_path / "secret/key"]

    def start(then):
        return spawn(*line, prefix=[*prefix, f'{script} && {then}exec "$@"', tmp_path / "secret"])

    assert "anyone can read this" in finish(start(""), 2)
    assert finish(start('mount -o remount,ro "$0" && '))["digest"] == short_digest


def test_a_server_whose_name_comes_late_and_is_loopback_on_its_own_host(
    clicks, short_digest, spawn, tmp_path, out
):
    """Debian's /etc/hosts gives a host's own name as 127.0.1.1."""
    line = ["train", "--data", clicks, "--out", out, *SHORT, "--json", "--ps_hosts", "ps0:7000"]
    line += ["--workers", 1]
    with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
    (tmp_path / "own").touch()
    (tmp_path / "other").write_text("10.77.0.1 ps0\n")
    with namespaces(2) as (first, second, _):
        server = spawn(*line, "--job_name", "ps", prefix=[*first, *with_hosts, tmp_path / "own"])
        assert "waiting for DNS" in server.stderr.readline()
        (tmp_path / "own").write_text("127.0.1.1 ps0\n")
        worker = spawn(
            *line, "--job_name", "worker", prefix=[*second, *with_hosts, tmp_path / "other"]
        )
        assert finish(worker)["digest"] == short_digest


def test_a_launcher_whose_parent_ignores_its_children(clicks, short_digest, spawn, out):
    words = ["train", "--data", clicks, "--out", out, *SHORT, "--workers", 1, "--json"]
    launcher = spawn(*words, prefix=["env", "--ignore-signal=CHLD"])
    assert finish(launcher)["digest"] == short_digest


def test_ports_for_metrics_do_not_wrap_round(clicks, out):
    place = ["--workers", 1, "--servers", 1, "--job_name", "ps"]
    words = ["train", "--data", clicks, "--out", out, *place, "--timeout", 1, "--metrics", 65535]
    assert "--metrics leaves server 0 no port" in refusal(*words)


def test_tf_config(clicks, short_digest, spawn, out):
    cluster = {"chief": ["c:1"], "worker": ["w:1"], "ps": [f"127.0.0.1:{free_port()}"]}
    tasks = [
        spawn(
            "train",
            "--data",
            clicks,
            "--out",
            out,
            *SHORT,
            "--json",
            env=os.environ
            | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})},
        )
        for role in cluster
    ]
    results = [finish(task) for task in tasks]
    assert results[0]["digest"] == short_digest
    assert all(isinstance(log, str) for log in results[1:])


def test_three_hosts_train_over_tls_through_a_cut_link(clicks, long_digest, spawn, out):
    lines = by_hand(
        ["train", "--data", clicks, "--out", out, *LONG, "--json", "--timeout", 20],
        "10.77.0.3:2222",
    )
    with namespaces(3) as (*hosts, hub):
        chief, second, server = (spawn(*line, prefix=host) for line, host in zip(lines, hosts))
        assert "listens on 10.77.0.3:2222 with TLS" in server.stderr.readline()
        wait_until(lambda: saved_step(out) > 0)
        subprocess.run([*hub, "ip", "link", "set", "port2", "nomaster"], check=True)
        assert any("no word from worker 1" in line for line in server.stderr)
        subprocess.run([*hub, "ip", "link", "set", "port2", "master", "bridge"], check=True)
        assert finish(chief)["digest"] == long_digest
        finish(second)
        finish(server)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="mpirun is not installed")
def test_mpirun(clicks, short_digest, spawn, out):
    # mpirun listens on every interface, so it gets a namespace.
    with namespaces(1) as (host, _):
        mpirun = [*host, "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"]
        result = finish(
            spawn("train", "--data", clicks, "--out", out, *SHORT, "--json", prefix=mpirun)
        )
    assert (result["digest"], len(result["tasks"])) == (short_digest, 3)
    assert not list(out.glob(".server*"))


def test_async_learns_as_well_as_sync(table, tmp_path, out):
    flags = [*SMALL, "--model", "deepfm", "--epochs", 8, "--test", table]
    sync = train(table, tmp_path / "sync", *flags)
    for more in (["--workers", 3, "--servers", 2, "--staleness", 4], ["--threads", 2]):
        result = train(table, out, *flags, "--mode", "async", "--overwrite", *more)
        assert result["examples"] == sync["examples"]
        assert result["test"]["auc"] == pytest.approx(sync["test"]["auc"], abs=0.01)


def test_a_standing_server_serves_jobs_and_keeps_their_tables(
    clicks, short_digest, spawn, tmp_path, out
):
    address, folder = f"127.0.0.1:{free_port()}", tmp_path / "tables"
    serve = ["server", "--listen", address, "--dir", folder, "--json"]
    with start(*serve) as server:
        assert "listening" in server.stderr.readline()
        line = [
            "train",
            "--data",
            clicks,
            "--out",
            out,
            *SHORT,
            "--overwrite",
            "--key-file",
            folder / "job.key",
        ]
        try:
            for workers in (1, 2):
                tasks = [spawn(*words, "--json") for words in by_hand(line, address, workers)[:-1]]
                result, *_ = map(finish, tasks)
                assert result["digest"] == short_digest
        finally:
            server.terminate()
        assert finish(server)["rows"] == result["rows"]
    assert json.loads((folder / "tables.json").read_text())["snapshot"]["digest"] == short_digest
    again = spawn(*serve)
    assert f"restored {result['rows']:,} rows" in again.stderr.readline()


@pytest.fixture
def standing(spawn, tmp_path):
    """The flags that make a process the only worker of a job on a standing server."""
    server = spawn("server", "--dir", tmp_path / "tables")
    address = server.stderr.readline().split()[-1]
    key = ["--key-file", tmp_path / "tables/job.key"]
    return [*key, "--ps_hosts", address, "--workers", 1, "--job_name", "worker"]


def test_a_standing_server_tells_another_job_from_a_restart(
    clicks, long_digest, standing, spawn, tmp_path, out
):
    line = ["train", "--data", clicks, *LONG, *standing, "--json", "--out"]
    first = spawn(*line, out)
    wait_until(lambda: list(out.glob("*.safetensors")))
    first.send_signal(signal.SIGSTOP)
    error = refusal(*line, tmp_path / "other")
    assert f"its model's folder is {tmp_path / 'other'}, and the job's is {out}" in error
    first.kill()
    (tmp_path / "link").symlink_to(tmp_path)
    assert finish(spawn(*line, "link/model/", cwd=tmp_path))["digest"] == long_digest


def test_a_second_prediction_does_not_take_a_standing_server(
    clicks, standing, spawn, tmp_path, out
):
    train(clicks, out, *SMALL, "--epochs", 1)
    (many := tmp_path / "many.tsv").write_text(clicks.read_text() * 10)
    line = ["predict", out, "--data", many, *standing]
    first = spawn(*line, bufsize=0, text=False)
    scores = first.stdout.read(1)  # It now waits for the rest to be read.
    assert "its --out as worker 0 is" in refusal(*line, "--out", tmp_path / "scores")
    scores += first.communicate(timeout=60)[0]
    assert (first.returncode, len(scores.split())) == (0, 30_000)
