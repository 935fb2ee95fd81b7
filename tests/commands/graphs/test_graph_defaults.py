"""With default options, a graph gives true figures, and no input is ignored or replaced."""

import json

import numpy as np
import pytest

from support import contents, refusal, result_of, rowmill, train

QUICK = ["--dim", 4, "--epochs", 1, "--threads", 1]
LINE = ["--model", "line"]
RNG = np.random.default_rng(3)
LINKS = sorted({(a, b) for a, b in np.sort(RNG.integers(60, size=(400, 2))).tolist() if a != b})
TEST, VALID = LINKS[::10], LINKS[1::10]
TRAIN = [link for i, link in enumerate(LINKS) if i % 10 > 1]
# Users 0 to 39 keep to one of four shelves of items 0 to 59.
BOUGHT = sorted({(u, u % 4 + 4 * int(i)) for u in range(40) for i in RNG.integers(15, size=9)})


@pytest.fixture
def write(tmp_path):
    def write_rows(name, rows, header=""):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        lines = [",".join(map(str, row)) for row in rows]
        path.write_text("\n".join([header, *lines] if header else lines) + "\n")
        return path

    return write_rows


def train_line(edges, out, *flags):
    return ["graph", "train", "--edges", edges, "--out", out, "--overwrite", *QUICK, *flags]


def fit(edges, out, *flags):
    return result_of(*train_line(edges, out, *flags))


def predicted(model, edges, *flags):
    return rowmill("graph", "predict", model, "--edges", edges, *flags).stdout


def vectors_of(model, *flags):
    """By the id, or by the value in a click model."""
    lines = rowmill("export", model, "--to", "tsv", "--out", "-", *flags).stdout.splitlines()
    return {cells[-5]: np.float32(cells[-4:]) for cells in (line.split("\t") for line in lines)}


def figures(result):
    return [result[key] for key in ("digest", "valid", "test")]


@pytest.mark.parametrize(
    "flags",
    [LINE, ["--model", "graphsage", "--fanout", 3], [*LINE, "--workers", 2, "--graph-servers", 2]],
)
def test_held_out_edges_are_left_out_of_training_in_either_direction(flags, write, out):
    # Node 60 is in no other edge.
    held_out = ["--valid", write("valid", VALID), "--test", write("test", [*TEST, (0, 60)])]
    clean = fit(write("train", TRAIN), out, *flags, *held_out)
    whole = write("all", [*TRAIN, *VALID, *((b, a) for a, b in TEST), (60, 0)])
    leaky = fit(whole, out, *flags, *held_out)
    assert figures(leaky) == figures(clean)
    assert (clean["held_out_edges"], leaky["held_out_edges"]) == (0, len(VALID) + len(TEST) + 1)


def test_a_folder_may_hold_the_held_out_files(write, tmp_path, out):
    header = "user_id,item_id"
    later = [*BOUGHT[::7], *BOUGHT[1::40]]
    earlier = write("set/train", [pair for i, pair in enumerate(BOUGHT) if i % 7 > 0], header)
    valid = write("set/valid", [(u, (i + 1) % 60) for u, i in BOUGHT[::9]], header)
    flags = [*LINE, "--valid", valid, "--test", write("set/test", later, header)]
    assert figures(fit(tmp_path / "set", out, *flags)) == figures(fit(earlier, out, *flags))
    assert "left out of training" in rowmill(*train_line(tmp_path / "set", out, *flags)).stderr


def test_only_the_held_out_triple_goes_and_not_its_reverse_or_another_relation(write, out):
    triples = [(f"e{a}", "likes", f"e{b}") for a, b in TRAIN]
    test = [(f"e{a}", "likes", f"e{b}") for a, b in TEST]
    triples += [(t, r, h) for h, r, t in test] + [(h, "knows", t) for h, _, t in test]
    flags = ["--model", "distmult", "--negatives", 4]
    clean = fit(write("train", triples), out, *flags)
    leaky = fit(write("all", triples + test), out, *flags, "--test", write("test", test))
    assert (leaky["digest"], leaky["examples"]) == (clean["digest"], len(triples))


def test_held_out_edges_that_leave_nothing_to_learn_or_to_score_are_refused(write, out):
    edges = write("edges", LINKS)
    assert f"all {len(LINKS)} are held out" in refusal(*train_line(edges, out, "--test", edges))
    strangers = write("strangers", [(f"n{a}", f"n{b}") for a, b in TEST])
    assert "none can be scored" in refusal(*train_line(edges, out, "--test", strangers))


