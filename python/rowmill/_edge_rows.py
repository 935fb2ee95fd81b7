"""Edges that come as an array or a list of rows."""

import csv
import os
import tempfile
from contextlib import ExitStack
from typing import Any

from rowmill._core import InputError
from rowmill._ids import as_array, encode
from rowmill._options import Data


def are_rows(edges: Any) -> bool:
    if isinstance(edges, list | tuple):
        return len(edges) > 0 and isinstance(edges[0], list | tuple)
    return hasattr(edges, "__dlpack__") and not hasattr(edges, "__arrow_c_stream__")


def as_edge_table(edges: Any, stack: ExitStack) -> Data:
    """Writes rows to a file that lasts until `stack` closes. Anything else stays as it is."""
    if not are_rows(edges):
        return edges
    rows = edges if isinstance(edges, list | tuple) else as_array(edges).tolist()
    widths = {len(row) if isinstance(row, list | tuple) else 1 for row in rows}
    if widths not in ({2}, {3}):
        raise InputError("each edge is a row of source, target and perhaps weight")
    for end in (0, 1):
        encode([row[end] for row in rows])  # Refuses floats.
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="rowmill-"))
    path = os.path.join(folder, "edges.csv")
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["source", "target", "weight"][: widths.pop()], *rows])
    return path
