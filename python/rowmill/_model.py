"""The built-in click models, with the options of the rowmill command."""

import json
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from rowmill import _core, _job, _launch, _layer_inputs, _training
from rowmill._arrow import write_parquet
from rowmill._ids import Floats
from rowmill._inputs import Data, as_paths
from rowmill._options import Keywords, checked, takes
from rowmill._saved_model import location_of
from rowmill._trained import Trained, is_placed

_MOST_LABELS = 64
_EXPLAINING = _core.scoring_keywords()
_SCORING = [keyword for keyword in _EXPLAINING if keyword[0] != "label"]


class Model(Trained):
    """A trained click model. `train` and `load` return one."""

    @cached_property
    def _predictor(self) -> _core.Predictor:
        """Loaded when it is first needed: a cluster's model may not fit in one worker."""
        return self._saved.use(_core.Predictor)

    @property
    def classes(self) -> list[str]:
        """For a multiclass model, the label of each of `predict`'s columns. Else empty."""
        return self._predictor.classes

    @property
    def labels(self) -> list[str]:
        """The columns that it predicts. If there are several, `predict` has a column for each."""
        return self._predictor.labels

    @takes(_SCORING)
    def predict(
        self, data: Data, *, parquet: str | os.PathLike[str] | None = None, **options: Any
    ) -> Floats:
        """Returns each row's probability or number, or a column for each class or label.

        parquet: A file to write them to as well, in columns named for the classes or labels.
        """

        def run(keywords: dict[str, Any]) -> Floats:
            if parquet is not None:
                _core.require_replaceable(os.fspath(parquet), keywords["data"])
            return self._predictor.predict(keywords)

        values = self._score(run, data, options)
        if parquet is not None:
            write_parquet(dict(zip(self.classes or self.labels, values.T, strict=True)), parquet)
        return values if values.shape[1] > 1 else values[:, 0]

    @takes(_SCORING)
    def evaluate(self, data: Data, **options: Any) -> dict[str, Any]:
        """Returns what `rowmill evaluate --json` prints: `examples`, `auc`, `logloss` and so on."""
        return json.loads(self._score(self._predictor.evaluate, data, options))

    @takes(_EXPLAINING)
    def explain(self, data: Data, **options: Any) -> dict[str, Any]:
        """Returns what `rowmill explain --json` prints: `columns`, the most important first."""
        return json.loads(self._score(self._predictor.explain, data, options, _EXPLAINING))

    @takes(_EXPLAINING)
    def contributions(self, data: Data, **options: Any) -> tuple[Floats, dict[str, Floats]]:
        """Returns each row's base score, and what each column adds, as `predict --explain` does."""
        names, values = self._score(self._predictor.contributions, data, options, _EXPLAINING)
        return values[:, 0], dict(zip(names, values.T[1:], strict=True))

    @takes(_SCORING)
    def inputs(
        self, data: Data, *, tflite: str | os.PathLike[str] | None = None, **options: Any
    ) -> dict[str, NDArray[Any]]:
        """Looks up and pools the rows of `data`, for a model exported as ONNX or TFLite.

        Each input has a row for each example: of float32, or of int8 as the file `tflite` takes it.
        """
        batches: list[_layer_inputs.Inputs] = []

        def collect(keywords: dict[str, object]) -> None:
            self._predictor.look_up(keywords, lambda batch, _: batches.append(batch))

        self._score(collect, data, options)
        inputs = {
            name: values for name, values in _layer_inputs.joined(batches).items() if values.size
        }
        if tflite is None:
            return inputs
        from rowmill._int8.tflite import quantize_inputs

        return quantize_inputs(inputs, tflite)

    def _score(
        self,
        run: Callable[[dict[str, object]], Any],
        data: Data,
        options: dict[str, Any],
        known: Keywords = _SCORING,
    ) -> Any:
        with as_paths({"data": data}, read_once="data") as paths:
            return run(checked(options | paths, known))


@takes(_training.CLICKS.keywords)
def train(
    data: Data,
    *,
    out: str | os.PathLike[str] | None = None,
    valid: Data = None,
    test: Data = None,
    **options: Any,
) -> Model:
    """Trains a built-in model. The keywords are the flags of `rowmill train`: `dense_lr=0.01`.

    Without `out` the model is in a temporary folder for as long as the result lives. Under a
    launcher this process is one task of the job, and a server exits when that ends.
    """
    checked(options, _training.CLICKS.keywords)
    if getattr(options.get("label"), "size", 0) > _MOST_LABELS:
        raise TypeError("label takes the name of a column. For X and y, see rowmill.sklearn")
    job = _job.current()
    joined = job._train_options | {"mode": job.mode} if job and job._train_options else {}
    options = (joined or _launch.launch_flags()) | options
    is_placed(options, out)
    if job and joined and out:
        job._leave(None, last_word=str(location_of(out)))  # Its `ps` tasks follow.

    read_once = "data" if str(options.get("epochs")) == "1" else ""
    inputs = {"data": data, "valid": valid, "test": test}
    return Model._train(_training.CLICKS, inputs, out, options, read_once)
