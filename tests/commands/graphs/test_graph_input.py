"""Each way of writing a graph gives the graph that was meant."""

import gzip
import json

import numpy as np
import pytest

from support import refusal, result_of, rowmill

QUICK = ["--dim", 4, "--epochs", 1, "--overwrite"]
RNG = np.random.default_rng(0)
EDGES = sorted({tuple(sorted(pair)) for pair in RNG.integers(30, size=(80, 2)).tolist()})
WEIGHTS = (RNG.integers(1, 40, len(EDGES)) / 4).tolist()
NUMBERS = (RNG.integers(-99, 99, (30, 3)) / 8).tolist()
LABELS = [node % 3 for node in range(30)]
PARTS = ["train", "train", "train", "val", "test"] * 6


def write(folder, name, contents):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    data = contents if isinstance(contents, bytes) else contents.encode()
    path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


def rows(items, separator="\t", end="\n"):
    return "".join(separator.join(map(str, item)) + end for item in items)


def info(*flags):
    return result_of("graph", "info", "--edges", *flags)


def digest(out, *flags, **options):
    return result_of("graph", "train", "--out", out, *QUICK, "--edges", *flags, **options)["digest"]


WEIGHTED = [(*edge, weight) for edge, weight in zip(EDGES, WEIGHTS, strict=True)]
EDGE_FORMS = {
    "snap": "# Nodes: 30\n# FromNodeId\tToNodeId\tweight\n" + rows(WEIGHTED),
    "konect": "% sym weighted\n" + rows(WEIGHTED, "  ", " \n"),
    "matrix market": "%%MatrixMarket matrix coordinate real\n30 30 75\n" + rows(WEIGHTED, " "),
    "windows": ("\ufeffSource,Target,Weight\r\n" + rows(WEIGHTED, ",", "\r\n")).encode("utf-16-le"),
    "european": "My graph;;\nfrom;to;weight\n" + rows(WEIGHTED, ";").replace(".", ","),
    "pandas": ",weight,dst,src\n" + rows([(i, *e[::-1]) for i, e in enumerate(WEIGHTED)], ","),
    "quoted": rows([(f'"{a}.0"', f' "{b}"', w) for a, b, w in WEIGHTED], ",", ",\n\n"),
    "both ways, shuffled": rows(WEIGHTED[::-1] + [(b, a, w) for a, b, w in WEIGHTED if a != b]),
    "node-link": json.dumps(
        {
            "directed": False,
            "nodes": [{"id": node} for node in np.unique(EDGES).tolist()[::-1]],
            "links": [{"source": a, "target": b, "weight": w} for a, b, w in WEIGHTED],
        }
    ),
}


@pytest.mark.parametrize("form", EDGE_FORMS)
def test_edge_lists(form, tmp_path, out):
    expected = digest(out, write(tmp_path, "clean", rows(WEIGHTED)))
    assert digest(out, write(tmp_path, "other.gz", EDGE_FORMS[form])) == expected
    assert digest(out, write(tmp_path, "unweighted", rows(EDGES))) != expected


def test_a_pipe_and_parts(tmp_path, out):
    expected = digest(out, "-", input=rows(EDGES))
    write(tmp_path, "parts/part-0", "a,b\n" + rows(EDGES[:40], ","))
    write(tmp_path, "parts/part-1.gz", rows(EDGES[40:], " "))
    write(tmp_path, "parts/part-2", "")
    assert digest(out, tmp_path / "parts") == expected


@pytest.mark.parametrize("flag", ["--valid", "--test"])
def test_held_out_edges_may_come_from_a_pipe(flag, tmp_path, out):
    edges = write(tmp_path, "edges", rows(EDGES))
    held_out = rows(EDGES[::4])
    expected = digest(out, edges, flag, write(tmp_path, "held", held_out))
    assert digest(out, edges, flag, "-", input=held_out) == expected
    assert digest(out, edges) != expected


def test_ids_are_any_text_and_come_back_as_typed(tmp_path, out):
    ids = ["0", "-1", "007", str(2**64 - 1), "NA", "#tag", "São Paulo", "<b>", "a, b", "head"]
    ring = [
        (f'"{a}"' if "," in a else a, f'"{b}"') for a, b in zip(ids, ids[1:] + ids[:1], strict=True)
    ]
    digest(
        out, write(tmp_path, "ring.csv", rows(ring, ",").encode("cp1252")), "--encoding", "cp1252"
    )
    exported = rowmill("export", out, "--to", "tsv", "--out", "-").stdout
    assert sorted(line.split("\t")[0] for line in exported.splitlines()) == sorted(ids)


