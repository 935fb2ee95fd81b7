"""The user's ids and numbers, as the engine takes them."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rowmill import _core

Ids: TypeAlias = Any
"""Integers or strings of any shape: a NumPy array, a PyTorch tensor, nested lists, or one alone."""

Shape: TypeAlias = tuple[int, ...]
Floats: TypeAlias = NDArray[np.float32]


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(ids: Ids) -> NDArray[Any]:
    if is_tensor(ids):
        if ids.is_floating_point() or ids.is_complex():
            raise _refusal(ids.dtype)
        return np.asarray(ids.numpy(force=True))
    array = np.asarray(ids)
    if hasattr(ids, "dtype") or array.dtype.kind in "iu":
        return array
    # NumPy would round a list that holds both -1 and 2**63, and turn a float among words into text.
    return np.array(ids, dtype=object)


def encode(ids: Ids) -> tuple[_core.Ids, Shape]:
    """Each id gets the key that it would get in a file, so 7 and "7" are one id."""
    array = as_array(ids)
    flat, kind = array.reshape(-1), array.dtype.kind
    if kind == "i":
        return _core.Ids.of_integers(np.ascontiguousarray(flat, np.int64)), array.shape
    if kind == "u":
        return _core.Ids.of_keys(np.ascontiguousarray(flat, np.uint64)), array.shape
    if kind in "OSTU" or flat.size == 0:
        return _core.Ids.of_objects(flat.tolist()), array.shape
    raise _refusal(array.dtype)


def _refusal(dtype: object) -> TypeError:
    return TypeError(
        f"ids must be integers or strings, not {dtype}. A float cannot hold a large id exactly"
    )


def as_integers(keys: NDArray[np.uint64]) -> NDArray[Any]:
    """As int64, unless that would change one."""
    return keys.view(np.int64 if keys.max(initial=0) < 2**63 else np.uint64)


def decode(ids: _core.Ids) -> NDArray[Any]:
    """As int64 or uint64 if one of them holds all the ids, and else as Python's ints and strs."""
    keys, names = ids.keys(), ids.names().split(b"\0")[:-1]
    if not names and _core.empty_text_key not in keys:
        return as_integers(keys)
    values = [_value(key, name) for key, name in zip(keys.tolist(), names or [b""] * len(keys))]
    fit = all(isinstance(value, int) and value < 2**63 for value in values)
    return np.array(values, dtype=np.int64 if fit else object)


def as_texts(ids: Ids) -> list[str]:
    """Each id as a file would have it."""
    return [str(value) for value in decode(encode(ids)[0]).tolist()]


def as_ids(texts: list[str]) -> NDArray[Any]:
    """The reverse: integers if they all are."""
    return decode(_core.Ids.of_objects(texts))


def _value(key: int, name: bytes) -> int | str:
    if not name and key != _core.empty_text_key:
        return key
    is_negative = name[:1] == b"-" and name[1:].isdigit() and name[1:2] != b"0" and len(name) <= 20
    return int(name) if is_negative and int(name) >= -(2**63) else name.decode(errors="replace")


def as_rows(values: Any, shape: Shape, dim: int, what: str) -> Floats:
    """A row for each id of an array of that shape."""
    if is_tensor(values):
        values = values.detach().float().numpy(force=True)
    rows = np.asarray(values, np.float32, order="C")
    if rows.shape != (*shape, dim):
        raise _core.InputError(
            f"the {what} have shape {rows.shape}, but the ids and the table's width "
            f"make {(*shape, dim)}"
        )
    return rows.reshape(-1, dim)
