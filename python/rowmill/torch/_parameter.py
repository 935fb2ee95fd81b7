"""A table as part of a model: its gradient, and how its layers see it as a matrix."""

import weakref
import zlib
from collections import deque
from typing import Any, Protocol

import numpy as np
import torch

from rowmill import _core
from rowmill._ids import Floats
from rowmill._storage import Storage
from rowmill._table import Table
from rowmill.torch._gradient import Gradient

_MOST_PREFETCHES = 4
_MOST_WATCHED = 8
_SAMPLED_ROWS = 4096
# A GiB of float32. An operation on the matrix holds a few copies of it.
_LARGEST_MATRIX = 2**28

Arrival = tuple[_core.Ids, Floats]


class _Optimizer(Protocol):
    _is_joining: bool

    def _divide_with(self, other: torch.optim.Optimizer) -> None: ...

    def _divide_parameters(self) -> None: ...


class _WatchedCopy:
    """Notices changes in place to a tensor. After its first check it holds none of the memory."""

    def __init__(self, copy: torch.Tensor) -> None:
        self._alias = copy.detach()  # It shares the tensor's counter of changes.
        self._version, self._checksum = self._alias._version, self._sample()
        self._differs = False

    def _sample(self) -> int:
        rows = self._alias[:: 1 + len(self._alias) // _SAMPLED_ROWS]
        return zlib.crc32(rows.float().numpy(force=True).tobytes())

    def has_changed(self) -> bool:
        if self._alias.numel():
            self._differs = self._sample() != self._checksum  # Changes to `.data` are not counted.
            with torch.inference_mode(False):
                self._alias.data = self._alias.new_empty(0)
        return self._differs or self._alias._version != self._version


class TableParameter:
    """Layers that share a table share this.

    size, padding: Those of the first layer.
    """

    def __init__(self, table: Table, size: int | None, padding: int | None) -> None:
        self.table, self.size, self.padding = table, size, padding
        self.rate_factor = 1.0
        self.is_sparse = True  # Otherwise every row is in every gradient.
        self.gradient = Gradient(self.table.dim)
        self.prefetches: deque[Any] = deque(maxlen=_MOST_PREFETCHES)  # `_lookup.py` owns these.
        self.optimizers: weakref.WeakSet[_Optimizer] = weakref.WeakSet()
        # By backward pass, since a reentrant checkpoint runs one pass inside another.
        self.arrivals: dict[int, list[Arrival]] = {}
        self._watched: deque[_WatchedCopy] = deque(maxlen=_MOST_WATCHED)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the table and the settings, and no gradient, prefetches or optimizers."""
        settings = {"rate_factor": self.rate_factor, "is_sparse": self.is_sparse}
        return TableParameter, (self.table, self.size, self.padding), settings

    @property
    def workers(self) -> int:
        """How many processes of a job train the table."""
        return 1 if self.table._job is None else self.table._job.size

    def receive(self, ids: _core.Ids, gradients: Floats) -> None:
        """From a backward pass. It counts only if that pass goes on to call `accumulate`."""
        self.arrivals.setdefault(torch._C._current_graph_task_id(), []).append((ids, gradients))

    def accumulate(self) -> None:
        for optimizer in self.optimizers:
            optimizer._divide_parameters()
        if not self.is_sparse and not self.gradient.has_arrived:
            assert self.size is not None
            self.gradient.add(self.every_id(), np.zeros((self.size, self.table.dim), np.float32))
        for ids, gradients in self.arrivals.pop(torch._C._current_graph_task_id(), []):
            self.gradient.add(ids, gradients)

    def every_id(self) -> _core.Ids:
        """For a gradient of all the rows."""
        assert self.size is not None
        # A step would give the padding id its first values, where it has read as zeros so far.
        if self.padding is not None and not self.table.pull(self.padding, training=False).any():
            self.table.assign(self.padding, np.zeros(self.table.dim))
        return _core.Ids.of_integers(np.arange(self.size))

    def why_no_matrix(self) -> str | None:
        """What keeps the table from acting as PyTorch's matrix of weights, if anything."""
        if self.size is None:
            return "has no size"
        if self.size * self.table.dim > _LARGEST_MATRIX:
            return f"has more than {_LARGEST_MATRIX:,} values"
        if self.table.storage != Storage(row_type=self.table.storage.row_type):
            return "admits or evicts rows"
        return None

    def to_matrix(self) -> torch.Tensor:
        assert self.size is not None
        return read_matrix(self.table, self.size, self.padding)

    def watch(self, copy: torch.Tensor) -> None:
        """Notes a tensor that in PyTorch would share the weight's memory, and here cannot."""
        if not copy.is_inference():
            self._watched.append(_WatchedCopy(copy))

    def stop_watching(self) -> None:
        self._watched.clear()

    def require_no_lost_change(self) -> None:
        if any(copy.has_changed() for copy in self._watched):
            raise _core.InputError(
                "a copy of a table's rows, such as a state_dict holds, was changed in place, and "
                "that does not change the table. Give the result to load_state_dict"
            )


def read_matrix(table: Table, size: int, padding: int | None) -> torch.Tensor:
    rows = table.pull(np.arange(size))
    if padding is not None:
        rows[padding] = table.pull(padding, training=False)
    return torch.from_numpy(rows)
