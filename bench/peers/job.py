"""Examples per second of DeepFM 64-32 on two workers, in TorchRec or on Paddle's parameter server.

Both train for one pass, on arrays that are already in memory, and save nothing.
"""

import argparse
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from clicks import DIM, FIELDS, INTEGERS, load
from common import make_parser, report, use_cores
from server_common import enter_private_network, in_background

WORKERS, HIDDEN, RATE = 2, (64, 32), 0.02
Batch = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Labels, numbers and ids."""
Step = Callable[[Batch], float]
"""Returns the loss."""


def torchrec_worker(rank: int, ids: np.ndarray, _batch: int) -> Step:
    """Its planner shares the tables out between the workers, with Adagrad fused into them."""
    import torch
    import torchrec
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import DistributedModelParallel
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.distributed.planner import (
        EmbeddingShardingPlanner,
        ParameterConstraints,
        Topology,
    )

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    torch.distributed.init_process_group(
        "gloo", "tcp://127.0.0.1:2222", world_size=WORKERS, rank=rank
    )
    names = [f"c{field}" for field in range(FIELDS)]
    firsts, lasts = ids.min(0), ids.max(0)
    width = DIM + 4  # The first-order weight follows the vector, and widths are multiples of 4.
    configs = [
        torchrec.EmbeddingBagConfig(
            int(rows),
            width,
            name,
            feature_names=[name],
            weight_init_min=-0.01,
            weight_init_max=0.01,
        )
        for name, rows in zip(names, lasts - firsts + 1, strict=True)
    ]

    class DeepFM(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
            self.linear, self.tower = torch.nn.Linear(INTEGERS, 1), torch.nn.Sequential()
            for inputs, outputs in itertools.pairwise([FIELDS * DIM + INTEGERS, *HIDDEN]):
                self.tower.extend([torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)])
            self.tower.append(torch.nn.Linear(HIDDEN[-1], 1))

        def forward(self, bags: Any, numbers: torch.Tensor) -> torch.Tensor:
            rows = self.tables(bags).values().view(-1, FIELDS, width)
            factors, first_order, _ = rows.split([DIM, 1, 3], dim=2)
            pairs = factors.sum(1).square().sum(1) - factors.square().sum((1, 2))
            deep = self.tower(torch.cat([factors.flatten(1), numbers], 1)) + self.linear(numbers)
            return 0.5 * pairs + first_order.sum((1, 2)) + deep.squeeze(1)

    whole = DeepFM()
    _apply_optimizer_in_backward(torch.optim.Adagrad, whole.tables.parameters(), {"lr": RATE})
    by_table = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    planner = EmbeddingShardingPlanner(
        Topology(WORKERS, "cpu"), constraints=dict.fromkeys(names, by_table)
    )
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.collective_plan(whole, sharders, torch.distributed.group.WORLD)
    model = DistributedModelParallel(
        whole, device=torch.device("cpu"), plan=plan, sharders=sharders
    )
    dense = [*whole.linear.parameters(), *whole.tower.parameters()]
    optimizer = torch.optim.Adam(dense, 1e-3, fused=True)

    def step(batch: Batch) -> float:
        labels, numbers, own = batch
        values = torch.from_numpy((own - firsts).T.ravel())
        lengths = torch.ones(len(values), dtype=torch.int32)
        bags = torchrec.KeyedJaggedTensor(names, values, lengths=lengths)
        logits = model(bags, torch.from_numpy(numbers))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, torch.tensor(labels))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def paddle_task(role: str, rank: int, batch: int) -> tuple[Any, Any]:
    """Builds the program, in Fleet's asynchronous mode. Returns Fleet and the loss."""
    os.environ.update(
        PADDLE_PSERVERS_IP_PORT_LIST="127.0.0.1:2222",
        PADDLE_TRAINER_ENDPOINTS="127.0.0.1:2223,127.0.0.1:2224",
        PADDLE_TRAINERS_NUM=str(WORKERS),
        PADDLE_TRAINER_ID=str(rank),
        POD_IP="127.0.0.1",
        PADDLE_PORT="2222",
        TRAINING_ROLE=role,
    )
    import paddle
    from paddle.distributed import fleet

    paddle.enable_static()
    fleet.init(is_collective=False)
    labels = paddle.static.data("labels", [batch, 1], "float32")
    numbers = paddle.static.data("numbers", [batch, INTEGERS], "float32")
    ids = paddle.static.data("ids", [batch * FIELDS, 1], "int64")
    rows = paddle.static.nn.sparse_embedding(ids, [2**31, DIM + 1], param_attr="table")
    first_order, factors = paddle.split(rows.reshape([batch, FIELDS, DIM + 1]), [1, DIM], 2)
    flat = factors.reshape([batch, FIELDS * DIM])
    pairs = factors.sum(1).square().sum(1, keepdim=True) - flat.square().sum(1, keepdim=True)
    hidden = paddle.concat([flat, numbers], 1)
    for width in HIDDEN:
        hidden = paddle.static.nn.fc(hidden, width, activation="relu")
    deep = paddle.static.nn.fc(hidden, 1) + paddle.static.nn.fc(numbers, 1)
    logits = 0.5 * pairs + first_order.sum(1) + deep
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logits, labels)

    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    table = {
        "sparse_optimizer": "std_adagrad",
        "sparse_learning_rate": 0.005,
        "sparse_initial_range": 0.01,
        "sparse_shard_num": 8,
        "sparse_embedx_dim": DIM,
        "sparse_embedx_threshold": 0,
    }
    strategy.fleet_desc_configs = {"use_cvm": False, "table": table}
    fleet.distributed_optimizer(paddle.optimizer.Adam(1e-3), strategy).minimize(loss)
    return fleet, loss


