"""Edges that come as an array or a list of rows."""

import csv
from dataclasses import dataclass
from typing import Any

from rowmill._core import InputError
from rowmill._ids import as_array, encode


def are_rows(edges: Any) -> bool:
    if isinstance(edges, list | tuple):
        return len(edges) > 0 and isinstance(edges[0], list | tuple)
    return hasattr(edges, "__dlpack__") and not hasattr(edges, "__arrow_c_stream__")


@dataclass(frozen=True)
class EdgeRows:
    edges: Any

    def write_csv(self, path: str) -> str:
        rows = self.edges if isinstance(self.edges, list | tuple) else as_array(self.edges).tolist()
        widths = {len(row) if isinstance(row, list | tuple) else 1 for row in rows}
        if widths not in ({2}, {3}):
            raise InputError("each edge is a row of source, target and perhaps weight")
        for end in (0, 1):
            encode([row[end] for row in rows])  # Refuses floats.
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["source", "target", "weight"][: widths.pop()], *rows])
        return path
