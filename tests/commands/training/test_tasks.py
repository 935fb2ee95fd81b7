"""Tasks, features and metrics, against NumPy and scikit-learn."""

import json

import numpy as np
import pytest
from sklearn import metrics

import forms
from numpy_model import score_from_export
from support import MODELS, SMALL, digest, predictions, refusal, result_of, rowmill, train


def visits(seed, count=1500):
    rng = np.random.default_rng(seed)
    rows = []
    for i in range(count):
        user, item, price = int(rng.integers(25)), int(rng.integers(12)), rng.normal()
        seen = [int(x) for x in rng.integers(12, size=rng.integers(5))]
        signal = item % 3 - 1 + price + 0.5 * sum(x % 2 for x in seen)
        row = {"row": f"r\t{i}", "user_id": user, "item_id": item, "seen": seen}
        row |= {"word_ids": [f"w{x}" for x in seen], "word_values": [x / 4 + 0.1 for x in seen]}
        row |= {"price": round(price, 3), "w": round(rng.uniform(0, 5), 2)}
        noisy = signal + rng.normal(0, 0.5)
        row |= {"binary": int(noisy > 0.5), "regression": round(1000 + 50 * noisy, 2)}
        rows.append(row | {"multiclass": ["Low", "Mid", "High"][np.digitize(noisy, [-0.3, 1.2])]})
    return rows


TASKS = ["binary", "regression", "multiclass"]


def flags_for(task, *ignored):
    others = [name for name in TASKS if name != task]
    return ["--label", task, "--ignore", ",".join(["row", *others, *ignored])]


def column(rows, name):
    return np.array([row[name] for row in rows])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("visits")
    for seed, name in enumerate(["train", "test"]):
        (folder / name).write_bytes(forms.jsonl(visits(seed)))
    return folder / "train", folder / "test"


@pytest.mark.parametrize("task", TASKS)
def test_each_task_is_detected_learnt_and_measured(task, files, out):
    flags = [*flags_for(task), "--weight", "w", "--hidden", "32", "--test", files[1]]
    result = train(files[0], out, *flags)["test"]
    assert result_of("inspect", out)["target"]["task"] == task
    predicted = result_of("predict", out, "--data", files[1])
    y, p, w = column(visits(1), task), np.array(predicted["predictions"]), column(visits(1), "w")
    measures = {
        "binary": {
            "auc": metrics.roc_auc_score,
            "logloss": metrics.log_loss,
            "pr_auc": metrics.average_precision_score,
        },
        "regression": {
            "r2": metrics.r2_score,
            "rmse": metrics.root_mean_squared_error,
            "mae": metrics.mean_absolute_error,
        },
        "multiclass": {"accuracy": metrics.accuracy_score, "logloss": metrics.log_loss},
    }[task]
    best = np.array(predicted["classes"])[p.argmax(1)] if task == "multiclass" else None
    for key, measure in measures.items():
        expected = measure(y, best if key == "accuracy" else p, sample_weight=w)
        assert result[key] == pytest.approx(expected, rel=1e-4)
    assert result[next(iter(measures))] > {"binary": 0.94, "regression": 0.8}.get(task, 0.76)
    if task == "multiclass":
        lines = rowmill("predict", out, "--data", files[1]).stdout.splitlines()
        assert [line.split("\t")[0] for line in lines] == best.tolist()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("task", "pool"),
    [("binary", "mean"), ("regression", "sqrtn,seen=max"), ("multiclass", "max,seen=sum")],
)
def test_numpy_reproduces_lists_shared_tables_and_crosses(model, task, pool, files, tmp_path, out):
    flags = [*flags_for(task, "w"), *SMALL, "--model", model, "--epochs", 3, "--pool", pool]
    flags += ["--share", "item_id+seen", "--column-dim", "user_id=6,word_ids=2"]
    flags += ["--cross", "user_id+item_id,item_id+price", "--dense-lr", 0.01]
    expected = train(files[0], out, *flags, "--threads", 1)["digest"]
    assert train(files[0], out, *flags, "--threads", 3, "--overwrite")["digest"] == expected
    tables = [table["name"] for table in result_of("inspect", out)["tables"]]
    assert "seen" not in tables
    assert "user_id+item_id" in tables

    rowmill("export", out, "--to", "npy", "--out", tmp_path / "npy")
    scores = result_of("predict", out, "--data", files[1])["predictions"]
    np.testing.assert_allclose(scores, score_from_export(tmp_path / "npy", visits(1)), 1e-4, 1e-5)


