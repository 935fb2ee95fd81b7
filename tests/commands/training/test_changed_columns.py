"""--init-from on input that has gained a column, lost one, or grown."""

import json
import signal

import numpy as np
import pytest

from http_client import serving
from support import (
    MODELS,
    SMALL,
    predictions,
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
    write_columns,
)

USUAL = ["user", "price", "item", "when"]
STILL = ["--lr", 1e-30, "--dense-lr", 1e-30, "--epochs", 1]


def write_day(path, names, count=3000, seed=0):
    """Every column but `when` tells something of the label."""
    rng = np.random.default_rng(seed)
    user, item, shop, tag = rng.integers(20, size=(4, count))
    price, size = rng.normal(size=(2, count)).round(2)
    logit = user % 2 + item % 2 + 3 * (shop % 2) + tag % 2 + price + size / 2 - 3
    ids = {"user": user, "item": item, "shop": shop}
    columns = {name: [f"v{i}" for i in values] for name, values in ids.items()}
    columns |= {"price": price, "size": size, "zip": shop + 100}
    columns["tags"] = [f"t{each}" + "|more" * (i % 2) for i, each in enumerate(tag)]
    columns["when"] = columns["since"] = [f"2026-03-{1 + i % 28:02}" for i in range(count)]
    label = (rng.random(count) < 1 / (1 + np.exp(-logit))).astype(int)
    return write_columns(path, {name: columns[name] for name in names} | {"label": label})


def manifest_of(model):
    return json.loads((model / "manifest.json").read_text())


def kinds_of(model):
    return {column["name"]: column["kind"] for column in manifest_of(model)["schema"]["columns"]}


def unknown(path, names):
    """Rows in which no model knows the ids of these columns."""
    header, *lines = (line.split(",") for line in path.read_text().splitlines())
    columns = dict(zip(header, zip(*lines, strict=True), strict=True))
    return write_columns(path, columns | {name: ["unknown"] * len(lines) for name in names})


# Counts go on in a run that learns nothing else, so the test of deep-counts is of its second day.
@pytest.mark.parametrize("model", [model for model in MODELS if model != "deep-counts"])
def test_it_starts_from_the_old_models_predictions(model, tmp_path, out):
    first = write_day(tmp_path / "1.csv", USUAL)
    train(first, out, *SMALL, "--model", model, "--epochs", 3, "--dense-lr", 0.01)
    later = ["shop", "size", "item", "price", "when"]
    train(
        write_day(tmp_path / "2.csv", later, seed=1), tmp_path / "new", "--init-from", out, *STILL
    )
    asked = unknown(write_day(tmp_path / "3.csv", [*later, "user"], 200, 2), ["user", "shop"])
    before, after = predictions(out, asked), predictions(tmp_path / "new", asked)
    assert before.std() > 0.03
    # The new column's ranges have rows now, with their small first values.
    np.testing.assert_allclose(after, before, atol=0.01)


def test_the_default_model_starts_from_them_too(tmp_path, out):
    first = write_day(tmp_path / "1.csv", USUAL, 20_000)
    train(first, out)
    day = write_day(tmp_path / "2.csv", ["shop", *USUAL], 1000, seed=1)
    update = train(day, tmp_path / "new", "--init-from", out, *STILL, "--batch", 1000)
    assert update["loss"] == pytest.approx(
        result_of("evaluate", out, "--data", day)["logloss"], 2e-3
    )


@pytest.mark.parametrize("new", ["shop", "size", "tags"])
@pytest.mark.parametrize("model", ["deep-counts", "deepfm", "lr"])
def test_a_new_column_is_learnt(model, new, tmp_path, out):
    train(write_day(tmp_path / "1.csv", USUAL, 10_000), out, "--model", model, "--hidden", "32,16")
    day, test = (
        write_day(tmp_path / f"{i}.csv", [new, *USUAL, "since"], 10_000, i) for i in (2, 3)
    )
    before = result_of("evaluate", out, "--data", test)["logloss"]
    run = rowmill("train", "--data", day, "--out", out, "--init-from", out, "--valid", test)
    assert f"column '{new}' is new" in run.stderr
    assert result_of("evaluate", out, "--data", test)["logloss"] < before - 0.005
    assert kinds_of(out)["since"] == "time"
    assert f"'{new}' is missing" in refusal("predict", out, "--data", tmp_path / "1.csv")
    rowmill("rollback", out)
    assert result_of("evaluate", out, "--data", test)["logloss"] == before


def test_a_column_goes_with_all_that_is_made_of_it_and_may_come_back(tmp_path, out):
    names = ["user", "shop", *USUAL[1:]]
    flags = ["--cross", "user+item", "--share", "user+shop", "--column-dim", "user=8"]
    train(first := write_day(tmp_path / "1.csv", names), out, *flags)
    without = write_day(tmp_path / "2.csv", ["shop", "price", "item"], seed=1)
    run = rowmill("train", "--data", without, "--out", out, "--init-from", out)
    assert "column 'user' is gone" in run.stderr
    assert set(kinds_of(out)) == {"shop", "price", "item", "label"}
    assert result_of("evaluate", out, "--data", first)["auc"] > 0.8
    train(write_day(tmp_path / "3.csv", names, seed=2), out, "--init-from", out)
    assert kinds_of(out)["user"] == "categorical"


