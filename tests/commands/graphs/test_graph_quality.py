"""Default options on public graphs. The slow ones run only if ROWMILL_SLOW_TESTS is set."""

import os

import numpy as np
import pytest

from support import ROOT, result_of

slow = pytest.mark.skipif(not os.environ.get("ROWMILL_SLOW_TESTS"), reason="takes a minute or more")


@pytest.fixture(scope="module")
def graphs():
    folder = ROOT.parent / "shared/data/graphs"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


def score(out, *flags):
    return result_of("graph", "train", "--out", out, "--overwrite", "--edges", *flags)["test"]


def write_split(path, nodes, part_of):
    path.write_text("".join(f"{node}\t{part_of(node)}\n" for node in range(nodes)))
    return path


@pytest.mark.parametrize(
    ("model", "least"),
    [("gcn", 0.805), ("graphsage", 0.795), ("gat", 0.795), ("layerwise-gcn", 0.78)],
)
def test_cora(model, least, graphs, out):
    runs = [score(out, graphs / "cora", "--model", model, "--seed", seed) for seed in range(3)]
    assert np.mean([run["accuracy"] for run in runs]) >= least


def test_cora_without_labels(graphs, out):
    """The same classifier reaches 0.58 on the raw features."""
    assert score(out, graphs / "cora", "--unsupervised")["accuracy"] >= 0.69


def test_facebook_pages(graphs, tmp_path, out):
    split = write_split(
        tmp_path / "split", 22470, lambda n: (["train"] * 6 + ["val"] * 2 + ["test"] * 2)[n % 10]
    )
    folder = graphs / "facebook-pages"
    nodes = [
        "--nodes",
        folder / "facebook.json",
        folder / "facebook_target.csv",
        "--label",
        "page_type",
    ]
    assert score(out, folder / "facebook_edges.csv", *nodes, "--split", split)["accuracy"] >= 0.935


def test_aifb(graphs, out):
    sets = graphs / "aifb/*Set.tsv"
    test = score(out, graphs / "aifb/aifb_stripped.nt.gz", "--label-file", sets, "--split", sets)
    assert round(test["accuracy"] * test["examples"]) >= 32


@pytest.mark.parametrize(
    ("name", "nodes", "edges"),
    [
        ("cora-graphsage", 2708, 5278),
        ("euler1", 6, 12),
        ("euler2", 6, 12),
        ("pubmed", 19717, 44327),
        ("ppi-homo-sapiens/PPI.ungraph", 3890, 38739),
        ("wn18rr/train.txt.gz", 40559, 86835),
    ],
)
def test_published_counts(name, nodes, edges, graphs):
    found = result_of("graph", "info", "--edges", graphs / name)
    assert (found["nodes"], found["edges"]) == (nodes, edges)


@slow
@pytest.mark.parametrize(
    ("model", "least"), [("deepwalk", 0.39), ("node2vec", 0.39), ("line", 0.33)]
)
def test_blogcatalog(model, least, graphs, tmp_path, out):
    split = write_split(tmp_path / "split", 10312, lambda node: ["train", "test"][node % 2])
    assert (
        score(out, graphs / "blogcatalog", "--model", model, "--split", split)["micro_f1"] >= least
    )


@slow
@pytest.mark.parametrize("model", ["distmult", "transe"])
def test_fb15k_237(model, graphs, out):
    folder = graphs / "fb15k-237"
    assert (
        score(out, folder / "train.txt.gz", "--model", model, "--test", folder / "test.txt.gz")[
            "mrr"
        ]
        >= 0.24
    )
