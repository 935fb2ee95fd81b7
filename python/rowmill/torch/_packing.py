"""Nested state as one safetensors file. Loading it runs no code, as unpickling could."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def pack(state: Any) -> bytes:
    """Tensors are named by their paths. All else is JSON, in the file's metadata."""
    header: dict[str, Any] = {}
    pieces: list[Any] = []
    size = 0

    def describe(value: Any, path: str) -> Any:
        nonlocal size
        if isinstance(value, torch.Tensor) and value.dtype in _NAMES:
            while path in header:
                path += "'"
            flat = value.detach().to_dense().cpu().contiguous().reshape(-1)
            pieces.append(flat.view(torch.uint8).numpy() if len(flat) else b"")
            start, size = size, size + len(pieces[-1])
            dtype, shape = _NAMES[value.dtype], list(value.shape)
            header[path] = {"dtype": dtype, "shape": shape, "data_offsets": [start, size]}
            return {"tensor": path}
        if isinstance(value, Mapping):
            items = [[describe(k, path), describe(v, f"{path}/{k}")] for k, v in value.items()]
            return {"counter" if isinstance(value, Counter) else "dict": items}
        if isinstance(value, list | tuple):
            parts = [describe(item, f"{path}/{i}") for i, item in enumerate(value)]
            return {"tuple": parts} if isinstance(value, tuple) else parts
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        kind = value.dtype if isinstance(value, torch.Tensor) else type(value).__name__
        raise TypeError(f"{path}: cannot save a {kind}, only tensors and plain values")

    layout = {name: describe(value, name) for name, value in state.items()}
    text = json.dumps({"__metadata__": {"state": json.dumps(layout)}} | header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *pieces])


def unpack(data: bytes) -> dict[str, Any]:
    length = int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8 : 8 + length]), memoryview(data)[8 + length :]

    def build(value: Any) -> Any:
        match value:
            case {"tensor": path}:
                entry = header[path]
                piece, dtype = (
                    bytearray(body[slice(*entry["data_offsets"])]),
                    _DTYPES[entry["dtype"]],
                )
                flat = (
                    torch.frombuffer(piece, dtype=dtype) if piece else torch.empty(0, dtype=dtype)
                )
                return flat.reshape(entry["shape"])
            case {"dict": items}:
                return {build(key): build(item) for key, item in items}
            case {"counter": items}:
                return Counter(build({"dict": items}))
            case {"tuple": parts}:
                return tuple(map(build, parts))
            case list():
                return list(map(build, value))
        return value

    return {name: build(v) for name, v in json.loads(header["__metadata__"]["state"]).items()}