def test_what_was_done_with_odd_edges_is_said(tmp_path):
    edges = write(tmp_path, "edges", "1 2\n2 1\n1 2\n3 3\n2 4\n")
    nodes = write(tmp_path, "nodes", "id,x\n1,0.5\n2,1\n3,2\n9,3\n")
    found = info(edges, "--nodes", nodes)
    keys = ["nodes", "edges", "duplicate_edges", "self_loops", "unlisted_nodes", "isolated_nodes"]
    assert [found[key] for key in keys] == [5, 3, 2, 1, 1, 1]
    assert [info(edges, "--directed")[key] for key in keys] == [4, 4, 1, 1, 0, 0]
    text = rowmill("graph", "info", "--edges", edges).stdout
    assert "2 duplicate edges: kept once" in text
    assert "1 self-loop: kept" in text


def test_a_column_with_two_roles_is_counted_once(tmp_path):
    edges = write(tmp_path, "edges", "a,b,when\n1,2,3\n2,3,4\n")
    text = rowmill("graph", "info", "--edges", edges, "--weight", "when", "--time", "when").stdout
    assert "from a to b, with the weight in when, at the time in when\n" in text


def test_third_columns(tmp_path):
    def read(third):
        found = info(write(tmp_path, "edges", rows([(a, b, third(a)) for a, b in EDGES])))
        return found["weighted"], list(found["edge_types"])

    assert read(lambda a: a + 0.5) == (True, [])
    assert read(lambda a: 1_600_000_000 + a) == (False, [])
    assert read(lambda a: ["buys", "views"][a % 2]) == (False, ["buys", "views"])


def test_triples_and_n_triples_agree(tmp_path, out):
    triples = [(f"x:e{a}", f"x:r{(a + b) % 3}", f"x:e{b}") for a, b in EDGES]
    iris = "# a comment\n" + rows([[*(f"<{term}>" for term in t), "."] for t in triples], " ")
    assert digest(out, write(tmp_path, "t.nt", iris)) == digest(
        out, write(tmp_path, "t", rows(triples))
    )
    literals = write(tmp_path, "l.nt", '_:a <p> "one \\" . two"@en .\n_:a <p> "1"^^<int>.\n')
    assert [info(literals)[key] for key in ("nodes", "edges", "directed")] == [3, 2, True]


def test_user_17_is_not_item_17(tmp_path):
    assert info(write(tmp_path, "a", "user_id,item_id\n17,17\n"))["node_types"] == {
        "item": 1,
        "user": 1,
    }
    bare = write(tmp_path, "b", "17\t17\t5\t881250949\n")
    assert info(bare, "--source", "1:reader", "--target", "2:book")["nodes"] == 2
    books = write(tmp_path, "books", "book_id,pages\n17,300\n18,100\n")
    found = info(bare, "--source", "1:reader", "--target", "2:book", "--nodes", books)
    assert found["node_types"] == {"book": 2, "reader": 1}


