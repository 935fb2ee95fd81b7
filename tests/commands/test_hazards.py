"""What tends to go wrong in systems of this kind. ROWMILL_SLOW_TESTS adds the long cases."""

import contextlib
import json
import os
import pickle
import platform
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file

from support import (
    SMALL,
    children,
    command,
    contents,
    digest,
    finish,
    free_port,
    predictions,
    refusal,
    result_of,
    rowmill,
    saved_step,
    train,
    wait_until,
)

slow = pytest.mark.skipif(
    "ROWMILL_SLOW_TESTS" not in os.environ, reason="set ROWMILL_SLOW_TESTS to run it"
)
ENDLESS = [*SMALL, "--epochs", 10**6, "--checkpoint-every", 5]
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}  # 127.0.0.1, as /proc/net spells it.


@pytest.fixture
def spawn():
    """Starts commands, each in a process group that ends with the test."""
    processes = []

    def one(*words, prefix=(), **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        line = [*map(str, prefix), *command(*words)]
        processes.append(subprocess.Popen(line, start_new_session=True, **pipes, **options))
        return processes[-1]

    yield one
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def require(*line):
    """Skips the test unless this helper program works here."""
    if not shutil.which(line[0]):
        pytest.skip(f"{line[0]} is not installed")
    if subprocess.run(line, capture_output=True).returncode:
        pytest.skip(f"{line[0]} is not allowed here")


def role(name, port):
    return ["--ps_hosts", f"127.0.0.1:{port}", "--workers", 1, "--job_name", name]


def listeners(pid):
    """The host and port of each TCP socket on which the process listens."""
    held = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            held.add(os.readlink(link))
    lines = "".join(Path("/proc/net", name).read_text() for name in ("tcp", "tcp6")).splitlines()
    found = [c[1] for c in map(str.split, lines) if c[3] == "0A" and f"socket:[{c[9]}]" in held]
    return [(address[:-5], int(address[-4:], 16)) for address in found]


def has_ended(pid):
    with contextlib.suppress(OSError):
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text() and (
            len(os.listdir(f"/proc/{pid}/task")) == 1
        )
    return True


def saved_rows(model):
    """The weights and optimizer state in all the shards, by table and key."""
    rows = {}
    for shard in json.loads((model / "manifest.json").read_text())["snapshot"]["shards"]:
        tensors = load_file(model / shard["file"])
        for table in (name.removesuffix("/keys") for name in tensors if name.endswith("/keys")):
            keys, weights = tensors[f"{table}/keys"].tolist(), tensors[f"{table}/weights"]
            states = tensors.get(f"{table}/state", weights[:, :0])
            for key, weight, state in zip(keys, weights, states, strict=True):
                assert (table, key) not in rows
                rows[table, key] = weight.tolist(), state.tolist()
    return rows


def write_vectors(path, ids, width=4):
    vectors = np.random.default_rng(0).normal(size=(len(ids), width)).astype(np.float32)
    given = dict(zip(ids, vectors.tolist(), strict=True))
    path.write_text("".join("\t".join(map(str, [i, *row])) + "\n" for i, row in given.items()))
    return given


def write_ids(path, count):
    path.write_text("click,user\n" + "".join(f"{i % 2},{i}\n" for i in range(count)))
    return path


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
    scores = spawn("serve", out)
    assert "127.0.0.1:" in scores.stderr.readline(), "also when that port is taken"
    if scores.poll() is None:
        with contextlib.suppress(FileNotFoundError):
            assert {host for host, _ in listeners(scores.pid)} <= LOOPBACK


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


def test_a_checkpoint_of_three_servers_loads_on_any_number(table, tmp_path, out):
    flags = [*SMALL, "--optimizer", "adam", "--deltas", 0]
    train(table, tmp_path / "whole", *flags, "--epochs", 2)
    train(table, tmp_path / "half", *flags, "--epochs", 1)
    train(table, out, *flags, "--epochs", 1, "--workers", 2, "--servers", 3)
    assert len(list(out.glob("weights-*"))) == 3
    np.testing.assert_array_equal(predictions(out, table), predictions(tmp_path / "half", table))
    expected = saved_rows(tmp_path / "whole")
    assert all(any(state) for (name, _), (_, state) in expected.items() if "sparse/" in name)
    for servers in (1, 2, 5):
        copy = shutil.copytree(out, tmp_path / str(servers))
        more = ["--resume", "--epochs", 2, "--workers", 1, "--servers", servers]
        assert train(table, copy, *flags, *more)["resumed_from_step"] == saved_step(out)
        assert saved_rows(copy) == expected


def test_ids_without_a_pretrained_vector_still_learn(table, tmp_path, out):
    given = write_vectors(tmp_path / "vectors.tsv", [*range(20), 2**53 + 1, 2**64 - 1])
    flags = ["--model", "fm", "--pretrained", f"user_id={tmp_path}/vectors.tsv", "--overwrite"]
    vectors = []
    for epochs in (1, 2):
        train(table, out, *flags, "--epochs", epochs)
        rows = saved_rows(out).items()
        vectors.append({key: w[:4] for (name, key), (w, _) in rows if name == "sparse/user_id"})
    assert vectors[1].keys() == given.keys() | set(range(40))
    assert all(vectors[0][user] != vectors[1][user] for user in range(40))
    assert all(vectors[1][unused] == given[unused] for unused in (2**53 + 1, 2**64 - 1))


def test_vectors_of_a_wrong_width_are_refused_before_any_change(table, tmp_path, out):
    train(table, out, *SMALL, "--epochs", 1)
    before, path = contents(out), tmp_path / "vectors.tsv"
    line = ["train", "--data", table, "--out", out, "--pretrained", f"user_id={path}"]
    write_vectors(path, range(20), width=5)
    assert "--pretrained" in refusal(*line, "--init-from", out)
    path.write_text(path.read_text() + "20\t0.5\t0.5\n")
    assert refusal(*line, "--overwrite").startswith(f"{path}:21: ")
    assert contents(out) == before


def test_frozen_vectors_withstand_momentum_and_weight_decay(table, tmp_path, out):
    given = write_vectors(tmp_path / "vectors.tsv", range(40))
    flags = ["--model", "fm", "--pretrained", f"user_id={tmp_path}/vectors.tsv", "--freeze"]
    flags += ["--optimizer", "momentum", "--weight-decay", 0.1, "--overwrite"]
    cities = []
    for epochs in (1, 2):
        train(table, out, *flags, "--epochs", epochs)
        rows = saved_rows(out)
        assert {user: rows["sparse/user_id", user][0][:4] for user in given} == given
        cities.append({key: w[:4] for (name, key), (w, _) in rows.items() if name == "sparse/city"})
    assert cities[0]
    assert all(cities[1][key] != vector for key, vector in cities[0].items())


def test_a_pickle_in_place_of_vectors_or_a_shard_is_refused_unopened(table, tmp_path, out):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    path = tmp_path / "vectors.npy"
    np.save(path, np.full((2, 2), Marker(), object), allow_pickle=True)
    line = ["train", "--data", table, "--out", out, "--pretrained", f"user_id={path}"]
    assert path.name in refusal(*line)
    train(table, out, "--model", "lr", "--epochs", 1)
    (shard,) = out.glob("weights-*")
    shard.write_bytes(pickle.dumps(Marker()).ljust(shard.stat().st_size))
    assert shard.name in refusal("predict", out, "--data", table)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only for x86-64")
@pytest.mark.parametrize(("cpu", "isa"), [("qemu64", "scalar"), ("Westmere", "sse4")])
def test_a_cpu_without_avx_trains_with_the_best_code_that_it_has(cpu, isa, spawn, tmp_path, out):
    require("qemu-x86_64", "--version")
    data = write_ids(tmp_path / "ids.csv", 200)
    line = ["train", "--data", data, "--out", out, *SMALL, "--epochs", 2, "--json"]
    old = finish(spawn(*line, prefix=["qemu-x86_64", "-cpu", cpu]))
    assert old["digest"] == digest(data, tmp_path / "native", "--isa", isa)
    wanting = spawn(*line, "--overwrite", "--isa", "avx2", prefix=["qemu-x86_64", "-cpu", cpu])
    assert isa in finish(wanting, 2)


@pytest.mark.parametrize("pool", ["sum", "mean", "sqrtn", "max"])
def test_an_empty_list_counts_as_zeros_wherever_it_is(pool, tmp_path, out):
    def written(lists):
        rows = ({"label": i % 2, "user": "u", "seen": seen} for i, seen in enumerate(lists))
        (tmp_path / "rows").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "rows"

    lists = [[], ["a", "b"], ["b"], ["a"], []] * 8
    flags = [*SMALL, "--list", "seen", "--pool", pool, "--epochs", 1, "--batch", 1]
    assert np.isfinite(train(written(lists), out, *flags)["loss"])
    # An id that was never trained on reads as zeros.
    first, unseen, known, last = predictions(out, written([[], ["new"], ["a"], []]))
    (alone,) = predictions(out, written([[]]))
    assert first == last == alone == unseen != known


def test_trailing_spaces_leave_the_examples_unchanged(clicks, tmp_path, out):
    lines = clicks.read_text().splitlines()[:100]
    libsvm = [f"{i % 2} {i % 7}:1 {10 + i % 5}:1" for i in range(100)]
    for rows in (lines, [line.replace("\t", ",") for line in lines], libsvm):
        digests = set()
        for end in ("\n", "  \n", " \r\n  \r\n"):
            (tmp_path / "data").write_text("".join(row + end for row in rows), newline="")
            digests.add(digest(tmp_path / "data", out))
        assert len(digests) == 1


@pytest.mark.parametrize(
    ("shard", "files"),
    [("records", 1), pytest.param("files", 1, marks=slow), pytest.param("files", 11, marks=slow)],
)
def test_eight_workers_read_each_row_once_from_any_number_of_files(shard, files, tmp_path, out):
    (tmp_path / "parts").mkdir()
    for part in range(files):
        rows = "".join(f"{i % 2},{i}\n" for i in range(part, 1001, files))
        (tmp_path / f"parts/{part}.csv").write_text("click,user\n" + rows)
    flags = ["--model", "lr", "--categorical", "user", "--epochs", 1, "--threads", 1]
    result = train(tmp_path / "parts", out, *flags, "--shard", shard, "--workers", 8)
    # As many examples as ids, and a row for each id: so none came twice.
    assert result["examples"] == 1001
    assert {key for name, key in saved_rows(out) if name == "sparse/user"} == set(range(1001))
    assert shard == "files" or all(task["examples"] for task in result["tasks"][:8])


def test_every_run_reads_the_file_as_it_is_now(tmp_path, out):
    (tmp_path / "input").mkdir()
    data = write_ids(tmp_path / "input/ids.csv", 300)
    first, was = digest(data, out, "--categorical", "user"), data.stat()
    assert digest(data, out, "--numeric", "user") != first
    data.write_text(data.read_text().replace("0,150\n", "1,150\n"))
    os.utime(data, ns=(was.st_atime_ns, was.st_mtime_ns))
    fresh = shutil.copy(data, tmp_path / "fresh.csv")
    expected = digest(fresh, tmp_path / "other", "--categorical", "user")
    assert digest(data, out, "--categorical", "user") == expected != first
    assert os.listdir(data.parent) == [data.name]


def busy_threads(spawn, clicks, out, *flags, **options):
    """How many threads took a real share of the processor time of some training steps."""
    line = ["train", "--data", clicks, "--out", out, "--overwrite", "--epochs", 10**6]
    process = spawn(*line, *flags, **options)

    def ticks():
        assert process.poll() is None
        files = Path(f"/proc/{process.pid}/task").glob("*/stat")
        return [sum(map(int, f.read_text().rpartition(")")[2].split()[11:13])) for f in files]

    wait_until(lambda: sum(ticks()) > 40)
    used = ticks()
    assert listeners(process.pid) == []
    process.kill()
    process.wait()
    return sum(each > 1 for each in used)


@pytest.mark.parametrize(("threads", "blas"), [(1, None), (1, "64"), (2, "64")])
def test_blas_variables_add_no_busy_threads(threads, blas, clicks, spawn, out):
    names = [f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "BLIS")]
    environment = {name: value for name, value in os.environ.items() if name not in names}
    environment |= dict.fromkeys(names, blas) if blas else {}
    assert 1 <= busy_threads(spawn, clicks, out, "--threads", threads, env=environment) <= threads


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize("limit", ["affinity", "quota"])
def test_the_default_thread_count_keeps_to_the_cores_allowed(limit, clicks, spawn, out):
    prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    if limit == "quota":  # Made-up cgroup files, which only this command sees.
        script = "mount -t tmpfs none /sys/fs/cgroup && echo 100000 100000 >/sys/fs/cgroup/cpu.max"
        prefix = [
            "unshare",
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            script + ' && exec "$@"',
            "-",
        ]
    require(*prefix, "true")
    assert busy_threads(spawn, clicks, out, prefix=prefix) == 1


