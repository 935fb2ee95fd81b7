"""The built-in models, with the options of the rowmill command."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from rowmill import _arrow, _core, _job, _launch, _lookup
from rowmill._ids import Floats
from rowmill._options import Data, arguments, paths_of, publish
from rowmill._saved_model import SavedModel, location_of, remove_with

PROGRAM = [sys.executable, "-P", "-m", "rowmill"]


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

    def predict(self, data: Data, **options: Any) -> Floats:
        """Returns each row's probability or number in input order, or a column for each class."""
        values = self._score(self._predictor.predict, data, options)
        return values if self.classes else values[:, 0]

    def evaluate(self, data: Data, **options: Any) -> dict[str, Any]:
        """Returns what `rowmill evaluate --json` prints: `examples`, `auc`, `logloss` and so on."""
        return json.loads(self._score(self._predictor.evaluate, data, options))

    def inputs(
        self, data: Data, *, tflite: str | os.PathLike[str] | None = None, **options: Any
    ) -> dict[str, NDArray[Any]]:
        """Looks up and pools the rows of `data`, for a model exported as ONNX or TFLite.

        Each input has a row for each example: of float32, or of int8 as the file `tflite` takes it.
        """
        batches: list[_lookup.Inputs] = []

        def collect(words: list[str]) -> None:
            _lookup.look_up(self._predictor, words, lambda batch, _: batches.append(batch))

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

    def _score(self, run: Callable[[list[str]], Any], data: Data, options: dict[str, Any]) -> Any:
        frames: list[_core.Frame] = []
        paths = paths_of(data, partial(publish, frames, True))
        return run(arguments(options | {"data": paths}, _core.scoring_flags()))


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


def train(
    data: Data,
    *,
    out: str | os.PathLike[str] | None = None,
    valid: Data = None,
    test: Data = None,
    **options: Any,
) -> Model:
    """Trains a built-in model. `options` are the flags of `rowmill train`: `dense_lr=0.01`.

    Without `out` the model is in a temporary folder for as long as the result lives. Under a
    launcher this process is one task of the job, and a server exits when that ends.
    """
    arguments(options, _core.training_flags())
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
        inputs = {"data": data, "valid": valid, "test": test}
        starts_tasks = options.keys() & {"workers", "servers"} or options.get("mode") == "async"
        if starts_tasks and not placed:
            with _exit_on(signal.SIGTERM), _exit_on(signal.SIGHUP):
                result = _run_tasks(inputs, options)
        else:
            result = _run_here(inputs, options, not placed and str(options.get("epochs")) == "1")
        model = Model(folder, json.loads(result))
        if temporary:
            stack.pop_all()
            remove_with(model, temporary)
    return model


def run_task(options: Mapping[str, Any]) -> str:
    with _exit_on(signal.SIGTERM), _exit_on(signal.SIGHUP):
        result = _core.train(arguments(options, _core.training_flags()))
    if result is None:
        sys.exit(0)
    return result


def _run_here(inputs: dict[str, Data], options: dict[str, Any], one_pass: bool) -> str:
    frames: list[_core.Frame] = []
    for name, data in inputs.items():
        options[name] = paths_of(data, partial(publish, frames, one_pass and name == "data"))
    return run_task(options)


def _run_tasks(inputs: dict[str, Data], options: dict[str, Any]) -> str:
    """Has the command start local processes. Frames reach them as Parquet."""
    with tempfile.TemporaryDirectory(prefix="rowmill-") as folder:

        def spill(frame: Any) -> str:
            path = os.path.join(folder, f"{len(os.listdir(folder)):06}.parquet")
            _arrow.write_parquet(frame, path)
            return path

        options |= {name: paths_of(data, spill) for name, data in inputs.items()}
        command = [*PROGRAM, "train", "--json", *arguments(options, _core.training_flags())]
        result, errors = Path(folder, "result"), []
        with (
            result.open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE) as child,
        ):
            try:
                for line in child.stderr or []:
                    text = line.decode(errors="replace")
                    if text.startswith("error: "):
                        errors.append(text.removeprefix("error: ").strip())
                    else:
                        sys.stderr.write(text)
            except BaseException:
                child.terminate()  # It saves a checkpoint first.
                sys.stderr.write(child.communicate()[1].decode(errors="replace"))
                raise
        if child.returncode != 0:
            kind = _core.InputError if child.returncode == 2 else _core.Error
            raise kind(errors[0] if errors else f"training ended with status {child.returncode}")
        return result.read_text()


@contextlib.contextmanager
def _exit_on(number: signal.Signals) -> Iterator[None]:
    """Lets training save a checkpoint when it is told to stop, unless the script handles that."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(number) != signal.SIG_DFL:
        yield
        return
    signal.signal(number, lambda *_: sys.exit(1))
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL)
