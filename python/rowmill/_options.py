"""Keyword arguments and data, as the engine takes them."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any, TypeAlias, TypeVar

from rowmill._arrow import is_pandas

_Function = TypeVar("_Function", bound=Callable[..., Any])

Data: TypeAlias = Any
"""A path, glob or folder; a pandas or Polars frame; any Arrow stream; or a list of those."""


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


def paths_of(data: Data, name_frame: Callable[[Any], str]) -> list[str]:
    parts = [_in_usual_form(part) for part in _parts_of(data)]
    if all(isinstance(part, dict) for part in parts) and any(map(_is_one_row, parts)):
        names = dict.fromkeys(name for row in parts for name in row)
        parts = [{name: [row.get(name) for row in parts] for name in names}]
    return [os.fspath(p) if isinstance(p, str | os.PathLike) else name_frame(p) for p in parts]


Keywords: TypeAlias = Sequence[tuple[str, str, str]]
"""The name, type and help of each of the engine's options."""


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return [f"{name}={item}" for name, item in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(value)
    return value


def checked(options: Mapping[str, Any], keywords: Keywords) -> dict[str, object]:
    """The options that have a value, as single values or lists of them."""
    known = [name for name, _, _ in keywords]
    for option in options.keys() - known:
        near = difflib.get_close_matches(option, known, 1, cutoff=0.7)
        raise TypeError(f"there is no option {option!r}" + "".join(f". Is it {n!r}?" for n in near))
    return {name: _plain(value) for name, value in options.items() if value is not None}


def takes(keywords: Keywords) -> Callable[[_Function], _Function]:
    """Shows the engine's options in a function's signature and help, in place of `**options`."""

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        added = [each for each in keywords if each[0] not in signature.parameters]
        parameters = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for name, kind, _ in added
            for default in [False if kind == "bool" else None]
        ]
        function.__dict__["__signature__"] = signature.replace(parameters=own + parameters)
        helps = "".join(f"\n{name}: {text}." for name, _, text in added)
        function.__doc__ = f"{inspect.getdoc(function)}\n{helps}"
        return function

    return decorate
