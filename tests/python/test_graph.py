"""Graphs against the edge list that they were made from."""

import itertools
import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rowmill
from processes import finish
from rowmill import Graph

NAMES = {
    "integers": lambda i: i,
    "large": lambda i: 2**64 - 1 - i,
    "mixed": lambda i: [i, -i, f"nœud {i}"][i % 3],
}
SINK, NODES = 19, 20


def write_graph(folder, name=NAMES["integers"]):
    """Returns the arguments of `load`, and each edge's weight by source, target and type."""
    rng = np.random.default_rng(0)
    pairs = [
        (a, b) for a in range(SINK) for b in rng.choice(NODES, 4, replace=False).tolist() if a != b
    ]
    edges = {(name(a), name(b), (a + b) % 2): 1 + (a * b) % 5 for a, b in pairs}
    lines = [f"{a},{b},{'xy'[type]},{weight}" for (a, b, type), weight in edges.items()]
    (folder / "edges.csv").write_text("\n".join(["source,target,type,weight", *lines]))
    lines = [f"{name(i)},c{i % 3},{i}.5,{['train', 'test'][i % 2]}" for i in range(NODES)]
    (folder / "nodes.csv").write_text("\n".join(["id,label,size,split", *lines]))
    return (folder / "edges.csv", folder / "nodes.csv"), edges


def entries(node, sample, row):
    columns = sample.nodes[row].tolist(), sample.types[row].tolist(), sample.weights[row].tolist()
    return [((node, b, type), weight) for b, type, weight in zip(*columns) if weight]


def assert_proportional(drawn, weights):
    """A chi-square test, at about one chance in a million."""
    counts, total = Counter(drawn), sum(weights.values())
    assert counts.keys() <= weights.keys()
    expected = {thing: len(drawn) * weight / total for thing, weight in weights.items()}
    statistic = sum((counts[thing] - mean) ** 2 / mean for thing, mean in expected.items())
    assert statistic < len(weights) + 7 * len(weights) ** 0.5 + 15


@pytest.mark.parametrize("ids", NAMES)
def test_every_operation_agrees_with_the_edge_list(ids, anywhere, tmp_path):
    name = NAMES[ids]
    files, edges = write_graph(tmp_path, name)
    graph = Graph.load(*files, directed=True)
    everyone = [name(i) for i in range(NODES)]
    out_of = {node: {e: w for e, w in edges.items() if e[0] == node} for node in everyone}
    assert (graph.num_nodes, graph.num_edges, graph.edge_types) == (NODES, len(edges), ["x", "y"])
    assert set(graph.nodes().tolist()) == set(everyone)
    assert set(graph.nodes(split="test").tolist()) == set(everyone[1::2])
    assert graph.labels([*everyone, "stranger"]).tolist() == [i % 3 for i in range(NODES)] + [-1]
    assert graph.features(everyone).tolist() == [[i + 0.5] for i in range(NODES)]
    assert graph.types([name(1), "stranger"]).tolist() == [0, -1]
    assert graph.degrees(everyone).tolist() == [sum(out_of[node].values()) for node in everyone]

    full, top = graph.neighbors(everyone), graph.top_neighbors(everyone, 2)
    distinct = graph.sample_neighbors(everyone, 6, replace=False)
    for i, node in enumerate(everyone):
        assert dict(entries(node, full, slice(*full.offsets[i : i + 2]))) == out_of[node]
        assert Counter(entries(node, distinct, i)) == Counter(out_of[node].items())
        assert [w for _, w in entries(node, top, i)] == sorted(out_of[node].values())[::-1][:2]
    incoming = graph.neighbors([name(SINK)], "in", types="y").nodes.tolist()
    assert set(incoming) == {a for a, b, type in edges if (b, type) == (name(SINK), 1)}

    sample = graph.sample_neighbors(
        [name(1), name(SINK), "stranger"], 3000, direction="out", seed=1
    )
    assert sample.mask.sum(1).tolist() == [3000, 0, 0]
    assert_proportional([edge for edge, _ in entries(name(1), sample, 0)], out_of[name(1)])
    drawn = graph.sample_edges(5000, seed=2)
    assert_proportional(list(map(tuple, drawn.tolist())), edges)
    assert graph.has_edges(drawn).all()
    assert not graph.has_edges([[name(SINK), name(0)]]).any()
    assert_proportional(graph.sample_nodes(2000, seed=3).tolist(), dict.fromkeys(everyone, 1))

    linked = {edge[:2] for edge in edges}
    negatives = graph.sample_negatives(everyone, 30, seed=4, exclude_neighbors=True).nodes.tolist()
    assert not linked & {(a, b) for a, row in zip(everyone, negatives) for b in row}
    walks = graph.walk(everyone * 5, 8, seed=5, p=0.5, q=2, metapath=["x", ["x", "y"]])
    paths = [row[:length] for row, length in zip(walks.nodes.tolist(), walks.mask.sum(1))]
    assert paths[SINK] == [name(SINK)]
    assert all((*path[i : i + 2], 0) in edges for path in paths for i in range(0, len(path) - 1, 2))
    near = [
        (p[i], p[j])
        for p in paths
        for i in range(len(p))
        for j in range(len(p))
        if 0 < abs(i - j) <= 2
    ]
    assert Counter(map(tuple, walks.pairs(2).tolist())) == Counter(near)


