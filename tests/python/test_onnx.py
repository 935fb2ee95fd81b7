"""Models as ONNX, from the bare binary, in ONNX Runtime."""

import csv
import itertools
import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

import agreement
import rowmill
from agreement import LISTS, MODELS, NO_NUMBERS, PLAIN, TASKS
from processes import BARE, export

CASES = [
    *((model, TASKS[i % 3], LISTS) for i, model in enumerate(MODELS)),
    *((model, "binary", PLAIN) for model in MODELS),
    ("fm", "multiclass", LISTS),
    ("lr", "binary", NO_NUMBERS),
    ("dlrm", "binary", NO_NUMBERS | {"hidden": [24, 16]}),
    ("deepfm", "binary", PLAIN | {"layer_norm": True, "dropout": 0.2}),
]


@pytest.mark.parametrize(("name", "task", "columns"), CASES)
def test_onnx_runtime_reproduces_predict(name, task, columns, tmp_path):
    model = agreement.trained(tmp_path, name, task, columns)
    path = export(BARE, model.path, "onnx", tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    unseen = agreement.write_rows(tmp_path / "unseen.csv", task, seed=2, count=1100)
    session = onnxruntime.InferenceSession(path)
    [predictions] = session.run(["predictions"], model.inputs(unseen))
    np.testing.assert_allclose(predictions, model.predict(unseen), 0, 1e-5, strict=True)
    classes = session.get_modelmeta().custom_metadata_map.get("classes", "[]")
    assert json.loads(classes) == model.classes


def run_whole(model, rows, folder):
    """Gives ONNX Runtime the cells of some rows, as text, numbers, or padded lists."""
    path = export(BARE, model.path, "onnx-full", folder / "whole.onnx")
    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    # A runtime warns of each constant that no node reads.
    assert {each.name for each in graph.initializer} <= {n for at in graph.node for n in at.input}
    session = onnxruntime.InferenceSession(path)

    def column_for(wanted):
        name, is_values = wanted.name.removesuffix(".values"), wanted.name.endswith(".values")
        cells = [row[name] for row in rows]
        if len(wanted.shape) == 2:
            lists = [
                [item.split(":")[is_values] for item in cell.split("|") if item] for cell in cells
            ]
            cells = list(zip(*itertools.zip_longest(*lists, fillvalue=""), strict=True))
        texts = np.array(cells, object)
        is_text = wanted.type == "tensor(string)"
        return texts if is_text else np.where(texts == "", "nan", texts).astype(np.float64)

    return session.run(None, {each.name: column_for(each) for each in session.get_inputs()})[0]


def expect_the_whole_to_reproduce_predict(model, data, folder):
    with data.open() as file:
        predictions = run_whole(model, list(csv.DictReader(file)), folder)
    np.testing.assert_allclose(predictions, model.predict(data), 1e-6, 1e-5, strict=True)
    assert predictions.std() > 0.01


HISTORY = {name: value for name, value in LISTS.items() if name != "share"} | {
    "history": "seen:item"
}
SEVERAL = PLAIN | {"label": "label,price", "negative_rate": None}


@pytest.mark.parametrize(
    ("name", "task", "columns"),
    [
        *CASES,
        ("deep-counts", "multiclass", LISTS | {"pool": "sqrtn"}),
        ("deep-counts", "binary", HISTORY),
        ("dcn", "regression", HISTORY),
        ("deep-counts", "binary", SEVERAL),
    ],
)
def test_a_whole_model_takes_raw_values(name, task, columns, tmp_path):
    model = agreement.trained(tmp_path, name, task, columns)
    unseen = agreement.write_rows(tmp_path / "unseen.csv", task, seed=2, count=500)
    expect_the_whole_to_reproduce_predict(model, unseen, tmp_path)


def write_awkward(path, count, seed):
    """Times in each form, missing values, ids in several spellings, and long histories."""
    rng = np.random.default_rng(seed)
    seconds = rng.integers(1_709_000_000, 1_709_600_000, size=count)  # Around a leap day.
    stamps = np.datetime_as_string(seconds.astype("datetime64[s]"))

    def some(*choices):
        return rng.choice(choices, size=count)

    columns = {
        "when": [[s, s.replace("T", " "), s + "Z", s[:10], ""][rng.integers(5)] for s in stamps],
        "epoch_time": seconds * 1000,
        "zip": some("00501", "02134", "94016", ""),
        "user_id": some("7", "7.0", "-3", "18446744073709551615", "NULL"),
        "paid": some("true", "True", "FALSE", "false"),
        "stars": some("1", "2", "0.1", "-0", "5", ""),
        "price": [f"{x:.3f}" if x < 50 else "" for x in rng.lognormal(2, 1.5, count)],
        "item": some("a", "b", "c", f"new{seed}"),
        "seen": ["|".join(some("a", "b", f"new{seed}")[: rng.integers(130)]) for _ in range(count)],
    }
    logit = seconds // 3600 % 2 + (columns["paid"] == "true") + (columns["stars"] == "0.1") - 1
    click = rng.random(count) < 1 / (1 + np.exp(-2 * logit))
    columns |= {"click": click.astype(int), "buy": (click & (rng.random(count) < 0.5)).astype(int)}
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def test_a_whole_model_reads_cells_as_predict_does(tmp_path):
    options = {"label": ["click", "buy"], "implies": "buy:click", "history": "seen:item"}
    options |= {"categorical": "stars,user_id", "numeric": "stars", "cross": "price+zip"}
    model = rowmill.train(write_awkward(tmp_path / "first.csv", 2000, 0), epochs=2, **options)
    assert model.labels == ["click", "buy"]
    unseen = write_awkward(tmp_path / "unseen.csv", 500, 1)
    expect_the_whole_to_reproduce_predict(model, unseen, tmp_path)
    with unseen.open() as file:
        rows = list(csv.DictReader(file))
    rows[3]["when"] = "2024-02-29T10:00:00+05:30"
    with pytest.raises(Exception, match="Cast"):
        run_whole(model, rows, tmp_path)
    assert "onnx-full" in export(BARE, model.path, "onnx", tmp_path / "layers.onnx", status=2)


def test_the_layers_of_several_labels(tmp_path):
    model = agreement.trained(tmp_path, "deep-counts", "binary", SEVERAL)
    session = onnxruntime.InferenceSession(export(BARE, model.path, "onnx", tmp_path / "m.onnx"))
    [predictions] = session.run(None, model.inputs(tmp_path / "first.csv"))
    np.testing.assert_allclose(predictions, model.predict(tmp_path / "first.csv"), 0, 1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == ["label", "price"]


def test_refusals(tmp_path):
    model, data = agreement.trained(tmp_path, "lr", "binary", PLAIN), tmp_path / "first.csv"
    out = tmp_path / "exported"

    def refusal(folder, form, *flags):
        return export(BARE, folder, form, out, *flags, status=2)

    assert "needs --data" in refusal(model.path, "tflite")
    assert "Python package" in refusal(model.path, "tflite", "--data", data)
    assert "only for --to tflite" in refusal(model.path, "onnx", "--data", data)
    assert "--columns chooses rows" in refusal(model.path, "onnx", "--columns", "user")
    nameless = rowmill.train(data, no_names=True, epochs=1)
    assert "--no-names" in refusal(nameless.path, "onnx-full")
    (edges := tmp_path / "edges").write_text("a b\nb c\nc a\n")
    train = ["graph", "train", "--edges", edges, "--out", tmp_path / "graph", "--epochs", "1"]
    subprocess.run([*BARE, *train], check=True, capture_output=True)
    assert "is for click models" in refusal(tmp_path / "graph", "onnx")
    assert not out.exists()
