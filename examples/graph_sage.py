"""Classifies nodes with PyTorch Geometric's GraphSAGE, on neighbourhoods that rowmill samples.

Each node has noisy features and a learnt embedding. The graph is generated, unless --edges and
--nodes name files with dense features and labels.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import rowmill.torch

FANOUT, ID_DIM, BATCH = [10, 5], 8, 128
rng = np.random.default_rng(0)


def write_communities(folder: Path, nodes: int = 3000, classes: int = 5) -> None:
    """Four in five edges stay within a class. A node's own features tell little."""
    labels = np.arange(nodes) % classes
    sources = np.repeat(np.arange(nodes), 6)
    within = labels[sources] + classes * rng.integers(nodes // classes, size=len(sources))
    targets = np.where(rng.random(len(sources)) < 0.8, within, rng.permutation(sources))
    np.savetxt(folder / "edges.txt", np.c_[sources, targets], "%d")
    features = np.eye(classes)[labels] + rng.normal(size=(nodes, classes))
    header = ",".join(["id", "label", *(f"x{i}" for i in range(classes))])
    rows = np.c_[np.arange(nodes), labels, features]
    np.savetxt(folder / "nodes.csv", rows, "%g", ",", header=header, comments="")


class Classifier(nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.ids = rowmill.torch.Embedding(None, ID_DIM, initializer=rowmill.Constant(0))
        self.sage = GraphSAGE(features + ID_DIM, 32, len(FANOUT), classes)

    def forward(self, data: Data) -> torch.Tensor:
        x = torch.cat([data.x, self.ids(data.n_id)], 1)
        return self.sage(x, data.edge_index)[: data.batch_size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges")
    parser.add_argument("--nodes")
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.edges is None:
            write_communities(Path(folder))
        graph = rowmill.Graph.load(options.edges or folder, options.nodes)

    nodes = rng.permutation(graph.nodes())
    test, train = np.split(nodes[graph.labels(nodes) >= 0], [len(nodes) // 5])
    torch.manual_seed(0)
    model = Classifier(graph.features(nodes[:1]).shape[1], len(graph.classes))
    dense = torch.optim.Adam(model.parameters(), 0.01)
    optimizer = rowmill.torch.Optimizer(model, rowmill.SGD(lr=0.1), dense)
    for step in range(options.steps):
        data = graph.sample_subgraph(rng.choice(train, BATCH), FANOUT, seed=step).to_pyg()
        optimizer.zero_grad()
        functional.cross_entropy(model(data), data.y[: data.batch_size]).backward()
        optimizer.step()

    data = graph.sample_subgraph(test, [-1] * len(FANOUT)).to_pyg()
    right = model.eval()(data).argmax(1) == data.y[: data.batch_size]
    print(f"accuracy {right.float().mean():.3f}")


if __name__ == "__main__":
    main()
