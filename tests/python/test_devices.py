"""`--device`, with the CPU standing in, against the native network. scripts/gpu-check has a GPU."""

import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

import agreement
import rowmill
from agreement import LISTS, MODELS, NO_NUMBERS, PLAIN, TASKS
from processes import BARE, INSTALLED, finish
from rowmill._arrays import step_layout
from rowmill.torch._tower import TorchTower

DEVICES = ["cuda", "tpu"]
# The defaults take minutes.
ADULT = {} if os.environ.get("ROWMILL_SLOW_TESTS") else {"hidden": [32], "epochs": 2}


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setenv("ROWMILL_STAND_IN", "1")


@pytest.fixture
def rows(tmp_path):
    return agreement.write_rows(tmp_path / "rows.csv", "binary", seed=0, count=1000)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model"


def train(data, **options):
    settings = {"hidden": [32], "dim": 4, "epochs": 2, "batch": 64, "quiet": True} | LISTS
    return rowmill.train(data, **settings | options)


@pytest.mark.parametrize(
    ("model", "task", "columns"),
    [
        *((model, TASKS[i % 3], LISTS) for i, model in enumerate(MODELS)),
        ("fm", "multiclass", LISTS),
        ("deepfm", "binary", PLAIN),
        ("lr", "binary", NO_NUMBERS),
        ("dlrm", "binary", NO_NUMBERS),
        ("dcn", "binary", PLAIN | {"layer_norm": True}),
    ],
)
def test_loss_and_gradients_are_the_native_ones(model, task, columns, tmp_path):
    start = agreement.trained(tmp_path, model, task, columns)
    errors = agreement.differences(tmp_path, start, task, [{"device": each} for each in DEVICES])
    assert all(error < 1e-4 for error in errors), errors


def test_dropout_is_refused_and_not_left_out(rows):
    with pytest.raises(rowmill.InputError, match="dropout trains only on --device cpu"):
        train(rows, dropout=0.5, device="cuda")


@pytest.mark.parametrize("model", ["deepfm", "dlrm"])
def test_a_step_can_be_captured_as_a_graph(model, tmp_path):
    """PyTorch's `meta` device refuses what a capture would: to read a value, or a host's tensor."""
    start = agreement.trained(tmp_path, model, "multiclass", LISTS)
    tower = TorchTower(torch.device("meta"))
    tower.load(start._predictor.architecture, bf16=True)
    layout = step_layout(tower._model, examples=128, items=256, rows=384)
    tower._compile(layout)
    shapes = [(), (128, 3), layout["rows"][0], layout["dense"][0]]
    assert [(each.shape, each.dtype) for each in tower._compute()] == [
        (shape, torch.float32) for shape in shapes
    ]


def test_bf16_rounds_the_products(tmp_path):
    start = agreement.trained(tmp_path, "deepfm", "binary", PLAIN)
    devices = [{"device": each, "precision": "bf16"} for each in ["cpu", *DEVICES]]
    errors = agreement.differences(tmp_path, start, "binary", devices)
    assert all(1e-4 < error < 0.2 for error in errors), errors


@pytest.mark.parametrize("model", MODELS)
def test_adult(model, adult):
    options = {"label": 15, "model": model, "test": adult[1], "threads": 1, "quiet": True} | ADULT
    native = rowmill.train(adult[0], **options).result["test"]["auc"]
    for device in DEVICES:
        result = rowmill.train(adult[0], device=device, **options).result
        assert result["test"]["auc"] == pytest.approx(native, abs=0.003)
        assert result["device"]["compilations"] <= 3


@pytest.mark.parametrize("device", DEVICES)
def test_rare_long_lists_lose_no_id(device, tmp_path):
    lengths = [{100: 200, 500: 3000}.get(i, 1) for i in range(640)]
    lines = [f"{i % 2},{'|'.join(f'x{i}-{j}' for j in range(n))}\n" for i, n in enumerate(lengths)]
    (path := tmp_path / "rows.csv").write_text("label,ids\n" + "".join(lines))
    options = {"list": "ids", "model": "fm", "epochs": 1, "batch": 16, "quiet": True}
    native, other = rowmill.train(path, **options), rowmill.train(path, device=device, **options)
    assert other.result["rows"] == sum(lengths)
    assert 1 < other.result["device"]["compilations"] <= 3
    np.testing.assert_allclose(other.predict(path), native.predict(path), atol=1e-4)


