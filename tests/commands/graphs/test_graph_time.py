"""With --time, a graph model is judged by the future and trained without it."""

import numpy as np
import pytest

from support import refusal, result_of, rowmill, write_columns

NODES, GROUPS = 600, 20


def links(rng, count, group_of):
    """Random edges within groups."""
    members = np.argsort(group_of, kind="stable").reshape(GROUPS, -1)
    sources = rng.integers(NODES, size=count)
    return sources, members[group_of[sources], rng.integers(members.shape[1], size=count)]


def write_edges(path, sources, targets, times):
    return write_columns(path, {"source": sources, "target": targets, "at": times})


def train(edges, out, *flags):
    return result_of("graph", "train", "--edges", edges, "--out", out, "--dim", 16, *flags)


@pytest.mark.parametrize("model", ["line", "graphsage"])
def test_the_latest_edges_judge_and_are_learnt_last(model, tmp_path):
    """The groups are dealt anew for the last tenth, which only a look ahead could foresee."""
    rng, groups = np.random.default_rng(0), np.arange(NODES) % GROUPS
    past = links(rng, 3600, groups)
    futures = {"same": links(rng, 400, groups), "new": links(rng, 400, rng.permutation(groups))}
    runs = {}
    for name, future in futures.items():
        order = rng.permutation(4000)
        edges = write_edges(tmp_path / f"{name}.csv", *np.c_[past, future][:, order], order)
        runs[name] = train(edges, tmp_path / name, "--time", "at", "--model", model)
    assert runs["new"]["valid"]["mrr"] < 0.03 < runs["same"]["valid"]["mrr"]

    # The finished model has seen the future all the same.
    pairs = write_edges(tmp_path / "pairs.csv", *futures["new"], [0] * 400)
    line = ["--edges", edges, "--pairs", pairs]
    assert len(rowmill("graph", "predict", tmp_path / "new", *line).stdout.splitlines()) == 400
    assert runs["new"]["held_out_edges"] == 0
    flags = ["--time", "at", "--model", model, "--workers", 2, "--graph-servers", 2]
    assert train(edges, tmp_path / "shared", *flags)["digest"] == runs["new"]["digest"]