def labelled_forms(folder):
    """The flags for one graph with features, labels and a split, in each format."""
    edges = write(folder, "edges.txt", rows(EDGES))
    nodes = range(30)
    table = [(n, *NUMBERS[n], LABELS[n], PARTS[n]) for n in nodes]
    yield [edges, "--nodes", write(folder, "all.csv", "id,a,b,c,Label,split\n" + rows(table, ","))]

    turned = "about,,,,,\nsplit,a,b,c,label,id\n" + rows(
        [(t[5], *t[1:5], t[0]) for t in table], ","
    )
    yield [edges, "--nodes", write(folder, "turned.csv", turned)]

    features = write(folder, "features.json", json.dumps({n: NUMBERS[n] for n in nodes}))
    labels = write(folder, "labels.txt", rows(enumerate(LABELS), " "))
    split = write(folder, "split.txt", rows(enumerate(PARTS)))
    yield [edges, "--nodes", features, "--label-file", labels, "--split", split]

    write(folder, "linqs/g.cites", rows(EDGES))
    write(folder, "linqs/g.content", rows([(n, *NUMBERS[n], f"c{LABELS[n]}") for n in nodes]))
    for part in set(PARTS):
        write(folder, f"linqs/{part}.ids", rows([[n] for n in nodes if PARTS[n] == part]))
    yield [folder / "linqs"]

    backwards = list(nodes)[::-1]
    flagged = [
        {"id": str(n), "val": PARTS[n] == "val", "test": PARTS[n] == "test"} for n in backwards
    ]
    links = [{"source": 29 - a, "target": 29 - b} for a, b in EDGES]
    write(folder, "sage/g-G.json", json.dumps({"nodes": flagged, "links": links}))
    write(folder, "sage/g-id_map.json", json.dumps({n: 29 - n for n in nodes}))
    write(
        folder,
        "sage/g-class_map.json",
        json.dumps({n: np.eye(3, dtype=int)[LABELS[n]].tolist() for n in nodes}),
    )
    np.save(folder / "sage/g-feats.npy", np.asfortranarray(NUMBERS[::-1]))
    # By its own split, training would not see the val and test nodes.
    yield [folder / "sage", "--split", split]
    yield [folder / "sage/g-G.json", "--split", split]

    write(folder, "ogb/raw/edge.csv.gz", rows(EDGES, ","))
    write(folder, "ogb/raw/num-node-list.csv.gz", "30\n")
    write(folder, "ogb/raw/node-feat.csv.gz", rows(NUMBERS, ","))
    write(folder, "ogb/raw/node-label.csv.gz", rows([[label] for label in LABELS]))
    for part, name in (("train", "train"), ("val", "valid"), ("test", "test")):
        write(
            folder, f"ogb/split/time/{name}.csv.gz", rows([[n] for n in nodes if PARTS[n] == part])
        )
    yield [folder / "ogb"]


def test_labelled_graphs_give_one_model_in_every_format(tmp_path, out):
    assert len({digest(out, *flags) for flags in labelled_forms(tmp_path)}) == 1


def test_a_typed_ogb_folder(tmp_path):
    write(tmp_path, "raw/num-node-dict.csv.gz", "author,paper\n2,2\n")
    write(tmp_path, "raw/relations/author___writes___paper/edge.csv.gz", "0,0\n1,0\n")
    write(tmp_path, "raw/relations/paper___cites___paper/edge.csv.gz", "0,1\n")
    write(tmp_path, "raw/relations/paper___cites___paper/edge-feat.csv.gz", "0.5,2\n")
    write(tmp_path, "raw/node-label/paper/node-label.csv.gz", "3\n4\n")
    found = info(tmp_path)
    assert found["node_types"] == {"author": 2, "paper": 2}
    assert found["edge_types"] == {"cites": 1, "writes": 2}
    assert found["edge_features"][0]["width"] == 2
    assert found["classes"] == ["3", "4"]


def test_pubmeds_own_format(tmp_path):
    cites = "DIRECTED\tcites\nNO_FEATURES\n7\tpaper:10\t|\tpaper:20\n"
    papers = "NODE\tpaper\ncat=1,2:label\n10\tlabel=1\tw-rat=0.5\tsummary=w-rat\n20\tlabel=2\n"
    write(tmp_path, "P.DIRECTED.cites.tab", cites)
    write(tmp_path, "P.NODE.paper.tab", papers)
    found = info(tmp_path)
    assert (found["nodes"], found["edges"], found["classes"]) == (2, 1, ["1", "2"])

    write(tmp_path, "P.NODE.paper.tab", papers + "30\tlabel=3\tw-rat=much\n")
    found = info(tmp_path, "--skip-bad-lines")
    assert (found["nodes"], found["classes"], found["skipped_lines"]) == (2, ["1", "2"], 1)


def test_eulers_two_formats_agree(tmp_path, out):
    lines, nodes, edges = [], [], []
    for n in range(30):
        neighbours = {"0": {}, "1": {}}
        for a, b, weight in WEIGHTED:
            if a == n:
                neighbours[str(b % 2)][b] = weight
                edges.append({"src": a, "dst": b, "type": b % 2, "weight": weight, "features": []})
        one_hot = np.eye(3)[LABELS[n]].tolist()
        lines.append(
            {
                "node_id": n,
                "node_type": n % 2,
                "neighbor": neighbours,
                "float_feature": {"0": one_hot, "1": NUMBERS[n]},
            }
        )
        features = [
            {"name": name, "type": "dense", "value": value}
            for name, value in (("label", one_hot), ("x", NUMBERS[n]))
        ]
        nodes.append({"id": n, "type": n % 2, "weight": 1, "features": features})
    first = write(tmp_path, "1.json", rows([[json.dumps(line)] for line in lines]))
    second = write(tmp_path, "2.json", json.dumps({"nodes": nodes, "edges": edges}, indent=1))
    assert digest(out, first, "--label", "float0") == digest(out, second)
    assert info(second)["classes"] == ["0", "1", "2"]
    assert "a 0 or 1 for each class" in refusal("graph", "info", "--edges", second, "--label", "x")


