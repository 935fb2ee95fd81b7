"""--workers MIN:MAX: workers come and go, and the run loses no step."""

import contextlib
import json
import os
import re
import signal
import urllib.request

import pytest

from support import SMALL, children, finish, free_port, refusal, rowmill, train, wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
FLAGS = [*SMALL, "--batch", 8, "--epochs", 12]


@pytest.fixture(scope="module")
def expected(clicks, tmp_path_factory):
    return train(clicks, tmp_path_factory.mktemp("alone") / "model", *FLAGS)


def step_at(port):
    with contextlib.suppress(OSError):
        page = DIRECT.open(f"http://127.0.0.1:{port}/metrics", timeout=5).read().decode()
        return int(re.search(r"^rowmill_step\S* (\d+)", page, re.MULTILINE)[1])
    return 0


class ByHand:
    """Two servers, and the workers that a test starts."""

    def __init__(self, spawn, clicks, out, workers, timeout):
        self.spawn, self.workers, self.ports = spawn, {}, {}
        servers = ",".join(f"127.0.0.1:{free_port()}" for _ in range(2))
        self.line = ["train", "--data", clicks, "--out", out, *FLAGS, "--json", "--threads", 1]
        self.line += ["--ps_hosts", servers, "--workers", workers, "--timeout", timeout]
        self.servers = [spawn(*self.line, "--job_name", "ps", "--task_index", i) for i in (0, 1)]

    def start(self, *names):
        """Returns when each has taken a step. A worker named by a word is given no index."""
        for name in names:
            self.ports[name] = free_port()
            flags = ["--job_name", "worker", "--metrics", self.ports[name]]
            flags += ["--task_index", name] if isinstance(name, int) else []
            self.workers[name] = self.spawn(*self.line, *flags)
        wait_until(lambda: all(step_at(self.ports[name]) for name in names))

    def end(self, number, *names):
        for name in names:
            self.workers[name].send_signal(number)
        return [self.workers.pop(name).wait(60) for name in names]

    def await_step(self, name):
        reached = step_at(self.ports[name])
        wait_until(lambda: step_at(self.ports[name]) > reached + 1)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_from_two_workers_to_five_to_one_to_four(number, status, expected, spawn, clicks, out):
    job = ByHand(spawn, clicks, out, "1:5", 12)
    job.start(0, 1)
    job.start(2, 3, "guest")
    assert job.end(number, 0, 1, 2, "guest") == [status] * 4
    job.await_step(3)
    job.start(0, 1, 4)
    outputs = {name: worker.communicate(timeout=300) for name, worker in job.workers.items()}
    assert [worker.returncode for worker in job.workers.values()] == [0] * 4
    (result,) = (json.loads(stdout) for stdout, _ in outputs.values() if stdout)
    for key in ("digest", "step", "examples", "resumed_from_step"):
        assert result[key] == expected[key]
    assert [task["role"] for task in result["tasks"]].count("worker") == 4
    assert re.search(r"going on at step [1-9]\d* with 1 worker\n", outputs[3][1])
    said = finish(job.servers[0])
    assert "worker 0 has left" in said or "worker 0 is lost" in said
    assert "going back" not in said


def test_with_too_few_workers_it_waits_then_saves(expected, spawn, clicks, out):
    job = ByHand(spawn, clicks, out, "2:3", 3)
    job.start(0, 1)
    job.await_step(1)
    reached = step_at(job.ports[1])
    job.end(signal.SIGKILL, 0)
    said = finish(job.workers[1], 1)
    saved = int(re.search(r"needs 2 workers.*Step (\d+) is saved", said)[1])
    assert saved >= reached
    resumed = train(clicks, out, *FLAGS, "--resume")
    assert (resumed["resumed_from_step"], resumed["digest"]) == (saved, expected["digest"])


@pytest.mark.parametrize(("restarts", "workers"), [(0, 1), (2, 3)])
def test_local_workers_that_are_lost(restarts, workers, expected, spawn, clicks, out):
    port = free_port()
    line = ["train", "--data", clicks, "--out", out, *FLAGS, "--workers", "1:3", "--json"]
    launcher = spawn(*line, "--max-restarts", restarts, "--timeout", 9, "--metrics", port)
    wait_until(lambda: step_at(port) > 1)
    tasks = children(launcher)
    os.kill(tasks["worker", 0], signal.SIGKILL)
    os.kill(tasks["worker", 1], signal.SIGTERM)
    result = finish(launcher)
    assert (result["digest"], result["resumed_from_step"]) == (expected["digest"], 0)
    assert [task["role"] for task in result["tasks"]].count("worker") == workers


def test_stopping_the_whole_job_saves_it(expected, spawn, clicks, out):
    port = free_port()
    line = ["train", "--data", clicks, "--out", out, *FLAGS]
    launcher = spawn(*line, "--workers", "1:2", "--servers", 2, "--metrics", port)
    wait_until(lambda: step_at(port) > 1)
    launcher.terminate()
    saved = int(re.search(r"interrupted. Step (\d+) is saved", finish(launcher, 1))[1])
    resumed = train(clicks, out, *FLAGS, "--resume")
    assert (resumed["resumed_from_step"], resumed["digest"]) == (saved, expected["digest"])


@pytest.mark.parametrize("kind", ["graph", "recommend"])
def test_other_models(kind, spawn, tmp_path, out):
    pairs = (f"{i % 200},{i * i % 173}\n" for i in range(3000))
    (tmp_path / "log.csv").write_text("user,item\n" + "".join(pairs))
    line = [kind, "train", "--edges" if kind == "graph" else "--data", tmp_path / "log.csv"]
    line += ["--dim", 8, "--batch", 16, "--epochs", 40 if kind == "graph" else 6, "--json"]
    port = free_port()
    launcher = spawn(*line, "--out", out, "--workers", "1:2", "--metrics", port)
    wait_until(lambda: step_at(port) > 1)
    os.kill(children(launcher)["worker", 0], signal.SIGKILL)
    alone = json.loads(rowmill(*line, "--out", tmp_path / "alone").stdout)
    assert finish(launcher)["digest"] == alone["digest"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--workers", "3:2"], "the lower number must come first"),
        (["--workers", "0:2"], "must be from 1 to 4096"),
        (["--workers", "1:x"], "must be a whole number"),
        (["--workers", "1:2", "--mode", "async"], "--mode async needs a fixed number"),
    ],
)
def test_bad_ranges(flags, cause, clicks, out):
    assert cause in refusal("train", "--data", clicks, "--out", out, *flags)