def test_a_cross_lets_lr_learn_an_interaction(tmp_path, out):
    pairs = np.random.default_rng(0).integers(6, size=(1000, 2))
    path = tmp_path / "data"
    path.write_text("label,a,b\n" + "".join(f"{(a + b) % 2},a{a},x|b{b}\n" for a, b in pairs))
    flags = ["--model", "lr", "--test", path, "--overwrite", "--list", "b"]
    assert train(path, out, *flags)["test"]["auc"] < 0.6
    assert train(path, out, *flags, "--cross", "a+b")["test"]["auc"] == 1


def test_lists_in_cells_are_those_of_the_sparse_formats(tmp_path, out):
    rng = np.random.default_rng(0)
    rows = [(i % 2, [f"{x}:{x % 3 + 1}" for x in rng.integers(40, size=i % 4)]) for i in range(300)]
    (tmp_path / "svm").write_text("".join(f"{y} {' '.join(ids)}\n" for y, ids in rows))
    for separator in " |;":
        text = "".join(f"{y},{separator.join(ids)}\n" for y, ids in rows)
        (tmp_path / "csv").write_text("label,x\n" + text)
        assert digest(tmp_path / "csv", out, "--list", "x") == digest(tmp_path / "svm", out)


def test_weights_and_sampled_negatives_set_the_rate(tmp_path, out):
    path = tmp_path / "data"
    path.write_text("label,a,w\n" + "1,x,3\n0,x,1\n1,y,1\n0,y,1\n0,y,1\n0,y,1\n" * 500)

    def rates(*flags):
        train(path, out, "--model", "lr", "--overwrite", "--epochs", 20, *flags)
        return predictions(out, path)[[0, 2]]

    np.testing.assert_allclose(rates("--weight", "w"), [3 / 4, 1 / 4], atol=0.02)
    np.testing.assert_allclose(
        rates("--ignore", "w", "--negative-rate", 0.1), [1 / 11, 1 / 31], rtol=0.08
    )


def test_auc_by_group_and_kept_columns(files, tmp_path, out):
    flags = [*flags_for("binary", "w"), *SMALL, "--group", "user_id", "--test", files[1]]
    trained = train(files[0], out, *flags)["test"]
    rows = [row | {"shop": f"s{i % 7}"} for i, row in enumerate(visits(1))]
    table = tmp_path / "test.csv"
    table.write_bytes(forms.delimited(rows))
    y, p = column(rows, "binary"), predictions(out, table)
    for name, result in [
        ("user_id", trained),
        ("shop", result_of("evaluate", out, "--data", table, "--group", "shop")),
    ]:
        groups = [column(rows, name) == value for value in set(column(rows, name))]
        aucs = [metrics.roc_auc_score(y[group], p[group]) for group in groups]
        expected = np.average(aucs, weights=[group.sum() for group in groups])
        assert result["group_auc"] == pytest.approx(expected, abs=1e-9)
        ndcgs = [metrics.ndcg_score([y[group]], [p[group]]) for group in groups]
        assert result["ndcg"] == pytest.approx(np.mean(ndcgs), abs=1e-9)

    for path in (table, files[1]):
        lines = rowmill("predict", out, "--data", path, "--keep", "row,user_id").stdout.splitlines()
        assert [line.split("\t")[:2] for line in lines] == [
            [row["row"].replace("\t", "\\t"), str(row["user_id"])] for row in rows
        ]
        assert [float(line.split("\t")[2]) for line in lines] == p.tolist()
        assert "no column 'nope'" in refusal("predict", out, "--data", path, "--keep", "nope")
    first = result_of("predict", out, "--data", table, "--keep", "row,shop")["predictions"][0]
    assert first == {"keep": ["r\t0", "s0"], "prediction": p[0]}


@pytest.mark.parametrize(
    ("labels", "flags", "task"),
    [
        ("yes No TRUE 0", [], "binary"),
        ("-1 0 1", [], "multiclass"),
        ("1 2 3 4 5", [], "multiclass"),
        ("1 2 3 4 5", ["--task", "regression"], "regression"),
        ("a b c", ["--positive", "b"], "binary"),
        ("0.5 1 1.5", [], "regression"),
        (" ".join(str(i * i) for i in range(20)), [], "regression"),
    ],
)
def test_the_task_follows_from_the_labels(labels, flags, task, tmp_path, out):
    path = tmp_path / "data"
    path.write_text("label,a\n" + "".join(f"{label},x\n" for label in labels.split() * 10))
    train(path, out, "--model", "lr", "--epochs", 1, *flags)
    assert json.loads((out / "manifest.json").read_text())["schema"]["target"]["task"] == task


