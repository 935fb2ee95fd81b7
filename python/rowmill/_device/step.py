"""A step of training on a device, in any framework: its weights, its loss and its update.

src/train/device/step_layout.h describes the groups and the arrays.
"""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rowmill._device.arrays import Arrays
from rowmill._device.operations import Operations
from rowmill._device.update_rules import UpdateRule
from rowmill._program import Operation, Tensor, evaluate


class ArraySpec(NamedTuple):
    role: str
    type: str
    dimension: int
    width: int
    is_late: bool

    @property
    def dtype(self) -> Any:
        return np.float32 if self.type == "floats" else np.int32

    @property
    def padding(self) -> int:
        return -1 if self.type == "owners" else 0


class Group(NamedTuple):
    width: int
    is_dense: bool
    streamed: list[int]
    kept_rows: int
    kept_width: int
    slots: int | None
    entering: list[list[int]]  # Pairs of the arrays of slots and of rows.
    rule: UpdateRule


class Gradients(NamedTuple):
    loss: Tensor  # NaN unless all the gradients are finite.
    logits: Tensor
    streamed: dict[int, Tensor]  # By array.
    cached: dict[int, Tensor]  # By group.
    dense: Tensor  # Of the dense tables that are kept, one after another.


class Step:
    """Its methods take all the arrays, and the rows that are kept of each group."""

    def __init__(self, text: str) -> None:
        layout = json.loads(text)
        self.arrays = [ArraySpec(**array) for array in layout["arrays"]]
        self.groups = [
            Group(**group | {"rule": UpdateRule(**group["rule"])}) for group in layout["groups"]
        ]
        self.bf16: bool = layout["bf16"]
        self.scale: float = layout["scale"]
        self._program = [Operation(**operation) for operation in layout["program"]]
        self._losses: list[int] = layout["losses"]
        self._logits: int | None = layout["logits"]
        self.fixed_dimensions = {a.dimension for a in self.arrays if a.role in ("dense", "rates")}
        # These are put in the cache as they arrive, and are no input of the step.
        self.entering = {i for group in self.groups for pair in group.entering for i in pair}

    def weights(
        self, ops: Arrays, arrays: Sequence[Tensor], kept: Sequence[Tensor]
    ) -> list[Tensor]:
        """A matrix for each group."""
        matrices = []
        for group, rows in zip(self.groups, kept):
            parts = [arrays[index] for index in group.streamed]
            if group.kept_rows:
                own = rows[:, : group.width]
                parts.append(
                    own if group.slots is None else ops.take_rows(own, arrays[group.slots])
                )
            matrices.append(ops.xp.concatenate(parts))
        return matrices

    def loss(
        self, ops: Arrays, room: Sequence[int], arrays: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The sum of the losses times the scale, and the logits, which may have no columns."""
        wanted = [*self._losses, self._losses[0] if self._logits is None else self._logits]
        *losses, last = evaluate(self._program, wanted, Operations(ops, room, arrays, weights))
        total = sum(each.sum() for each in losses) * self.scale
        return total, last[:, :0] if self._logits is None else last

    def sort(
        self,
        ops: Arrays,
        arrays: Sequence[Tensor],
        loss: Tensor,
        logits: Tensor,
        of_weights: Sequence[Tensor],
    ) -> Gradients:
        """Cuts the gradient of each group's matrix by where it goes."""
        streamed, cached, dense = {}, {}, [loss.reshape(1)[:0]]
        for index, (group, gradient) in enumerate(zip(self.groups, of_weights)):
            loss = loss + gradient.sum() * 0
            first = 0
            for array in group.streamed:
                streamed[array] = gradient[first : first + len(arrays[array])]
                first += len(arrays[array])
            if group.slots is not None:
                cached[index] = gradient[first:]
            elif group.kept_rows:
                dense.append(gradient.reshape(-1))
        return Gradients(loss / self.scale, logits, streamed, cached, ops.xp.concatenate(dense))

    def update(
        self,
        ops: Arrays,
        arrays: Sequence[Tensor],
        kept: Sequence[Tensor],
        cached: dict[int, Tensor],
        dense: Tensor,
    ) -> list[Tensor]:
        """Steps the rows that are kept."""
        updated, first = list(kept), 0
        for index, (group, rates) in enumerate(zip(self.groups, arrays[-1])):
            if group.slots is not None:
                slots = arrays[group.slots].reshape(-1)
                rows = group.rule.apply(ops, ops.take(kept[index], slots), cached[index], rates)
                updated[index] = ops.put(kept[index], slots, rows)
            elif group.kept_rows:
                gradient = dense[first : first + group.kept_rows * group.width]
                first += len(gradient)
                rows = group.rule.apply(ops, kept[index], gradient.reshape(-1, group.width), rates)
                updated[index] = ops.put(kept[index], None, rows)
        return updated
