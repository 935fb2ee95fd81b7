"""A table's sparse gradient."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rowmill import _core
from rowmill._ids import Floats


@dataclass(frozen=True)
class SparseGradient:
    """The gradient of the rows that were looked up, summed over repeats, in order of appearance.

    rows: The ids. A tensor of int64 where that holds them all, and else a NumPy array.
    values: A row for each.
    height: The table's size, or None.
    """

    rows: torch.Tensor | NDArray[Any]
    values: torch.Tensor
    height: int | None

    def to_dense(self) -> torch.Tensor:
        if self.height is None:
            raise _core.InputError("a table without a size has no dense gradient")
        dense = torch.zeros(self.height, self.values.shape[1])
        return dense.index_copy_(0, torch.as_tensor(self.rows), self.values)


class Gradient:
    """What this worker's backward passes have added up for one table."""

    def __init__(self, dim: int) -> None:
        self._dim = dim
        self._sum = _core.GradientSum(dim)
        # A step passes over a table that no backward pass has reached, but counts an empty batch.
        self.has_arrived = False

    @property
    def ids(self) -> _core.Ids:
        return self._sum.ids

    @property
    def values(self) -> Floats:
        """A row for each id. It is valid until the gradient next changes."""
        return self._sum.values

    def add(self, ids: _core.Ids, values: Floats) -> None:
        """The ids are distinct."""
        self._sum.add(ids, values)
        self.has_arrived = True

    def scale(self, factor: float) -> None:
        if factor != 1:
            self._sum.scale(factor)

    def zero(self) -> None:
        self._sum.clear()
        self.has_arrived = False

    def is_finite(self) -> bool:
        # The norm is quicker, but may overflow where no value does.
        return math.isfinite(self._sum.norm()) or bool(np.isfinite(self.values).all())

    def replace(self, ids: _core.Ids, values: Floats) -> None:
        replacement = _core.GradientSum(self._dim)
        replacement.add(ids, values)
        self._sum = replacement
        self.has_arrived = self.has_arrived or len(values) > 0

    def to_matrix(self, size: int) -> torch.Tensor:
        matrix = np.zeros((size, self._dim), np.float32)
        matrix[self.ids.keys()] = self.values
        return torch.from_numpy(matrix)

    def assign(self, rows: NDArray[np.int64], values: Floats) -> None:
        """Sets these rows of the matrix."""
        own = self.ids.keys().view(np.int64)
        kept = ~np.isin(own, rows)
        ids = _core.Ids.of_integers(np.concatenate([own[kept], rows]))
        self.replace(ids, np.concatenate([self.values[kept], values]))
