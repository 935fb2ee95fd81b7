"""Predicts a click by attending over the user's earlier clicks, on any number of ranks.

    python examples/click_history.py --out model
    torchrun --nproc-per-node 2 examples/click_history.py --out model

Both end with the same weights, since the ranks share out the same batches.
"""

import argparse
import contextlib

import torch
from torch import distributed, nn
from torch.distributed.algorithms.join import Join
from torch.nn import functional

import rowmill.torch

ITEMS, TOPICS, LENGTH, DIM, BATCH = 200, 5, 12, 16, 128
PADDING = -1


def clicks(count: int, seed: int) -> list[torch.Tensor]:
    """Histories of any length from one topic, a candidate, and whether it is from that topic."""
    generator = torch.Generator().manual_seed(seed)

    def below(limit: int, *shape: int) -> torch.Tensor:
        return torch.randint(limit, (count, *shape), generator=generator)

    topics, clicked = below(TOPICS), below(2)
    history = topics[:, None] + TOPICS * below(ITEMS // TOPICS, LENGTH)
    history[torch.arange(LENGTH) > below(LENGTH, 1)] = PADDING
    shown = torch.where(clicked == 1, topics, (topics + 1 + below(TOPICS - 1)) % TOPICS)
    return [history, shown + TOPICS * below(ITEMS // TOPICS), clicked.float()]


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        small = rowmill.Normal(std=0.1)
        self.items = rowmill.torch.Embedding(None, DIM, padding_idx=PADDING, initializer=small)
        self.positions = nn.Parameter(torch.zeros(LENGTH, DIM))
        self.query = nn.Linear(DIM, DIM)
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, history: torch.Tensor, candidate: torch.Tensor) -> torch.Tensor:
        seen, shown = self.items(history), self.items(candidate)
        scores = ((seen + self.positions) @ self.query(shown)[:, :, None]).squeeze(2)
        weights = scores.masked_fill(history == PADDING, -torch.inf).softmax(1)
        return ((weights[:, :, None] * seen).sum(1) * shown).sum(1) + self.bias


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=100 * BATCH + 30)
    parser.add_argument("--out", help="a folder for the model")
    options, _ = parser.parse_known_args()  # The others may be a launcher's.

    job = rowmill.init()
    torch.manual_seed(0)
    model = alone = Attention()
    if job.size > 1:
        distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)  # type: ignore[assignment]
    optimizer = rowmill.torch.Optimizer(model, rowmill.Adagrad(lr=0.3, eps=1e-2))

    # The last batch is short, so that some ranks run out of data before the others.
    share = BATCH // job.size
    slices = list(zip(*(column.split(share) for column in clicks(options.examples, seed=1))))
    with Join([model, optimizer]) if job.size > 1 else contextlib.nullcontext():  # type: ignore[list-item]
        for history, candidate, clicked in slices[job.rank :: job.size]:
            logits = model(history, candidate)
            losses = functional.binary_cross_entropy_with_logits(logits, clicked, reduction="none")
            optimizer.zero_grad()
            (losses.sum() / share).backward()
            optimizer.step()
    if options.out:
        rowmill.torch.save(model, optimizer, options.out)

    if job.rank == 0:
        history, candidate, clicked = clicks(2000, seed=2)
        right = (alone.eval()(history, candidate) > 0) == clicked
        print(f"accuracy {right.float().mean():.3f} with {len(alone.items.table)} rows")
    if job.size > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
