"""One model for several labels."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score

from http_client import serving
from support import MODELS, SMALL, read_table, refusal, result_of, rowmill, train, write_columns

LABELS = ["--label", "click,buy,spend"]


def write_shop(path, count, seed):
    """`item` decides clicks, `user` whether they become purchases, and `price` what is spent. That
    is known only of a third."""
    rng = np.random.default_rng(seed)
    item, user, other = rng.integers(20, size=(3, count))
    price = rng.normal(size=count).round(2)
    click = rng.random(count) < 0.2 + 0.6 * (item % 2)
    buy = click & (rng.random(count) < 0.1 + 0.7 * (user % 2))
    spend = [f"{50 + 10 * p + rng.normal():.2f}" if rng.random() < 1 / 3 else "" for p in price]
    ids = {"item": item, "user": user, "other": other}
    columns = {"spend": spend, "buy": buy.astype(int), "click": click.astype(int), "price": price}
    return write_columns(path, columns | {name: [f"v{i}" for i in ids[name]] for name in ids})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    return write_shop(folder / "train.csv", 6000, 1), write_shop(folder / "test.csv", 2000, 2)


def scores_of(model, data):
    lines = rowmill("predict", model, "--data", data).stdout.splitlines()
    return np.array([line.split("\t") for line in lines], np.float64)


@pytest.mark.parametrize("model", MODELS)
def test_each_label_is_learnt_and_measured_on_its_own(model, files, out):
    data, test = files
    result = train(data, out, *LABELS, "--model", model, "--hidden", "32,16", "--test", test)
    scores, rows = scores_of(out, test), read_table(test)
    for reported in (result["test"], result_of("evaluate", out, "--data", test)):
        assert list(reported["labels"]) == list(result["valid"]["labels"])
        assert reported["auc"] == reported["labels"]["click"]["auc"]
        for column, name in enumerate(["click", "buy"]):
            labels, own = [int(row[name]) for row in rows], reported["labels"][name]
            assert own["auc"] == pytest.approx(roc_auc_score(labels, scores[:, column]))
            assert own["logloss"] == pytest.approx(log_loss(labels, scores[:, column]), abs=1e-6)
            assert own["auc"] > 0.76
        known = [i for i, row in enumerate(rows) if row["spend"]]
        spent, own = [float(rows[i]["spend"]) for i in known], reported["labels"]["spend"]
        assert own["examples"] == len(known)
        assert own["mae"] == pytest.approx(mean_absolute_error(spent, scores[known, 2]), 1e-4)
        assert own["r2"] > 0.9


def test_one_result(files, out):
    ways = [
        [*LABELS, "--threads", 1],
        ["--label", "click", "--label", "buy", "--label", "spend", "--threads", 3],
        [*LABELS, "--workers", 3, "--servers", 2],
    ]
    flags = ["--implies", "buy:click", "--label-weights", "1,5,0.5", "--overwrite", *SMALL]
    flags += ["--batch", 256]
    assert len({train(files[0], out, *flags, *way)["digest"] for way in ways}) == 1


def test_a_label_that_implies_another_is_never_likelier(files, out):
    data, test = files
    result = train(data, out, *LABELS, "--implies", "buy:click", "--test", test)
    scores = scores_of(out, test)
    assert (scores[:, 1] <= scores[:, 0]).all()
    given_click = scores[:, 1] / scores[:, 0]
    is_keen = np.array([int(row["user"][1:]) % 2 == 1 for row in read_table(test)])
    assert given_click[is_keen].mean() == pytest.approx(0.8, abs=0.05)
    assert given_click[~is_keen].mean() == pytest.approx(0.1, abs=0.05)
    assert result["test"]["labels"]["buy"]["auc"] > 0.8


def test_the_loss_is_weighed_by_the_shares(files, out):
    """A run that learns nothing has each label's loss at its first value."""
    flags = ["--ignore", "spend", "--epochs", 1, "--model", "lr", "--lr", 1e-30, "--overwrite"]
    click, buy = (
        train(files[0], out, "--label", name, "--ignore", other, *flags)["loss"]
        for name, other in (("click", "buy"), ("buy", "click"))
    )
    both = train(files[0], out, "--label", "click,buy", "--label-weights", "1,3", *flags)["loss"]
    assert both == pytest.approx(0.5 * click + 1.5 * buy, 1e-5)


def test_serving_explaining_and_the_report(files, tmp_path, out):
    data, test = files
    train(data, out, *LABELS)
    scores, rows = scores_of(out, test), read_table(test)
    features = {name: [row[name] for row in rows] for name in ("price", "item", "user", "other")}
    np.testing.assert_array_equal(
        scores_of(out, write_columns(tmp_path / "bare", features)), scores
    )
    assert result_of("predict", out, "--data", test)["labels"] == ["click", "buy", "spend"]
    with serving(out) as client:
        answer = client.predict(rows[:50])
        assert client.metric('mean_prediction{label="spend"}') == pytest.approx(
            scores[:50, 2].mean()
        )
    assert answer["labels"] == ["click", "buy", "spend"]
    np.testing.assert_allclose(answer["predictions"], scores[:50], 1e-6)

    for flags, first in (
        ([], "item"),
        (["--label", "buy"], "user"),
        (["--label", "spend"], "price"),
    ):
        assert result_of("explain", out, "--data", test, *flags)["columns"][0]["name"] == first
    explained = result_of("predict", out, "--data", test, "--explain", "--label", "spend")
    for row in explained["predictions"][:20]:
        total = row["base"] + sum(row["contributions"].values())
        assert total == pytest.approx(row["prediction"][2], 1e-4)
    assert "does not predict 'price'" in refusal("explain", out, "--data", test, "--label", "price")
    assert (out / "report.html").read_text().count("<h2>Score for ") == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label", "click,click"], "twice"),
        (["--label", "click,item"], "'item' has 20 classes"),
        ([*LABELS, "--label-weights", "1,2"], "has 2 numbers"),
        ([*LABELS, "--label-weights", "1,0,1"], "must be a number from"),
        ([*LABELS, "--implies", "buy"], "like buy:click"),
        ([*LABELS, "--implies", "spend:click"], "'spend' is not binary"),
        ([*LABELS, "--implies", "buy:item"], "'item' is not in --label"),
        ([*LABELS, "--implies", "buy:click,click:buy"], "would imply itself"),
        ([*LABELS, "--negative-rate", 0.5], "is for one label"),
    ],
)
def test_refusals(flags, message, files, out):
    assert message in refusal("train", "--data", files[0], "--out", out, *flags)
