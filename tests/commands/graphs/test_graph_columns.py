"""Which columns make an edge, what its ends are, and whether the labels belong to the graph."""

import gzip

import numpy as np
import pandas as pd
import pytest

from logs import save
from support import refusal, result_of, rowmill

RNG = np.random.default_rng(0)
HEADS, TAILS = RNG.integers(200, size=(2, 1000))
RELATIONS = RNG.integers(4, size=1000)
EDGES = pd.DataFrame({"source": HEADS, "target": TAILS})
NODES = pd.DataFrame({"id": range(200), "label": [f"c{i % 3}" for i in range(200)]})
QUICK = ["--dim", 4, "--epochs", 1, "--overwrite"]


def info(*flags):
    return result_of("graph", "info", "--edges", *flags)


def digest(out, *flags):
    return result_of("graph", "train", "--out", out, *QUICK, "--edges", *flags)["digest"]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


@pytest.mark.parametrize(
    ("heading", "form"),
    [("S\tP\tO\n", "{0}\t{1}\t{2}\n"), ("", "{0}\t{1}\t{2}\n"), ("1000\n", "{0} {2} {1}\n")],
)
def test_triples_of_numbers(heading, form, tmp_path, out):
    named = pd.DataFrame({"head": HEADS, "relation": RELATIONS, "tail": TAILS})
    plain = save(named, tmp_path / "plain.csv")
    data = write(
        tmp_path / "data.txt", heading + "".join(form.format(*row) for row in named.values)
    )
    assert info(data) == info(plain)
    assert digest(out, data, "--model", "transe") == digest(out, plain, "--model", "transe")


def test_a_row_number_is_no_end_of_an_edge(tmp_path):
    frame = EDGES.set_axis(["follower", "followee"], axis=1)
    numbered = save(frame, tmp_path / "numbered.csv", index=True, index_label="id")
    assert info(numbered) == info(save(EDGES, tmp_path / "plain.csv"))


def test_a_row_of_totals_is_no_edge(tmp_path):
    assert (
        info(write(tmp_path / "data.csv", "user_id,item_id\n1,1\n1,2\n2,2\nTotal,5\n"))["nodes"]
        == 4
    )


def test_an_adjacency_list_gives_an_edge_for_each_neighbour(tmp_path, out):
    lists = write(tmp_path / "friends.adjlist", "1 2 3 4 5\n2 1 3\n3 1 2\n4 1 5\n5 1 4\n")
    pairs = write(tmp_path / "pairs.txt", "1 2\n1 3\n1 4\n1 5\n2 3\n4 5\n")
    assert digest(out, lists) == digest(out, pairs)


def test_an_oblong_matrix_has_two_types(tmp_path):
    text = "%%MatrixMarket matrix coordinate real general\n3 4 4\n1 2 1.5\n2 1 1\n3 3 2\n1 4 1\n"
    assert info(write(tmp_path / "wide.mtx", text))["node_types"] == {"column": 4, "row": 3}


def test_ratings_without_a_header_are_asked_about(tmp_path):
    data = save(EDGES.assign(stars=RELATIONS + 2), tmp_path / "ratings.csv", header=False)
    assert "--source 1:user --target 2:item" in refusal("graph", "info", "--edges", data)
    assert set(info(data, "--source", "1:user", "--target", "2:item")["node_types"]) == {
        "item",
        "user",
    }
    assert info(data, "--source", 1, "--target", 2)["nodes"] == 200


def test_files_with_different_columns_are_relations_of_one_graph(tmp_path):
    write(tmp_path / "shop/buys.csv", "user_id,item_id\n1,1\n1,2\n2,2\n")
    write(tmp_path / "shop/friends.csv", "user_id,friend_id\n1,2\n2,3\n")
    write(tmp_path / "shop/makes.csv", "item_id,brand_id\n1,1\n2,1\n")
    found = info(*(tmp_path / "shop").iterdir())
    assert found["node_types"] == {"brand": 1, "item": 2, "user": 3}
    assert found["edge_types"] == {"item-brand": 2, "user-friend": 2, "user-item": 3}


