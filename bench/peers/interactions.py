"""Logs with a user and their items on each line, and the recall of vectors on them."""

import gzip

import numpy as np
from numpy.typing import NDArray

TOP = 20


def read_lists(path: str) -> dict[int, NDArray[np.int64]]:
    with gzip.open(path, "rt") as file:
        lines = [np.array(line.split(), np.int64) for line in file]
    return {int(line[0]): line[1:] for line in lines if len(line) > 1}


def recall(
    users: NDArray[np.float32],
    items: NDArray[np.float32],
    had: dict[int, NDArray[np.int64]],
    later: dict[int, NDArray[np.int64]],
) -> float:
    """The mean over users, among all the items that they have not had."""
    asked, shares = list(later), []
    for first in range(0, len(asked), 1024):
        some = asked[first : first + 1024]
        for user, scores in zip(some, users[some] @ items.T):
            scores[had[user]] = -np.inf
            best = np.argpartition(scores, -TOP)[-TOP:]
            shares.append(np.isin(later[user], best).mean())
    return float(np.mean(shares))
