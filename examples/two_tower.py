"""A two-tower recommender, trained with in-batch negatives on generated purchases.

Users are strings and items are 64-bit hashes. Neither needs a vocabulary or a table size.
"""

import argparse

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import rowmill.torch

USERS, ITEMS, TASTES, DIM, BATCH = 2000, 1000, 50, 32, 256
rng = np.random.default_rng(0)
ITEM_IDS = rng.integers(-(2**63), 2**63 - 1, ITEMS)


def purchases(count: int) -> dict[str, np.ndarray]:
    """Each user buys from the items of one taste."""
    users = rng.integers(USERS, size=count)
    items = users % TASTES + TASTES * rng.integers(ITEMS // TASTES, size=count)
    return {"user": np.char.add("user-", users.astype(str)), "item": ITEM_IDS[items]}


class TwoTowers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        small = rowmill.Normal(std=0.1)
        self.features = rowmill.torch.EmbeddingCollection(
            {
                name: rowmill.torch.Embedding(None, DIM, initializer=small)
                for name in ("user", "item")
            }
        )
        self.user_tower = nn.Sequential(nn.Linear(DIM, 64), nn.ReLU(), nn.Linear(64, DIM))
        self.item_tower = nn.Linear(DIM, DIM)

    def forward(self, batch: dict[str, np.ndarray]) -> torch.Tensor:
        """The score of every user in the batch for every item in it."""
        rows = self.features(batch)
        users = functional.normalize(self.user_tower(rows["user"]))
        return 10 * users @ functional.normalize(self.item_tower(rows["item"])).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    model = TwoTowers()
    dense = torch.optim.Adam(model.parameters(), 0.003)
    optimizer = rowmill.torch.Optimizer(model, rowmill.RowwiseAdagrad(lr=0.1), dense)
    upcoming = purchases(BATCH)
    for _ in range(steps):
        batch, upcoming = upcoming, purchases(BATCH)
        model.features.prefetch(upcoming)
        # Each user's own item is the positive, and the other users' items are the negatives.
        loss = functional.cross_entropy(model(batch), torch.arange(BATCH))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model.eval()
    test = purchases(1000)
    best = model({"user": test["user"], "item": ITEM_IDS}).topk(20).indices.numpy()
    recall = (ITEM_IDS[best] == test["item"][:, None]).any(1).mean()
    print(f"recall@20 {recall:.3f} (by chance {20 / ITEMS})")


if __name__ == "__main__":
    main()