@pytest.mark.parametrize("task", TASKS)
def test_suspicious_columns_draw_warnings(task, tmp_path, out):
    rows = visits(0)
    for i, row in enumerate(rows):
        row |= {"copy": row[task], "cost": f"${i % 90}.50", "town": ["Malmö", "malmo\u0308"][i % 2]}
        row |= {"paid_at": f"t{i}" if row["binary"] and task == "binary" else None}
    path = tmp_path / "data"
    path.write_bytes(forms.delimited(rows))
    flags = ["--label", task, "--ignore", ",".join(name for name in TASKS if name != task)]
    report = result_of("inspect", path, *flags)
    found = {text.split("'")[1]: text for text in report["warnings"]}
    assert set(found) == {"row", "copy", "cost", "town"} | (
        {"paid_at"} if task == "binary" else set()
    )
    assert "unique to each row" in found["row"]
    assert "gives the label away" in found["copy"]
    assert "looks like numbers" in found["cost"]
    assert "different ids" in found["town"]
    log = rowmill("train", "--data", path, "--out", out, "--model", "lr", "--epochs", 1, *flags)
    assert all(text in log.stderr for text in found.values())

    seen = next(entry for entry in report["columns"] if entry["name"] == "seen")
    assert (seen["kind"], seen["distinct"], len(seen["samples"])) == ("list", 12, 3)
    assert seen["missing"] == pytest.approx(np.mean([not row["seen"] for row in rows]))


def test_values_written_in_another_way_do_not_pass_in_silence(tmp_path, out):
    def write(day, flag):
        rows = "".join(f"{i % 2},{day.format(10 + i % 9)},{flag(i % 2 == 1)}\n" for i in range(99))
        (tmp_path / "data").write_text("label,day,member\n" + rows)
        return tmp_path / "data"

    train(write("2024-01-{}", json.dumps), out, "--model", "lr")
    expected = rowmill("predict", out, "--data", tmp_path / "data")
    same = rowmill("predict", out, "--data", write("2024-01-{}", str))
    assert (same.stdout, same.stderr) == (expected.stdout, "")
    assert "is not a time" in refusal("predict", out, "--data", write("{}/01/2024", str))
    other = write("2024-01-{}", lambda _: "maybe").read_text().splitlines()
    (tmp_path / "data").write_text(
        "\n".join([other[0], *(f"{r}{i}" for i, r in enumerate(other[1:]))])
    )
    warning = rowmill("predict", out, "--data", tmp_path / "data").stderr
    assert "column 'member' has only values that the model has not learnt" in warning


def test_another_spelling_of_a_learnt_id_draws_a_warning(tmp_path, out):
    def warnings(*cities):
        (tmp_path / "new").write_text("label,city\n" + "".join(f"1,{city}\n" for city in cities))
        return rowmill("predict", out, "--data", tmp_path / "new").stderr

    (tmp_path / "data").write_text("label,city\n" + "1,Oslo\n0,Zürich\n" * 20)
    train(tmp_path / "data", out, "--model", "lr")
    assert warnings("Oslo", "Zürich", "Bern") == ""
    assert "'OSLO', which the model has not learnt. It knows 'Oslo'" in warnings("Oslo", "OSLO")
    assert "accents are separate" in warnings("Oslo", "Zu\u0308rich")


@pytest.mark.parametrize(
    "flags",
    [
        ["--pool", "median"],
        ["--pool", "price=max"],
        ["--share", "seen"],
        ["--share", "seen+binary"],
        ["--cross", "seen+row"],
        ["--column-dim", "seen=0"],
        ["--column-dim", "row=4"],
        ["--group", "nope"],
        ["--negative-rate", 0],
        ["--task", "regression", "--negative-rate", 0.5],
    ],
    ids=str,
)
def test_bad_feature_flags_are_named(flags, files, out):
    line = ["train", "--data", files[0], "--out", out, *flags_for("binary")]
    assert flags[-2] in refusal(*line, *flags)
