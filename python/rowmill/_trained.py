"""What the built-in models of every kind have in common."""

import contextlib
import html
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from rowmill import _core, _launch, _training
from rowmill._inputs import Data, as_paths
from rowmill._saved_model import SavedModel, location_of, remove_with

Folder = str | os.PathLike[str]


class Trained:
    """It stays the same model whatever later becomes of its folder, and can be pickled.

    path: The folder or URL that it came from, which the rowmill command reads too.
    result: What the command prints under `--json`, if it has just been trained.
    """

    def __init__(self, path: Folder, result: dict[str, Any] | None = None) -> None:
        self.path = location_of(path)
        self.result = result
        self._saved = SavedModel(self.path)
        if result and result["digest"] != self._saved.digest:
            raise _core.Error(f"{path}: another run has already replaced this model")

    def __reduce__(self) -> tuple[Any, ...]:
        files = {name: b"".join(self._saved.pieces(name)) for name in self._saved.names()}
        return _unpickle, (type(self), files, self.result)

    def __fspath__(self) -> str:
        """Lets it stand for its folder, as in `init_from=model`."""
        if not self._saved.is_current():
            raise _core.InputError(
                f"{self.path}: this model has been replaced there. Save it to a new folder first"
            )
        return str(self.path)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def _repr_html_(self) -> str:
        result = self.result or {}
        facts: dict[str, object] = {"folder": self.path, "digest": self.digest}
        facts |= {name: f"{result[name]:,}" for name in ("examples", "epochs", "rows") if result}
        for part in ("valid", "test"):
            scores = result.get(part, {}).items()
            facts |= {f"{part} {name}": f"{x:.4f}" for name, x in scores if isinstance(x, float)}
        rows = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{html.escape(str(value))}</td></tr>"
            for name, value in facts.items()
        )
        return f"<table><caption>rowmill {type(self).__name__}</caption>{rows}</table>"

    @property
    def history(self) -> list[dict[str, float]]:
        """For each epoch, the `examples` so far, the training `loss` and any `validation_loss`."""
        epochs = (self._saved.manifest().get("training") or {}).get("history", [])
        names = {"examples": "examples", "loss": "loss", "judged_loss": "validation_loss"}
        return [{new: epoch[old] for old, new in names.items() if old in epoch} for epoch in epochs]

    @property
    def digest(self) -> str:
        """A hash of every key and weight."""
        return self._saved.digest

    def save(self, path: Folder) -> None:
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

    @classmethod
    def _train(
        cls,
        command: _training.Command,
        inputs: Mapping[str, Data],
        out: Folder | None,
        options: dict[str, Any],
        read_once: str = "",
    ) -> Self:
        """`read_once` names an input that need not be kept in memory, if it is a stream."""
        placed = is_placed(options, out)
        counts = {"workers", "servers", "graph_servers"}
        starts_tasks = bool(options.keys() & counts) or options.get("mode") == "async"
        folder = os.fspath(out or tempfile.mkdtemp(prefix="rowmill-"))
        with contextlib.ExitStack() as on_failure:
            if not out:
                on_failure.callback(shutil.rmtree, folder, ignore_errors=True)
            named = as_paths(inputs) if placed else as_paths(inputs, read_once, starts_tasks)
            with named as paths:
                result = _training.run(options | paths | {"out": folder}, command)
            model = cls(folder, json.loads(result))
            on_failure.pop_all()
        if not out:
            remove_with(model, folder)
        return model


def is_placed(options: Mapping[str, Any], out: Folder | None) -> bool:
    """Whether this process is a task of a cluster, which then needs `out`."""
    placed = bool(options.get("job_name")) or _launch.discover({}) is not None
    if placed and out is None:
        raise _core.InputError("in a cluster, give `out`: a folder that every task can see")
    return placed


def _unpickle(
    kind: type[Trained], files: dict[str, bytes], result: dict[str, Any] | None
) -> Trained:
    folder = tempfile.mkdtemp(prefix="rowmill-")
    for name, contents in files.items():
        Path(folder, name).write_bytes(contents)
    model = kind(folder, result)
    remove_with(model, folder)
    return model
