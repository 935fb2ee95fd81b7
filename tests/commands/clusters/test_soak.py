"""A cluster that is killed, frozen and cut off at random, for ROWMILL_SOAK_MINUTES."""

import os
import random
import signal
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from support import SMALL, command, namespaces, result_of, saved_step, train

SECONDS = 60 * float(os.environ.get("ROWMILL_SOAK_MINUTES", 0))
STEPS_A_SECOND = 30
ROLES = [("worker", 0), ("worker", 1), ("worker", 2), ("ps", 0), ("ps", 1)]
# After the first quarter these are no longer killed, so that a leak has time to show.
SPARED = [0, 3]


class Task:
    def __init__(self, line, log, environment):
        self.line, self.log, self.environment = line, log, environment
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.line, stdout=log, stderr=log, env=self.environment)

    def usage(self):
        """MiB of memory, descriptors and threads."""
        proc = Path(f"/proc/{self.process.pid}")
        pages = int((proc / "statm").read_text().split()[1])
        return pages / 256, *(len(os.listdir(proc / kind)) for kind in ("fd", "task"))


def strike(fault, task, port, hub, seconds):
    if fault == "kill":
        task.process.kill()
        task.process.wait()
        time.sleep(seconds / 4)
        task.start()
    elif fault == "freeze":
        task.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        task.process.send_signal(signal.SIGCONT)
    else:
        subprocess.run([*hub, "ip", "link", "set", port, "nomaster"], check=True)
        time.sleep(seconds)
        subprocess.run([*hub, "ip", "link", "set", port, "master", "bridge"], check=True)


def torment(tasks, hub, out, steps):
    """Returns the count of each fault, and samples of each spared task's usage."""
    rng, faults, samples = random.Random(0), Counter(), {index: [] for index in SPARED}
    start = time.monotonic()
    while (share := (time.monotonic() - start) / SECONDS) < 1:
        for task in tasks:
            assert task.process.poll() is None, task.log.read_text()[-2000:]
        for index in SPARED if share > 0.25 else []:
            samples[index].append(tasks[index].usage())
        index, fault = rng.randrange(len(tasks)), rng.choice(["kill", "freeze", "cut"])
        if fault == "kill" and share > 0.25 and index in SPARED:
            continue
        # The job runs only while it is behind, so that it lasts on a machine of any speed.
        until = time.monotonic() + rng.uniform(0.2, 4)
        while time.monotonic() < until and saved_step(out) < 0.9 * share * steps:
            time.sleep(0.01)
        strike(fault, tasks[index], f"port{index + 1}", hub, rng.expovariate(1 / 3) % 15)
        faults[fault] += 1
    return faults, samples


@pytest.mark.skipif(SECONDS == 0, reason="set ROWMILL_SOAK_MINUTES to run it")
def test_faults_change_nothing_and_leak_nothing(clicks, tmp_path, out):
    epochs = int(SECONDS * STEPS_A_SECOND / 30)
    flags = [*SMALL, "--batch", 100, "--epochs", epochs, "--checkpoint-every", 20]
    expected = train(clicks, tmp_path / "alone", *flags[:-2])
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    line = command("train", "--data", clicks, "--out", out, *flags, "--resume", "--threads", 1)
    line += ["--workers", "3", "--ps_hosts", "10.77.0.4:2222,10.77.0.5:2222"]
    with namespaces(len(ROLES)) as (*hosts, hub):
        tasks = [
            Task(
                [*host, *line, "--job_name", role, "--task_index", str(index)],
                tmp_path / f"{role}-{index}.log",
                os.environ | {"TMPDIR": str(scratch)},
            )
            for host, (role, index) in zip(hosts, ROLES)
        ]
        try:
            faults, samples = torment(tasks, hub, out, expected["step"])
            for task in tasks:
                assert task.process.wait(max(SECONDS, 120)) == 0, task.log.read_text()[-2000:]
        finally:
            for task in tasks:
                task.process.kill()
                task.process.wait()
        for *_, name in hosts:
            assert subprocess.check_output(["ip", "netns", "pids", name]) == b""

    print(f"\n{dict(faults)} in {expected['step']:,} steps")
    assert result_of("inspect", out)["digest"] == expected["digest"]
    assert not list(scratch.iterdir())
    left = [path.name for path in out.iterdir() if not path.name.startswith("events.out.")]
    assert sorted(name.split("-")[0] for name in left) == [
        *("job.key", "manifest.json", "report.html", "weights", "weights")
    ]
    for index, taken in samples.items():
        third = len(taken) // 3
        early, late = (
            [statistics.median(each) for each in zip(*part)]
            for part in (taken[third : 2 * third], taken[2 * third :])
        )
        print(f"{ROLES[index]}: MiB, descriptors and threads went from {early} to {late}")
        assert late[0] <= 1.05 * early[0]
        assert all(now <= before + 2 for now, before in zip(late[1:], early[1:]))
