"""Saves a small model of each kind, with what it predicts. Run it once, for a new format version.

Usage: PYTHONPATH=python python tests/stored/make.py NEW_FOLDER

A released folder is never made again: every later build must open it as it is.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import rowmill.torch

ROWMILL = str(Path(__file__).resolve().parents[2] / "build/rowmill")
TOWER = "--dim 2 --hidden 4,3 --epochs 3 --lr 0.3 --dense-lr 0.02"
COLUMNS = "--data clicks.csv --categorical user,item --list tags"
BINARY = f"{COLUMNS} --ignore size,spent {TOWER}"
CLICKS = {
    **{name: f"{BINARY} --model {name}" for name in ["lr", "fm", "wide-deep", "deepfm", "dlrm"]},
    "dcn": f"{BINARY} --model dcn --cross-layers 1 --optimizer adam",
    "multiclass": f"{COLUMNS} --label size --ignore click,spent {TOWER} --cross user+tags",
    "regression": f"{COLUMNS} --label spent --ignore click,size {TOWER} --share user+item",
    "libsvm": "--data clicks.svm --model fm --dim 2 --epochs 3 --optimizer ftrl",
    "narrow": f"{BINARY} --row-type bf16 --optimizer rowwise-adagrad --min-count 2 --max-rows 40",
    "sharded": f"{BINARY} --model fm --row-type fp16 --workers 1 --servers 2",
    "deltas": "--data few.csv --epochs 1",
}
LINKS = [(2, "near"), (5, "far")]
NETWORK = "--edges edges.tsv --nodes nodes.tsv --dim 4 --epochs 3"
GRAPHS = {
    **{name: f"{NETWORK} --model {name}" for name in ["graphsage", "gcn", "layerwise-gcn", "rgcn"]},
    "gat": f"{NETWORK} --model gat --heads 2 --use-id",
    **{
        name: f"--edges edges.tsv --model {name} --dim 4 --epochs 3"
        for name in ["deepwalk", "node2vec", "line", "transe", "distmult"]
    },
}


def run(line):
    return subprocess.check_output([ROWMILL, *shlex.split(line), "--quiet"], text=True)


def write_inputs():
    rng = np.random.default_rng(0)
    table, svm = ["click,user,item,price,tags,size,spent\n"], []
    for _ in range(60):
        user, item, price = rng.integers(8), rng.integers(-2, 4), rng.uniform(1, 9)
        click = int(user % 2 + rng.normal(0, 0.4) > 0.5)
        tags = "|".join(rng.choice(list("abé"), rng.integers(3)))
        size = ["small", "medium", "large"][item % 3]
        table.append(f"{click},u{user},{item},{price:.1f},{tags},{size},{price * 3 + user:.2f}\n")
        svm.append(f"{click} {user + 1}:1 {item + 20}:0.5\n")
    edges = [f"{n}\t{(n + hop) % 12}\t{kind}\n" for n in range(12) for hop, kind in LINKS]
    nodes = [f"{n}\t{'pq'[n % 2]}\t{n % 2 + rng.normal():.2f}\t{'xyz'[n % 3]}\n" for n in range(12)]
    Path("clicks.csv").write_text("".join(table))
    Path("few.csv").write_text("".join(table[:2]))
    Path("clicks.svm").write_text("".join(svm))
    Path("edges.tsv").write_text("source\ttarget\ttype\n" + "".join(edges))
    Path("nodes.tsv").write_text("id\tlabel\theight\tkind\n" + "".join(nodes))


def save_unfinished(line):
    process = subprocess.Popen([ROWMILL, *shlex.split(line), "--quiet"])
    while not Path("unfinished/manifest.json").exists():
        time.sleep(0.001)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 1


def save_from_python():
    """Returns the rows of the ids "a", -1 and 2**60 in each."""
    ids = ["a", "-1", str(2**60)]
    table = rowmill.Table(3, rowmill.Adam(lr=0.1), seed=1)
    table.push([*ids, *map(str, range(30))], np.ones((33, 3)))
    table.save("table", delta=True)
    table.push(ids[:1], np.ones((1, 3)))
    table.save("table", delta=True)

    model = torch.nn.Sequential(rowmill.torch.Embedding(None, 3), torch.nn.Linear(3, 1))
    optimizer = rowmill.torch.Optimizer(model, rowmill.Adagrad(lr=0.1))
    model(ids).sum().backward()
    optimizer.step()
    rowmill.torch.save(model, optimizer, "torch", extra={"epoch": 1})
    return {"ids": ids, "table": table.pull(ids).tolist(), "torch": model(ids).tolist()}


def main():
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_inputs()
    models = {}
    for name, flags in CLICKS.items():
        if name == "deltas":
            run(f"train {BINARY} --model fm --out {name}")
            flags += f" --init-from {name}"
        run(f"train {flags} --out {name}")
        data = "clicks.svm" if name == "libsvm" else "clicks.csv"
        models[name] = {"line": f"predict {name} --data {data}"}
    run("export deepfm --to serving --out serving")
    models["serving"] = {"line": "predict serving --data clicks.csv"}
    unfinished = f"train {BINARY} --model fm --out unfinished".replace("--epochs 3", "--epochs 300")
    save_unfinished(f"{unfinished} --checkpoint-every 5")
    models["unfinished"] = {"line": "predict unfinished --data clicks.csv", "resume": unfinished}
    for name, flags in GRAPHS.items():
        run(f"graph train {flags} --out {name}")
        files = "--edges edges.tsv" + " --nodes nodes.tsv" * ("--nodes" in flags)
        models[name] = {"line": f"graph predict {name} {files}"}

    for name, model in models.items():
        model["digest"] = json.loads(run(f"inspect {name} --json"))["digest"]
        model["output"] = " ".join(run(model["line"]).split())
    expected = {"models": models, "python": save_from_python()}
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for pattern in ("report.html", "events.*", "job.key", ".*"):
        for path in Path().glob(f"*/{pattern}"):
            path.unlink()


if __name__ == "__main__":
    main()
