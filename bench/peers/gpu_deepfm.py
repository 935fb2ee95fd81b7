"""The rate of a user's own DeepFM on a GPU, with PyTorch's embeddings and with rowmill's.

The data is parsed and numbered beforehand, and all of it that can be is on the GPU already.
"""

import argparse
import fileinput
import itertools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import rowmill.torch

INTEGERS, FIELDS, DIM = 13, 26, 16
LAYERS = {
    "sparse": "`nn.Embedding(sparse=True)`, table and data on the GPU",
    "dense": "`nn.Embedding` with a dense gradient, likewise",
    "rowmill": "`rowmill.torch.Embedding`, table in host memory",
}


def load(path: Path, rows: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns labels, log-scaled integers and consecutive ids."""
    with fileinput.input(sorted(path.iterdir())) as file:
        columns = list(zip(*(line[:-1].split("\t") for line in itertools.islice(file, rows))))
    numbers = np.array([[float(x or 0) for x in c] for c in columns[: 1 + INTEGERS]], np.float32).T
    ids, offset = [], 0
    for column in columns[1 + INTEGERS :]:
        codes = dict(zip(dict.fromkeys(column), itertools.count(offset)))
        ids.append(np.array([codes[value] for value in column]))
        offset += len(codes)
    arrays = numbers[:, 0], np.log1p(numbers[:, 1:].clip(min=0)), np.stack(ids, 1)
    return torch.tensor(arrays[0]), torch.tensor(arrays[1]), torch.tensor(arrays[2])


class DeepFM(nn.Module):
    """One table for all fields. A row is a vector, followed by the first-order weight."""

    def __init__(self, table: nn.Module, hidden: list[int]) -> None:
        super().__init__()
        self.table, self.linear, self.tower = table, nn.Linear(INTEGERS, 1), nn.Sequential()
        for inputs, outputs in itertools.pairwise([FIELDS * DIM + INTEGERS, *hidden]):
            self.tower.extend([nn.Linear(inputs, outputs), nn.ReLU(inplace=True)])
        self.tower.append(nn.Linear(hidden[-1], 1))

    def forward(self, ids: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        vectors, first_order = self.table(ids).split(DIM, dim=2)
        pairs = vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))
        deep = self.tower(torch.cat([vectors.flatten(1), numbers], 1)) + self.linear(numbers)
        return 0.5 * pairs + first_order.sum((1, 2)) + deep.squeeze(1)


def rate_of(layer: str, bf16: bool, data: tuple[torch.Tensor, ...], args: Any) -> float:
    device = torch.device(args.device)
    table: Any
    if layer == "rowmill":
        table = rowmill.torch.Embedding(None, DIM + 1, initializer=rowmill.Normal(std=0.01))
    else:
        table = nn.Embedding(int(data[2].max()) + 1, DIM + 1, sparse=layer == "sparse")
        nn.init.normal_(table.weight, std=0.01)
    model = DeepFM(table, args.hidden).to(device)
    dense = torch.optim.Adam([*model.linear.parameters(), *model.tower.parameters()], fused=True)
    optimizers = (
        [rowmill.torch.Optimizer(model, rowmill.Adagrad(lr=0.02), dense)]
        if layer == "rowmill"
        else [dense, torch.optim.Adagrad(table.parameters(), 0.02)]
    )
    columns = (
        data[0].to(device),
        data[1].to(device),
        data[2].to("cpu" if layer == "rowmill" else device),
    )
    batches = list(zip(*(column.split(args.batch) for column in columns)))

    def one_pass() -> float:
        start = time.perf_counter()
        for (labels, numbers, ids), following in zip(batches, [*batches[1:], batches[0]]):
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                logits = model(ids, numbers)
            if layer == "rowmill":
                table.prefetch(following[2])
            loss = nn.functional.binary_cross_entropy_with_logits(logits.float(), labels)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        loss.item()  # Waits for the GPU.
        return len(data[0]) / (time.perf_counter() - start)

    return max(one_pass() for _ in range(args.passes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="files from rowmill generate clicks")
    parser.add_argument("--rows", type=int, required=True, help="how many to load")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--hidden", type=int, nargs="+", required=True)
    parser.add_argument("--passes", type=int, default=4, help="the fastest counts")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    data = load(args.folder, args.rows)
    for precision, layer in itertools.product(("fp32", "bf16"), LAYERS):
        rate = rate_of(layer, precision == "bf16", data, args)
        result = {"layer": LAYERS[layer], "precision": precision, "examples_per_second": rate}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