def test_kinds_of_node_columns(tmp_path):
    table = [
        (n, f"name {n}", 900 + n, "ab"[n % 2], n / 2, f'"[{n % 4}, 7]"', n % 2) for n in range(30)
    ]
    nodes = write(tmp_path, "nodes", "id,name,old_id,kind,size,tags,zone\n" + rows(table, ","))
    found = info(write(tmp_path, "edges", rows(EDGES)), "--nodes", nodes, "--categorical", "zone")
    kinds = {feature["name"]: feature["kind"] for feature in found["node_features"]}
    assert kinds == {
        "name": "binary",
        "old_id": "binary",
        "kind": "sparse",
        "tags": "sparse",
        "zone": "sparse",
        "numbers": "dense",
    }


GOOD = rows(WEIGHTED[:20])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (GOOD + "7\n", ":21: found 1 column, expected 3"),
        (GOOD + "7\t8\t1\t1\n", ":21: found 4 columns, expected 3"),
        (GOOD + "7\t\t1\n", ":21: a node's id is empty"),
        ("a,b,weight\n1,2,-3\n", ":2: the weight is -3"),
        ("a,b,weight\n1,2,1\n2,3,heavy\n", ":3: the weight 'heavy' is not a number"),
        ("1,2\n" * 3 + '3,"4\n', ":4: a quote opens"),
        ("<a> <b> <c> .\n<a> <b> c .\n", ":2: expected <IRI>"),
        ('{"nodes": [],\n"edges": [{"src": 1,]}', ":2: this is not valid JSON"),
        ('{"nodes": [], "edges": [{"src": 1}]}', ": edges[0]: 'dst' is missing"),
        ('{"node_id": 1, "neighbor": {"0": {"2": "x"}}}', ":1: expected a number"),
        ("1 2\n\0", ":2: this is not a text file"),
        (gzip.compress(b"1 2\n" * 50, mtime=0)[:-9], ":"),
        ("# nothing\n", ": there are no edges"),
        ("1\n2\n", ": an edge needs two columns"),
    ],
)
def test_bad_edges_are_named(contents, message, tmp_path):
    path = write(tmp_path, "edges", contents)
    assert refusal("graph", "info", "--edges", path).startswith(f"{path}{message}")


def test_bad_lines_can_be_skipped_and_are_counted(tmp_path, out):
    spoilt = write(tmp_path, "spoilt", GOOD + "7\n")
    assert digest(out, spoilt, "--skip-bad-lines") == digest(out, write(tmp_path, "good", GOOD))
    assert info(spoilt, "--skip-bad-lines")["skipped_lines"] == 1


@pytest.mark.parametrize(
    ("flag", "contents", "more", "message"),
    [
        ("--nodes", "id,x\n1,1e99\n", [], ":2: feature 'numbers' has a number that is not finite"),
        ("--nodes", "id,x\n1,2\n2,two\n", ["--numeric", "x"], ":3: column 'x': 'two' is not a"),
        ("--nodes", "id,x\n1,2\n", ["--label", "y"], ": --label is 'y', but the columns are id, x"),
        ("--nodes", "id,x\n" + "1,2\n" * 9 + "2,#DIV/0!\n", [], ":11: column 'x': '#DIV/0!'"),
        ("--nodes", "id,x\n", [], ": there are no nodes"),
        ("--split", "1\ttrain\n2\tmaybe\n", [], ":2: the split is 'maybe'"),
        ("--nodes", "id,label,split\n1,a,val\n1,a,test\n", ["--skip-bad-lines"], ":3: an earlier"),
        ("--nodes", "NODE\tpaper\ncat\n1\tw=much\n", [], ":3: 'much' is not a finite number"),
        ("--label-file", "id,a,b\n1,2,3\n", [], ": say which column has the labels"),
    ],
)
def test_bad_node_files_are_named(flag, contents, more, message, tmp_path):
    path = write(tmp_path, "file", contents)
    edges = write(tmp_path, "edges", GOOD)
    assert refusal("graph", "info", "--edges", edges, flag, path, *more).startswith(
        f"{path}{message}"
    )
