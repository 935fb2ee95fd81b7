"""Recommenders and graph models, beside the command."""

import pickle
import subprocess

import numpy as np
import pandas as pd
import pytest

import rowmill
from processes import BARE


def printed(*words):
    text = subprocess.check_output([*BARE, *map(str, words)], text=True)
    return [line.split("\t") for line in text.splitlines()]


@pytest.fixture(scope="module")
def log():
    users, times = np.divmod(np.arange(2400), 8)
    return pd.DataFrame({"user_id": users, "item_id": (users * 13 + 7 * times) % 100, "ts": times})


def test_a_recommender(log, tmp_path):
    options = {"user": "user_id", "item": "item_id", "time": "ts", "dim": 16, "epochs": 10}
    users = pd.DataFrame({"user_id": range(301), "is_odd": np.arange(301) % 2 == 1})
    model = rowmill.recommend.train(log[log.ts < 7], users=users, test=log[log.ts == 7], **options)
    assert model.result["test"]["hit_rate"] > 0.95
    assert model.evaluate(log[log.ts == 7]) == model.result["test"] | {"skipped_lines": 0}
    expected = printed("recommend", "predict", model.path, "--top", 3)
    for same in (model, rowmill.load(model.path), pickle.loads(pickle.dumps(model))):
        lists = pd.DataFrame(same.recommend(top=3))
        assert lists[["user", "item"]].astype(str).to_numpy().tolist() == [c[:2] for c in expected]
        np.testing.assert_array_equal(lists["score"], np.float32([c[2] for c in expected]))

    assert model.recommend([17, "23"], top=1)["user"].tolist() == [17, "23"]
    assert model.recommend(histories=[[3, 50], [50, 3]], top=1)["item"].tolist() == [57, 10]
    by_features = model.recommend(features=[{"is_odd": False}])["score"]
    np.testing.assert_array_equal(by_features, model.recommend(300)["score"])
    assert len(model.recommend([])["item"]) == 0
    with pytest.raises(rowmill.InputError, match="of one length"):
        model.recommend([1, 2], histories=[[3]])

    in_tasks = rowmill.recommend.train(log[log.ts < 7], users=users, workers=2, **options)
    assert in_tasks.digest == model.digest
    model.save(tmp_path / "copy")
    assert rowmill.load(tmp_path / "copy").items.tolist() == list(range(100))


def test_ids_may_be_in_a_frame_s_index(log):
    options = {"dim": 8, "epochs": 1, "quiet": True}
    counts = log.groupby(["user_id", "item_id"]).agg(n=("ts", "size"), last=("ts", "max"))
    users = pd.DataFrame({"user_id": range(300), "age": np.arange(300) % 50})
    indexed = rowmill.recommend.train(counts, users=users.set_index("user_id"), **options)
    assert (
        indexed.digest
        == rowmill.recommend.train(counts.reset_index(), users=users, **options).digest
    )
    edges, nodes = log[["user_id", "item_id"]].to_numpy(), users.rename(columns={"user_id": "id"})
    digests = {
        rowmill.graph.train(edges, nodes=each, **options).digest
        for each in (nodes, nodes.set_index("id"))
    }
    assert len(digests) == 1


def test_the_word_none_is_a_feature_and_the_object_is_missing(log):
    users = pd.DataFrame({"user_id": range(301), "plan": ["None", "paid"] * 150 + ["None"]})
    model = rowmill.recommend.train(log, users=users, dim=8, epochs=1, quiet=True)

    def scores(**asked):
        return model.recommend(**asked)["score"].tolist()

    assert scores(features=[{"plan": "None"}]) == scores(users=[300]) != scores(features=[{}])
    for missing in (None, np.nan, pd.NA):
        assert scores(features=[{"plan": missing}]) == scores(features=[{}])


