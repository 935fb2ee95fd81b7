"""Training on graphs, and what can be done with the model."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import (
    children,
    finish,
    free_port,
    predictions,
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
)

NETWORKS = ["graphsage", "gcn", "layerwise-gcn", "gat", "rgcn"]
TABLES = ["deepwalk", "node2vec", "line", "transe", "distmult"]
SHORT = ["--dim", 8, "--epochs", 2]


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    """600 nodes in four communities, with weak features, labels and a split."""
    folder = tmp_path_factory.mktemp("graph")
    sizes = ["--nodes", 600, "--edges", 4000, "--features", 6, "--classes", 4]
    rowmill("generate", "graph", *sizes, "--out", folder)
    return folder


@pytest.fixture(scope="module")
def purchases(tmp_path_factory):
    """Users keep to one of five shelves, each with its favourites. Users and items share ids."""
    folder = tmp_path_factory.mktemp("purchases")
    rng = np.random.default_rng(0)
    pairs = {
        (user, user % 5 + 5 * int(30 * rng.random() ** 2)) for user in range(300) for _ in range(9)
    }
    lines = [f"{user},{item}\n" for user, item in rng.permutation(sorted(pairs))]
    (folder / "train.csv").write_text("user,item\n" + "".join(lines[300:]))
    (folder / "test.csv").write_text("user,item\n" + "".join(lines[:300]))
    return folder


def train_graph(edges, out, *flags):
    return result_of("graph", "train", "--edges", edges, "--out", out, *flags)


def by_id(text):
    lines = [line.split("\t") for line in text.splitlines()]
    return {cells[0]: cells[1:] for cells in lines}


def predict(model, edges, *flags):
    return by_id(rowmill("graph", "predict", model, "--edges", edges, *flags).stdout)


def exported(model, *flags):
    lines = by_id(rowmill("export", model, "--to", "tsv", "--out", "-", *flags).stdout)
    return {name: np.array(cells, np.float32) for name, cells in lines.items()}


@pytest.mark.parametrize("model", NETWORKS + TABLES)
def test_threads_and_graph_servers_do_not_matter(model, graph, tmp_path):
    walks = ["--walk-length", 5]
    flags = ["--model", model, *SHORT]
    flags += {"gat": ["--use-id"], "deepwalk": walks, "node2vec": walks}.get(model, [])
    flags += ["--batch", 500] if model in TABLES else []
    alone = train_graph(graph, tmp_path / "a", *flags, "--threads", 1)
    threaded = train_graph(graph, tmp_path / "b", *flags, "--threads", 3)
    cluster = ["--workers", 3, "--servers", 2, "--graph-servers", 3]
    shared = train_graph(graph, tmp_path / "c", *flags, *cluster)
    assert alone["digest"] == threaded["digest"] == shared["digest"]
    assert alone["test"] == shared["test"]
    servers = [task for task in shared["tasks"] if task["role"] == "graph-server"]
    assert len(servers) == 3
    assert sum(task["rows"] for task in servers) == 600
    first, second = exported(tmp_path / "a"), exported(tmp_path / "c")
    assert first.keys() == second.keys()
    assert all((first[node] == second[node]).all() for node in first)


@pytest.mark.parametrize("model", ["graphsage", "deepwalk"])
def test_avx2_and_avx512_agree(model, graph, tmp_path):
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no AVX-512")
    flags = ["--model", model, "--dim", 150, "--epochs", 1, "--isa"]
    narrow, wide = (train_graph(graph, tmp_path / isa, *flags, isa) for isa in ("avx2", "avx512"))
    assert narrow["digest"] == wide["digest"]


@pytest.mark.parametrize("precision", ["bf16", "int16"])
def test_narrow_products_are_one_result_and_close_to_fp32(precision, graph, tmp_path):
    flags = ["--dim", 32, "--epochs", 3, "--precision"]
    exact = train_graph(graph, tmp_path / "a", *flags, "fp32")
    alone = train_graph(graph, tmp_path / "b", *flags, precision, "--threads", 1)
    shared = train_graph(graph, tmp_path / "c", *flags, precision, "--workers", 2, "--servers", 1)
    assert alone["digest"] == shared["digest"] != exact["digest"]
    assert alone["loss"] == pytest.approx(exact["loss"], rel=0.02)


@pytest.mark.parametrize(
    "flags",
    [
        *(["--model", model] for model in NETWORKS),
        ["--aggregator", "pool"],
        ["--unsupervised", "--epochs", 10],
        ["--model", "deepwalk", "--epochs", 10],
        ["--model", "line", "--epochs", 20],
    ],
)
def test_neighbours_help(flags, graph, out):
    table = np.loadtxt(graph / "nodes.tsv", skiprows=1, usecols=(1, *range(3, 9)))
    labels, features = table[:, 0], table[:, 1:]
    centres = np.array([features[labels == c].mean(axis=0) for c in range(4)])
    alone = (((features[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1) == labels).mean()
    assert train_graph(graph, out, "--dim", 16, *flags)["test"]["accuracy"] > alone + 0.1


def test_predictions_match_the_score_the_export_and_a_cluster(graph, tmp_path, out):
    result = train_graph(graph, out, *SHORT)
    classes = predict(out, graph)
    nodes = by_id((graph / "nodes.tsv").read_text())
    right = [classes[node] == cells[:1] for node, cells in nodes.items() if cells[1] == "test"]
    assert np.mean(right) == pytest.approx(result["test"]["accuracy"])

    line = ["graph", "predict", out, "--edges", graph, "--embeddings"]
    text = rowmill(*line).stdout
    assert rowmill(*line, "--workers", 2, "--servers", 2, "--graph-servers", 2).stdout == text
    vectors = exported(out)
    assert all((vectors[node] == np.float32(cells)).all() for node, cells in by_id(text).items())
    (tmp_path / "ids").write_text("5\n3\n")
    chosen = result_of("graph", "predict", out, "--edges", graph, "--ids", tmp_path / "ids")
    assert chosen["predictions"] == [{"id": node, "class": classes[node][0]} for node in "53"]
    assert result_of("inspect", out)["digest"] == result["digest"]
    assert "graph model" in refusal("predict", out, "--data", graph / "nodes.tsv")
    assert "'x1'" in refusal("graph", "predict", out, "--edges", graph / "edges.tsv")


def test_embeddings_that_fill_more_files_than_there_are_threads_are_all_saved(tmp_path, out):
    graph, nodes, width = tmp_path / "graph", 9000, 1024
    rowmill("generate", "graph", "--nodes", nodes, "--edges", nodes, "--out", graph)
    train_graph(graph, out, "--dim", width, "--fanout", "2,2", "--epochs", 1, "--threads", 2)
    shards = json.loads((out / "manifest.json").read_text())["embeddings"]["shards"]
    assert len(shards) == 3
    saved = {}
    for tensors in (load_file(out / shard["file"]) for shard in shards):
        keys, vectors = (tensors[f"sparse/embeddings/{part}"] for part in ("keys", "weights"))
        saved.update(zip(keys, vectors, strict=True))
    assert sorted(saved) == list(range(nodes))

    (tmp_path / "ids").write_text("".join(f"{node}\n" for node in range(0, nodes, 90)))
    computed = predict(out, graph, "--embeddings", "--ids", tmp_path / "ids")
    assert len(computed) == 100
    assert all((saved[int(node)] == np.float32(row)).all() for node, row in computed.items())


def test_a_network_classifies_a_graph_that_it_has_never_seen(graph, tmp_path, out):
    train_graph(graph, out, *SHORT, "--fanout", "-1,-1", "--predict-fanout", -1)
    edges = (graph / "edges.tsv").read_text().splitlines()[1:]
    (tmp_path / "edges").write_text("".join("new{}\tnew{}\n".format(*e.split()) for e in edges))
    # Without the label and the split, and with the columns in another order.
    nodes = by_id((graph / "nodes.tsv").read_text()).items()
    lines = [",".join([n if n == "id" else f"new{n}", *cells[:1:-1]]) for n, cells in nodes]
    (tmp_path / "nodes").write_text("\n".join(lines))
    renamed = predict(out, tmp_path / "edges", "--nodes", tmp_path / "nodes")
    assert renamed == {f"new{node}": label for node, label in predict(out, graph).items()}


def test_an_unseen_node_gets_its_neighbours_mean(graph, tmp_path, out):
    train_graph(graph / "edges.tsv", out, *SHORT)
    (tmp_path / "new").write_text("1,new\n2,new\nstranger,new\n")
    vectors = exported(out)
    guess = np.float32(predict(out, tmp_path / "new", "--header", "no")["new"])
    np.testing.assert_allclose(guess, (vectors["1"] + vectors["2"]) / 2, atol=1e-6)


def test_several_labels_for_a_node(graph, tmp_path, out):
    nodes = list(by_id((graph / "nodes.tsv").read_text()).items())[1:]
    lines = [f"{n} <i>{cells[0]}{' low' * (cells[0] < '2')}\n" for n, cells in nodes]
    (tmp_path / "labels").write_text("".join(lines))
    result = train_graph(graph, out, "--label-file", tmp_path / "labels")
    found = predict(out, graph)
    pairs = [
        (set(found[n]), set(line.split()[1:]))
        for (n, cells), line in zip(nodes, lines, strict=True)
        if cells[1] == "test"
    ]
    f1 = 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)
    assert result["test"]["micro_f1"] == pytest.approx(f1)
    assert f1 > 0.7
    page = (out / "report.html").read_text()
    assert page.count("<circle") > 600
    assert "&#60;i&#62;0" in page
    assert "<i>" not in page


@pytest.mark.parametrize("model", ["transe", "distmult"])
def test_filtered_ranks_match_numpy(model, tmp_path, out):
    rng = np.random.default_rng(1)
    triples = sorted(
        {
            (f"e{h}", f"r{r}", f"e{(h * (r + 2) + noise) % 50}")
            for h, r, noise in rng.integers([50, 3, 3], size=(600, 3))
        }
    )
    parts = {"test": triples[::10], "valid": triples[1::10]}
    parts["train"] = [t for i, t in enumerate(triples) if i % 10 > 1]
    for name, part in parts.items():
        (tmp_path / name).write_text("".join("\t".join(t) + "\n" for t in part))
    files = ["--valid", tmp_path / "valid", "--test", tmp_path / "test"]
    result = train_graph(tmp_path / "train", out, "--model", model, "--dim", 16, *files)
    nodes, relations = exported(out), exported(out, "--columns", "relations")

    def score(h, r, t):
        h, r, t = nodes[h], relations[r], nodes[t]
        return (h * r) @ t if model == "distmult" else -np.linalg.norm(h + r - t)

    ranks = []
    for h, r, t in parts["test"]:
        for others in ([(h, r, e) for e in nodes], [(e, r, t) for e in nodes]):
            ranks.append(1 + sum(score(*o) > score(h, r, t) for o in others if o not in triples))
    assert result["test"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-3)
    assert result["test"]["hits_at_10"] == pytest.approx(np.mean(np.array(ranks) <= 10), abs=0.02)


@pytest.mark.parametrize("model", ["deepwalk", "line", "graphsage"])
def test_recall_beats_popularity(model, purchases, out):
    flags = ["--model", model, "--test", purchases / "test.csv", "--dim", 16]
    test = train_graph(purchases / "train.csv", out, *flags)["test"]
    assert test["recall_at_10"] > 1.5 * test["popularity_recall_at_10"] > 0.15


def test_similar_is_an_exact_search_by_cosine(purchases, tmp_path, out):
    train_graph(purchases / "train.csv", out, *SHORT)
    units = {node: vector / np.linalg.norm(vector) for node, vector in exported(out).items()}
    (tmp_path / "ids").write_text("user:7\n7\n299\nnobody\n")
    line = ["similar", out, "--ids", tmp_path / "ids", "--top", 4]
    found = result_of(*line, "--node-type", "item")["similar"]
    for entry, node in zip(found, ["user:7", "item:7", "user:299"], strict=False):
        items = [other for other in units if other.startswith("item:") and other != node]
        best = sorted(items, key=lambda other, node=node: -units[other] @ units[node])[:4]
        assert [match["id"] for match in entry["nearest"]] == best
    assert found[3] == {"id": "nobody", "nearest": []}
    assert "item:7 or user:7" in refusal(*line)


@pytest.mark.parametrize("form", ["tsv", "word2vec", "npy"])
def test_pretrained_vectors_start_a_table_and_can_be_frozen(form, graph, table, tmp_path, out):
    source, path = tmp_path / "source", tmp_path / f"vectors.{form}"
    train_graph(graph / "edges.tsv", source, "--dim", 5, "--epochs", 1)
    rowmill("export", source, "--to", form, "--out", path)
    given = exported(source)

    flags = ["--model", "line", "--epochs", 1, "--pretrained", path, "--overwrite"]
    train_graph(graph / "edges.tsv", out, *flags, "--freeze", "--workers", 2)
    assert all((vector == given[node]).all() for node, vector in exported(out).items())
    train_graph(graph / "edges.tsv", out, *flags, "--lr", 0.001)
    moved = np.abs(exported(out)["1"] - given["1"]).max()
    assert 0 < moved < 0.1

    # Automatic epochs begin again from the same vectors.
    train(table, out, "--overwrite", "--model", "fm", "--pretrained", f"user_id={path}", "--freeze")
    lines = rowmill("export", out, "--to", "tsv", "--columns", "user_id", "--out", "-").stdout
    rows = {cells[1]: np.float32(cells[2:]) for cells in map(str.split, lines.splitlines())}
    assert all((rows[node] == vector).all() for node, vector in given.items())
    assert len(predictions(out, table)) == 1500


@pytest.mark.parametrize("victim", [("ps", 2), ("worker", 1), ("ps", 0)])
def test_a_killed_task_changes_nothing(victim, graph, tmp_path, out):
    flags = [
        "--model",
        "node2vec",
        "--dim",
        4,
        "--walk-length",
        4,
        "--epochs",
        2,
        "--checkpoint-every",
        10,
    ]
    cluster = ["--workers", 2, "--graph-servers", 3, "--json"]
    with start("graph", "train", "--edges", graph, "--out", out, *flags, *cluster) as job:
        wait_until(lambda: saved_step(out) > 0)
        os.kill(children(job)[victim], signal.SIGKILL)
        stdout, stderr = job.communicate(timeout=300)
    assert ("graph-server 1 was killed" in stderr) == (victim == ("ps", 2))
    assert "was killed" in stderr
    assert json.loads(stdout)["digest"] == train_graph(graph, tmp_path / "alone", *flags)["digest"]


def test_listed_servers_can_be_graph_servers(graph, tmp_path, out):
    hosts = [
        "--ps_hosts",
        f"127.0.0.1:{free_port()},127.0.0.1:{free_port()}",
        "--worker_hosts",
        "unused:1",
    ]
    line = [
        "graph",
        "train",
        "--edges",
        graph,
        "--out",
        out,
        *SHORT,
        *hosts,
        "--graph-servers",
        1,
        "--json",
    ]
    roles = [("worker", 0), ("ps", 0), ("ps", 1)]
    tasks = [start(*line, "--job_name", role, "--task_index", index) for role, index in roles]
    result, *_ = map(finish, tasks)
    assert [task["role"] for task in result["tasks"]] == ["worker", "server", "graph-server"]
    assert result["digest"] == train_graph(graph, tmp_path / "alone", *SHORT)["digest"]


def test_a_job_has_a_role_for_graph_servers(graph, tmp_path, out):
    job = ["--on", "local", "--graph-servers", 2, "--logs", tmp_path / "logs"]
    rowmill("graph", "train", "--edges", graph, "--out", out, *SHORT, *job)
    assert (
        result_of("inspect", out)["digest"] == train_graph(graph, tmp_path / "a", *SHORT)["digest"]
    )


def test_a_graph_servers_bad_input_ends_the_job(tmp_path, out):
    (tmp_path / "edges").write_text("1 2\n" * 9 + "3\n")
    assert ":10: found 1 column" in refusal(
        "graph", "train", "--edges", tmp_path / "edges", "--out", out, "--graph-servers", 2
    )


def test_resuming_and_going_on(graph, tmp_path, out):
    whole = train_graph(graph, tmp_path / "whole", "--dim", 8, "--epochs", 3)
    train_graph(graph, out, *SHORT)
    assert "already a model" in refusal("graph", "train", "--edges", graph, "--out", out)
    more = ["--edges", graph, "--split", tmp_path / "train.ids"]
    (tmp_path / "train.ids").write_text("1\n2\n")
    assert "has changed" in refusal("graph", "train", *more, "--out", out, "--resume")
    resumed = train_graph(graph, out, "--resume", "--epochs", 3)
    assert resumed["resumed_from_step"] > 0
    assert resumed["digest"] == whole["digest"]
    assert exported(out)["1"].tolist() == exported(tmp_path / "whole")["1"].tolist()
    later = train_graph(graph, tmp_path / "later", "--init-from", out, "--epochs", 1)
    assert later["step"] == whole["step"] * 4 // 3
    assert later["loss"] < whole["loss"] * 1.1


@pytest.mark.parametrize("model", NETWORKS + TABLES)
def test_a_heavy_hub_trains_and_a_huge_rate_is_refused(model, tmp_path, out):
    (tmp_path / "edges").write_text("".join(f"0 {leaf} 1e6\n" for leaf in range(1, 400)))
    line = [
        "graph",
        "train",
        "--edges",
        tmp_path / "edges",
        "--out",
        out,
        "--model",
        model,
        *SHORT,
        "--overwrite",
    ]
    assert result_of(*line)["loss"] < 10
    wild = rowmill(*line, "--optimizer", "sgd", "--lr", 1e25, status=1)
    assert "diverged" in wild.stderr or "not finite" in wild.stderr


def test_options_that_do_not_fit(graph, out):
    line = ["graph", "train", "--edges", graph, "--out", out]
    assert "--p means nothing to gcn" in refusal(*line, "--model", "gcn", "--p", 2)
    assert "no edge type 'x'" in refusal(*line, "--model", "deepwalk", "--metapath", "x")
    assert "--split" in refusal(*line, "--test", graph / "edges.tsv")
    assert "--pretrained" in refusal(*line, "--freeze")
    assert not out.exists()
