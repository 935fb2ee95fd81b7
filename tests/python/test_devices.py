"""`--device`, with the CPU standing in, against the native network. scripts/gpu-check has a GPU."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import agreement
import rowmill
from agreement import HISTORY, LISTS, MODELS, NO_NUMBERS, PLAIN, TASKS
from processes import BARE, INSTALLED, finish
from rowmill.torch import _tower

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
        ("deepfm", "binary", PLAIN | {"dropout": 0.3}),
        ("deep-counts", "binary", HISTORY),
    ],
)
def test_loss_and_gradients_are_the_native_ones(model, task, columns, tmp_path):
    start = agreement.trained(tmp_path, model, task, columns)
    errors = agreement.differences(tmp_path, start, task, [{"device": each} for each in DEVICES])
    assert all(error < 1e-4 for error in errors), errors


def test_several_labels_of_which_some_are_missing(rows):
    table = pd.read_csv(rows)
    table["amount"] = table["price"].abs().where(table.index % 3 != 0)
    options = {"label": "label,amount", "categorical": "user,item", "list": "tags", "epochs": 2}
    table = table[["label", "amount", "user", "item", "tags"]]
    native = rowmill.train(table, quiet=True, **options).predict(table)
    for device in DEVICES:
        model = rowmill.train(table, quiet=True, device=device, **options)
        np.testing.assert_allclose(model.predict(table), native, atol=1e-3)


@pytest.mark.parametrize(
    ("sparse", "dense"),
    [
        ("sgd", "momentum"),
        ("momentum", "adagrad"),
        ("adagrad", "schedule-free"),
        ("rowwise-adagrad", "rowwise-adagrad"),
        ("adam", "ftrl"),
        ("ftrl", "adam"),
    ],
)
def test_the_optimizers_are_the_native_ones(sparse, dense, rows):
    options = {"model": "deepfm", "optimizer": sparse, "dense_optimizer": dense, "clip": 0.01}
    options |= {"weight_decay": 1e-3, "warmup_steps": 5, "lr": 0.05, "vector_lr": 0.02}
    native = train(rows, **options).predict(rows)
    for device in DEVICES if sparse == "ftrl" else ["cuda"]:
        model = train(rows, device=device, **options)
        np.testing.assert_allclose(model.predict(rows), native, atol=2e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"device_cache": "0"},
        {"device_cache": "2K"},
        {"device_cache": "2K", "device": "tpu"},
        {"device_cache": "2K", "min_count": 3, "checkpoint_every": 3},
        {"device_cache": "2K", "model": "deepfm", "epochs": 3, "negative_rate": 0.5},
        {"evict_after": 2},
    ],
    ids=str,
)
def test_rows_are_never_stale_wherever_they_are(options, rows):
    other = train(rows, **{"device": "cuda"} | options)
    native = train(rows, **{name: value for name, value in options.items() if "device" not in name})
    assert other.result["rows"] == native.result["rows"]
    np.testing.assert_allclose(other.predict(rows), native.predict(rows), atol=1e-4)


def test_a_step_can_be_captured_as_a_graph(rows, monkeypatch):
    """PyTorch's `meta` device refuses what a capture would: to read a value, or a host's tensor."""
    shapes = []

    def rehearse(tower, stage):
        meta = _tower.TorchTower(torch.device("meta"))
        meta._step = tower._step
        meta._make_kept_rows()
        own = meta._make_stage(stage.room)
        gradients = meta._differentiate(own)
        meta._update(own, gradients)
        shapes.append(gradients.logits.shape)
        return run(tower, stage)

    run = _tower.TorchTower._run
    monkeypatch.setattr(_tower.TorchTower, "_run", rehearse)
    train(rows, model="dlrm", dropout=0.1, precision="bf16", device="cuda", epochs=1, batch=1000)
    assert shapes == [(1000, 1)]


@pytest.fixture(scope="module")
def graph():
    rng = np.random.default_rng(0)
    ends = rng.integers(100, size=(900, 2)) * 2 + rng.integers(2, size=(900, 1))
    edges = pd.DataFrame({"source": ends[:, 0], "target": ends[:, 1]})
    edges["type"], edges["weight"] = rng.choice(["a", "b"], 900), rng.uniform(0.5, 2, 900)
    ids = np.arange(200)
    nodes = pd.DataFrame({"id": ids, "x": ids % 2 + rng.normal(size=200)})
    nodes["words"] = [f"w{i % 7}|w{i % 11}" for i in ids]
    labels = {
        "class": np.where(ids % 2, "odd", "even"),
        "classes": [f"c{i % 2}|d{i % 3}" for i in ids],
        "amount": ids % 2 + rng.normal(size=200) / 10,
    }
    return edges, nodes, labels


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("class", {"model": "graphsage", "ignore": "words"}),
        ("classes", {"model": "graphsage", "aggregator": "pool", "use_id": True}),
        ("amount", {"model": "gcn"}),
        ("class", {"model": "layerwise-gcn"}),
        ("class", {"model": "gat", "heads": 2}),
        ("class", {"model": "rgcn"}),
        (None, {"model": "graphsage", "use_id": True}),
    ],
    ids=str,
)
def test_graph_networks(label, options, graph):
    edges, nodes, labels = graph
    if label is not None:
        nodes = nodes.assign(label=labels[label])
    options = options | {"dim": 8, "epochs": 2, "batch": 64, "quiet": True}
    options |= {"dropout": 0.25, "dense_optimizer": "sgd", "dense_lr": 0.3 if label else 0.01}
    native = rowmill.graph.train(edges, nodes, **options)
    expected = native.embeddings(edges, nodes)["embedding"]
    for device in DEVICES if options["model"] in ("gat", "rgcn") else ["cuda"]:
        model = rowmill.graph.train(edges, nodes, device=device, device_cache="4K", **options)
        assert model.result["loss"] == pytest.approx(native.result["loss"], rel=1e-4)
        np.testing.assert_allclose(model.embeddings(edges, nodes)["embedding"], expected, atol=1e-3)


def test_a_graph_model_without_layers_is_refused(graph, out):
    with pytest.raises(rowmill.InputError, match="deepwalk has no layers"):
        rowmill.graph.train(graph[0], model="deepwalk", device="cuda", out=out)
    assert not out.exists()


@pytest.mark.parametrize(("device", "has_times"), [("cuda", False), ("cuda", True), ("tpu", True)])
def test_recommenders(device, has_times):
    users, times = np.divmod(np.arange(2400), 8)
    log = pd.DataFrame({"user": users, "item": (users * 13 + 7 * times) % 100, "ts": times})
    options = {"user": "user", "item": "item", "dim": 16, "epochs": 2, "negatives": 40}
    options |= {"items": pd.DataFrame({"item": range(100), "shelf": list("abcd") * 25})}
    options |= {"quiet": True, "batch": 600, "lanes": 4} | ({"time": "ts"} if has_times else {})
    native = rowmill.recommend.train(log, **options)
    model = rowmill.recommend.train(log, device=device, device_cache="16K", **options)
    assert model.result["loss"] == pytest.approx(native.result["loss"], rel=1e-4)
    np.testing.assert_allclose(model.recommend()["score"], native.recommend()["score"], atol=0.01)


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    path = tmp_path_factory.mktemp("clicks") / "clicks.tsv"
    subprocess.run([*BARE, "generate", "clicks", "--rows", "60000", "--out", path], check=True)
    return path


SMALL_DEEPFM = {"model": "deepfm", "hidden": [16], "dim": 4, "batch": 512, "quiet": True}


def test_dense_weights_cross_once_each_way_in_a_pass(rows):
    reports = [train(rows, epochs=1, batch=batch, device="cuda").result for batch in (16, 1000)]
    assert reports[0]["step"] > 50 * reports[1]["step"]
    assert reports[0]["device"]["dense_bytes"] == reports[1]["device"]["dense_bytes"] > 0


def test_a_cache_spares_the_bus(clicks):
    def run(size):
        return rowmill.train(clicks, device="cuda", device_cache=size, epochs=1, **SMALL_DEEPFM)

    without = run("0").result
    tenth = without["rows"] // 10 * 2 * 5 * 4  # Adagrad's state is as large as the weights.
    assert run(str(tenth)).result["device"]["row_bytes"] < without["device"]["row_bytes"] * 0.6


def test_the_host_works_while_the_device_does(rows, tmp_path):
    """The first step is held until the host has sent the second."""
    sent, send, run = [], _tower.TorchTower._send, _tower.TorchTower._run

    def count(tower, stage, arrays, late):
        send(tower, stage, arrays, late)
        sent.extend([] if late else [stage])

    def hold(tower, stage):
        deadline = time.monotonic() + 60
        while len(sent) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(sent) >= 2
        return run(tower, stage)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tower.TorchTower, "_send", count)
        patch.setattr(_tower.TorchTower, "_run", hold)
        train(rows, device="cuda", epochs=1, trace=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    steps, sends = (
        [event for event in events if event["name"] == name and "dur" in event]
        for name in ("device step", "send early")
    )
    assert any(
        a["tid"] != b["tid"] and a["ts"] < b["ts"] + b["dur"] and b["ts"] < a["ts"] + a["dur"]
        for a in steps
        for b in sends
    )


def flags_of(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


@pytest.mark.parametrize("device", DEVICES)
def test_workers_sum_dense_gradients_among_themselves(device, rows, out, spawn):
    options = LISTS | {"hidden": 32, "dim": 4, "epochs": 2, "batch": 64, "checkpoint_every": 5}
    line = ["train", "--data", rows, "--out", out, "--device", device, "--json", *flags_of(options)]
    job = spawn("-m", "rowmill", *line, "--workers", 2, "--servers", 2, JAX_NUM_CPU_DEVICES=2)
    result = json.loads(finish(job).splitlines()[-1])  # Simulated cores announce themselves.
    alone = train(rows, device=device, checkpoint_every=5)
    assert result["device"]["dense_bytes"] == alone.result["device"]["dense_bytes"]
    np.testing.assert_allclose(
        rowmill.load(out).predict(rows), train(rows).predict(rows), atol=1e-4
    )


def await_checkpoint(out, child):
    while not (out / "manifest.json").exists():
        assert child.poll() is None, child.stderr.read()
        time.sleep(0.005)


LONG = {"model": "deepfm", "hidden": 16, "dim": 4, "batch": 128, "epochs": 1}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_goes_on_on_the_cpu(how, clicks, out, spawn):
    line = ["train", "--data", clicks, "--out", out, *flags_of(LONG), "--checkpoint-every", 40]
    child = spawn("-m", "rowmill", *line, "--device", "cuda", "--device-cache", "100K")
    await_checkpoint(out, child)
    child.send_signal(how)
    child.wait()
    resumed = json.loads(subprocess.check_output([*BARE, *map(str, line), "--resume", "--json"]))
    assert 0 < resumed["resumed_from_step"] < resumed["step"]
    native = rowmill.train(clicks, quiet=True, **LONG).predict(clicks)
    np.testing.assert_allclose(rowmill.load(out).predict(clicks), native, atol=1e-3)


def test_a_job_recovers_from_a_worker_that_dies_in_a_sum(clicks, out, spawn):
    line = ["train", "--data", clicks, "--out", out, *flags_of(LONG), "--checkpoint-every", 40]
    job = spawn("-m", "rowmill", *line, "--device", "cuda", "--workers", 2, "--json")
    await_checkpoint(out, job)
    os.kill(worker_of(job), signal.SIGKILL)
    assert json.loads(finish(job))["resumed_from_step"] > 0
    native = rowmill.train(clicks, quiet=True, **LONG).predict(clicks)
    np.testing.assert_allclose(rowmill.load(out).predict(clicks), native, atol=1e-3)


def worker_of(job):
    """The process id of one of a local job's workers, which alone have loaded PyTorch."""
    tasks = Path(f"/proc/{job.pid}/task").glob("*/children")
    children = [int(pid) for each in tasks for pid in each.read_text().split()]
    return max(pid for pid in children if "libtorch" in Path(f"/proc/{pid}/maps").read_text())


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
        assert result["test"]["auc"] == pytest.approx(native, abs=0.001)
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
    flags = flags_of(LISTS)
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
