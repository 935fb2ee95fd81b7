"""Workers and servers as real processes, on loopback."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowmill
from processes import KEY, finish, slow
from support import free_port

# Worker i pushes STEPS[i] times. Each then prints what it saw after its pushes, and at the end.
WORKER = """
import json, os, numpy as np, rowmill
job = rowmill.init(timeout=float(os.environ.get("TIMEOUT", 60)))
table = rowmill.Table(1, rowmill.SGD(1), initializer=rowmill.Constant(0))
seen = []
for step in range(json.loads(os.environ["STEPS"])[job.rank]):
    table.push(np.arange(50), np.ones((50, 1)))
    seen.append(-float(table.pull(np.arange(50)).mean()))
    if step == 2 and job.rank == 1:
        exec(os.environ.get("FAULT", ""))
job.barrier()
print(json.dumps([seen, -float(table.pull(np.arange(50)).mean()), table.steps]))
"""


def tasks(launcher, workers, servers):
    """Each task's arguments and variables, workers first."""
    first = free_port()
    hosts = [f"127.0.0.1:{first + i}" for i in range(servers)]
    others = [f"127.0.0.1:{i + 1}" for i in range(workers)]
    places = [("worker", i) for i in range(workers)] + [("ps", i) for i in range(servers)]
    for role, i in places:
        if launcher == "flags":
            lists = ["--ps_hosts", ",".join(hosts), f"--worker_hosts={','.join(others)}"]
            yield [*lists, "--own-flag", "--job_name", role, "--task_index", i], {}
        elif launcher == "tensorflow":
            cluster = {"ps": hosts, "worker": others}
            yield (
                [],
                {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": i}})},
            )
        elif launcher == "fleet":
            own = {"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": i}
            if role == "ps":
                own = {
                    "TRAINING_ROLE": "PSERVER",
                    "POD_IP": "127.0.0.1",
                    "PADDLE_PORT": hosts[i][10:],
                }
            yield (
                [],
                own
                | {"PADDLE_PSERVERS_IP_PORT_LIST": ",".join(hosts), "PADDLE_TRAINERS_NUM": workers},
            )
        elif role == "worker":
            yield [], {"OMPI_COMM_WORLD_RANK": i, "OMPI_COMM_WORLD_SIZE": workers}


def launch(spawn, script, launcher, workers, servers, **variables):
    return [
        spawn("-c", script, *words, **own, **variables)
        for words, own in tasks(launcher, workers, servers)
    ]


@pytest.mark.parametrize("launcher", ["flags", "tensorflow", "fleet", "ranks"])
def test_workers_with_uneven_data_step_together(launcher, spawn):
    children = launch(spawn, WORKER, launcher, 3, 2, STEPS="[5, 0, 2]")
    outputs = [finish(child) for child in children]
    expected = [[[2, 4, 5, 6, 7], 7, 5], [[], 7, 5], [[2, 4], 7, 5]]
    assert [json.loads(output) for output in outputs[:3]] == expected
    assert not any(outputs[3:]), "a server runs none of the script"


def test_in_async_every_push_is_a_step(spawn, serve):
    variables = {"ROWMILL_SERVERS": ",".join(serve(2)[0]), "ROWMILL_MODE": "async"}
    for child in launch(spawn, WORKER, "ranks", 3, 0, STEPS="[0, 10, 100]", **variables):
        assert json.loads(finish(child))[1:] == [110, 110]


@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        ("raise KeyError('oops')", 1, "worker 1: KeyError('oops')"),
        ("os.kill(os.getpid(), 9)", -9, "worker 1: lost: no word for 3 s"),
    ],
)
def test_a_failed_worker_ends_the_job(fault, status, cause, spawn):
    chief, failed, server = launch(
        spawn, WORKER, "flags", 2, 1, STEPS="[9, 9]", FAULT=fault, TIMEOUT=3
    )
    finish(failed, status)
    assert cause in finish(chief, 1)
    assert cause in finish(server, 1)


def test_a_slow_worker_is_not_taken_for_dead(spawn):
    fault = "import time; time.sleep(4)"
    chief, *others = launch(spawn, WORKER, "flags", 2, 1, STEPS="[4, 4]", FAULT=fault, TIMEOUT=3)
    assert json.loads(finish(chief))[0] == [2, 4, 6, 8]
    assert "worker 1: the others have waited 3 s" in others[1].communicate()[1]


def test_ctrl_c_ends_a_wait_for_other_workers(spawn):
    fault = "print(flush=True); import time; time.sleep(300)"
    chief, sleeper, server = launch(spawn, WORKER, "flags", 2, 1, STEPS="[9, 9]", FAULT=fault)
    sleeper.stdout.readline()
    for child in (chief, server):
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in finish(child, -signal.SIGINT)


