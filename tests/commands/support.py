import contextlib
import csv
import json
import os
import random
import re
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("ROWMILL_BINARY", str(ROOT / "build/rowmill"))
MODELS = ["lr", "fm", "wide-deep", "deepfm", "dcn", "dlrm", "deep-counts"]
SMALL = ["--dim", "4", "--hidden", "12,6"]


# A test may put its own value for one of these after a helper's. rowmill itself refuses two values.
OVERRIDABLE = {
    *("--batch", "--checkpoint-every", "--dim", "--epochs", "--lanes", "--lr", "--model", "--seed"),
    *("--evict-after", "--max-rows", "--min-count", "--row-type", "--classes", "--features"),
    *("--listen", "--logs", "--on", "--out", "--servers", "--threads", "--timeout", "--workers"),
}


def command(*words, isolated=False):
    """Of an OVERRIDABLE flag that is given twice, only the later value is passed on."""
    assert isolated or not any(re.match("(s3|gs)://", str(word)) for word in words), "Use minio.py"
    line, rest = [BINARY], list(map(str, words))
    while rest:
        word = rest.pop(0)
        if word in OVERRIDABLE and word in rest:
            rest.pop(0)
        else:
            line.append(word)
    return line


def rowmill(*words, status=0, **options):
    """`status` is the exit status that is expected, or a tuple of them."""
    result = subprocess.run(command(*words), capture_output=True, text=True, timeout=600, **options)
    assert result.returncode in np.atleast_1d(status), result.stderr
    return result


def result_of(*words, **options):
    return json.loads(rowmill(*words, "--json", **options).stdout)


def train(data, out, *flags, **options):
    return result_of("train", "--data", data, "--out", out, *flags, **options)


def digest(data, out, *flags):
    """Of a small default model after two epochs, unless the flags say otherwise."""
    sizes = [] if "--hidden" in flags else SMALL
    return train(data, out, "--overwrite", "--epochs", 2, *sizes, *flags)["digest"]


def refusal(*words, status=2, **options):
    """The error message of a command that must fail and print no result."""
    result = rowmill(*words, status=status, **options)
    assert result.stdout == ""
    return result.stderr.split("error: ", 1)[1]


def predictions(model, data, *flags):
    return np.array(rowmill("predict", model, "--data", data, *flags).stdout.split(), np.float64)


def start(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command(*words), **(pipes | options))


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == status, stderr
    return json.loads(stdout) if stdout else stderr


def free_port():
    """The first of eight free ports, since the tasks of a job count up from --metrics. They lie
    below those that the kernel gives to connections, one of which could take them meanwhile."""
    for first in random.SystemRandom().sample(range(10_000, 32_000, 8), 100):
        with contextlib.suppress(OSError), contextlib.ExitStack() as probes:
            for port in range(first, first + 8):
                probes.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return first
    raise AssertionError("no ports are free")


def children(launcher):
    """The launcher's tasks by role and index."""
    found = {}
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"PPid:\t{launcher.pid}\n" in status.read_text():
                words = (status.parent / "cmdline").read_text().split("\0")
                if "--job_name" in words:
                    found[words[-4], int(words[-2])] = int(status.parent.name)
    return found


@contextlib.contextmanager
def namespaces(count):
    """Yields command prefixes for hosts 10.77.0.1 and up, and for their bridge's namespace."""
    hub, *hosts = (f"rowmill-{os.getpid()}-{i}" for i in range(count + 1))

    def ip(text):
        subprocess.run(["ip", *text.split()], check=True, capture_output=True)

    try:
        try:
            ip(f"netns add {hub}")
            ip(f"-n {hub} link add bridge up type bridge")
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("network namespaces are not allowed here")
        for number, host in enumerate(hosts, 1):
            ip(f"netns add {host}")
            peer = f"peer name eth0 netns {host}"
            ip(f"-n {hub} link add port{number} up master bridge type veth {peer}")
            ip(f"-n {host} address add 10.77.0.{number}/24 dev eth0")
            ip(f"-n {host} link set eth0 up")
            ip(f"-n {host} link set lo up")
        yield [["ip", "netns", "exec", name] for name in (*hosts, hub)]
    finally:
        for name in (hub, *hosts):
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                ip(f"netns delete {name}")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def saved_step(model):
    manifest = model / "manifest.json"
    return json.loads(manifest.read_text())["snapshot"]["step"] if manifest.exists() else 0


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_table(path, count, seed=0):
    rng = np.random.default_rng(seed)
    cities = ["Oslo", "São Paulo", "Paris, TX", 'The "Hub"', "", "<b>x</b>", "tab\tand\nline"]
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["user_id", "city", "age", "price", "stars", "click"])
        for _ in range(count):
            user, city, age = rng.integers(40), rng.integers(len(cities)), rng.integers(18, 80)
            price = "" if rng.random() < 0.1 else f"{rng.lognormal(2, 1.5):.2f}"
            logit = user % 3 - 1.5 + city % 2 + (age - 50) / 20
            click = int(rng.random() < 1 / (1 + np.exp(-logit)))
            writer.writerow([user, cities[city], age, price, rng.integers(1, 6), click])
    return path


def write_clicks(path, count, seed=0, label=int):
    """A quick log in which about a third are clicks. `label` may spell or spoil them."""
    rng = np.random.default_rng(seed)
    users, cities, prices = (rng.integers(high, size=count) for high in (60, 3, 200))
    clicks = rng.random(count) < 1 / (1 + np.exp(2 - 2 * (users % 2) - cities / 4))
    rows = zip(clicks.astype(int).tolist(), users.tolist(), cities.tolist(), prices.tolist())
    names = ["Oslo", "Lima", "Pune"]
    lines = [
        f"{label(click)},u{user},{names[city]},{price}.5\n" for click, user, city, price in rows
    ]
    path.write_text("click,user,city,price\n" + "".join(lines))
    return path


def write_columns(path, columns):
    """As CSV, from each column's name to its values, of which none needs quotes."""
    lines = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
