"""The built-in models, with the options of the rowmill command."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from rowmill import _core, _job, _launch, _lookup, _training
from rowmill._arrow import publish, spill
from rowmill._ids import Floats
from rowmill._options import Data, Keywords, checked, paths_of, takes
from rowmill._saved_model import SavedModel, location_of, remove_with

_EXPLAINING = _core.scoring_keywords()
_SCORING = [keyword for keyword in _EXPLAINING if keyword[0] != "label"]


class Model:
    """A trained model. `train` and `load` return one.

    It stays the same model whatever later becomes of its folder, and can be pickled.

    path: The folder or URL that it came from, which the rowmill command reads too.
    result: What `rowmill train --json` prints, if it comes from `train`.
    """

    def __init__(self, path: str | os.PathLike[str], result: dict[str, Any] | None = None) -> None:
        self.path = location_of(path)
        self.result = result
        self._saved = SavedModel(self.path)
        if result and result["digest"] != self._saved.digest:
            raise _core.Error(f"{path}: another run has already replaced this model")

    def __reduce__(self) -> tuple[Any, ...]:
        files = {name: b"".join(self._saved.pieces(name)) for name in self._saved.names()}
        return _unpickle, (files, self.result)

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    @cached_property
    def _predictor(self) -> _core.Predictor:
        """Loaded when it is first needed: a cluster's model may not fit in one worker."""
        return self._saved.load()

    @property
    def digest(self) -> str:
        """A hash of every key and weight."""
        return self._saved.digest

    @property
    def classes(self) -> list[str]:
        """For a multiclass model, the label of each of `predict`'s columns. Else empty."""
        return self._predictor.classes

    @property
    def labels(self) -> list[str]:
        """The columns that it predicts. If there are several, `predict` has a column for each."""
        return self._predictor.labels

    @takes(_SCORING)
    def predict(self, data: Data, **options: Any) -> Floats:
        """Returns each row's probability or number, or a column for each class or label."""
        values = self._score(self._predictor.predict, data, options)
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
        batches: list[_lookup.Inputs] = []

        def collect(keywords: dict[str, object]) -> None:
            _lookup.look_up(self._predictor, keywords, lambda batch, _: batches.append(batch))

        self._score(collect, data, options)
        inputs = {name: values for name, values in _lookup.joined(batches).items() if values.size}
        if tflite is None:
            return inputs
        from rowmill._tflite import quantize_inputs

        return quantize_inputs(inputs, tflite)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Copies the model to a new or empty folder."""
        target = location_of(path)
        if target == self.path and self._saved.is_current():
            return
        if isinstance(target, str):
            raise _core.InputError(f"{path}: save takes a local folder. Train with this as `out`")
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise _core.InputError(f"{path}: this exists already. Choose a new folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".rowmill-", dir=target.parent) as scratch:
            copy = Path(scratch, "model")
            copy.mkdir()
            self._saved.write_to(copy)
            copy.rename(target)

    def _score(
        self,
        run: Callable[[dict[str, object]], Any],
        data: Data,
        options: dict[str, Any],
        known: Keywords = _SCORING,
    ) -> Any:
        frames: list[_core.Frame] = []
        paths = paths_of(data, partial(publish, frames, True))
        return run(checked(options | {"data": paths}, known))


def _unpickle(files: dict[str, bytes], result: dict[str, Any] | None) -> Model:
    folder = tempfile.mkdtemp(prefix="rowmill-")
    for name, contents in files.items():
        Path(folder, name).write_bytes(contents)
    model = Model(folder, result)
    remove_with(model, folder)
    return model


def load(path: str | os.PathLike[str]) -> Model:
    """Opens a model directory, and verifies it."""
    model = Model(path)
    model._predictor  # noqa: B018
    return model


@takes(_training.KEYWORDS)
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
    checked(options, _training.KEYWORDS)
    job = _job.current()
    joined = job._train_options | {"mode": job.mode} if job and job._train_options else {}
    options = (joined or _launch.launch_flags()) | options
    placed = bool(options.get("job_name")) or _launch.discover({}) is not None
    if placed and out is None:
        raise _core.InputError("in a cluster, give `out`: a folder that every task can see")
    if job and joined and out:
        job._leave(None, last_word=str(location_of(out)))  # Its `ps` tasks follow.

    with contextlib.ExitStack() as stack:
        temporary = None if out else tempfile.mkdtemp(prefix="rowmill-")
        if temporary:
            stack.callback(shutil.rmtree, temporary, ignore_errors=True)
        options["out"] = folder = os.fspath(out or temporary or "")
        starts_tasks = options.keys() & {"workers", "servers"} or options.get("mode") == "async"
        one_pass = not placed and str(options.get("epochs")) == "1"
        frames: list[_core.Frame] = []
        with contextlib.ExitStack() as spilled:
            for name, part in {"data": data, "valid": valid, "test": test}.items():
                name_frame = partial(publish, frames, one_pass and name == "data")
                if starts_tasks and not placed:
                    name_frame = partial(spill, spilled)
                options[name] = paths_of(part, name_frame)
            result = _training.run(options)
        model = Model(folder, json.loads(result))
        if temporary:
            stack.pop_all()
            remove_with(model, temporary)
    return model