def test_named_tables_are_shared_and_outlive_the_server(serve, spawn):
    addresses, servers = serve(2)
    with rowmill.init(servers=addresses, timeout=3):
        rowmill.Table(2).assign([1], [[5, 5]])
        table = rowmill.Table(2, rowmill.Adam(0.1), name="items")
        table.push(["a", "b", "c"], np.ones((3, 2)))
        code = "import rowmill; print(len(rowmill.Table(2)), len(rowmill.Table(2, name='items')))"
        assert finish(spawn("-c", code, ROWMILL_SERVERS=",".join(addresses))) == "0 3\n"
        with pytest.raises(rowmill.InputError, match="'items' has rows of width 2, not 3"):
            rowmill.Table(3, name="items")
        rows = table.pull(["a", "b", "c"])
        for server in servers:
            server.terminate()
            finish(server)
        with pytest.raises(rowmill.Error, match=r"cannot reach server \d at 127"):
            table.pull([1])

    addresses, _ = serve(2)
    with pytest.raises(rowmill.InputError, match="split among other servers"):
        rowmill.init(servers=addresses[::-1])
    rowmill.init(servers=addresses)
    table = rowmill.Table(2, name="items")
    assert (table.steps, table.optimizer) == (1, rowmill.Adam(0.1))
    assert_array_equal(table.pull(["a", "b", "c"]), rows)


def test_a_restarted_server_is_noticed(serve, spawn, tmp_path):
    [address], [server] = serve()
    rowmill.init(servers=address)
    table = rowmill.Table(2, name="items")
    server.kill()
    server.wait()
    spawn("-m", "rowmill", "server", "--dir", tmp_path / "other", "--listen", address)
    with pytest.raises(rowmill.Error, match="it has restarted"):
        table.pull([1])


def test_joining_fails_with_the_reason(serve, monkeypatch):
    addresses, _ = serve()
    monkeypatch.setenv("ROWMILL_KEY", "not the server's secret at all")
    with pytest.raises(rowmill.InputError, match="has another job key"):
        rowmill.init(servers=addresses)
    with pytest.raises(rowmill.Error, match="cannot reach server 0"):
        rowmill.init(servers=f"127.0.0.1:{free_port()}", timeout=1)
    with pytest.raises(rowmill.InputError, match="there are no servers"):
        rowmill.Table(2, distributed=True)
    assert repr(rowmill.init()) == "Job(rank=0, size=1, servers=0, mode='sync')"


@pytest.mark.parametrize(
    ("launcher", "first"),
    [("flags", ""), ("flags", "rowmill.init()"), ("tensorflow", "rowmill.init()")],
)
def test_train_is_a_task_of_a_cluster(launcher, first, spawn, tmp_path):
    data = "{'label': [0, 1, 1] * 200, 'x': [f'v{i % 31}' for i in range(600)]}"
    call = f"rowmill.train({data}, out=out, model='fm', epochs=2).digest"
    script = f"import rowmill\n{first}\nout = {str(tmp_path / 'model')!r}\nprint({call})"
    outputs = [finish(child) for child in launch(spawn, script, launcher, 2, 1)]
    assert outputs == [eval(call, {"rowmill": rowmill, "out": None}) + "\n"] * 2 + [""]


# Prints a hash of a table that has had all that Storage offers, and its number of rows.
STORED = """
import hashlib, os, numpy as np, rowmill
if os.environ["SPILL"]:
    rowmill.limit_memory("1M", os.environ["SPILL"])
job = rowmill.init()
storage = rowmill.Storage(min_count=2, evict_after=30, max_rows=3000, row_type="fp16")
table = rowmill.Table(32, storage=storage)
for step in range(80):
    ids = np.random.default_rng(step).zipf(1.2, (2, 1000)) % 9000
    own = ids if job.size == 1 else ids[job.rank]
    # Sums of these are exact in any order.
    table.push(own, np.sign(table.pull(own) - 0.01) + own[..., None] % 3)
ids, rows = table.items()
print(hashlib.sha256(rows[np.argsort(ids)].tobytes()).hexdigest(), len(ids))
"""


def test_storage_gives_one_result_in_any_job_and_when_spilled(spawn, tmp_path):
    expected = finish(spawn("-c", STORED, SPILL=""))
    assert 2500 < int(expected.split()[1]) <= 3000
    assert finish(spawn("-c", STORED, SPILL=tmp_path / "spill")) == expected
    children = launch(spawn, STORED, "flags", 2, 3, SPILL=tmp_path / "spill")
    assert [finish(child) for child in children] == [expected] * 2 + [""] * 3
    assert not list(tmp_path.glob("spill/*"))


LIMITED = """
import sys, numpy as np, rowmill
rowmill.limit_memory("150M")
table = rowmill.Table(256)
try:
    for step in range(1000):
        table.push(np.arange(1000) + step * 1000, np.ones((1000, 256), np.float32))
except rowmill.Error as error:
    print(error)
assert len(table) == step * 1000 < 80_000
rowmill.limit_memory("150M", sys.argv[1])
table.optimizer = rowmill.SGD(1)
table.push(np.arange(step * 1000 + 5), np.ones((step * 1000 + 5, 256), np.float32))
np.testing.assert_allclose(table.pull(np.arange(1000)).mean(), -1.05, atol=0.01)
"""


