"""A table's rows and optimizer state as tensors, for `state_dict`."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from rowmill import _core
from rowmill._ids import as_rows
from rowmill._table import Table

# The tables, by `id`, that `save` or `load` streams itself. State dicts leave them out meanwhile.
streamed: ContextVar[frozenset[int]] = ContextVar("streamed", default=frozenset())


def export_rows(table: Table, state: bool) -> dict[str, torch.Tensor]:
    """`keys` has each row's 64 bits, and `names` the text behind those that are hashed."""
    keys, names, values = table._export(state)
    return {
        "keys": torch.from_numpy(keys.view(np.int64)),
        "names": torch.from_numpy(np.frombuffer(names, np.uint8).copy()),
        "rows": torch.from_numpy(values),
    }


def import_rows(tensors: Mapping[str, Any], width: int) -> tuple[_core.Ids, Any]:
    keys, names = (tensors[name].contiguous().numpy(force=True) for name in ("keys", "names"))
    ids = _core.Ids.of_keys(keys.view(np.uint64), names.tobytes())
    return ids, as_rows(tensors["rows"], (len(ids),), width, "saved rows")


def export_weights(table: Table) -> dict[str, torch.Tensor]:
    """With the seed, so that ids which have no row yet will start as they would have here."""
    seed = np.array(table._describe().spec.initializer.seed, np.uint64).view(np.int64)
    return export_rows(table, state=False) | {"seed": torch.from_numpy(seed)}


def import_weights(table: Table, tensors: Mapping[str, Any]) -> None:
    ids, rows = import_rows(tensors, table.dim)
    own = table._describe().spec.initializer
    seed = int(tensors["seed"]) % 2**64
    initializer = _core.Initializer(seed, own.scale, table.dim, own.is_normal, own.center)
    table._write(ids, weights=rows, initializer=initializer, drops_other_rows=True)


def import_matrix(table: Table, matrix: Any) -> None:
    """Row i becomes the row of id i, and no others are left."""
    rows = as_rows(matrix, (len(matrix),), table.dim, "weights")
    table._write(_core.Ids.of_integers(np.arange(len(rows))), weights=rows, drops_other_rows=True)
