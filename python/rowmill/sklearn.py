"""The built-in models as scikit-learn estimators. See docs/python.md."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from rowmill._arrow import as_stream
from rowmill._model import train

__all__ = ["Classifier", "Regressor"]

_LABEL, _WEIGHT, _ENTRIES = "__label__", "__weight__", "entries"
# The parameters that are keywords of `rowmill.train` as they are.
_PASSED_ON = ("model", "dim", "hidden", "dropout", "epochs", "batch", "lr", "dense_lr", "threads")


def _has_names(data: Any) -> bool:
    return hasattr(data, "columns") and all(isinstance(name, str) for name in data.columns)


def _entries_of(matrix: Any) -> pa.Array:
    """Each row as a list of weighted ids, such as 3:0.5|7:1."""
    rows = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    ids, values = (pa.array(part).cast(pa.string()) for part in (rows.indices, rows.data))
    entries = pc.binary_join_element_wise(ids, values, ":")
    return pc.binary_join(pa.LargeListArray.from_arrays(rows.indptr.astype(np.int64), entries), "|")


def _with_labels(table: pa.Table, labels: NDArray[Any]) -> pa.Table:
    check_consistent_length(range(len(table)), labels)
    return table.append_column(_LABEL, pa.array(labels))


def _named(chosen: Any, columns: list[str]) -> list[str]:
    chosen = [chosen] if np.isscalar(chosen) else list(chosen)
    if chosen and all(isinstance(each, bool | np.bool_) for each in chosen):
        if len(chosen) != len(columns):
            raise ValueError(f"categorical has {len(chosen)} booleans for {len(columns)} columns")
        return list(itertools.compress(columns, chosen))
    for each in chosen:
        if not isinstance(each, str) and not -len(columns) <= each < len(columns):
            raise ValueError(f"categorical has {each}, but there are {len(columns)} columns")
    return [each if isinstance(each, str) else columns[each] for each in chosen]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """The parameters are those of `rowmill.train`, and None leaves the choice to rowmill.

    categorical: Columns to read as ids: by name, by position from 0, or as a mask of booleans.
    random_state: The seed.
    options: Any other keywords of `rowmill.train`.
    """

    def __init__(
        self,
        *,
        model: str | None = None,
        categorical: Sequence[str | int] | None = None,
        dim: int | None = None,
        hidden: Sequence[int] | None = None,
        dropout: float | None = None,
        epochs: int | None = None,
        batch: int | None = None,
        lr: float | None = None,
        dense_lr: float | None = None,
        threads: int | None = None,
        random_state: Any = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.categorical = categorical
        self.dim = dim
        self.hidden = hidden
        self.dropout = dropout
        self.epochs = epochs
        self.batch = batch
        self.lr = lr
        self.dense_lr = dense_lr
        self.threads = threads
        self.random_state = random_state
        self.options = options

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _table_of(self, data: Any, *, fitting: bool) -> pa.Table:
        """The data in the form that the model was fitted on: a frame, an array or sparse rows."""
        if fitting:
            is_sparse = scipy.sparse.issparse(data)
            self._form = "frame" if _has_names(data) else "sparse" if is_sparse else "array"
        if self._form == "frame" and _has_names(data):
            validate_data(self, data, reset=fitting, skip_check_array=True)
            return pa.table(as_stream(data))
        matrix = validate_data(
            self,
            data,
            reset=fitting,
            accept_sparse="csr",
            dtype=None if self._form == "frame" or self.categorical is not None else "numeric",
            ensure_all_finite="allow-nan",
        )
        if self._form == "sparse":
            return pa.table({_ENTRIES: _entries_of(matrix)})
        columns = (matrix.toarray() if scipy.sparse.issparse(matrix) else matrix).T
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(len(columns))])
        return pa.table([pa.array(column, from_pandas=True) for column in columns], list(names))

    def _kinds_of(self, table: pa.Table) -> dict[str, list[str]]:
        """A frame's columns are detected as a file's are. An array's are quantities."""
        if self._form == "sparse":
            return {"list": [_ENTRIES]}
        ids = _named(() if self.categorical is None else self.categorical, table.column_names)
        others = [name for name in table.column_names if name not in ids]
        return {"categorical": ids, "numeric": others if self._form == "array" else []}

    def _targets_of(self, y: Any) -> NDArray[Any]:
        """The labels as `model_` takes them."""
        return self._labels_of(y, np.float64)

    def _labelled(self, X: Any, y: Any) -> pa.Table:
        return _with_labels(self._table_of(X, fitting=False), self._targets_of(y))

    def explain(self, X: Any, y: Any) -> dict[str, Any]:
        """Which columns matter on these rows, as `rowmill.Model.explain` says it."""
        check_is_fitted(self)
        return self.model_.explain(self._labelled(X, y), threads=self.threads)

    def _fit(
        self, table: pa.Table, labels: NDArray[Any], weights: Any, eval_set: Any, **task: str
    ) -> Self:
        options: dict[str, Any] = {name: getattr(self, name) for name in _PASSED_ON}
        options |= self._kinds_of(table)
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        options |= {"seed": int(seed), "quiet": True, **task, **(self.options or {})}
        table = _with_labels(table, labels)
        if weights is not None:
            weights = column_or_1d(check_array(weights, ensure_2d=False, dtype=np.float64))
            check_consistent_length(labels, weights)
            if not weights.any():
                raise ValueError("every sample_weight is zero")
            table, options["weight"] = table.append_column(_WEIGHT, pa.array(weights)), _WEIGHT
        if eval_set is not None:
            pairs = eval_set if isinstance(eval_set[0], tuple) else [eval_set]
            options["valid"] = [self._labelled(*pair) for pair in pairs]
        self.model_ = train(table, label=_LABEL, **options)
        return self

    def _predict(self, data: Any) -> NDArray[np.float64]:
        check_is_fitted(self)
        table = self._table_of(data, fitting=False)
        return self.model_.predict(table, threads=self.threads).astype(np.float64)

    def _labels_of(self, y: Any, dtype: Any) -> NDArray[Any]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """For two classes or more. `model_` is the `rowmill.Model`, whose labels are the classes'
    places in `classes_`."""

    def _targets_of(self, y: Any) -> NDArray[Any]:
        labels = self._labels_of(y, None)
        if (unknown := labels[~np.isin(labels, self.classes_)]).size:
            raise ValueError(f"y has the class {unknown[0]}, which fit was not given")
        return np.searchsorted(self.classes_, labels)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """`eval_set` is a pair of X and y, or a list of pairs, for early stopping."""
        table, labels = self._table_of(X, fitting=True), self._labels_of(y, None)
        check_classification_targets(labels)
        self.classes_, places = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class")
        task = "binary" if len(self.classes_) == 2 else "multiclass"
        return self._fit(table, places, sample_weight, eval_set, task=task)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        scores = self._predict(X)
        if scores.ndim == 1:
            return np.column_stack([1 - scores, scores])
        ordered = np.zeros((len(scores), len(self.classes_)))
        ordered[:, [int(place) for place in self.model_.classes]] = scores
        return ordered / ordered.sum(1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """For a number, by squared error. `model_` is the `rowmill.Model`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """`eval_set` is a pair of X and y, or a list of pairs, for early stopping."""
        table, labels = self._table_of(X, fitting=True), self._targets_of(y)
        if len(labels) == 1:
            raise ValueError("one sample is too few to learn from")
        return self._fit(table, labels, sample_weight, eval_set, task="regression")

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._predict(X)
