"""Keyword arguments, as the engine takes them."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any, TypeAlias, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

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