def test_only_distinct_rows_are_sent(tmp_path):
    (path := tmp_path / "rows.csv").write_text("label,id\n" + "0,a\n1,b\n" * 512)
    options = {"model": "fm", "dim": 256, "epochs": 1, "batch": 1024, "quiet": True}
    report = rowmill.train(path, device="cuda", **options).result["device"]
    assert 2 * 257 * 4 < report["bytes_sent"] < 1024 * 257 * 4 / 50
    assert 2 * 257 * 4 < report["bytes_received"] < 1024 * 257 * 4 / 50


def test_a_run_goes_on_from_one_device_on_another(rows, tmp_path):
    train(rows, out=tmp_path / "model", device="cuda", epochs=1)
    resumed = train(rows, out=tmp_path / "model", resume=True)
    assert resumed.result["resumed_from_step"] == 16
    np.testing.assert_allclose(resumed.predict(rows), train(rows).predict(rows), atol=1e-4)


def test_a_job_of_a_cpu_server_and_two_kinds_of_worker(rows, tmp_path, spawn):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in LISTS.items()]
    flags += ["--hidden=32", "--dim=4", "--epochs=2", "--batch=64", f"--data={rows}"]
    line = shlex.join([*INSTALLED, "train", *flags, f"--out={tmp_path}/model"])
    commands = {
        "ps": f"ROWMILL_STAND_IN= {line} --device cuda",  # A server needs no device.
        "gpu": f"{line} --device cuda",
        "tpu": f"JAX_NUM_CPU_DEVICES=8 {line} --device tpu",
    }
    roles = [{"name": name, "memoryMB": 4096, "command": each} for name, each in commands.items()]
    (job := tmp_path / "job.json").write_text(json.dumps({"jobName": "x", "taskRoles": roles}))
    finish(spawn("-m", "rowmill", "launch", job, "--logs", tmp_path / "logs"))
    predict = [*BARE, "predict", tmp_path / "model", "--data", rows]
    scores = np.array(subprocess.check_output(predict).split(), np.float32)
    np.testing.assert_allclose(scores, train(rows).predict(rows), atol=1e-4)


def test_a_submitted_job_asks_for_a_gpu_for_each_worker(rows, out):
    line = ["train", "--data", rows, "--out", out, "--device", "cuda", "--print-job"]
    text = subprocess.check_output([*BARE, *line], text=True)
    assert re.search(r"  worker:.* gpu: 1\n.*  server:.* gpu: 0\n", text, re.DOTALL)


def test_divergence_is_an_error(rows):
    with pytest.raises(rowmill.Error, match="training has diverged"):
        train(rows, device="cuda", optimizer="sgd", lr=1e20)


@pytest.mark.parametrize("device", DEVICES)
def test_an_absent_device_is_refused_before_anything_is_written(device, rows, out, monkeypatch):
    if device == "cuda" and torch.cuda.is_available():
        pytest.skip("this machine has a GPU")
    monkeypatch.delenv("ROWMILL_STAND_IN")
    with pytest.raises(rowmill.InputError, match=f"--device is {device}, but .* --device cpu"):
        train(rows, device=device, out=out)
    assert not out.exists()


def test_refusals(rows, out, monkeypatch):
    with pytest.raises(rowmill.InputError, match="cpu, cuda, tpu"):
        train(rows, device="gpu")
    line = [*BARE, "train", "--data", rows, "--out", out, "--device", "cuda"]
    bare = subprocess.run(line, capture_output=True, text=True)
    assert bare.returncode == 2
    assert "comes with the Python package" in bare.stderr
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(rowmill.InputError, match=r"pip install 'jax\[tpu\]'"):
        train(rows, device="tpu")