def test_nothing_from_the_first_test_edge_on_is_seen(tmp_path):
    rng = np.random.default_rng(1)
    sources, targets = links(rng, 3000, np.arange(NODES) % GROUPS)
    days = (np.datetime64("2024-01-01") + np.arange(3000) // 100).astype(str)
    whole = write_edges(tmp_path / "whole.csv", sources, targets, days)
    past = write_edges(tmp_path / "past.csv", sources[:2000], targets[:2000], days[:2000])
    test = write_edges(tmp_path / "test.csv", *(c[2000:2100] for c in (sources, targets, days)))
    flags = ["--time", "at", "--epochs", 2, "--test", test]
    expected = train(past, tmp_path / "a", *flags)
    assert train(whole, tmp_path / "b", *flags)["digest"] == expected["digest"]
    scored = result_of("graph", "evaluate", tmp_path / "b", "--edges", whole, "--test", test)
    assert scored["mrr"] == expected["test"]["mrr"]

    earlier = result_of("graph", "info", "--edges", whole, "--time", "at", "--before", "2024-01-21")
    assert earlier["edges"] == result_of("graph", "info", "--edges", past)["edges"]
    timeless = write_columns(tmp_path / "timeless.csv", {"source": sources, "target": targets})
    assert rowmill("graph", "predict", tmp_path / "b", "--edges", timeless).stdout
    line = ["graph", "train", "--edges", whole, "--time", "at", "--out", tmp_path / "c"]
    assert "timeless.csv" in refusal(*line, "--test", timeless)


def test_the_newest_nodes_judge_a_classifier(tmp_path):
    """A sign gives the label, but for the newest tenth of the nodes it gives the opposite."""
    ids, sign = np.arange(1000), np.random.default_rng(2).choice([-1, 1], 1000)
    edges = write_edges(tmp_path / "e.csv", ids[1:], ids[1:] // 2, ids[1:])
    table = {"id": ids, "sign": sign, "label": np.where((sign > 0) == (ids < 900), "a", "b")}
    nodes = ["--nodes", write_columns(tmp_path / "n.csv", table)]
    assert train(edges, tmp_path / "random", *nodes)["valid"]["accuracy"] > 0.7
    timed = train(edges, tmp_path / "timed", *nodes, "--time", "at")["valid"]
    assert timed["examples"] == 100
    assert timed["accuracy"] < 0.5

    def split_by(is_test):
        split = {"id": ids, "split": np.where(is_test, "test", "train")}
        return [*nodes, "--time", "at", "--split", write_columns(tmp_path / "s.csv", split)]

    assert train(edges, tmp_path / "given", *split_by(ids >= 900))["held_out_edges"] == 100
    line = ["graph", "train", "--edges", edges, "--out", tmp_path / "refused"]
    assert "the split is not by time" in refusal(*line, *split_by(ids % 10 == 5))


@pytest.mark.parametrize(
    ("times", "flags", "cause"),
    [
        ([1, 2, "soon"], ["--time", "at"], "e.csv:4: the time 'soon'"),
        ([5, 5, 5], ["--time", "at"], "all the edges are at one time"),
        ([1, 2, 3], ["--time", "when"], "when"),
        ([1, 2, 3], ["--before", 2], "--before needs --time"),
        ([1, 2, 3], ["--time", "at", "--before", "noon"], "--before is 'noon'"),
    ],
)
def test_bad_times(times, flags, cause, tmp_path, out):
    edges = write_edges(tmp_path / "e.csv", [1, 2, 3], [2, 3, 4], times)
    assert cause in refusal("graph", "train", "--edges", edges, "--out", out, *flags)


def timed_graph(folder, weighted):
    """Each node links to the hub of its label, but only after its own time."""
    rng, ids = np.random.default_rng(3), np.arange(2, NODES)
    label, moment = rng.integers(2, size=len(ids)), rng.integers(10, 90, len(ids))
    edges = {
        "source": np.r_[ids, rng.choice(ids, 3000)],
        "target": np.r_[label, rng.choice(ids, 3000)],
        "at": np.r_[moment + 1, rng.integers(100, size=3000)],
    }
    edges |= {"weight": rng.integers(1, 5, len(edges["at"]))} if weighted else {}
    nodes = {"id": np.r_[0, 1, ids], "x": np.r_[-20, 20, rng.normal(size=len(ids)).round(2)]}
    nodes |= {"label": ["", "", *np.array(["a", "b"])[label]], "at": ["", "", *moment]}
    return edges, nodes, write_columns(folder / "edges.csv", edges)


def test_a_node_with_a_time_is_not_judged_by_its_later_edges(tmp_path):
    _, nodes, edges = timed_graph(tmp_path, weighted=False)
    flags = ["--time", "at", "--nodes", write_columns(tmp_path / "n.csv", nodes)]
    timed = train(edges, tmp_path / "timed", *flags)
    assert timed["valid"]["accuracy"] < 0.7
    shared = train(edges, tmp_path / "shared", *flags, "--workers", 2, "--graph-servers", 2)
    assert shared["digest"] == timed["digest"]
    assert train(edges, tmp_path / "all", *flags, "--ignore", "at")["valid"]["accuracy"] > 0.9


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", ["graphsage", "gcn", "layerwise-gcn", "gat", "rgcn"])
def test_a_prediction_is_that_on_the_graph_as_it_was(model, weighted, tmp_path, out):
    _, nodes, edges = timed_graph(tmp_path, weighted)
    timed = write_columns(tmp_path / "timed.csv", nodes)
    flags = ["--model", model, "--epochs", 2]
    train(edges, out, "--time", "at", "--nodes", timed, *flags)

    def embeddings(table, *more):
        line = ["graph", "predict", out, "--edges", edges, "--nodes", table, "--embeddings", *more]
        rows = [row.split() for row in rowmill(*line).stdout.splitlines()]
        return {int(row[0]): np.array(row[1:], float) for row in rows}

    # One time for all stands for none, and keeps repeated edges apart.
    at_the_end = write_columns(tmp_path / "end.csv", nodes | {"at": [100] * NODES})
    own = embeddings(timed)
    for moment in (20, 70):
        then = embeddings(at_the_end, "--before", moment + 1)
        chosen = [node for node, at in zip(nodes["id"], nodes["at"]) if at == moment]
        assert chosen
        for node in chosen:
            np.testing.assert_allclose(own[node], then[node], atol=1e-5)