def test_a_recommender_tells_of_ids_that_it_lacks(log):
    model = rowmill.recommend.train(log, dim=8, epochs=1, quiet=True)
    with pytest.warns(rowmill.InputWarning, match="lacks 1 of the 2 users"):
        model.recommend([1, 99999])
    with pytest.warns(rowmill.InputWarning, match="lacks 1 of the items"):
        model.recommend(histories=[[3, "item:3"]])
    with pytest.raises(rowmill.InputError, match="a list of items for each"):
        model.recommend(histories=[3, 50])


def test_a_graph_classifier(tmp_path):
    rng = np.random.default_rng(0)
    ends = rng.integers(100, size=(600, 2)) * 2 + rng.integers(2, size=(600, 1))
    nodes = pd.DataFrame({"id": range(200), "x": np.arange(200) % 2 + rng.normal(size=200)})
    nodes["class"] = np.where(nodes["id"] % 2, "odd", "even")
    model = rowmill.graph.train(ends, nodes=nodes, label="class", out=tmp_path / "model")
    answer = rowmill.load(model.path).predict(ends, nodes)
    right = answer["class"] == nodes["class"].to_numpy()[answer["id"]]
    assert model.evaluate(ends, nodes)["accuracy"] == pytest.approx(right.mean())
    assert right.mean() > 0.85
    assert model.classes == ["even", "odd"]
    np.testing.assert_allclose(answer["probabilities"].sum(1), 1, 1e-6)
    assert model.embeddings(ends, nodes, ids=[5, 3])["id"].tolist() == [5, 3]


def test_links_of_a_graph(log, tmp_path):
    edges, later = (part[["user_id", "item_id"]] for part in (log[log.ts < 7], log[log.ts == 7]))
    model = rowmill.graph.train(edges, test=later, dim=8, epochs=1)
    assert model.evaluate(edges, test=later)["mrr"] == model.result["test"]["mrr"]
    edges.to_csv(tmp_path / "edges.csv", index=False)
    expected = printed("graph", "predict", model.path, "--edges", tmp_path / "edges.csv", "--links")
    links = pd.DataFrame(model.links(edges))
    assert links[["source", "target"]].to_numpy().tolist() == [c[:2] for c in expected]
    own = model.links(edges, ids=["user:4"], top=3)
    pairs = pd.DataFrame({"user_id": 4, "item_id": [int(item[5:]) for item in own["target"]]})
    np.testing.assert_array_equal(model.score(pairs, edges), own["score"])
    with pytest.raises(rowmill.InputError, match="no classes"):
        model.predict(edges)


def test_amounts_of_a_graph():
    ends = [(i, (i + 1) % 300) for i in range(300)]
    nodes = pd.DataFrame({"id": range(300), "x": np.sin(np.arange(300))})
    model = rowmill.graph.train(ends, nodes.assign(age=40 + 10 * nodes.x), label="age")
    answer = model.predict(ends, nodes)
    assert np.abs(answer["value"] - 40 - 10 * np.sin(answer["id"])).mean() < 1.5


@pytest.mark.parametrize("direction", ["out", "in", "both"])
@pytest.mark.parametrize("directed", [False, True])
def test_edge_columns_reach_the_sample(directed, direction):
    sources, targets = np.triu_indices(12, 1)
    edges = pd.DataFrame({"source": sources, "target": targets, "note": "left out"})
    edges = edges.assign(cost=sources + targets / 16, at=1_700_000_001 + 100 * sources + targets)
    graph = rowmill.Graph.load(edges, directed=directed, ignore="note")
    assert graph.edge_features == {"cost": "dense", "at": "sparse"}
    sample = graph.sample_subgraph([3, 7], [3, 2], direction, seed=0)
    low, high = np.sort(sample.nodes[sample.edge_index], axis=0)
    np.testing.assert_array_equal(sample.edge_features()[:, 0], low + high / 16)
    np.testing.assert_array_equal(sample.edge_features("at").ids, 1_700_000_001 + 100 * low + high)
