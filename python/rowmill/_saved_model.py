"""The files of one model, held so that later runs in its folder cannot change them."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from rowmill import _core

MANIFEST = "manifest.json"
_PIECE = 1 << 24
_Result = TypeVar("_Result")


class SavedModel:
    """A manifest, and the open files that go with it.

    Those files are never changed, only removed, and an open file outlives its name. An object
    in a store does not.
    """

    def __init__(self, path: Path | str) -> None:
        self._files: dict[str, _core.ReadableFile] = {}
        self._path = path
        while not self._hold_files():
            self._files.clear()

    def _hold_files(self) -> bool:
        """False if a run has saved in the meantime. A missing shard is reported by `use`."""
        self.digest, self._manifest, paths = _core.describe_model(str(self._path))
        for path in paths:
            if (file := _core.open_file(path)) is not None:
                self._files[os.path.basename(path)] = file
        return self.is_current()

    def is_current(self) -> bool:
        """Whether the folder still has this model in the same place."""
        try:
            return _core.describe_model(str(self._path))[1] == self._manifest
        except _core.InputError:
            return False

    def manifest(self) -> dict[str, Any]:
        return dict(json.loads(self._manifest))

    def use(self, read: Callable[[str], _Result]) -> _Result:
        """Calls `read` with a folder that holds this model: its own, or else a copy."""
        if self.is_current():
            try:
                result = read(str(self._path))
                if self.is_current():
                    return result
            except _core.InputError:
                if self.is_current():
                    raise
        with tempfile.TemporaryDirectory(prefix="rowmill-") as folder:
            self.write_to(Path(folder))
            return read(folder)

    def write_to(self, folder: Path) -> None:
        for name in self.names():
            with (folder / name).open("wb") as file:
                file.writelines(self.pieces(name))

    def names(self) -> list[str]:
        return [*self._files, MANIFEST]

    def pieces(self, name: str) -> Iterator[bytes]:
        if name == MANIFEST:
            yield self._manifest
            return
        file = self._files[name]
        for offset in range(0, file.size, _PIECE):
            yield file.read(offset, min(_PIECE, file.size - offset))


def location_of(path: str | os.PathLike[str]) -> Path | str:
    """An absolute path, or a URL as it is."""
    return path if isinstance(path, str) and _core.is_url(path) else Path(path).absolute()


def remove_with(owner: object, folder: str) -> None:
    """Removes a temporary folder when `owner` goes."""
    weakref.finalize(owner, _remove, os.getpid(), folder)


def _remove(process: int, folder: str) -> None:
    if os.getpid() == process:  # A forked child must leave its parent's folder alone.
        shutil.rmtree(folder, ignore_errors=True)
