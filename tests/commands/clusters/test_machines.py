"""Old processors, and the cores that a process may use."""

import os
import platform
from pathlib import Path

import pytest

from processes import listeners, require
from saved_rows import write_ids
from support import (
    SMALL,
    digest,
    finish,
    wait_until,
)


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


@pytest.mark.parametrize("threads", [1, 2])
def test_as_many_threads_are_busy_as_were_asked_for(threads, clicks, spawn, out):
    assert busy_threads(spawn, clicks, out, "--threads", threads) == threads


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