@pytest.mark.parametrize("name", ["nodes.csv", "nodes.parquet"])
def test_a_vector_in_one_cell_is_as_its_columns(name, tmp_path, out):
    vectors = np.random.default_rng(1).normal(size=(200, 4)).round(3)
    edges = save(EDGES, tmp_path / "edges.csv")
    spread = save(NODES.join(pd.DataFrame(vectors).add_prefix("x")), tmp_path / "spread.csv")
    cells = save(NODES.assign(vector=vectors.tolist()), tmp_path / name)
    assert digest(out, edges, "--nodes", cells) == digest(out, edges, "--nodes", spread)


def test_a_number_may_stand_for_a_missing_one_in_parquet(tmp_path, out):
    def digest_of(ending, absent, *flags):
        edges = EDGES.assign(weight=np.where(RELATIONS == 0, absent, RELATIONS))
        nodes = NODES.assign(age=np.where(NODES["id"] % 5 == 0, absent, NODES["id"]))
        edge_file = save(edges, tmp_path / f"edges.{ending}")
        return digest(out, edge_file, "--nodes", save(nodes, tmp_path / f"nodes.{ending}"), *flags)

    expected = digest_of("csv", np.nan)
    assert digest_of("csv", -999, "--missing=-999") == expected
    assert digest_of("parquet", -999, "--missing=-999") == expected


def test_a_feature_that_starts_late_is_numbers(tmp_path):
    income = np.where(np.arange(3000) < 2500, np.nan, np.linspace(1.5, 900.25, 3000))
    nodes = save(pd.DataFrame({"id": range(3000), "income": income}), tmp_path / "nodes.csv")
    features = info(save(EDGES, tmp_path / "edges.csv"), "--nodes", nodes)["node_features"]
    assert [feature["kind"] for feature in features] == ["dense"]


def test_ogb_relations_and_weights_are_kept(tmp_path):
    files = {"edge": "0,1\n1,2\n2,0\n", "edge_reltype": "0\n1\n1\n", "edge_weight": "1\n2\n4\n"}
    for name, text in (files | {"num-node-list": "3\n"}).items():
        write(tmp_path / f"ogb/raw/{name}.csv.gz", text)
    found = info(tmp_path / "ogb")
    assert (found["weighted"], found["edge_types"]) == (True, {"0": 1, "1": 2})


@pytest.mark.parametrize(("flag", "form"), [("--nodes", "{:04}"), ("--label-file", "n{}")])
def test_labels_of_other_nodes_are_refused(flag, form, tmp_path, out):
    nodes = save(NODES.assign(id=NODES.id.map(form.format)), tmp_path / "labels.csv")
    edges = save(EDGES, tmp_path / "edges.csv")
    message = refusal("graph", "train", "--edges", edges, flag, nodes, "--out", out)
    assert "no labelled node has an edge" in message


def test_a_node_in_two_splits_is_refused(tmp_path):
    split = write(tmp_path / "split.csv", "id,split\n1,test\n2,train\n1,train\n")
    edges, labels = save(EDGES, tmp_path / "edges.csv"), save(NODES, tmp_path / "labels.csv")
    message = refusal("graph", "info", "--edges", edges, "--label-file", labels, "--split", split)
    assert message.startswith(f"{split}:4: ")


def test_a_feature_that_gives_the_label_away_is_named(tmp_path, out):
    nodes = save(NODES.assign(title="name of " + NODES.label), tmp_path / "nodes.csv")
    line = ["graph", "train", "--edges", save(EDGES, tmp_path / "edges.csv"), "--nodes", nodes]
    assert "column 'title' gives the label away" in rowmill(*line, "--out", out, *QUICK).stderr