def paddle_server(batch: int) -> None:
    fleet, _ = paddle_task("PSERVER", 0, batch)
    fleet.init_server()
    fleet.run_server()


def paddle_worker(rank: int, _ids: np.ndarray, batch: int) -> Step:
    fleet, loss = paddle_task("TRAINER", rank, batch)
    import paddle

    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()

    def step(batch: Batch) -> float:
        labels, numbers, ids = batch
        feed = {"labels": labels[:, None], "numbers": numbers, "ids": ids.reshape(-1, 1)}
        return float(executor.run(feed=feed, fetch_list=[loss])[0])

    return step


def share_of(columns: Batch, rank: int, batch: int) -> Iterator[Batch]:
    for first in range(rank * batch, len(columns[0]) - WORKERS * batch + 1, WORKERS * batch):
        labels, numbers, ids = (np.ascontiguousarray(each[first:][:batch]) for each in columns)
        yield labels, numbers, ids


def train(args: argparse.Namespace, columns: Batch) -> None:
    batch = args.batch // WORKERS
    steps = len(columns[0]) // args.batch - 1
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(WORKERS), context.SimpleQueue()

    def work(rank: int) -> None:
        make = torchrec_worker if args.peer == "torchrec" else paddle_worker
        step = make(rank, columns[2], batch)
        first, *rest = itertools.islice(share_of(columns, rank, batch), steps)
        losses = [step(first)]  # Its set-up is not timed.
        barrier.wait()
        start = time.perf_counter()
        losses += map(step, rest)
        barrier.wait()
        results.put((len(rest) * args.batch / (time.perf_counter() - start), np.mean(losses)))
        barrier.wait()
        os._exit(0)

    for rank in range(WORKERS):
        context.Process(target=work, args=(rank,)).start()
    rates, losses = zip(*(results.get() for _ in range(WORKERS)), strict=True)
    report(args, "rows_per_s", [min(rates)], progressive_log_loss=float(np.mean(losses)))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("file", type=Path, help="clicks in Criteo's layout")
    parser.add_argument("peer", choices=["encode", "torchrec", "paddle"])
    parser.add_argument("--batch", type=int, default=4096, help="of both workers together")
    args = parser.parse_args()
    # The peers' environments have no pandas, so `encode` comes first.
    arrays = args.file.with_suffix(".npz")
    if args.peer == "encode":
        np.savez(arrays, *load(args.file, "pyarrow"))
        return report(args, "rows_per_s", [0])
    enter_private_network()
    use_cores(args.threads)
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo")
    labels, numbers, ids = np.load(arrays).values()
    if args.peer == "torchrec":
        return train(args, (labels, numbers, ids))
    with in_background(lambda: paddle_server(args.batch // WORKERS)):
        return train(args, (labels, numbers, ids))


if __name__ == "__main__":
    main()