def test_flags_may_name_new_columns_and_ignore_old_ones(tmp_path, out):
    train(write_day(tmp_path / "1.csv", USUAL), out, "--ignore", "when")
    flags = ["--init-from", out, "--ignore", "size,user", "--categorical", "zip", "--resume"]
    for seed in (1, 2, 2):
        train(write_day(tmp_path / "2.csv", [*USUAL, "size", "zip"], seed=seed), out, *flags)
        kinds = kinds_of(out)
        assert [kinds[name] for name in ("when", "size", "user")] == ["ignored"] * 3
        assert kinds["zip"] == "categorical"
    line = ["train", "--data", tmp_path / "1.csv", "--out", out, "--init-from", out]
    assert "no new column" in refusal(*line, "--categorical", "price")


def test_a_file_that_lacks_most_columns_is_the_wrong_file(tmp_path, out):
    train(write_day(tmp_path / "1.csv", USUAL), out)
    other = write_day(tmp_path / "2.csv", ["user", "shop"], seed=1)
    assert "is missing" in refusal("train", "--data", other, "--out", out, "--init-from", out)


def test_json_lines_gain_and_lose_keys(tmp_path, out):
    def as_json(names, seed):
        header, *lines = write_day(tmp_path / "day.csv", names, seed=seed).read_text().splitlines()
        rows = (dict(zip(header.split(","), line.split(","), strict=True)) for line in lines)
        (path := tmp_path / f"{seed}.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
        return path

    train(as_json(USUAL, 0), out)
    result = train(as_json(["shop", *USUAL[1:]], 1), out, "--init-from", out)
    assert "user" not in kinds_of(out)
    assert result["valid"]["auc"] > 0.8


def test_one_result_on_a_cluster_and_after_a_kill(tmp_path, out):
    train(write_day(tmp_path / "1.csv", USUAL), tmp_path / "first", *SMALL)
    day = write_day(tmp_path / "2.csv", ["shop", "tags", *USUAL[1:]], seed=1)
    flags = ["--init-from", tmp_path / "first", "--epochs", 20, "--checkpoint-every", 40]
    whole = train(day, tmp_path / "whole", *flags, "--threads", 1)
    cluster = train(day, tmp_path / "cluster", *flags, "--workers", 2, "--servers", 2)
    process = start("train", "--data", day, "--out", out, *flags)
    wait_until(lambda: saved_step(out) > whole["step"] - 1500)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert train(day, out, *flags, "--resume")["digest"] == cluster["digest"] == whole["digest"]


def test_a_tiny_first_days_batch_and_rates_do_not_last(tmp_path, out):
    def settings(model):
        return [
            manifest_of(model)["options"][name] for name in ("batch", "lr", "dense-lr", "epsilon")
        ]

    names = [*USUAL, "shop"]
    large, test = (write_day(tmp_path / f"large{i}.csv", names, 40_000, i) for i in (3, 4))
    fresh = train(large, tmp_path / "fresh", "--test", test)
    train(write_day(tmp_path / "1.csv", names, 300), out)
    train(write_day(tmp_path / "2.csv", names, 250, seed=1), out, "--init-from", out)
    assert settings(out)[0] == 16
    grown = train(large, out, "--init-from", out, "--test", test)
    assert settings(out) == settings(tmp_path / "fresh")
    assert grown["test"]["auc"] > fresh["test"]["auc"] - 0.005
    # What suits a large input is kept through a small one, and so is what the user chose.
    train(tmp_path / "2.csv", out, "--init-from", out)
    assert settings(out) == settings(tmp_path / "fresh")
    train(tmp_path / "1.csv", out, "--overwrite", "--batch", 20)
    train(large, out, "--init-from", out, "--epochs", 1)
    assert settings(out)[:3] == [20, *settings(tmp_path / "fresh")[1:3]]


def test_a_guarded_update_does_not_lose_a_column_unasked(tmp_path, out):
    names = ["shop", *USUAL]
    first = train(write_day(tmp_path / "1.csv", names), out, "--epochs", 2)
    valid = write_day(tmp_path / "valid.csv", names, seed=1)
    update = ["train", "--data", write_day(tmp_path / "2.csv", USUAL, seed=2), "--out", out]
    update += ["--init-from", out, "--epochs", 1, "--valid"]
    assert "the column 'shop' is missing" in refusal(*update, valid)
    assert result_of("inspect", out)["digest"] == first["digest"]
    for last in ([valid, "--ignore", "shop"], [write_day(tmp_path / "v.csv", USUAL, seed=1)]):
        assert result_of(*update, *last)["digest"] != first["digest"]
        with serving(out) as client:
            row = {"user": "v1", "price": 0.5}
            assert client.predict([row | {"shop": "v3"}]) == client.predict([row])
            assert client.send("/v1/predict", {"rows": [{"shoe": "v3"}]})[0] == 400
        rowmill("rollback", out)


def test_a_new_column_is_not_called_unknown(tmp_path, out):
    train(write_day(tmp_path / "1.csv", USUAL), out, "--epochs", 1)
    day, valid = (write_day(tmp_path / f"{i}.csv", ["shop", *USUAL], seed=i) for i in (2, 3))
    run = rowmill("train", "--data", day, "--valid", valid, "--out", out, "--init-from", out)
    assert "has not learnt" not in run.stderr


def test_a_column_that_has_lost_its_values_is_named(tmp_path, out):
    train(write_day(tmp_path / "1.csv", USUAL), out, "--epochs", 1)
    day = write_day(tmp_path / "2.csv", USUAL, seed=2)
    update = ["train", "--data", day, "--out", out, "--init-from", out, "--epochs", 1]
    assert "is empty" not in rowmill(*update).stderr
    header, *lines = day.read_text().splitlines()
    day.write_text("\n".join([header, *(line[line.index(",") :] for line in lines)]))
    assert "column 'user' is empty in all 3,000 rows" in rowmill(*update).stderr