def peak_memory(*words):
    """Of a command that must succeed, in bytes. A child's figure starts at its parent's peak, so
    the parent is a fresh, small process."""
    parent = (
        "import resource, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", parent, *command(*words, "--quiet")]
    return int(subprocess.check_output(line)) * 1024


@slow
def test_a_table_of_70_percent_of_the_limit_saves_exports_and_loads(tmp_path, out):
    limit, row_bytes = 1 << 30, 2 * 65 * 4 + 22
    rows = int(0.7 * limit / row_bytes)
    data, bounded = write_ids(tmp_path / "ids.csv", rows), ["--memory-limit", limit]
    line = ["train", "--data", data, "--out", out, "--model", "fm", "--dim", 64, *bounded]
    line += ["--categorical", "user"]
    assert 0.7 * limit < peak_memory(*line, "--epochs", 1) <= limit
    assert peak_memory("export", out, "--to", "npy", "--out", tmp_path / "rows.npy") <= limit
    assert np.load(tmp_path / "rows.npy", mmap_mode="r").shape == (rows, 64)
    assert peak_memory("predict", out, "--data", data, *bounded) <= limit
    assert 0.7 * limit < peak_memory(*line, "--epochs", 2, "--resume") <= limit
    assert result_of("inspect", out)["examples"] == 2 * rows
    shutil.rmtree(tmp_path)


