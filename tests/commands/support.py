import csv
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("ROWMILL_BINARY", str(ROOT / "build/rowmill"))
MODELS = ["lr", "fm", "wide-deep", "deepfm", "dcn", "dlrm"]
SMALL = ["--dim", "4", "--hidden", "12,6"]


def command(*words):
    return [BINARY, *map(str, words)]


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
    """Of a small DeepFM after two epochs, unless the flags say otherwise."""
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


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
