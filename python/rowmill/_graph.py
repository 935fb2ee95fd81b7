"""A graph and its samplers, in this process or on servers."""

import itertools
import json
import operator
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from rowmill import _core, _job, _relay
from rowmill._core import Choice, InputError, Measure
from rowmill._ids import Floats, Ids, Shape, as_array, as_integers, decode, encode
from rowmill._inputs import Data, as_paths, graph_tables, is_path
from rowmill._options import checked, takes
from rowmill._samples import Bags, Keys, Neighbors, Sample, Subgraph, Walks, edge_values, spread

Direction: TypeAlias = Literal["out", "in", "both"]
By: TypeAlias = Literal["uniform", "weight", "degree"]
Type: TypeAlias = str | int | None
"""A type's name, or its place in `node_types` or `edge_types`. None for any."""
Types: TypeAlias = Type | Sequence[str | int]

_T = TypeVar("_T")
_DIRECTIONS = {"out": _core.Direction.OUT, "in": _core.Direction.IN, "both": _core.Direction.BOTH}
_MEASURES = {"uniform": Measure.NODES, "weight": Measure.NODE_WEIGHTS, "degree": Measure.NOISE}
_KEYWORDS = _core.graph_keywords()


class Graph:
    """Never changes, and is thread-safe. Make one with `load` or `open`.

    A sample depends on its arguments and `seed` alone, on any number of servers. Without a seed it
    differs each time. A node that is not in the graph has no edges and no features.

    node_types, edge_types, classes: The names that types and labels are places in.
    node_features, edge_features: Each feature's kind by its name: dense, sparse or binary.
    """

    def __init__(self, native: _core.Graph, distributed: bool) -> None:
        self._opened, self._process, self.distributed = native, os.getpid(), distributed
        self._route = _relay.offer(native) if distributed else None
        facts = json.loads(native.describe())
        self.num_nodes: int = sum(facts["summary"]["nodes_by_type"])
        self.num_edges: int = sum(facts["summary"]["edges_by_type"])
        self.directed: bool = facts["directed"]
        self.weighted: bool = facts["weighted"]
        self.node_types: list[str] = facts["node_types"]
        self.edge_types: list[str] = facts["edge_types"]
        self.classes: list[str] = facts["classes"]
        self._features = {"node": facts["node_features"], "edge": facts["edge_features"]}
        self.node_features: dict[str, str] = {f["name"]: f["kind"] for f in self._features["node"]}
        self.edge_features: dict[str, str] = {f["name"]: f["kind"] for f in self._features["edge"]}
        self._has_names: bool = facts["has_names"]
        self._is_multi_label: bool = facts["summary"]["most_labels"] > 1

    @classmethod
    @takes(_KEYWORDS)
    def load(
        cls,
        edges: Data,
        nodes: Data = None,
        *,
        directed: bool = False,
        name: str | None = None,
        distributed: bool | None = None,
        **options: Any,
    ) -> "Graph":
        """Reads a graph as `rowmill graph info` does.

        The other keywords are its flags, such as `label_file=...`.

        edges: Files, a frame, or rows of source, target and perhaps weight.
        distributed: Whether the job's servers read the files, each keeping its share. By default
            they do if there are any, and all the input is files.
        name: On servers, lets others `open` the graph.
        """
        if name is not None and (not name or name.startswith("#")):
            raise InputError(f"a graph's name cannot be empty or start with '#': {name!r}")
        options |= {"edges": edges, "nodes": nodes, "directed": directed}
        tables = graph_tables(options)
        in_memory = not all(is_path(part) for parts in tables.values() for part in parts)
        if in_memory and distributed:
            raise InputError("servers read a graph from files. Save it where they can see it")
        job = None if in_memory else _job.for_placing(distributed)
        with as_paths(tables) as paths:
            keywords = checked(options | paths, _KEYWORDS)
            if not paths["edges"]:
                raise InputError("there are no edges")
            connection = job._connection if job else None
            return cls(_core.load_graph(keywords, connection, name or ""), job is not None)

    @classmethod
    def open(cls, name: str) -> "Graph":
        """The graph that the job's servers have loaded under this name."""
        job = _job.for_placing(True)
        assert job is not None
        return cls(_core.load_graph({}, job._connection, name), True)

    @property
    def _native(self) -> _core.Graph:
        if self._route and self._process != os.getpid():
            self._opened, self._process = self._route.open(), os.getpid()
        return self._opened

    def __getstate__(self) -> dict[str, Any]:
        """A graph on servers can be sent to a process on this machine, while this one holds it."""
        if not self._route:
            raise TypeError(
                "a graph in this process's memory cannot be pickled. Load it in each process, or "
                "start them with 'fork'"
            )
        return vars(self) | {"_opened": None, "_process": None}

    def __repr__(self) -> str:
        kind = "directed" if self.directed else "undirected"
        return f"Graph({self.num_nodes:,} nodes, {self.num_edges:,} {kind} edges)"

    def nodes(self, type: Type = None, split: str | None = None) -> NDArray[Any]:
        """All the nodes, or those of one type or of the split `train`, `val` or `test`."""
        return self._ids_of(self._native.all_nodes(self._population("uniform", type, split)))

    def sample_nodes(
        self,
        count: int,
        type: Type = None,
        seed: int | None = None,
        *,
        by: By = "weight",
        split: str | None = None,
    ) -> NDArray[Any]:
        """Draws with replacement. `degree` goes by degree to the power 0.75."""
        population = self._population(by, type, split)
        return self._ids_of(self._native.sample(population, _count(count), _seed(seed))[:, 0])

    def sample_edges(
        self, count: int, type: Type = None, seed: int | None = None, *, by_weight: bool = True
    ) -> NDArray[Any]:
        """Draws rows of source, target and type, with replacement."""
        measure = Measure.EDGE_WEIGHTS if by_weight else Measure.EDGES
        population = _core.Population(measure, _place(type, self.edge_types, "edge"), 0)
        rows = self._native.sample(population, _count(count), _seed(seed))
        ends = self._ids_of(rows[:, :2])
        return np.hstack([ends, rows[:, 2:].astype(ends.dtype)])

    def neighbors(
        self, nodes: Ids, direction: Direction = "out", *, types: Types = None
    ) -> Neighbors:
        """All of them, for each of the nodes in turn."""
        query = self._query(Choice.ALL, 0, direction, False, types)
        found = self._native.find_neighbours(query, encode(nodes)[0], 0)
        keys, offsets = found["keys"], found["offsets"].astype(np.int64)
        return Neighbors(self, keys, offsets, *edge_values(found, len(keys)))

    def sample_neighbors(
        self,
        nodes: Ids,
        count: int,
        direction: Direction = "out",
        seed: int | None = None,
        *,
        replace: bool = True,
        by_weight: bool = True,
        types: Types = None,
    ) -> Sample:
        """Draws `count` neighbours of each node. Those that it lacks are masked."""
        ids, shape = encode(nodes)
        choice = Choice.WITH_REPLACEMENT if replace else Choice.WITHOUT_REPLACEMENT
        query = self._query(choice, _count(count, len(ids)), direction, by_weight, types)
        return self._pad(self._native.find_neighbours(query, ids, _seed(seed)), shape, count)

    def top_neighbors(
        self, nodes: Ids, count: int, direction: Direction = "out", *, types: Types = None
    ) -> Sample:
        """Those with the heaviest edges, heaviest first."""
        ids, shape = encode(nodes)
        query = self._query(Choice.HEAVIEST, _count(count, len(ids)), direction, True, types)
        return self._pad(self._native.find_neighbours(query, ids, 0), shape, count)

    def sample_negatives(
        self,
        sources: Ids,
        count: int,
        type: Type = None,
        seed: int | None = None,
        *,
        by: By = "degree",
        exclude_neighbors: bool = False,
    ) -> Sample:
        """Draws nodes of `type`, or else of each source's own type.

        exclude_neighbors: Leaves out the source and its out-neighbours. A place is masked if 64
            draws in a row meet only those.
        """
        ids, shape = encode(sources)
        request = _count(count, len(ids)), self._population(by, type, None), exclude_neighbors
        return self._pad(self._native.negatives(ids, *request, _seed(seed)), shape, count)

    def sample_subgraph(
        self,
        nodes: Ids,
        fanout: Sequence[int],
        direction: Direction = "out",
        seed: int | None = None,
        *,
        replace: bool = False,
        by_weight: bool = True,
        types: Types = None,
        layer_sizes: Sequence[int] | None = None,
    ) -> Subgraph:
        """Samples `fanout[h]` neighbours of each node that hop h reaches, or all of them for -1.

        by_weight: Draws by weight, and never takes an edge of weight 0, even for -1.
        layer_sizes: Makes the hops layer-wise. Each keeps only so many draws among the new nodes,
            by the weight of the edges that lead to them. 0 keeps all.
        """
        sizes = [0] * len(fanout) if layer_sizes is None else layer_sizes
        if len(sizes) != len(fanout):
            raise InputError(f"there are {len(sizes)} layer sizes for {len(fanout)} hops")
        drawn = Choice.WITH_REPLACEMENT if replace else Choice.WITHOUT_REPLACEMENT
        choices = [(Choice.ALL, 0) if count == -1 else (drawn, _count(count)) for count in fanout]
        queries = [self._query(*choice, direction, by_weight, types) for choice in choices]
        hops = list(zip(queries, map(_count, sizes)))
        found = self._native.sample_subgraph(encode(nodes)[0], hops, _seed(seed))

        far, counts = found["positions"], np.diff(found["offsets"])
        edge_index = np.stack([far, np.repeat(np.arange(len(counts)), counts)])
        importance = found["importance"] if found["importance"].size else np.ones(len(far), "f4")
        places = found["seeds"].astype(np.int64), found["hop_ends"].tolist(), edge_index
        relations = found["relations"] if found["relations"].size else np.zeros(len(far), "u4")
        weights, kinds = edge_values(found, len(far))
        is_reversed = relations % 2 == 1
        return Subgraph(self, found["keys"], *places, weights, kinds, importance, is_reversed)

    def walk(
        self,
        starts: Ids,
        length: int,
        direction: Direction = "out",
        seed: int | None = None,
        *,
        p: float = 1,
        q: float = 1,
        by_weight: bool = True,
        metapath: Sequence[Types] = (),
    ) -> Walks:
        """Takes a random walk of `length` nodes from each start.

        p, q: node2vec's biases, from 0.01 to 100.
        metapath: The edge types that each step may take, repeated as often as needed.
        """
        ids, shape = encode(starts)
        steps = [self._edge_types(types) for types in metapath]
        way = _choose(direction, _DIRECTIONS, "direction")
        query = _core.WalkQuery(_count(length, len(ids)), way, by_weight, p, q, steps)
        found = self._native.walk(ids, query, _seed(seed))
        mask = (np.arange(length) < found["lengths"][:, None]).reshape(*shape, length)
        return Walks(self, np.where(mask, found["keys"].reshape(mask.shape), _NO_KEY), mask)

    def types(self, nodes: Ids) -> NDArray[np.int32]:
        """Places in `node_types`, or -1 for a node that is not in the graph."""
        ids, shape = encode(nodes)
        return self._native.look_up(ids, types=True)["types"].reshape(shape)

    def degrees(self, nodes: Ids, direction: Direction = "out") -> Floats:
        """The sums of their edges' weights."""
        ids, shape = encode(nodes)
        way = _choose(direction, _DIRECTIONS, "direction")
        return self._native.look_up(ids, degrees=way)["degrees"].reshape(shape)

    def labels(self, nodes: Ids) -> NDArray[Any]:
        """Places in `classes`, or -1. If any node has several, a column of 0 and 1 for each."""
        if not self.classes:
            raise InputError("the graph has no labels")
        ids, shape = encode(nodes)
        found = self._native.look_up(ids, labels=True)["labels"]
        counts, labels = np.diff(found["offsets"]), found["ids"].view(np.int64)
        if not self._is_multi_label:
            return spread(labels, counts > 0, -1).reshape(shape)
        columns = np.zeros((len(ids), len(self.classes)), np.float32)
        columns[np.repeat(np.arange(len(ids)), counts), labels] = 1
        return columns.reshape(*shape, len(self.classes))

    def features(self, nodes: Ids, name: str | None = None) -> Any:
        """A dense feature as an array, a sparse one as `Bags`, a binary one as a list of bytes.

        Without a name, all the dense ones side by side.
        """
        ids, shape = encode(nodes)
        places = self._feature_places("node", name)
        found = self._native.look_up(ids, features=places)["features"]
        return self._shape_features("node", places, found, shape)

    def features_of_edges(self, edges: Any, name: str | None = None) -> Any:
        """The same for rows of source, target and perhaps type, as `sample_edges` gives them."""
        places = self._feature_places("edge", name)
        found = self._find_edges(edges, places)
        return self._shape_features("edge", places, found["features"], found["types"].shape)

    def has_edges(self, edges: Any) -> NDArray[np.bool_]:
        """For rows of source, target and perhaps type."""
        return self._find_edges(edges, [])["types"] >= 0

    def _ids_of(self, keys: Keys) -> NDArray[Any]:
        flat = np.ascontiguousarray(keys).reshape(-1)
        if not self._has_names:
            return as_integers(flat).reshape(keys.shape)
        distinct, places = np.unique(flat, return_inverse=True)
        names = _texts(self._native.look_up(_core.Ids.of_keys(distinct), names=True)["names"])
        ids = decode(_core.Ids.of_keys(distinct, b"".join(name + b"\0" for name in names)))
        return ids.astype(object)[places].reshape(keys.shape)

    def _pad(self, found: dict[str, Any], shape: Shape, count: int) -> Sample:
        mask = (np.arange(count) < np.diff(found["offsets"])[:, None]).reshape(*shape, count)
        weights, types = edge_values(found, len(found["keys"]))
        keys = spread(found["keys"], mask, _NO_KEY)
        return Sample(self, keys, mask, spread(weights, mask, 0), spread(types, mask, -1))

    def _edge_types(self, types: Types) -> list[int]:
        if types is None:
            return []
        listed = [types] if isinstance(types, str | int | np.integer) else list(types)
        if not listed:
            raise InputError("the list of edge types is empty. None stands for all")
        return [_place(type, self.edge_types, "edge") for type in listed]

    def _query(
        self, choice: Choice, count: int, direction: Direction, by_weight: bool, types: Types
    ) -> _core.NeighbourQuery:
        way = _choose(direction, _DIRECTIONS, "direction")
        return _core.NeighbourQuery(choice, count, way, by_weight, self._edge_types(types))

    def _population(self, by: By, type: Type, split: str | None) -> _core.Population:
        parts = 0 if split is None else _choose(split, _core.split_bits(), "split")
        place = _place(type, self.node_types, "node")
        return _core.Population(_choose(by, _MEASURES, "by"), place, parts)

    def _find_edges(self, edges: Any, features: list[int]) -> dict[str, Any]:
        rows = as_array(edges)
        if rows.ndim != 2 or rows.shape[1] not in (2, 3):
            raise InputError(f"the edges have shape {rows.shape}, but must have 2 or 3 columns")
        types = rows[:, 2] if rows.shape[1] == 3 else np.full(len(rows), -1)
        if types.dtype.kind not in "iu":
            types = np.array([_place(type, self.edge_types, "edge") for type in types.tolist()])
        sources, targets = (encode(rows[:, end])[0] for end in (0, 1))
        return self._native.find_edges(sources, targets, types.astype(np.int64), features)

    def _feature_places(self, owner: str, name: str | None) -> list[int]:
        specs = self._features[owner]
        if name is not None:
            return [_choose(name, {spec["name"]: i for i, spec in enumerate(specs)}, "the feature")]
        if dense := [i for i, spec in enumerate(specs) if spec["kind"] == "dense"]:
            return dense
        names = ", ".join(spec["name"] for spec in specs) or "none"
        raise InputError(f"the graph has no dense {owner} feature. Its others are: {names}")

    def _shape_features(
        self, owner: str, places: list[int], found: list[dict[str, Any]], shape: Shape
    ) -> Any:
        specs = [self._features[owner][place] for place in places]
        if specs[0]["kind"] == "binary":
            return _texts(found[0])
        if specs[0]["kind"] == "sparse":
            values = found[0]["values"] if specs[0]["has_values"] else None
            return Bags(
                found[0]["ids"].view(np.uint64), found[0]["offsets"].astype(np.int64), values
            )
        parts = [part["values"].reshape(*shape, spec["width"]) for part, spec in zip(found, specs)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, -1)


_NO_KEY = np.uint64(_core.empty_text_key)


def _texts(found: dict[str, Any]) -> list[bytes]:
    return [found["bytes"][a:b] for a, b in itertools.pairwise(found["offsets"].tolist())]


def _choose(given: str, choices: Mapping[str, _T], what: str) -> _T:
    if given not in choices:
        raise InputError(f"{what} is {given!r}, but must be one of: {', '.join(choices) or 'none'}")
    return choices[given]


def _place(type: Type, names: list[str], owner: str) -> int:
    if isinstance(type, str):
        return _choose(type, {name: i for i, name in enumerate(names)}, f"the {owner} type")
    if type is not None and not 0 <= operator.index(type) < max(len(names), 1):
        raise InputError(f"there is no {owner} type {type}: the graph has {max(len(names), 1)}")
    return -1 if type is None else int(type)


def _count(count: int, times: int = 1) -> int:
    limit = _core.max_graph_result // max(times, 1)
    if not 0 <= operator.index(count) <= limit:
        raise InputError(f"a count is {count:,}, but must be from 0 to {limit:,}")
    return int(count)


def _seed(seed: int | None) -> int:
    return secrets.randbits(64) if seed is None else operator.index(seed) % 2**64