def write_sage_folder(folder, nodes):
    """Nodes from 40 on are val or test nodes."""
    folder.mkdir()
    marked = [{"id": n, "val": 40 <= n < 50, "test": n >= 50} for n in nodes]
    links = [{"source": a, "target": b} for a, b in LINKS if b in nodes]
    (folder / "g-G.json").write_text(json.dumps({"nodes": marked, "links": links}))
    (folder / "g-class_map.json").write_text(json.dumps({n: n % 3 for n in nodes}))
    return folder


@pytest.mark.parametrize("flags", [[], LINE, ["--workers", 1, "--graph-servers", 2]])
def test_training_never_sees_a_graphsage_folders_val_and_test_nodes(flags, tmp_path, out):
    alone = fit(write_sage_folder(tmp_path / "train", range(40)), out, *flags)
    whole = fit(write_sage_folder(tmp_path / "whole", range(60)), out, *flags)
    assert whole["digest"] == alone["digest"]
    assert whole["held_out_edges"] == sum(b >= 40 for _, b in LINKS)
    if flags != LINE:  # They are scored with their edges, as graph predict sees them.
        classes = dict(map(str.split, predicted(out, tmp_path / "whole").splitlines()))
        right = [int(classes[str(n)]) == n % 3 for n in range(50, 60)]
        assert whole["test"]["accuracy"] == pytest.approx(np.mean(right))


def test_recall_is_that_of_the_ten_best_items_that_were_not_bought_before(write, out):
    earlier = {pair for i, pair in enumerate(BOUGHT) if i % 5 > 0}
    later = {*BOUGHT[::5], *BOUGHT[1::5]}
    files = [
        write(name, sorted(rows), "user,item") for name, rows in (("a", earlier), ("b", later))
    ]
    flags = ["--model", "graphsage", "--fanout", 3, "--test", files[1]]
    recall = fit(files[0], out, *flags)["test"]["recall_at_10"]

    vectors = vectors_of(out)
    items, degrees = np.unique([item for _, item in earlier - later], return_counts=True)
    item_vectors = np.array([vectors[f"item:{item}"] for item in items])
    shares = []
    for user in {user for user, _ in later}:
        scores = item_vectors @ vectors[f"user:{user}"] + 0.75 * np.log(degrees)
        best = [item for item in items[np.argsort(-scores)] if (user, item) not in earlier][:10]
        shares.append(np.mean([item in best for buyer, item in later if buyer == user]))
    assert recall == pytest.approx(np.mean(shares))
    assert recall > 0


@pytest.fixture
def user_item_model(write, tmp_path):
    fit(write("bought", BOUGHT, "user_id,item_id"), tmp_path / "graph-model", *LINE)
    return tmp_path / "graph-model"


def frozen_vectors(clicks, out, column, choice):
    train(clicks, out, "--overwrite", "--model", "fm", "--pretrained", choice, "--freeze")
    return vectors_of(out, "--columns", column)


@pytest.mark.parametrize("form", ["tsv", "word2vec", "npy"])
def test_a_graphs_export_starts_a_click_column(form, user_item_model, write, tmp_path, out):
    path = tmp_path / f"vectors.{form}"
    rowmill("export", user_item_model, "--to", form, "--out", path)
    clicks = write("clicks.csv", [(n % 2, n % 20) for n in range(100)], "click,user_id")
    rows = frozen_vectors(clicks, out, "user_id", f"user_id={path}")
    given = vectors_of(user_item_model)
    assert {user: rows[user].tolist() for user in rows} == {
        str(user): given[f"user:{user}"].tolist() for user in range(40)
    }


def test_the_type_of_pretrained_vectors_is_found_or_asked_for(write, out):
    path = write("vectors.csv", [(f"{t}:{n}", *[x] * 4) for t, x in ("a5", "b7") for n in range(9)])
    path.write_text(path.read_text() + "".join(f"b:{n},7,7,7,7\n" for n in range(9, 30)))

    def clicks(ids):
        return write("clicks.csv", [(n % 2, ids[n % len(ids)]) for n in range(99)], "click,shop_id")

    for ids, choice, first in [
        (range(30), "shop_id", 7),  # Only b has these ids.
        (range(5), "shop_id:a", 5),
        ([f"a:{n}" for n in range(5)], "shop_id", 5),
    ]:
        assert (
            frozen_vectors(clicks(ids), out, "shop_id", f"{choice}={path}")[str(ids[1])][0] == first
        )
    line = ["train", "--data", clicks(range(5)), "--out", out, "--overwrite"]
    assert "shop_id:a=" in refusal(*line, "--pretrained", f"shop_id={path}")


