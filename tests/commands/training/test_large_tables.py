"""Admission, eviction, narrow rows, the memory limit and the disk tier."""

import json
import os
import signal
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file

from support import (
    SMALL,
    children,
    digest,
    finish,
    predictions,
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
)

ALL = ["--min-count", 2, "--evict-after", 64, "--max-rows", 2500, "--row-type", "bf16"]
LONG = [*SMALL, *ALL, "--epochs", 2, "--batch", 50, "--checkpoint-every", 7]


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    """A file of one column of ids that drift, and those ids."""
    rng = np.random.default_rng(0)
    ids = [f"u{i // 8 + rng.zipf(1.5) % 300}" for i in range(4000)]
    path = tmp_path_factory.mktemp("stream") / "stream.csv"
    path.write_text("click,user\n" + "".join(f"{rng.integers(2)},{user}\n" for user in ids))
    return path, ids


@pytest.fixture(scope="module")
def long_run(clicks, tmp_path_factory):
    return train(clicks, tmp_path_factory.mktemp("long"), *LONG)


def exported(model):
    lines = rowmill("export", model, "--to", "tsv", "--out", "-").stdout.splitlines()
    return {tuple(line.split("\t")[:2]): line.split("\t", 2)[2].split() for line in lines}


def users(model):
    return {value for _, value in exported(model)}


def day(path, names):
    path.write_text("click,user\n" + "".join(f"{i % 2},{name}\n" for i, name in enumerate(names)))
    return path


@pytest.mark.parametrize("flags", [["--epochs", 3], ["--epochs", 1, "--workers", 3]])
def test_rows_are_made_for_just_the_ids_that_occur_often_enough(flags, stream, out):
    path, ids = stream
    train(path, out, "--model", "fm", "--min-count", 7, *flags)
    assert users(out) == {user for user, count in Counter(ids).items() if count >= 7}


def test_counts_go_on_from_one_day_to_the_next(tmp_path, out):
    flags = ["--model", "fm", "--epochs", 1, "--categorical", "user", "--min-count", 3]
    train(day(tmp_path / "monday", "aaabbc"), out, *flags)
    assert users(out) == set("a")
    train(day(tmp_path / "tuesday", "bcdd"), out, "--init-from", out, "--epochs", 1)
    assert users(out) == set("ab")


def test_rows_that_go_unused_are_evicted(tmp_path, out):
    flags = ["--epochs", 1, "--batch", 8, "--evict-after", 3]
    train(day(tmp_path / "0", "abcd"), out, "--model", "fm", "--categorical", "user", *flags)
    for step, (names, left) in enumerate([("ab", "abcd"), ("ae", "abcde"), ("aa", "abe")], 1):
        train(day(tmp_path / str(step), names), out, "--init-from", out, *flags)
        assert users(out) == set(left)


def test_a_budget_keeps_the_rows_that_are_in_use(clicks, tmp_path, out):
    result = train(clicks, out, *SMALL, "--epochs", 1, "--max-rows", 3000)
    assert 3000 * 0.8 < result["rows"] <= 3000
    tables = {table["name"]: table for table in result_of("inspect", out)["tables"]}
    assert 3000 * 0.8 < tables["counts"]["rows"] <= 3000
    train(clicks, tmp_path / "all", *SMALL, "--epochs", 1)
    lines = [line.split("\t") for line in clicks.read_text().splitlines()]
    seen = Counter(value for line in lines for value in line[14:] if value)
    kept = {value for _, value in exported(out)}
    assert {value for value, count in seen.items() if count > 1000} <= kept
    assert len(exported(tmp_path / "all")) > 5 * 3000


@pytest.mark.parametrize("row_type", ["bf16", "fp16"])
def test_narrow_rows_learn_as_wide_ones_do(row_type, table, tmp_path, out):
    # At this rate a step is far less than a bf16 weight's last bit, and would be rounded away.
    flags = ["--model", "lr", "--optimizer", "sgd", "--lr", 0.002, "--batch", 4, "--epochs", 6]
    train(table, tmp_path / "wide", *flags)
    train(table, out, *flags, "--row-type", row_type)
    wide, narrow = predictions(tmp_path / "wide", table), predictions(out, table)
    assert 0 < np.abs(wide - narrow).mean() < 0.01 < wide.std() / 5


def test_numpy_reads_fp16_rows(table, out):
    train(table, out, *SMALL, "--epochs", 1, "--row-type", "fp16")
    tensors = load_file(next(out.glob("*.safetensors")))
    rows, listed = tensors["sparse/user_id/weights"], exported(out)
    assert rows.dtype == np.float16
    for key, row in zip(tensors["sparse/user_id/keys"], rows, strict=True):
        values = np.float32(listed["user_id", str(key)])
        np.testing.assert_array_equal(values, row[: len(values)])


