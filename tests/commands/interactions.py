"""Logs with planted tastes, and what `rowmill recommend` makes of them."""

import math
from collections import defaultdict

import numpy as np

from support import result_of, rowmill, write_columns

QUICK = ["--dim", 16, "--negatives", 63]
TASTES = 6


def tastes(users=300, items=120, each=10, seed=0):
    """A user has only items whose number leaves the same remainder, the first ones most often."""
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(3, 3 + items // TASTES)
    return [
        (f"u{user}", f"i{user % TASTES + TASTES * place}")
        for user in range(users)
        for place in rng.choice(len(chances), each, replace=False, p=chances / chances.sum())
    ]


def walks(users=400, items=100, each=8, seed=0):
    """Each item is followed by the seventh after it. The lines are in no order."""
    rng = np.random.default_rng(seed)
    starts = rng.integers(items, size=users)
    events = [(u, (starts[u] + 7 * t) % items, t) for u in range(users) for t in range(each)]
    return [events[i] for i in rng.permutation(len(events))]


def write_log(path, events, names=("user", "item", "time")):
    return write_columns(path, dict(zip(names, zip(*events, strict=True), strict=False)))


def fit(data, out, *flags):
    return result_of("recommend", "train", "--data", data, "--out", out, *flags)


def lists(model, *flags, users=None):
    """Each user's items and scores, as `recommend predict` prints them."""
    asked = [] if users is None else ["--ids", "-"]
    text = None if users is None else "".join(f"{user}\n" for user in users)
    found = defaultdict(dict)
    for line in rowmill("recommend", "predict", model, *asked, *flags, input=text).stdout.split(
        "\n"
    ):
        if line:
            user, item, score = line.split("\t")
            found[user][item] = float(score)
    return dict(found)


def by_user(events):
    items = defaultdict(set)
    for user, item, *_ in events:
        items[str(user)].add(str(item))
    return items


def figures(listed, wanted, top, catalogue):
    """The metrics by their definitions."""
    gains = [1 / math.log2(2 + place) for place in range(top)]
    hits = {user: [item in items for item in listed[user]] for user, items in wanted.items()}
    return {
        "recall": np.mean([sum(hits[u]) / len(items) for u, items in wanted.items()]),
        "ndcg": np.mean([np.dot(hits[u], gains) / sum(gains[: len(wanted[u])]) for u in wanted]),
        "hit_rate": np.mean([any(own) for own in hits.values()]),
        "coverage": len({item for user in wanted for item in listed[user]}) / catalogue,
    }
