"""Trains gensim's skip-gram on a labelled graph, and scores it and other vectors alike."""

import argparse
import json
from pathlib import Path

import numpy as np


def accuracy(vectors: np.ndarray, labels: np.ndarray) -> float:
    """Of a ridge classifier that is fitted to the even nodes and tested on the odd ones."""
    x = np.c_[vectors / vectors.std(), np.ones(len(vectors))]
    gram = x[::2].T @ x[::2] + 10 * np.eye(x.shape[1])
    weights = np.linalg.solve(gram, x[::2].T @ np.eye(labels.max() + 1)[labels[::2]])
    return float(((x[1::2] @ weights).argmax(axis=1) == labels[1::2]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from rowmill generate graph")
    parser.add_argument("vectors", type=Path, help="from rowmill export --to tsv")
    parser.add_argument("--walks", type=int, required=True, help="from each node")
    args = parser.parse_args()
    from gensim.models import Word2Vec

    edges = np.loadtxt(args.folder / "edges.tsv", np.int64, skiprows=1)
    sources, targets = np.unique(np.r_[edges, edges[:, ::-1]], axis=0).T
    nodes, first, degrees = np.unique(sources, return_index=True, return_counts=True)
    rng = np.random.default_rng(0)
    steps = [np.concatenate([rng.permutation(nodes) for _ in range(args.walks)])]
    for _ in range(39):
        at = np.searchsorted(nodes, steps[-1])
        steps.append(targets[first[at] + rng.integers(degrees[at])])
    walks = np.stack(steps, axis=1).astype(str).tolist()
    settings = {"window": 5, "negative": 5, "sample": 0, "min_count": 1, "epochs": 1}
    model = Word2Vec(walks, vector_size=128, sg=1, workers=1, **settings)

    def by_node(table: np.ndarray) -> np.ndarray:
        return np.asarray(table[np.argsort(table[:, 0])][nodes, 1:])

    listed = np.loadtxt(args.folder / "nodes.tsv", np.int64, skiprows=1, usecols=(0, 1))
    labels = by_node(listed)[:, 0]
    theirs = accuracy(model.wv[nodes.astype(str).tolist()], labels)
    ours = accuracy(by_node(np.loadtxt(args.vectors)), labels)
    print(json.dumps({"gensim": theirs, "rowmill": ours}))


if __name__ == "__main__":
    main()
