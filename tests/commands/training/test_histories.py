"""--history, and how plain lists are pooled beside it."""

import json

import numpy as np
import pytest

from http_client import serving
from support import SMALL, predictions, read_table, refusal, train, write_columns

HISTORY = ["--history", "seen:item"]


def write_visits(path, count, seed, rule):
    """`rule` tells from the list and the item whether a click is likely. In half of the examples
    the item is one of the list."""
    rng = np.random.default_rng(seed)
    lists = [rng.integers(500, size=rng.integers(2, 20)) for _ in range(count)]
    items = [rng.choice(seen) if rng.random() < 0.5 else rng.integers(500) for seen in lists]
    chances = [0.8 if rule(seen, item) else 0.2 for seen, item in zip(lists, items, strict=True)]
    columns = {
        "label": (rng.random(count) < chances).astype(int),
        "item": [f"i{item}" for item in items],
        "seen": ["|".join(f"i{each}" for each in seen) for seen in lists],
    }
    return write_columns(path, columns)


def is_in_it(seen, item):
    return item in seen


def is_among_the_last(seen, item):
    return item in seen[-3:]


@pytest.mark.parametrize("rule", [is_in_it, is_among_the_last])
def test_attention_beats_every_pooling_where_only_the_match_matters(rule, tmp_path, out):
    data, test = (write_visits(tmp_path / f"{i}.csv", 10_000, i, rule) for i in (1, 2))

    def auc(*flags):
        return train(data, out, "--overwrite", "--test", test, *flags)["test"]["auc"]

    pooled = [auc("--share", "seen+item", "--pool", how) for how in ("sum", "mean", "max")]
    assert auc(*HISTORY) > max(*pooled, 0.68) + 0.03


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    return write_visits(tmp_path_factory.mktemp("visits") / "data.csv", 2000, 1, is_in_it)


@pytest.mark.parametrize("model", ["deep-counts", "dcn", "dlrm"])
def test_one_result(model, visits, out):
    flags = [*HISTORY, *SMALL, "--model", model, "--epochs", 2, "--overwrite"]
    ways = [["--threads", 1], ["--threads", 3], ["--workers", 3, "--servers", 2]]
    assert len({train(visits, out, *flags, *way)["digest"] for way in ways}) == 1


def test_it_reads_the_last_hundred_items_in_order_and_serves_them(visits, tmp_path, out):
    train(visits, out, *HISTORY)
    last = [f"i{i}" for i in range(100)]
    lists = [last, ["i300", "i7", *last], last[::-1], []]
    rows = {"item": ["i7"] * 4, "seen": ["|".join(each) for each in lists]}
    scores = predictions(out, asked := write_columns(tmp_path / "asked.csv", rows))
    assert scores[0] == scores[1] != scores[2]
    assert scores[3] < 0.5 < scores[0]
    with serving(out) as client:
        np.testing.assert_allclose(client.predict(read_table(asked))["predictions"], scores, 1e-6)
    tables = json.loads((out / "manifest.json").read_text())["tables"]
    assert [table["name"] for table in tables if not table["dense_rows"]] == ["item", "counts"]


@pytest.mark.parametrize("flags", [[], ["--share", "seen+item"]], ids=str)
@pytest.mark.parametrize("model", ["deep-counts", "deepfm"])
def test_a_list_that_tells_nothing_does_no_harm(model, flags, tmp_path, out):
    def is_even(_, item):
        return item % 2 == 0

    data, test = (write_visits(tmp_path / f"{i}.csv", 10_000, i, is_even) for i in (1, 2))
    common = ["--model", model, "--hidden", "32,16", "--overwrite", "--test", test]
    without = train(data, out, *common, "--ignore", "seen")["test"]["auc"]
    assert train(data, out, *common, *flags)["test"]["auc"] > without - 0.015


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--history", "seen"], "like seen:item"),
        (["--history", "seen:shop"], "no column 'shop'"),
        (["--history", "item:seen"], "must be one id"),
        ([*HISTORY, "--model", "fm"], "has no tower"),
    ],
)
def test_refusals(flags, message, visits, out):
    assert message in refusal("train", "--data", visits, "--out", out, *flags)