def test_a_push_at_the_memory_limit_changes_nothing(spawn, tmp_path):
    assert "memory limit of 150.0 MiB" in finish(spawn("-c", LIMITED, tmp_path))


UNEVEN = """
import json, rowmill
job = rowmill.init()
table = rowmill.Table(1, rowmill.SGD(1), initializer=rowmill.Constant(0))
for _ in range([0, 10, 1000][job.rank]):
    table.push(["São Paulo"], [[-1]])
job.barrier()
print(json.dumps([table.pull("São Paulo").item(), len(table), table.steps]))
"""


@slow
@pytest.mark.parametrize(("mode", "steps"), [("sync", 1000), ("async", 1010)])
def test_very_uneven_workers_finish_though_a_server_has_no_rows(
    mode, steps, standing_servers, spawn
):
    """There is one id, which is text, and there are two servers."""
    job = {"ROWMILL_SERVERS": ",".join(standing_servers), "ROWMILL_MODE": mode, "ROWMILL_KEY": KEY}
    workers = [
        spawn("-c", UNEVEN, OMPI_COMM_WORLD_RANK=rank, OMPI_COMM_WORLD_SIZE=3, **job)
        for rank in range(3)
    ]
    assert [json.loads(finish(worker)) for worker in workers] == [[1010, 1, steps]] * 3


@slow
def test_a_call_to_a_suspended_server_ends_with_its_name(serve):
    [address], [server] = serve()
    rowmill.init(servers=address, timeout=1.5)
    table = rowmill.Table(2)
    server.send_signal(signal.SIGSTOP)
    try:
        os.waitpid(server.pid, os.WUNTRACED)
        with pytest.raises(rowmill.Error, match=f"server 0 at {address}"):
            table.pull([1])
    finally:
        server.kill()


def resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


PRODUCER = """
import os, numpy as np, rowmill
rowmill.init()
table = rowmill.Table(64)
ids, gradients = np.arange(4096), np.ones((4096, 64), np.float32)
with open(os.environ["PUSHES"], "ab", 0) as pushes:
    while True:
        table.push(ids, gradients)
        pushes.write(b".")
"""


@slow
def test_an_async_producer_waits_for_a_slow_server_and_memory_levels_off(serve, spawn, tmp_path):
    [address], [server] = serve()
    pushes = tmp_path / "pushes"
    pushes.touch()
    producer = spawn("-c", PRODUCER, ROWMILL_SERVERS=address, ROWMILL_MODE="async", PUSHES=pushes)
    used = []
    for _ in range(4):
        goal = pushes.stat().st_size + 60
        while pushes.stat().st_size < goal:
            assert producer.poll() is None
            time.sleep(0.005)
        server.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(server.pid, os.WUNTRACED)
            before = pushes.stat().st_size
            time.sleep(0.1)
            assert pushes.stat().st_size <= before + 1
            used.append(resident(producer.pid) + resident(server.pid))
        finally:
            server.send_signal(signal.SIGCONT)
    assert used[-1] - used[0] < 30 << 20, "180 MiB were pushed in between"


def test_a_local_run_needs_no_framework_and_opens_no_socket(spawn):
    script = """
import glob, os, sys
sys.modules.update(torch=None, jax=None)
import rowmill
rowmill.init()
table = rowmill.Table(2)
table.push([1], [[1, 1]])
links = [os.path.realpath(path) for path in glob.glob("/proc/self/fd/*") if int(path[14:]) > 2]
print(len(table), sum("socket:" in link for link in links))
"""
    assert finish(spawn("-c", script)) == "1 0\n"


# Each side changes every row after the fork, and so rewrites its logs, and then reads them all.
FORKED = """
import os, numpy as np, rowmill
rowmill.limit_memory("1M", os.environ["SPILL"])
table, pieces = rowmill.Table(32), np.arange(20_000).reshape(20, -1)
def holds(sign):
    return all((table.pull(ids) == sign * ids[:, None]).all() for ids in pieces)
def assign(sign):
    for ids in pieces:
        table.assign(ids, np.repeat(sign * ids[:, None], 32, 1).astype(np.float32))
assign(1)
reading, writing = os.pipe()
if os.fork() == 0:
    os.read(reading, 1)
    as_at_the_fork = holds(1)
    assign(3)
    os._exit(0 if as_at_the_fork and holds(3) else 1)
assign(-1)
assign(2)
os.write(writing, b"x")
print(os.wait()[1], holds(2))
"""


def test_both_sides_of_a_fork_keep_their_own_spilled_rows(spawn, tmp_path):
    assert finish(spawn("-c", FORKED, SPILL=tmp_path / "spill")) == "0 True\n"