def test_a_subgraph_becomes_pytorch_geometrics_data(anywhere, tmp_path):
    files, edges = write_graph(tmp_path)
    graph = Graph.load(*files, directed=True)
    subgraph = graph.sample_subgraph([3, 5, 3], [2, -1], "in", seed=1)
    assert subgraph.nodes[subgraph.seeds].tolist() == [3, 5, 3]
    data = subgraph.to_pyg()
    assert data.validate()
    assert (data.batch_size, sum(data.num_sampled_nodes)) == (2, len(set(data.n_id.tolist())))
    assert torch.equal(data.x[:, 0], data.n_id + 0.5)
    assert torch.equal(data.y, data.n_id % 3)
    found = list(zip(*data.n_id[data.edge_index].tolist(), data.edge_type.tolist()))
    assert data.edge_weight.tolist() == [edges[edge] for edge in found]
    first, _ = data.num_sampled_edges
    assert {target for _, target, _ in found[:first]} == {3, 5}
    reached = subgraph.nodes[2 : subgraph.hop_ends[1]]
    assert set(found[first:]) == {edge for edge in edges if edge[1] in reached}


def test_keys_reach_the_rows_of_their_nodes():
    graph = Graph.load([("a", "b"), ("b", -3), (-3, 2**64 - 1)])
    subgraph, layer = graph.sample_subgraph(["a"], [2, 2, 2]), rowmill.torch.Embedding(None, 2)
    assert subgraph.nodes.tolist() == ["a", "b", -3, 2**64 - 1]
    assert torch.equal(layer(subgraph.to_pyg().n_id), layer(subgraph.nodes))


def test_layer_wise_sums_are_unbiased(tmp_path):
    graph = Graph.load(*write_graph(tmp_path)[0])
    samples = [graph.sample_subgraph([0, 1], [-1], seed=s, layer_sizes=[3]) for s in range(2000)]
    assert max(len(sample.nodes) for sample in samples) == 5
    mean = np.mean([sample.weights @ sample.importance for sample in samples])
    assert_allclose(mean, graph.degrees([0, 1]).sum(), rtol=0.03)


@pytest.mark.parametrize("layer_sizes", [None, [3]])
def test_a_hop_by_weight_takes_no_edge_of_weight_0(layer_sizes):
    graph = Graph.load([(1, 2, 0), (1, 3, 0), (1, 4, 1)], directed=True)
    assert graph.sample_subgraph([1], [-1], layer_sizes=layer_sizes).nodes.tolist() == [1, 4]


