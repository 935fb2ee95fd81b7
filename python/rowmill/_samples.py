"""What a graph's operations return.

`nodes` has ids as the graph's files have them: integers, or else Python objects, which take a
lookup to find. `keys` has 64 bits for each, needs none, and reaches the same node or table row.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rowmill import _core
from rowmill._ids import Floats, as_integers


class _Graph(Protocol):
    """What a sample asks of the graph that it came from."""

    node_types: list[str]
    edge_types: list[str]
    classes: list[str]
    node_features: dict[str, str]
    edge_features: dict[str, str]

    def _ids_of(self, keys: Any, /) -> NDArray[Any]: ...
    def features(self, nodes: Any, name: Any = ..., /) -> Any: ...
    def features_of_edges(self, edges: Any, name: Any = ..., /) -> Any: ...
    def labels(self, nodes: Any, /) -> NDArray[Any]: ...
    def types(self, nodes: Any, /) -> NDArray[Any]: ...


Keys: TypeAlias = NDArray[np.uint64]
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


class Bags(NamedTuple):
    """A sparse feature, as the arguments of an `EmbeddingBag` with `include_last_offset`."""

    ids: Keys
    offsets: Integers
    values: Floats | None


@dataclass(frozen=True, eq=False)
class _Nodes:
    graph: _Graph = field(repr=False)
    keys: Keys

    @cached_property
    def nodes(self) -> NDArray[Any]:
        return self.graph._ids_of(self.keys)


@dataclass(frozen=True, eq=False)
class _Padded(_Nodes):
    """`mask` is true where a node is real. The rest hold -1, or "" among strings."""

    mask: Mask

    @cached_property
    def nodes(self) -> NDArray[Any]:
        real = self.graph._ids_of(self.keys[self.mask])
        return spread(real, self.mask, "" if real.dtype == object else np.int64(-1))


@dataclass(frozen=True, eq=False)
class Sample(_Padded):
    """A row for each node that was asked about. `types` are places in `edge_types`, or -1."""

    weights: Floats
    types: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Neighbors(_Nodes):
    """Node i's neighbours are those from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: Integers
    weights: Floats
    types: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Walks(_Padded):
    """A row for each walk, with its start first. It stops at a dead end."""

    def pairs(self, window: int) -> NDArray[Any]:
        """A row of centre and context for every two nodes within `window` steps, for skip-gram."""
        if window < 1:
            raise _core.InputError(f"window is {window}, but must be at least 1")
        lengths = self.mask.sum(-1, dtype=np.uint32).reshape(-1)
        pairs = _core.skip_gram_pairs(
            self.keys.reshape(-1), lengths, min(window, self.keys.shape[-1])
        )
        return self.graph._ids_of(pairs[:, :2])


@dataclass(frozen=True, eq=False)
class Subgraph(_Nodes):
    """Some seeds with their surroundings. Each node is there once: the seeds, then hop by hop.

    seeds: Each seed's place in `nodes`.
    hop_ends: How many nodes lie within 0, 1, 2... hops.
    edge_index: Two rows of places in `nodes`: the neighbour, and the node that it was drawn for.
    importance: For layer-wise hops, the inverse of each edge's chance to be here. Else ones.
    is_reversed: Whether each edge was followed against its direction.
    """

    seeds: Integers
    hop_ends: list[int]
    edge_index: Integers
    weights: Floats
    types: NDArray[np.int32]
    importance: Floats
    is_reversed: Mask

    def edge_features(self, name: str | None = None) -> Any:
        """Those of the edges in `edge_index`, as `Graph.features_of_edges` gives them."""
        far, near = self.keys[self.edge_index]
        ends = np.where(self.is_reversed, [far, near], [near, far])
        return self.graph.features_of_edges(np.c_[ends.T, self.types.astype(np.uint64)], name)

    def to_pyg(self) -> Any:
        """Returns a `torch_geometric.data.Data`, as its `NeighborLoader` would give.

        `x` has the dense features, `bags` the sparse ones by name, `edge_attr` the edges' dense
        ones, and `y` the labels, if the graph has any. `n_id` has the keys, and can be given to an
        `Embedding`. The first `batch_size` nodes are the distinct seeds.
        """
        import torch
        from torch_geometric.data import Data

        graph, keys = self.graph, self.keys
        arrays: dict[str, Any] = {
            "edge_index": self.edge_index,
            "edge_weight": self.weights * self.importance,
            "n_id": as_integers(keys),
        }
        if "dense" in graph.node_features.values():
            arrays["x"] = graph.features(keys)
        if "dense" in graph.edge_features.values():
            arrays["edge_attr"] = self.edge_features()
        if graph.classes:
            arrays["y"] = graph.labels(keys)
        if graph.edge_types:
            arrays["edge_type"] = self.types.astype(np.int64)
        if graph.node_types:
            arrays["node_type"] = graph.types(keys).astype(np.int64)
        fields: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
        for name, kind in graph.node_features.items():
            if kind == "sparse":
                parts = [torch.from_numpy(a) for a in graph.features(keys, name) if a is not None]
                fields.setdefault("bags", {})[name] = tuple(parts)
        edges_within = np.searchsorted(self.edge_index[1], [0, *self.hop_ends[:-1]])
        return Data(
            **fields,
            num_nodes=len(keys),
            batch_size=self.hop_ends[0],
            num_sampled_nodes=np.diff([0, *self.hop_ends]).tolist(),
            num_sampled_edges=np.diff(edges_within).tolist(),
        )


def spread(values: NDArray[Any], mask: Mask, filler: Any) -> NDArray[Any]:
    """Puts `values` where `mask` is true."""
    if values.size == mask.size:
        return values.reshape(mask.shape)
    full = np.full(mask.shape, np.asarray(filler).astype(values.dtype))
    full[mask] = values
    return full


def edge_values(found: dict[str, Any], count: int) -> tuple[Floats, NDArray[np.int32]]:
    """The engine leaves out weights that are all 1, and types that are all 0."""
    weights, relations = found["weights"], found["relations"]
    return (
        weights if weights.size else np.ones(count, np.float32),
        (relations >> 1).view(np.int32) if relations.size else np.zeros(count, np.int32),
    )