def test_an_export_for_serving_is_small_and_predicts_alike(clicks, tmp_path, out):
    served = tmp_path / "served"
    train(clicks, out, "--model", "fm", "--epochs", 1)
    rowmill("export", out, "--to", "serving", "--out", served)
    before, after = result_of("inspect", out), result_of("inspect", served)
    assert after["rows"] == before["rows"]
    assert after["bytes"] < before["bytes"] / 3.5
    assert 0 < np.abs(predictions(served, clicks) - predictions(out, clicks)).max() < 0.003
    flags = ["--data", clicks, "--out", tmp_path / "more", "--init-from", served]
    assert "export for serving" in refusal("train", *flags)
    assert "not exported" in refusal("export", served, "--to", "serving", "--out", out)


@pytest.mark.parametrize(
    "flags",
    [["--threads", 1], ["--threads", 3], ["--workers", 2], ["--workers", 3, "--servers", 2]],
    ids=str,
)
@pytest.mark.parametrize("spills", [False, True])
def test_large_tables_give_one_result(flags, spills, clicks, long_run, tmp_path, out):
    limit = ["--memory-limit", "400K", "--spill", tmp_path / "spill"] if spills else []
    result = train(clicks, out, *LONG, *flags, *limit)
    assert (result["digest"], result["rows"]) == (long_run["digest"], long_run["rows"])
    assert (result["spilled_rows"] > 0) == spills
    assert not list(tmp_path.glob("spill/*"))


@pytest.mark.parametrize("victim", ["alone", "ps", "worker"])
def test_a_crash_changes_nothing(victim, clicks, long_run, tmp_path, out):
    flags = [*LONG, "--memory-limit", "400K", "--spill", tmp_path / "spill", "--resume"]
    cluster = [] if victim == "alone" else ["--workers", 2, "--servers", 2]
    process = start("train", "--data", clicks, "--out", out, *flags, *cluster, "--json")
    wait_until(lambda: saved_step(out) > 20)
    os.kill(children(process)[victim, 1] if cluster else process.pid, signal.SIGKILL)
    if cluster:
        result = finish(process)
    else:
        process.communicate()
        result = train(clicks, out, *flags, "--workers", 1, "--servers", 3)
    assert 20 < result["resumed_from_step"] < result["step"]
    assert result["digest"] == long_run["digest"]
    assert not list(tmp_path.glob("spill/*"))


def test_a_spilled_model_predicts_alike(clicks, tmp_path, out):
    digest(clicks, out)
    limit = ["--memory-limit", "400K", "--spill", tmp_path / "spill"]
    np.testing.assert_array_equal(predictions(out, clicks, *limit), predictions(out, clicks))
    assert "memory limit" in refusal("predict", out, "--data", clicks, *limit[:2], status=1)


@pytest.mark.parametrize("cluster", [[], ["--workers", 2], ["--workers", 2, "--mode", "async"]])
def test_the_limit_saves_and_stops(cluster, tmp_path, out):
    data = day(tmp_path / "ids.csv", (f"u{i}" for i in range(60_000)))
    flags = ["--model", "fm", "--dim", 512, "--epochs", 1, "--threads", 1, *cluster]
    words = ["train", "--data", data, "--out", out, *flags]
    message = refusal(*words, "--memory-limit", "150M", status=1)
    assert "memory limit of 150.0 MiB. Add --spill" in message
    assert 0 < result_of("inspect", out)["rows"] < 40_000
    result = result_of(*words, "--resume", "--memory-limit", "150M", "--spill", tmp_path / "spill")
    assert result["rows"] == 60_000 > result["spilled_rows"] > 20_000
    if "async" not in cluster:
        assert result["digest"] == result_of(*words, "--overwrite")["digest"]


def test_a_graph_model_can_be_narrow_and_spill(tmp_path, out):
    rowmill("generate", "graph", "--nodes", 2000, "--edges", 6000, "--out", tmp_path / "graph")
    words = ["graph", "train", "--edges", next(tmp_path.glob("graph/edges*")), "--out", out]
    words += ["--model", "line", "--epochs", 1, "--row-type", "bf16", "--overwrite"]
    spilled = result_of(*words, "--memory-limit", "400K", "--spill", tmp_path / "spill")
    assert spilled["spilled_rows"] > 0
    assert spilled["digest"] == result_of(*words)["digest"]
    tables = json.loads((out / "manifest.json").read_text())["tables"]
    assert tables[0]["storage"]["row_type"] == "bf16"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--memory-limit", "lots"], "such as 512M"),
        (["--memory-limit", "8"], "such as 512M"),
        (["--memory-limit", "-1G"], "such as 512M"),
        (["--min-count", 0], "--min-count"),
        (["--min-count", 501], "500"),
        (["--row-type", "int8"], "bf16"),
        (["--spill", "/dev/null/rows"], "cannot make the folder"),
    ],
)
def test_bad_flags_are_named(flags, cause, clicks, out):
    assert cause in refusal("train", "--data", clicks, "--out", out, *flags)
    assert not out.exists()