def test_pretrained_vectors_that_match_no_id_are_refused_and_few_are_said(write, table, out):
    none = write("none.csv", [(f"u{n}", 1, 2, 3, 4) for n in range(40)])
    few = write("few.csv", [(n, 1, 2, 3, 4) for n in range(3)])
    clicks = ["train", "--data", table, "--out", out, "--overwrite", "--model", "fm", "--epochs", 1]
    nodes = train_line(write("edges", LINKS), out, *LINE)
    for line, column, count in ((clicks, "user_id=", 40), (nodes, "", 60)):
        assert "none of its ids, such as 'u0'" in refusal(*line, "--pretrained", f"{column}{none}")
        said = rowmill(*line, "--pretrained", f"{column}{few}", "--quiet").stderr
        assert f"only 3 of the {count} ids" in said


@pytest.mark.parametrize("amount", [lambda n: n % 7 / 4, lambda n: 18 + n % 40, lambda n: n * n])
def test_amounts_are_not_taken_for_classes(amount, write, out):
    nodes = write("nodes", [(n, amount(n)) for n in range(60)], "id,price")
    line = train_line(write("edges", LINKS), out, "--nodes", nodes, "--label", "price")
    result_of(*line)
    assert result_of("inspect", out)["target"] == {"task": "regression"}
    assert result_of(*line, "--overwrite", "--categorical", "price")["examples"] == 60
    assert len(result_of("inspect", out)["target"]["classes"]) == len({*map(amount, range(60))})


@pytest.mark.parametrize(("model", "cure"), [("gcn", "--unsupervised"), ("line", "--model line")])
def test_labels_are_refused_under_init_from_of_an_unsupervised_model(model, cure, write, out):
    edges = write("edges", LINKS)
    first = fit(edges, out, "--model", model)
    labels = write("labels", [(n, "ab"[n % 2]) for n in range(60)])
    line = train_line(edges, out.parent / "tuned", "--init-from", out, "--label-file", labels)
    assert refusal(*line).endswith(f"add {cure}\n")
    assert result_of(*line, *cure.split())["step"] == 2 * first["step"]


def test_examples_are_drawn_by_node_weight(write, out):
    edges = write("edges", LINKS)

    def digest(label_of_others, *flags):
        rows = [(n, 1, n % 2) if n < 30 else (n, 0, label_of_others) for n in range(60)]
        nodes = write("nodes", rows, "id,node_weight,label")
        return fit(edges, out, "--nodes", nodes, *flags)["digest"]

    assert digest(0) == digest(1)
    assert digest(0, "--ignore", "node_weight") != digest(1, "--ignore", "node_weight")
    line = train_line(edges, out, "--nodes", edges.parent / "nodes", *LINE)
    assert "--ignore node_weight" in refusal(*line)


def test_no_walk_starts_at_a_node_of_weight_0(write, out):
    nodes = write("nodes", [(n, int(n < 2)) for n in range(4)], "id,node_weight")
    fit(write("edges", [(0, 1), (2, 3)]), out, "--nodes", nodes)
    assert vectors_of(out).keys() == {"0", "1"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ignore", "hieght"], "--ignore names 'hieght'"),
        (["--numeric", "hieght"], "--numeric names 'hieght'"),
        (["--categorical", "hieght"], "--categorical names 'hieght'"),
        (["--split", "train.ids"], "--split divides labelled nodes"),
        ([*LINE, "--dense-lr", 0.1], "--dense-lr means nothing to line"),
        ([*LINE, "--precision", "bf16"], "--precision means nothing to line"),
    ],
)
def test_flags_that_would_do_nothing_are_refused(flags, cause, write, tmp_path, out):
    write("train.ids", [[1], [2]])
    nodes = write("nodes", [(n, n / 4) for n in range(60)], "id,height")
    line = train_line(write("edges", LINKS), out, "--nodes", nodes, *flags)
    assert cause in refusal(*line, cwd=tmp_path)


def test_column_flags_are_refused_for_json_and_a_split_replaces_its_own(write, tmp_path, out):
    folder = write_sage_folder(tmp_path / "sage", range(60))
    assert "--weight is 'w'" in refusal(*train_line(folder, out, "--weight", "w"))
    result = fit(folder, out, "--split", write("train.ids", [[n] for n in range(45, 55)]))
    assert (result["examples"], result["held_out_edges"]) == (10, 0)


def test_ignore_leaves_out_a_label_column(write, out):
    edges, nodes = write("edges", LINKS), write("n", [(n, n % 2) for n in range(60)], "id,label")
    ignored = fit(edges, out, "--nodes", nodes, "--ignore", "label")
    assert ignored["digest"] == fit(edges, out)["digest"]