def test_sparse_binary_and_edge_features_and_several_labels(anywhere, tmp_path):
    def feature(name, kind, value):
        return {"name": name, "type": kind, "value": value}

    words = [feature("words", "sparse", [7, 9]), feature("note", "binary", "hello")]
    nodes = [{"id": 1, "type": "a", "weight": 3, "features": words}]
    nodes += [{"id": i, "type": "b", "weight": i, "features": []} for i in (2, 3)]
    edge = {
        "src": 1,
        "dst": 2,
        "type": "e",
        "weight": 1,
        "features": [feature("v", "dense", [4, 5])],
    }
    (tmp_path / "graph.json").write_text(json.dumps({"nodes": nodes, "edges": [edge]}))
    (tmp_path / "labels.txt").write_text("1 p q\n2 q\n")
    graph = Graph.load(tmp_path / "graph.json", label_file=tmp_path / "labels.txt")
    assert graph.node_features == {"note": "binary", "words": "sparse"}
    assert graph.features([2, 1], "note") == [b"", b"hello"]
    bag = rowmill.torch.EmbeddingBag(None, 2, mode="sum", include_last_offset=True)
    assert_allclose(
        bag(*graph.features([2, 1], "words")).detach(), [[0, 0], bag.table.pull([7, 9]).sum(0)]
    )
    data = graph.sample_subgraph([2, 1], []).to_pyg()
    assert torch.equal(bag(*data.bags["words"]), bag(*graph.features([2, 1], "words")))
    assert graph.features_of_edges([[1, 2, "e"], [1, 3, "e"]]).tolist() == [[4, 5], [0, 0]]
    assert graph.labels([1, 2, 3]).tolist() == [[1, 1], [0, 1], [0, 0]]
    assert_proportional(graph.sample_nodes(1000, "b", seed=1).tolist(), {2: 2, 3: 3})
    assert set(graph.sample_negatives([1], 20, "b", by="uniform", seed=1).nodes[0]) == {2, 3}


def test_samples_are_the_same_from_any_source_and_after_a_restart(serve, tmp_path):
    def samples(graph):
        return graph.walk(np.arange(NODES), 5, seed=1).nodes, graph.sample_edges(50, seed=2).T

    rows = [(a, b, w) for (a, b, _), w in write_graph(tmp_path)[1].items()]
    frame = pl.DataFrame(rows, ["source", "target", "weight"], orient="row")
    frame.write_parquet(tmp_path / "edges.parquet")
    expected = samples(Graph.load(rows))
    graphs = [Graph.load(source) for source in (np.array(rows), frame, tmp_path / "edges.parquet")]
    results = list(map(samples, graphs))
    for opens in (False, True):
        addresses, servers = serve(3)
        with rowmill.init(servers=addresses):
            graph = Graph.open("g") if opens else Graph.load(tmp_path / "edges.parquet", name="g")
            assert graph.distributed
            results.append(samples(graph))
            with pytest.raises(rowmill.InputError, match="there is no graph 'h'"):
                Graph.open("h")
        for server in servers:
            server.terminate()
            finish(server)
    for result in results:
        for ours, theirs in zip(result, expected):
            assert_array_equal(ours, theirs)


def test_impossible_requests_are_refused(anywhere, tmp_path):
    graph = Graph.load(*write_graph(tmp_path)[0])
    for call, cause in [
        (lambda: graph.sample_neighbors([1], 2, "up"), "direction is 'up'"),
        (lambda: graph.sample_neighbors([1], -2), "a count is -2"),
        (lambda: graph.sample_neighbors([1, 2], 2**30), "a count is 1,073,741,824"),
        (lambda: graph.neighbors([1], types="z"), "must be one of: x, y"),
        (lambda: graph.sample_edges(1, 2), "no edge type 2"),
        (lambda: graph.sample_nodes(1, split="val"), "no nodes to sample"),
        (lambda: graph.walk([1], 3, p=0), "p"),
        (lambda: graph.features([1], "colour"), "the feature is 'colour'"),
        (lambda: Graph.load(tmp_path / "absent"), "absent: no such file"),
        (lambda: Graph.load(tmp_path / "edges.csv", weight="colour"), "colour"),
        (lambda: Graph.load([(1, 2)], distributed=True), "servers read a graph from files"),
    ]:
        with pytest.raises(rowmill.InputError, match=cause):
            call()
    with pytest.raises(TypeError, match="ids must be integers"):
        Graph.load(np.array([[1.0, 2.0]]))
    assert graph.sample_neighbors([], 3).nodes.shape == (0, 3)


def test_ids_that_a_float_would_merge_stay_apart_in_walks(anywhere, tmp_path):
    path = [2**53, 2**53 + 1, 2**64 - 1, 2**64 - 2]
    lines = [f"{a},{b}\n" for a, b in itertools.pairwise(path)]
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(lines))
    graph = Graph.load(tmp_path / "edges.csv", directed=True)
    assert graph.walk(path[:1], 4, seed=0).nodes.tolist() == [path]
