"""One epoch of rowmill's recommender without times, in PyTorch. Its batches are made beforehand."""

import json
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from common import make_parser, use_cores
from interactions import read_lists, recall

DIM, BATCH, LANES, NEGATIVES, HISTORY = 128, 4096, 8, 511, 16
TEMPERATURE, RATE, HISTORY_GAIN = 0.1, 0.05, 8


class Table:
    """Row-wise Adagrad on a batch's distinct rows, which is faster than a sparse Embedding."""

    def __init__(self, rows: int, scale: float) -> None:
        self.weights = torch.empty(rows, DIM).uniform_(-scale, scale)
        self.squares = torch.zeros(rows, 1)

    def pull(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        self.ids, places = ids.unique(return_inverse=True)
        self.rows = self.weights.index_select(0, self.ids).requires_grad_()
        return self.rows, places

    @torch.no_grad()
    def step(self) -> None:
        gradient = self.rows.grad
        assert gradient is not None
        squares = self.squares[self.ids] + gradient.square().mean(1, keepdim=True)
        self.squares[self.ids] = squares
        moved = self.rows.addcdiv_(gradient, squares.sqrt() + 1e-8, value=-RATE)
        self.weights.index_copy_(0, self.ids, moved)


@dataclass
class Batch:
    users: Tensor
    keeps_id: Tensor
    items: Tensor  # The true ones, the negatives, and then the histories.


def train_on(batch: Batch, users: Table, items: Table, priors: Tensor, offset: float) -> None:
    user_rows, user_places = users.pull(batch.users)
    item_rows, item_places = items.pull(batch.items)
    candidates, history = item_places.split([BATCH + LANES * NEGATIVES, BATCH * HISTORY])
    asked = functional.embedding(user_places, user_rows) * batch.keeps_id
    asked = asked + HISTORY_GAIN * functional.embedding_bag(history.view(BATCH, -1), item_rows)
    asked = functional.normalize(asked) / TEMPERATURE
    vectors = functional.normalize(functional.embedding(candidates, item_rows))
    true, false = vectors.split([BATCH, LANES * NEGATIVES])
    own = (asked * true).sum(1) + priors[batch.items[:BATCH]]
    others = asked.view(LANES, -1, DIM) @ false.view(LANES, -1, DIM).mT
    (torch.logaddexp(own, others.logsumexp(2).view(-1) + offset) - own).mean().backward()
    users.step()
    items.step()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    args = parser.parse_args()
    use_cores(args.threads)
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    had, later = read_lists(args.train), read_lists(args.test)
    lengths = torch.tensor([len(had[user]) for user in range(len(had))])
    starts = lengths.cumsum(0) - lengths
    owners = torch.arange(len(had)).repeat_interleave(lengths)
    events = torch.from_numpy(np.concatenate([had[user] for user in range(len(had))]))
    logs = events.bincount().log()
    priors = 0.75 * (logs - logs.mean())

    batches = []
    for chosen in torch.randperm(len(events)).split(BATCH)[:-1]:
        who = owners[chosen]
        others = starts[who, None] + (torch.rand(BATCH, HISTORY) * (lengths[who, None] - 1)).long()
        history = events[others + (others >= chosen[:, None])].view(-1)
        negatives = priors.exp().multinomial(LANES * NEGATIVES, replacement=True)
        ids = torch.cat([events[chosen], negatives, history])
        batches.append(Batch(who, (torch.rand(BATCH, 1) > 0.2).float(), ids))

    users, items = Table(len(had), 0.02), Table(len(priors), 0.08)
    offset = float((priors.exp().sum() / NEGATIVES).log())
    start = time.perf_counter()
    for batch in batches:
        train_on(batch, users, items, priors, offset)
    rate = BATCH * len(batches) / (time.perf_counter() - start)

    asked = users.weights + HISTORY_GAIN * functional.embedding_bag(events, items.weights, starts)
    left = functional.pad(functional.normalize(asked), (0, 1), value=1)
    right = torch.cat([functional.normalize(items.weights), TEMPERATURE * priors[:, None]], 1)
    found = recall(left.numpy(), right.numpy(), had, later)
    print(json.dumps({"examples_per_second": rate, "recall": found}))


if __name__ == "__main__":
    main()
