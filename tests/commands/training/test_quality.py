"""Scores with no tuning flags on public data, against scikit-learn's tuned logistic regression."""

import gzip

import pytest

from support import predictions, rowmill, train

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


@pytest.mark.parametrize(
    ("data", "test", "reference"),
    [
        ("libsvm/a9a", "libsvm/a9a.t", 0.9024),
        ("libsvm/agaricus_train.txt", "libsvm/agaricus_test.txt", 1),
        ("vw/rcv1_small.dat", "vw/rcv1_small_test.data", 0.9517),
    ],
)
def test_lr_on_sparse_formats(data, test, reference, real, out):
    result = train(real / data, out, "--test", real / test, "--model", "lr", "--threads", 1)
    assert result["test"]["auc"] >= reference - 0.005


def test_talkingdata(real, tmp_path, out):
    published = real / "talkingdata/train_sample.csv.gz"
    header, *rows = gzip.decompress(published.read_bytes()).splitlines(keepends=True)
    (tmp_path / "test").write_bytes(b"".join([header, *rows[4::5]]))
    del rows[4::5]
    (tmp_path / "train").write_bytes(b"".join([header, *rows]))
    label = ["--label", "is_attributed"]
    flags = [*label, "--ignore", "click_time,attributed_time", "--test", tmp_path / "test"]
    assert train(tmp_path / "train", out, *flags, "--model", "lr")["test"]["auc"] >= 0.90
    assert "'attributed_time' gives the label away" in rowmill("inspect", published, *label).stderr


@pytest.mark.parametrize(
    ("data", "flags", "other", "rows"),
    [
        ("criteo/train.tsv", [], "criteo/unlabelled.tsv.gz", 10_000),
        ("criteo/train.small.csv.gz", ["--label", "_1"], None, 5000),
        ("criteo/train.tiny.csv", [], None, 1999),
        ("criteo/criteo_sample.csv", [], "criteo/train.tiny.csv", 1999),
        ("libffm/small_train.txt", [], "libffm/small_test.txt", 200),
        ("paddle/criteo_slots.txt", [], None, 80),
        ("paddle/criteo_feat_idx.txt", [], None, 100),
        ("paddle/slot_dnn_demo_10.txt", [], None, 10),
        ("vw/0002.dat", [], None, 1000),
    ],
)
def test_files_train_and_predict_as_published(data, flags, other, rows, real, out):
    train(real / data, out, "--epochs", 1, *flags)
    assert len(predictions(out, real / (other or data))) == rows