@slow
def test_an_input_file_beyond_4_gib_is_read_to_its_end(tmp_path, out):
    data, rows = tmp_path / "wide.csv", 2**32 // 4000 + 1000
    with data.open("w") as file:
        file.write("click,user,note\n")
        file.writelines(f"{i % 2},{i},{'x' * 4000}\n" for i in range(rows))
    flags = ["--model", "lr", "--categorical", "user", "--ignore", "note", "--epochs", 1]
    try:
        result = train(data, out, *flags)
    finally:
        data.unlink()
    assert result["examples"] == result["rows"] == rows


@slow
def test_vectors_beyond_4_gib_are_imported_saved_and_exported(tmp_path, out):
    width, rows = 1024, 2**20 + 100
    marked = [0, 2**19 + 1, rows - 1]  # At the start, and past 2 and 4 GiB.
    source = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.float32, (rows, width))
    source[marked] = np.random.default_rng(0).normal(size=(3, width))
    source.flush()
    flags = ["--model", "fm", "--categorical", "user", "--epochs", 1, "--optimizer", "sgd"]
    flags += ["--pretrained", f"user={tmp_path}/in.npy", "--freeze"]
    try:
        assert train(write_ids(tmp_path / "ids.csv", 10), out, *flags)["rows"] == rows
        assert max(shard.stat().st_size for shard in out.glob("weights-*")) > 2**32
        rowmill("export", out, "--to", "npy", "--out", tmp_path / "out.npy")
        ids = np.loadtxt(tmp_path / "out.ids.tsv", np.int64, usecols=1)
        exported = np.load(tmp_path / "out.npy", mmap_mode="r")
        assert exported.shape == source.shape
        np.testing.assert_array_equal(exported[np.argsort(ids)[marked]], source[marked])
    finally:
        shutil.rmtree(tmp_path)


def test_frozen_node_vectors_hold_no_optimizer_state(tmp_path, out):
    given = write_vectors(tmp_path / "vectors.tsv", range(40))
    (tmp_path / "edges").write_text("".join(f"{i} {(i + 1) % 40}\n" for i in range(40)))
    flags = ["--model", "line", "--epochs", 1, "--optimizer", "adam", "--freeze"]
    flags += ["--pretrained", tmp_path / "vectors.tsv"]
    rowmill("graph", "train", "--edges", tmp_path / "edges", "--out", out, *flags)
    rows = saved_rows(out)
    assert [rows["sparse/nodes", node] for node in given] == [(v, []) for v in given.values()]


def test_frozen_column_vectors_hold_no_optimizer_state(table, tmp_path, out):
    write_vectors(tmp_path / "vectors.tsv", range(40))
    flags = ["--model", "dcn", *SMALL, "--epochs", 1, "--optimizer", "adam", "--freeze"]
    train(table, out, *flags, "--pretrained", f"user_id={tmp_path}/vectors.tsv")
    _, state = saved_rows(out)["sparse/user_id", 0]
    assert state == []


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
