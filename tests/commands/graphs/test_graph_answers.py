"""Probabilities, links, pairs and `graph evaluate`: each figure follows from what is printed."""

from collections import defaultdict

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from http_client import serving
from interactions import by_user, tastes, write_log
from support import refusal, result_of, rowmill, write_columns


def cells(*words, **options):
    return [line.split("\t") for line in rowmill("graph", *words, **options).stdout.splitlines()]


@pytest.mark.parametrize("classes", [2, 4])
def test_a_classifier(classes, tmp_path, out):
    toy = tmp_path / "toy"
    rowmill("generate", "graph", "--nodes", 600, "--edges", 900, "--classes", classes, "--out", toy)
    trained = result_of("graph", "train", "--edges", toy, "--out", out, "--epochs", 1)["test"]
    scored = result_of("graph", "evaluate", out, "--edges", toy)
    assert {key: scored[key] for key in trained} == trained
    assert result_of("graph", "evaluate", out, "--edges", toy, "--workers", 2) == scored

    header, *rows = (line.split("\t") for line in (toy / "nodes.tsv").read_text().splitlines())
    label, split = header.index("label"), header.index("split")
    truth = {row[0]: row[label] for row in rows if row[split] == "test"}
    lines = [c for c in cells("predict", out, "--edges", toy, "--probabilities") if c[0] in truth]
    labels, chances = [truth[c[0]] for c in lines], np.array([c[2:] for c in lines], float)
    answer = result_of("graph", "predict", out, "--edges", toy, "--probabilities")
    assert [c[1] for c in lines] == [answer["classes"][i] for i in chances.argmax(1)]
    assert len(answer["predictions"][0]["probabilities"]) == classes
    aucs = [
        roc_auc_score(np.equal(labels, c), chances[:, i]) for i, c in enumerate(answer["classes"])
    ]
    chances /= chances.sum(1, keepdims=True)
    assert scored["auc"] == pytest.approx(np.mean(aucs), abs=1e-4)
    assert scored["logloss"] == pytest.approx(log_loss(labels, chances), abs=1e-4)
    assert scored["accuracy"] == pytest.approx(accuracy_score(labels, [c[1] for c in lines]))
    with serving(out, "--edges", toy) as client:
        served = client.answer("/v1/predict", {"ids": [lines[0][0], "nobody"]})
        assert served["predictions"] == [[float(x) for x in lines[0][2:]], None]
        assert served["classes"] == answer["classes"]
        assert client.send("/v1/links", {"ids": []})[0] == 400
    assert "give its graph in --edges" in refusal("serve", out)
    assert "no score for a link" in refusal("graph", "predict", out, "--edges", toy, "--links")


