"""Scores with no tuning flags on public data, against scikit-learn's tuned logistic regression."""

import pytest

from support import train

# The training file, the test file, flags that name columns, and the reference's AUC and log-loss.
SETS = {
    "criteo": ("criteo/train.tsv", "criteo/test.tsv", [], 0.7473, 0.4656),
    "avazu": ("avazu/train.csv", "avazu/test.csv", ["--ignore", "id"], 0.7392, 0.3733),
    "adult": ("adult/adult.data", "adult/adult.test", ["--label", 15], 0.9057, 0.3173),
}


def auc_of(name, real, out, *model):
    data, test, flags, _, logloss = SETS[name]
    score = train(real / data, out, "--test", real / test, "--threads", 1, *flags, *model)["test"]
    assert score["logloss"] <= logloss + 0.01
    return score["auc"]


@pytest.mark.parametrize("name", SETS)
def test_lr(name, real, out):
    assert auc_of(name, real, out, "--model", "lr") >= SETS[name][3] - 0.005


@pytest.mark.parametrize("name", SETS)
def test_the_default_model(name, real, out):
    assert auc_of(name, real, out) >= (0.920 if name == "adult" else SETS[name][3] - 0.015)


@pytest.mark.parametrize("model", ["fm", "wide-deep", "dcn", "dlrm"])
def test_the_other_models(model, real, out):
    assert auc_of("adult", real, out, "--model", model) >= 0.905


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "rowwise-adagrad", "adam", "ftrl"])
def test_each_optimizers_default_rate(optimizer, real, out):
    assert auc_of("adult", real, out, "--model", "fm", "--optimizer", optimizer) >= 0.905
