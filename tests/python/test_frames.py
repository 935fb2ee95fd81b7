"""The forms in which pandas' users hand their data over."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import rowmill
from rowmill import _core
from rowmill.sklearn import Classifier


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    city = rng.choice(np.array(["Oslo", "Lima", "Pune", None]), 1200)
    age = rng.integers(18, 70, 1200)
    return pd.DataFrame({"city": city, "age": age, "click": pd.isna(city) ^ (age > 60)})


@pytest.fixture(scope="module")
def model(frame):
    return rowmill.train(frame, epochs=2, quiet=True)


def test_every_form_of_some_rows_gets_their_predictions(frame, model):
    rows = frame[5:45]
    for form in (
        rows.to_dict(),
        rows.to_dict("list"),
        rows.to_dict("records"),
        [row for _, row in rows.convert_dtypes().iterrows()],
    ):
        np.testing.assert_array_equal(model.predict(form), model.predict(rows))
    assert model.predict(rows.iloc[0]) == model.predict(rows)[0]
    with pytest.raises(rowmill.InputError, match="column 'city'"):
        model.predict({"city": ["Oslo", 3], "age": [1, 2]})


def test_intervals_are_categories(frame):
    cut = frame.assign(age=pd.cut(frame["age"], 5))
    digests = {
        rowmill.train(each, epochs=1, quiet=True).digest for each in (cut, cut.astype({"age": str}))
    }
    assert len(digests) == 1


def test_predictions_do_not_replace_their_input(frame, model, tmp_path):
    frame.to_parquet(path := tmp_path / "rows.parquet")
    for data in (path, tmp_path):
        with pytest.raises(rowmill.InputError, match="would be overwritten"):
            model.predict(data, parquet=path)
    assert list(pd.read_parquet(path)) == list(frame)
    scores = model.predict(frame, parquet=tmp_path / "new/scores.parquet")
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "new/scores.parquet")["click"], scores)


def test_a_model_stands_for_its_folder_until_it_is_replaced(frame, tmp_path):
    options = {"model": "lr", "epochs": 1, "quiet": True}
    first = rowmill.train(frame[:600], out=tmp_path, **options)
    by_path = rowmill.train(frame[600:], init_from=first.path, **options)
    assert (
        rowmill.train(frame[600:], init_from=first, out=tmp_path, **options).digest
        == by_path.digest
    )
    with pytest.raises(rowmill.InputError, match="has been replaced"):
        rowmill.train(frame, init_from=first, **options)
    with pytest.raises(TypeError, match="name of a column"):
        rowmill.train(frame, label=frame["click"])


def test_onnx_takes_pandas_missing_values(frame, model, tmp_path):
    path = str(tmp_path / "whole.onnx")
    assert _core.run_program(["export", str(model.path), "--to", "onnx-full", "--out", path]) == 0
    for missing in (np.nan, None):
        cities = frame["city"].to_numpy(object, na_value=missing)
        inputs = {"city": cities, "age": frame["age"].to_numpy(float)}
        [predictions] = onnxruntime.InferenceSession(path).run(None, inputs)
        np.testing.assert_allclose(predictions, model.predict(frame), 0, 1e-5)


def test_ways_to_name_an_estimator_s_ids(frame):
    ages, labels = frame[["city", "age"]], frame["click"]

    def digest(data, categorical):
        return Classifier(categorical=categorical, epochs=1).fit(data, labels).model_.digest

    assert len({digest(ages, each) for each in ("age", [1], np.array([False, True]))}) == 1
    assert digest(ages, "age") != digest(ages, None)
    texts = ages.fillna("").to_numpy(object)
    assert digest(texts, [0]) == digest(texts, [True, False])
    with pytest.raises(ValueError, match="there are 2 columns"):
        digest(ages, [2])


def test_an_estimator_validates_and_explains_in_the_user_s_labels(frame):
    rows, labels = frame[["city", "age"]], np.where(frame["click"], "churn", "stay")
    later = rows[800:], labels[800:]
    fitted = Classifier().fit(rows[:800], labels[:800], eval_set=later)
    assert fitted.model_.result["valid"]["examples"] == 400
    assert fitted.model_.result["valid"]["auc"] > 0.9
    assert all(column["importance"] > 0.05 for column in fitted.explain(*later)["columns"])
    with pytest.raises(ValueError, match="the class 1"):
        fitted.explain(rows, np.ones(len(rows), int))
