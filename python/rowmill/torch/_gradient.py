"""A table's sparse gradient, and how PyTorch's own tools get a hold on it.

PyTorch knows a table by one parameter, its *handle*, which has a single element. After a backward
pass the handle's gradient is the norm of the table's. Whatever then scales or clears that number,
such as `clip_grad_norm_`, a `GradScaler` or `zero_grad`, has the same done to the sparse gradient.
DistributedDataParallel averages it, so all ranks clip alike and skip the same steps.
"""

import math
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from rowmill import _core
from rowmill._ids import Floats, decode
from rowmill._table import Table

if TYPE_CHECKING:
    from rowmill.torch._lookup import Prefetch

# Stands for the norm of a gradient of zeros, which is not the same as none.
_SMALLEST_NORM = 1e-20
_MOST_PREFETCHES = 4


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


class TableParameter(torch.nn.Module):
    """A table as part of a model. Layers that share the table share this."""

    _of_table: ClassVar = weakref.WeakValueDictionary[int, "TableParameter"]()
    _holding_gradients: ClassVar = weakref.WeakSet["TableParameter"]()
    _backward_pass = -1

    @classmethod
    def of(cls, table: Table) -> "TableParameter":
        return cls._of_table.get(id(table)) or cls(table)

    def __init__(self, table: Table) -> None:
        super().__init__()
        self.table = table
        self.handle = torch.nn.Parameter(torch.zeros(1))
        self.rate_factor = 1.0
        # If set, every row below it is in every gradient.
        self.dense_rows: int | None = None
        self._begin_life()

    def _begin_life(self) -> None:
        self._of_table[id(self.table)] = self
        self.prefetches: deque[Prefetch] = deque(maxlen=_MOST_PREFETCHES)
        self.before_next_gradient: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._sum = _core.GradientSum(self.table.dim)
        self._arrivals: list[tuple[_core.Ids, Floats]] = []
        self._norm: float | None = None  # The handle's gradient, when that last described the sum.
        self._hooked = 0
        self.has_optimizer = False
        self._last_value: float | None = None

    def __getstate__(self) -> dict[str, Any]:
        passing = ("prefetches", "before_next_gradient", "_sum", "_arrivals")
        return {name: value for name, value in vars(self).items() if name not in passing}

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)
        self._begin_life()

    # The layers save and load the rows. The handle's own value means nothing.
    def _save_to_state_dict(self, *arguments: Any) -> None:
        pass

    def _load_from_state_dict(self, *arguments: Any) -> None:
        pass

    def hooked_handle(self) -> torch.Tensor:
        if self.handle.requires_grad and self._hooked != id(self.handle):
            self._hooked = id(self.handle)
            self.handle.register_post_accumulate_grad_hook(partial(_absorb, weakref.ref(self)))
        return self.handle

    def receive(self, ids: _core.Ids, gradients: Floats) -> None:
        """From a backward pass. It counts only if that goes on to accumulate into the handle."""
        if TableParameter._backward_pass != (current := torch._C._current_graph_task_id()):
            TableParameter._backward_pass = current
            _begin_backward_pass()
        self._holding_gradients.add(self)
        self._arrivals.append((ids, gradients))

    def settled(self) -> _core.GradientSum | None:
        """The gradient, with all that was done to the handle's done to it too."""
        if self._norm is None:
            return None
        norm = 0.0 if self.handle.grad is None else self.handle.grad.item()
        if norm == 0:
            self.clear()
            return None
        if norm != self._norm and math.isfinite(self._norm):
            self._sum.scale(norm / self._norm)
            self._norm = norm
        return self._sum

    def is_finite(self) -> bool:
        return self._norm is None or math.isfinite(self._norm)

    def clear(self) -> None:
        self._sum.clear()
        self._norm = self.handle.grad = None
        self._holding_gradients.discard(self)

    def gradient(self, height: int | None) -> SparseGradient | torch.Tensor | None:
        if (total := self.settled()) is None:
            return None
        values = torch.from_numpy(total.values.copy())
        if self.dense_rows is not None:
            return values
        ids = decode(total.ids)
        return SparseGradient(
            torch.from_numpy(ids) if ids.dtype == np.int64 else ids, values, height
        )

    def _absorb(self) -> None:
        while self.before_next_gradient:
            if (call := self.before_next_gradient.pop()()) is not None:
                call()
        if not self.has_optimizer:
            self._warn_if_stepped()
        if self._norm is None and self.dense_rows is not None:
            every_id = _core.Ids.of_integers(np.arange(self.dense_rows))
            self._sum.add(every_id, np.zeros((self.dense_rows, self.table.dim), np.float32))
        for ids, gradients in self._arrivals:
            self._sum.add(ids, gradients)
        self._arrivals.clear()
        assert self.handle.grad is not None
        self._norm = norm = self._sum.norm()
        self.handle.grad.copy_(torch.tensor(max(norm, _SMALLEST_NORM), dtype=torch.float64))

    def _warn_if_stepped(self) -> None:
        last, self._last_value = self._last_value, self.handle.item()
        if last not in (None, self._last_value):
            message = "this table is not learning: only a rowmill.torch.Optimizer can step it"
            warnings.warn(message, stacklevel=1)


def _absorb(parameter: "weakref.ref[TableParameter]", handle: torch.Tensor) -> None:
    if (alive := parameter()) is not None:
        alive._absorb()


def _begin_backward_pass() -> None:
    for parameter in list(TableParameter._holding_gradients):
        parameter._arrivals.clear()
        parameter.settled()
    # DistributedDataParallel averages in a callback that it has yet to queue. Ours must come later.
    queue = torch.autograd.Variable._execution_engine.queue_callback
    queue(lambda: queue(_end_backward_pass))


def _end_backward_pass() -> None:
    for parameter in list(TableParameter._holding_gradients):
        parameter._arrivals.clear()
        if parameter._norm is not None and parameter.handle.grad is not None:
            parameter._norm = parameter.handle.grad.item()
