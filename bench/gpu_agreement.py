"""One group of the checks of scripts/gpu-check, against the CPU. Each is printed as JSON."""

import argparse
import itertools
import json
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

import agreement
import rowmill.torch
from package import COMMAND, command, generate_clicks

TOLERANCE, AUC_TOLERANCE = 1e-4, 0.003


class Check(NamedTuple):
    what: str
    difference: float
    limit: float


def gradients(model: str) -> Iterator[Check]:
    cases = [("binary", agreement.PLAIN), *((task, agreement.LISTS) for task in agreement.TASKS)]
    errors = []
    for task, columns in cases:
        with tempfile.TemporaryDirectory() as folder:
            start = agreement.trained(Path(folder), model, task, columns)
            errors += agreement.differences(Path(folder), start, task, [{"device": "cuda"}])
    yield Check(f"{model}: loss and gradients, relative", max(errors), TOLERANCE)


def layers(gpu: str) -> Iterator[Check]:
    """Some steps of a user's model, with every way to pool."""

    def train(device: str) -> torch.Tensor:
        torch.manual_seed(0)
        items = rowmill.torch.Embedding(None, 8, padding_idx=0)
        features = rowmill.torch.EmbeddingCollection({"item": items})
        for mode in ("sum", "mean", "max"):
            features[mode] = rowmill.torch.EmbeddingBag(None, 8, mode=mode, table=items.table)
        head = torch.nn.Linear(32, 1)
        model = torch.nn.ModuleList([features, head]).to(device)
        optimizer = rowmill.torch.Optimizer(model, rowmill.SGD(lr=0.5))
        batches = [
            {"item": ids[:, 0], "sum": (ids, None, torch.rand(64, 5)), "mean": ids, "max": ids}
            for ids in torch.randint(100, (11, 64, 5))
        ]
        for batch, following in itertools.pairwise(batches):
            loss = head(torch.cat([*features(batch).values()], 1)).square().mean()
            features.prefetch(following)
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return torch.cat([items(torch.arange(100)).flatten(), head.weight[0]]).detach().cpu()

    difference = (train(gpu) - train("cpu")).abs().max().item()
    yield Check("rowmill.torch layers: weights after 10 steps", difference, TOLERANCE)


def jobs(folder: Path) -> Iterator[Check]:
    data = generate_clicks(folder / "small", 50_000, range(1))
    test = generate_clicks(folder / "test", 20_000, range(1, 2))
    line = ["train", "--data", data, "--test", test, "--epochs", 1, "--hidden", "64,32"]
    line += ["--threads", 2]  # Other groups run meanwhile.
    expected = command(*line, "--out", folder / "cpu")["test"]["auc"]

    def check(what: str, out: str) -> Check:
        auc = command("evaluate", folder / out, "--data", test)["auc"]
        return Check(f"{what}: AUC", abs(auc - expected), AUC_TOLERANCE)

    line += ["--device", "cuda", "--quiet"]
    command(*line[:-1], "--out", folder / "bf16", "--precision", "bf16")
    yield check("bf16", "bf16")

    words = shlex.join(map(str, [*COMMAND, *line, "--out", folder / "job"]))
    roles = [
        {"name": "ps", "taskNumber": 1, "memoryMB": 2048, "command": words},
        {"name": "worker", "taskNumber": 2, "memoryMB": 8192, "gpuNumber": 1, "command": words},
    ]
    (folder / "job.json").write_text(json.dumps({"jobName": "gpu-check", "taskRoles": roles}))
    command("launch", folder / "job.json", "--logs", folder / "logs")
    yield check("a job file with a CPU server and two GPU workers", "job")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    torchrun += ["--master-port", str(port), "--nproc-per-node", "3", "-m", "rowmill"]
    subprocess.run([*torchrun, *map(str, line), "--out", folder / "ranks"], check=True, stdout=2)
    yield check("the same under torchrun", "ranks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", choices=["layers", "jobs", *agreement.MODELS])
    parser.add_argument("--device", required=True, help="PyTorch's")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="rowmill-") as folder:
        others = {"layers": layers(args.device), "jobs": jobs(Path(folder))}
        for check in others.get(args.group) or gradients(args.group):
            print(json.dumps(check._asdict()), flush=True)


if __name__ == "__main__":
    main()
