"""The estimators, by scikit-learn's own checks and in its tools."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import rowmill
from rowmill.sklearn import Classifier, Regressor

# A step's gradient has the weights, but its batch has the rows.
REPEATS = "a weight of 2 is not bit for bit a repeated row, in training by batches"
EXPECTED = {
    "check_sample_weight_equivalence_on_dense_data": REPEATS,
    "check_sample_weight_equivalence_on_sparse_data": REPEATS,
}


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learn_s_checks(kind):
    results = check_estimator(
        kind(threads=1), expected_failed_checks=EXPECTED, on_fail=None, on_skip=None
    )
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"city": rng.choice(list("abcdef"), 900), "age": rng.uniform(0, 60, 900)})
    return frame, np.where(frame["city"].isin(["a", "b"]) ^ (frame["age"] > 30), "buys", "looks")


def test_a_search_in_two_processes(visits):
    frame, labels = visits
    search = GridSearchCV(Classifier(threads=1), {"model": ["lr", "deep-counts"]}, cv=2, n_jobs=2)
    search.fit(frame, labels)
    assert search.best_params_ == {"model": "deep-counts"}  # The label is an exclusive or.
    assert search.score(pl.from_pandas(frame), labels) > 0.9


def test_a_frame_gives_the_model_of_train(visits):
    frame, labels = visits
    estimator = Classifier(epochs=2).fit(frame, labels)
    model = rowmill.train(frame.assign(label=labels), positive="looks", epochs=2, quiet=True)
    np.testing.assert_allclose(estimator.predict_proba(frame)[:, 1], model.predict(frame), 1e-6)


def test_classes_keep_their_columns_beyond_ten():
    ids = np.arange(2400)[:, None] % 12
    estimator = Classifier(categorical=[0], epochs=5).fit(ids, ids[:, 0] * 5)
    np.testing.assert_array_equal(estimator.predict(ids[:12]), np.arange(12) * 5)


def test_a_wide_sparse_matrix():
    rng = np.random.default_rng(0)
    columns, values = rng.integers(30, size=2000) * 10**6, rng.uniform(-1, 1, 2000)
    matrix = scipy.sparse.csr_array((values, (np.arange(2000), columns)), (2000, 10**8))
    amounts = values * (columns // 10**6 % 3 - 1)
    assert Regressor(model="lr").fit(matrix, amounts).score(matrix, amounts) > 0.9