def test_lr_and_optimizer_reach_the_layers_of_a_network_without_tables(write, out):
    nodes = write("nodes", [(n, n % 2, n / 4) for n in range(60)], "id,label,height")
    line = [write("edges", LINKS), out, "--nodes", nodes]
    plain = fit(*line, "--optimizer", "sgd", "--lr", 0.3)["digest"]
    assert plain == fit(*line, "--dense-optimizer", "sgd", "--dense-lr", 0.3)["digest"]
    assert plain != fit(*line)["digest"]


def test_features_that_the_model_does_not_read_are_named(write, out):
    nodes = write("nodes", [(n, n / 4) for n in range(60)], "id,height")
    line = train_line(write("edges", LINKS), out, "--nodes", nodes, *LINE, "--quiet")
    assert "line does not use the nodes' features" in rowmill(*line).stderr


@pytest.mark.parametrize("model", [LINE, ["--model", "graphsage", "--fanout", 3]])
def test_edges_without_their_header_are_read_as_in_training(model, write, out):
    rows = [(item, 1 + user % 5, user) for user, item in BOUGHT]
    headed = write("headed", rows, "item_id,stars,user_id")
    fit(headed, out, *model)
    expected = predicted(out, headed)
    assert predicted(out, write("bare", rows)) == expected
    assert (
        predicted(out, write("spelt", [(f"user:{u}", f"item:{i}") for u, i in BOUGHT])) == expected
    )
    more = [
        fit(path, out.parent / "more", "--init-from", out) for path in (headed, out.parent / "bare")
    ]
    assert more[0]["digest"] == more[1]["digest"]


def test_a_header_gives_no_types_to_a_model_that_has_none(write, out):
    bare = write("bare", LINKS)
    fit(bare, out, *LINE)
    assert predicted(out, write("headed", LINKS, "user_id,item_id")) == predicted(out, bare)


def test_edges_that_cannot_match_the_model_are_refused(user_item_model, write):
    def refused(edges, *flags):
        return refusal("graph", "predict", user_item_model, "--edges", edges, *flags)

    assert "--source COL:TYPE" in refused(write("wider", [(*pair, 1) for pair in BOUGHT]))
    assert "types customer, item" in refused(write("other", BOUGHT, "customer_id,item_id"))
    assert "knows none" in refused(write("new", [(u + 99, i + 99) for u, i in BOUGHT]))
    assert "TYPE:ID" in refused(write("bare", BOUGHT), "--ids", write("ids", [[1], [2]]))


def test_rgcn_refuses_edges_without_their_types(write, out):
    fit(write("typed", [(a, b, "xy"[a % 2]) for a, b in LINKS]), out, "--model", "rgcn")
    assert "no types" in refusal("graph", "predict", out, "--edges", write("plain", LINKS))


@pytest.mark.parametrize("flags", [["--aggregator", "pool"], ["--model", "gcn"]])
def test_a_network_never_samples_an_edge_of_weight_0(flags, write, out):
    real = [(*link, 2) for link in TRAIN]
    results = []
    for edges in (write("real", real), write("padded", real + [(*link, 0) for link in TEST])):
        results.append((fit(edges, out, "--fanout", 2, *flags)["digest"], predicted(out, edges)))
    assert results[0] == results[1]


def test_a_workers_times_add_up_to_the_run_with_graph_servers(write, out):
    # In many small steps, sampling waits for its servers while training waits for the others.
    flags = ["--model", "graphsage", "--batch", 1, "--lanes", 1, "--epochs", 3]
    line = ["graph", "train", "--edges", write("edges", LINKS), "--out", out, "--dim", 4, *flags]
    result = result_of(*line, "--workers", 1, "--graph-servers", 2)
    worker = result["tasks"][0]
    assert min(worker["busy_seconds"], worker["waiting_seconds"]) > 0
    assert worker["busy_seconds"] + worker["waiting_seconds"] <= result["seconds"]


@pytest.mark.parametrize("name", ["edges.tsv", "nodes.tsv"])
def test_generate_graph_replaces_only_what_it_wrote(name, tmp_path):
    line = ["generate", "graph", "--nodes", 20, "--edges", 50, "--out", tmp_path]

    def assert_mine_is_kept():
        (tmp_path / name).write_text("source\ttarget\n1\t2\n")
        before = contents(tmp_path)
        assert refusal(*line).startswith(str(tmp_path / name))
        assert contents(tmp_path) == before

    assert_mine_is_kept()
    (tmp_path / name).unlink()
    rowmill(*line)
    first = contents(tmp_path)
    rowmill(*line, "--seed", 1)
    assert contents(tmp_path)[name] != first[name]
    assert_mine_is_kept()
