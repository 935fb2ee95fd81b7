"""The dense layers as ONNX, from the bare binary, in ONNX Runtime."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

import agreement
from agreement import LISTS, MODELS, NO_NUMBERS, PLAIN, TASKS
from processes import BARE, export

CASES = [
    *((model, TASKS[i % 3], LISTS) for i, model in enumerate(MODELS)),
    *((model, "binary", PLAIN) for model in MODELS),
    ("fm", "multiclass", LISTS),
    ("lr", "binary", NO_NUMBERS),
    ("dlrm", "binary", NO_NUMBERS),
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


def test_refusals(tmp_path):
    model, data = agreement.trained(tmp_path, "lr", "binary", PLAIN), tmp_path / "first.csv"
    out = tmp_path / "exported"

    def refusal(folder, form, *flags):
        return export(BARE, folder, form, out, *flags, status=2)

    assert "needs --data" in refusal(model.path, "tflite")
    assert "Python package" in refusal(model.path, "tflite", "--data", data)
    assert "only for --to tflite" in refusal(model.path, "onnx", "--data", data)
    assert "--columns chooses rows" in refusal(model.path, "onnx", "--columns", "user")
    (edges := tmp_path / "edges").write_text("a b\nb c\nc a\n")
    train = ["graph", "train", "--edges", edges, "--out", tmp_path / "graph", "--epochs", "1"]
    subprocess.run([*BARE, *train], check=True, capture_output=True)
    assert "is for click models" in refusal(tmp_path / "graph", "onnx")
    assert not out.exists()
