"""The user's data, as paths that the engine can read."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from rowmill import _core
from rowmill._arrow import is_pandas, publish, spill
from rowmill._edge_rows import EdgeRows, are_rows

Data: TypeAlias = Any
"""A path, glob or folder; a pandas or Polars frame; any Arrow stream; or a list of those."""

_EDGE_TABLES = ("edges", "valid", "test", "pairs")
_NODE_TABLES = ("nodes", "label_file", "split")


def _is_one_row(cells: Mapping[str, Any]) -> bool:
    """If not, it is a dict of columns."""
    return any(
        isinstance(cell, str | bytes | Mapping) or not isinstance(cell, Iterable)
        for cell in cells.values()
    )


def _in_usual_form(part: Data) -> Data:
    """Takes a row of a pandas frame, and `to_dict()`, whose columns map row labels to values."""
    if is_pandas(part, "Series"):
        return part.to_dict()
    if isinstance(part, dict) and part and all(isinstance(c, Mapping) for c in part.values()):
        rows = next(iter(part.values())).keys()
        if all(column.keys() == rows for column in part.values()):
            return {name: [column[row] for row in rows] for name, column in part.items()}
    return part


def _parts_of(data: Data) -> list[Data]:
    return [] if data is None else list(data) if isinstance(data, list | tuple) else [data]


def with_index(data: Data) -> list[Data]:
    """For tables of ids, which `groupby` and `set_index` move to a frame's index."""

    def restored(frame: Any) -> Any:
        names = [name for name in frame.index.names if name is not None and name not in frame]
        return frame.reset_index(names) if names else frame

    return [restored(part) if is_pandas(part) else part for part in _parts_of(data)]


def graph_tables(options: Mapping[str, Any]) -> dict[str, list[Data]]:
    """Those of a graph's options that are data."""
    return {
        name: [EdgeRows(data)] if name in _EDGE_TABLES and are_rows(data) else with_index(data)
        for name, data in options.items()
        if name in _EDGE_TABLES + _NODE_TABLES
    }


def _tables_of(data: Data) -> list[Data]:
    """Dicts that are rows make one table."""
    parts = [_in_usual_form(part) for part in _parts_of(data)]
    if all(isinstance(part, dict) for part in parts) and any(map(_is_one_row, parts)):
        names = dict.fromkeys(name for row in parts for name in row)
        return [{name: [row.get(name) for row in parts] for name in names}]
    return parts


def is_path(part: Data) -> bool:
    return isinstance(part, str | os.PathLike)


@contextlib.contextmanager
def as_paths(
    inputs: Mapping[str, Data], read_once: str = "", for_tasks: bool = False
) -> Iterator[dict[str, list[str]]]:
    """The paths of each input, which hold until the context ends.

    read_once: Names an input that need not be kept in memory, if it is a stream.
    for_tasks: Whether other processes will read them.
    """
    frames: list[_core.Frame] = []
    with contextlib.ExitStack() as stack:

        def temporary(file: str) -> str:
            return f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='rowmill-'))}/{file}"

        def path_of(name: str, part: Data) -> str:
            if is_path(part):
                return os.fspath(part)
            if isinstance(part, EdgeRows):
                return part.write_csv(temporary("edges.csv"))
            if for_tasks:
                return spill(part, temporary("frame.parquet"))
            frames.append(publish(part, name == read_once))
            return frames[-1].name

        yield {name: [path_of(name, each) for each in _tables_of(inputs[name])] for name in inputs}
