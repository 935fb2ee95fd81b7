"""Saves and restores a model's tables, its dense weights and its optimizers as one."""

import contextlib
import dataclasses
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from rowmill import _core, _job
from rowmill._table import Table, load_tables
from rowmill.torch import _packing, _paddle, _state
from rowmill.torch._optimizer import FUNCTIONAL, tables_of, unwrap


def save(
    model: torch.nn.Module | None,
    optimizer: Any,
    path: str | os.PathLike[str],
    extra: Any = None,
    *,
    delta: bool = False,
) -> None:
    """Writes a checkpoint to the folder `path`. It replaces the last one whole or not at all.

    Every worker of a job calls this, and its servers must see the folder.

    optimizer: One, none, or a list that may also hold schedulers and a `GradScaler`.
    extra: Tensors and plain values, such as the step, which `load` returns.
    delta: Write only the rows that have changed since the folder's last save, where that pays.
    """
    inner = unwrap(model)
    tables = {label: layer.table for label, layer in tables_of(inner).items()}
    job = next((table._job for table in tables.values() if table._job), None)
    store = job._connection.tables if job else _core.local_store()
    # One store streams its tables to files. Any others go with the dense weights.
    streamed = {label: table for label, table in tables.items() if table._job is job}

    def write() -> None:
        with _streaming(streamed.values()):
            weights = inner.state_dict()
            state = {
                "model": weights,
                "versions": getattr(weights, "_metadata", {}),
                "optimizers": [part.state_dict() for part in _parts(optimizer)],
                "embeddings": {
                    name: (dataclasses.asdict(declaration), layer.state_dict())
                    for name, (declaration, layer) in _paddle.declared.items()
                },
                "extra": extra,
            }
        names = [_core.Naming(table._id, label) for label, table in streamed.items()]
        store.save(names, os.fspath(path), _packing.pack(state), delta)

    _job.once(job or _job.current(), write)


def load(model: torch.nn.Module | None, optimizer: Any, path: str | os.PathLike[str]) -> Any:
    """Restores what `save` wrote, on any number of workers and servers, and returns its `extra`.

    Every worker of a job calls this. With None for `optimizer`, only the model is restored.
    """
    if (job := _job.current()) is not None:
        job.barrier()
    index = _core.TableIndex(os.fspath(path))
    if not (attachment := index.read_attachment()):
        raise _core.InputError(f"{path}: this holds tables alone. Open it with rowmill.Table.load")
    state, parts, inner = _packing.unpack(attachment), _parts(optimizer), unwrap(model)
    if parts and len(parts) != len(state["optimizers"]):
        raise _core.InputError(
            f"{path}: {len(state['optimizers'])} optimizers were saved, and {len(parts)} given"
        )
    for name, (declaration, _) in state["embeddings"].items():
        if name not in _paddle.declared:
            _paddle.declare(name, _paddle.Declaration(**declaration))
    tables = {label: layer.table for label, layer in tables_of(inner).items()}
    for spec in index.specs:
        if spec.name not in tables or tables[spec.name].dim != spec.width:
            raise _core.InputError(
                f"{path}: the model has no table {spec.name!r} with rows of width {spec.width}"
            )
    streamed = {spec.name: tables[spec.name] for spec in index.specs}

    with _streaming(streamed.values()):
        weights = OrderedDict(state["model"])
        weights._metadata = state["versions"]  # type: ignore[attr-defined]
        inner.load_state_dict(weights)
        for name, (_, rows) in state["embeddings"].items():
            if FUNCTIONAL + name in tables:
                _paddle.declared[name][1].load_state_dict(rows)
        for part, saved in zip(parts, state["optimizers"]):
            part.load_state_dict(saved)
    for owner in dict.fromkeys(table._job for table in streamed.values()):
        load_tables({k: t for k, t in streamed.items() if t._job is owner}, index)
    return state["extra"]


def _parts(optimizer: Any) -> list[Any]:
    if optimizer is None:
        return []
    return list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]


@contextlib.contextmanager
def _streaming(tables: Iterable[Table]) -> Iterator[None]:
    token = _state.streamed.set(frozenset(map(id, tables)))
    try:
        yield
    finally:
        _state.streamed.reset(token)