def test_amounts(tmp_path, out):
    """A node's price follows from its neighbours' sizes, and there are more than classes can be."""
    rng, count = np.random.default_rng(0), 12_000
    ids, sizes = np.arange(count), rng.normal(size=count).round(3)
    prices = (1000 + 50 * (np.roll(sizes, 1) + np.roll(sizes, -1)) + rng.normal(size=count)).round(
        4
    )
    edges = write_columns(tmp_path / "e.csv", {"source": ids, "target": (ids + 1) % count})
    split = np.array(["test", "val", *["train"] * 8])[ids % 10]
    table = {"id": ids, "size": sizes, "price": prices, "split": split}
    graph = ["--edges", edges, "--nodes", write_columns(tmp_path / "n.csv", table)]
    line = ["graph", "train", *graph, "--label", "price", "--epochs", 3]
    trained = result_of(*line, "--out", out)
    shared = result_of(*line, "--out", tmp_path / "shared", "--workers", 2, "--graph-servers", 2)
    assert shared["digest"] == trained["digest"]
    values = {int(node): float(value) for node, value in cells("predict", out, *graph)}
    errors = np.array([values[node] - prices[node] for node in ids[::10]])
    expected = {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.mean(np.abs(errors))}
    expected["r2"] = 1 - np.mean(errors**2) / prices[::10].var()
    for scored in (trained["test"], result_of("graph", "evaluate", out, *graph)):
        assert {key: scored[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert expected["r2"] > 0.95
    with serving(out, *graph) as client:
        assert client.answer("/v1/predict", {"ids": [7]})["predictions"] == [values[7]]

    write_columns(tmp_path / "n.csv", table | {"price": [*prices[:5], "unknown", *prices[6:]]})
    assert "n.csv:7: the label 'unknown'" in refusal(*line, "--out", tmp_path / "other")


@pytest.mark.parametrize("model", ["deepwalk", "line"])
def test_links_between_users_and_items(model, tmp_path, out):
    events = tastes(users=90)
    learnt, later = [event for i, event in enumerate(events) if i % 5], events[::5]
    edges, test = write_log(tmp_path / "e.csv", learnt), write_log(tmp_path / "t.csv", later)
    flags = ["--edges", edges, "--test", test]
    trained = result_of("graph", "train", *flags, "--out", out, "--model", model, "--epochs", 5)
    scored = result_of("graph", "evaluate", out, *flags)
    assert {key: scored[key] for key in trained["test"]} == trained["test"]

    lines = cells("predict", out, "--edges", edges, "--links", "--top", 1000)
    assert (
        cells("predict", out, "--edges", edges, "--links", "--top", 1000, "--workers", 2) == lines
    )
    ranked, had, wanted = defaultdict(dict), by_user(learnt), by_user(later)
    for source, target, score in lines:
        assert source[:4] != target[:4]
        ranked[source.removeprefix("user:")][target.removeprefix("item:")] = score
    assert not any(had[user] & ranked[user].keys() for user in had)
    recalls = [len(items & set(list(ranked[u])[:10])) / len(items) for u, items in wanted.items()]
    assert scored["recall_at_10"] == pytest.approx(np.mean(recalls))
    reciprocals = [
        1 / (1 + [x for x in ranked[u] if x == i or x not in wanted[u]].index(i))
        for u, i in later
        if i in ranked[u]
    ]
    assert scored["mrr"] == pytest.approx(sum(reciprocals) / len(later))
    assert scored["hits_at_10"] == pytest.approx(sum(r >= 0.1 for r in reciprocals) / len(later))

    pairs = cells("predict", out, "--edges", edges, "--pairs", test)
    assert [(c[0][5:], c[1][5:]) for c in pairs] == later
    assert all(ranked[u[5:]].get(i[5:], score) == score for u, i, score in pairs)
    with serving(out, "--edges", edges) as client:
        answer = client.answer("/v1/links", {"ids": ["user:u4", "nobody"], "top": 3})
        assert answer["nodes"] == [[f"item:{item}" for item in ranked["u4"]][:3], []]
        assert answer["scores"][0] == [float(score) for score in ranked["u4"].values()][:3]
        name, *vector = cells("predict", out, "--edges", edges)[0]
        served = client.answer("/v1/embeddings", {"ids": [name]})["embeddings"]
        assert served == [[float(x) for x in vector]]
    items = rowmill("export", out, "--to", "word2vec", "--columns", "item", "--out", "-").stdout
    count, *names = (line.split()[0] for line in items.splitlines())
    assert (int(count), set(names)) == (len(names), {item for _, item in learnt})


@pytest.mark.parametrize("model", ["transe", "distmult"])
def test_triples_are_scored_by_the_models_formula(model, tmp_path, out):
    triples = [(f"n{i}", f"r{step}", f"n{(i + step) % 30}") for i in range(30) for step in (1, 4)]
    edges = write_log(tmp_path / "e.csv", triples, ["head", "relation", "tail"])
    rowmill("graph", "train", "--edges", edges, "--out", out, "--model", model, "--epochs", 3)
    vectors = {}
    for table in ("nodes", "relations"):
        text = rowmill("export", out, "--to", "tsv", "--columns", table, "--out", "-").stdout
        vectors |= {c[0]: np.array(c[1:], float) for c in map(str.split, text.splitlines())}
    pairs = cells("predict", out, "--edges", edges, "--pairs", edges)
    links = cells("predict", out, "--edges", edges, "--links", "--top", 3)
    assert [(h, r, t) for h, t, _, r in pairs] == triples
    assert len(links) == 90
    assert not {(h, r, t) for h, t, _, r in links} & set(triples)
    for head, tail, score, relation in pairs + links:
        h, r, t = (vectors[name] for name in (head, relation, tail))
        expected = -np.linalg.norm(h + r - t) if model == "transe" else h * r @ t
        assert float(score) == pytest.approx(expected, abs=1e-3)


def test_refusals(tmp_path, out):
    edges = write_columns(tmp_path / "e.csv", {"source": "abc", "target": "bca"})
    rowmill("graph", "train", "--edges", edges, "--out", out, "--epochs", 1)
    other = write_columns(tmp_path / "o.csv", {"source": "xy", "target": "yz"})
    for flags, message in [
        (["--probabilities"], "needs a classifier"),
        (["--top", 3], "--top is for --links"),
        (["--links", "--embeddings"], "only one of"),
        (["--pairs", other], "none has both its ends"),
        (["--pairs", other, "--out", other], "o.csv"),
    ]:
        assert message in refusal("graph", "predict", out, "--edges", edges, *flags)
    assert "--test is required" in refusal("graph", "evaluate", out, "--edges", edges)
