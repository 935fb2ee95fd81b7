"""From the ids of any number of features to their outputs, with one call to each store of tables.

Autograd sees two steps. `_Pull` gives each table's distinct rows, and hands their gradient to the
table. `_Expand` makes the outputs from those rows; where our kernels do not fit, as on a GPU,
PyTorch's own operators take its place. Only the distinct rows, their positions and their summed
gradients then cross the bus, through pinned memory, and the host waits only for the gradients.
"""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd.function import once_differentiable

from rowmill import _core
from rowmill._ids import Shape
from rowmill._table import Table
from rowmill.torch._callers import not_compiled
from rowmill.torch._parameter import TableParameter
from rowmill.torch._weight import Weight


class Reading(NamedTuple):
    """How a layer reads its table. Features that agree on it are deduplicated together."""

    parameter: TableParameter
    # Never compared by value: it is one and the same if the parameter is.
    weight: Weight
    size: int | None = None
    padding: int | None = None  # Its key.
    # Whether the padding id reads as its row if it has one. Else it is always zeros.
    shows_padding: bool = False
    absent_is_zero: bool = False
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False


class Feature(NamedTuple):
    reading: Reading
    ids: _core.Ids
    shape: Shape  # Of the output, without its last dimension.
    # For bags. There is one more offset than there are bags.
    mode: str | None = None
    offsets: NDArray[np.int64] | None = None
    weights: torch.Tensor | None = None


@dataclass
class _Group:
    reading: Reading
    members: list[int]  # Places among the features.
    lookup: _core.Lookup
    # The distinct rows and then the padding's, and the table's version when they were pulled.
    rows: torch.Tensor | None = None
    version: int = -1
    expansions: dict[int, _core.Expansion] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return self.reading.weight.device

    def is_fresh(self) -> bool:
        table = self.reading.parameter.table
        slack = 1 if _is_async(table) else 0
        return self.rows is not None and table._version - self.version <= slack


def _is_async(table: Table) -> bool:
    return table._job is not None and table._job.mode == "async"


def _staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Host memory for a copy to `device`. PyTorch reuses it once that has ended."""
    if device.type != "cuda":
        return torch.empty(shape, dtype=dtype, device="cpu")
    with torch.cuda.device(device):  # A new thread would make a context on GPU 0.
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def _send(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    staged = _staging(values.shape, torch.int32, device)
    staged.numpy()[:] = values
    return staged.to(device, non_blocking=device.type == "cuda")


def _fetch(tensors: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
    """Starts all the copies, into memory that PyTorch pins for them, and then waits."""
    copies = [t if t is None else t.to("cpu", non_blocking=t.is_cuda) for t in tensors]
    for device in {t.device for t in tensors if t is not None and t.is_cuda}:
        torch.cuda.current_stream(device).synchronize()
    return copies


def _plan(features: Sequence[Feature]) -> list[_Group]:
    members: dict[Reading, list[int]] = {}
    for place, feature in enumerate(features):
        members.setdefault(feature.reading, []).append(place)
    return [
        _Group(r, places, _core.Lookup([features[i].ids for i in places], r.padding, r.size))
        for r, places in members.items()
    ]


def _pull(groups: list[_Group]) -> list[_Group]:
    requests: dict[_core.Store, list[Any]] = {}
    pulled = []
    for group in groups:
        if group.is_fresh():
            continue
        reading, lookup, table = group.reading, group.lookup, group.reading.parameter.table
        rows = _staging((len(lookup.distinct) + 1, table.dim), torch.float32, group.device)
        pulled.append((group, rows, table._version))
        array = rows.numpy()
        array[-1] = 0
        fetches = requests.setdefault(table._store, [])
        if reading.shows_padding and lookup.has_padding:
            padding = _core.Ids.of_keys(np.array([reading.padding], np.uint64))
            fetches.append((table._id, padding, True, array[-1:]))
        fetches.append((table._id, lookup.distinct, reading.absent_is_zero, array[:-1]))
    for store, fetches in requests.items():
        store.pull(fetches)
    for group, rows, version in pulled:
        group.rows, group.version = rows, version
    return groups


@functools.cache
def _background(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "rowmill-prefetch")


class Prefetch:
    """A lookup that is under way in the background."""

    def __init__(self, features: Sequence[Feature], awaits_step: bool) -> None:
        self._features = features
        self._process = os.getpid()
        self._work: Future[list[_Group]] = _background(self._process).submit(_plan, features)
        # Rows pulled now would be out of date after the step that comes first.
        if not awaits_step:
            self.pull()

    def pull(self) -> None:
        earlier = self._work
        self._work = _background(self._process).submit(lambda: _pull(earlier.result()))

    def is_for(self, features: Sequence[Feature]) -> bool:
        return (
            self._process == os.getpid()
            and len(features) == len(self._features)
            and all(
                a.reading == b.reading and a.ids.equals(b.ids)
                for a, b in zip(features, self._features)
            )
        )

    def result(self) -> list[_Group]:
        return self._work.result()


def prefetch(features: Sequence[Feature], training: bool) -> None:
    readings = [feature.reading for feature in features]
    awaits_step = training and any(
        reading.weight.requires_grad and not _is_async(reading.parameter.table)
        for reading in readings
    )
    readings[0].parameter.prefetches.append(Prefetch(features, awaits_step))


def look_up(features: Sequence[Feature], training: bool) -> list[torch.Tensor]:
    waiting = features[0].reading.parameter.prefetches
    ahead = next((entry for entry in waiting if entry.is_for(features)), None)
    if ahead is not None:
        waiting.remove(ahead)
    groups = _pull(_plan(features) if ahead is None else ahead.result())
    for group in groups:
        group.reading.parameter.require_no_lost_change()
        if group.reading.max_norm is not None:
            _renormalise(group, keeps=training)
    rows = _Pull.apply(groups, *(group.reading.weight for group in groups))

    outputs: dict[int, torch.Tensor] = {}
    for group, group_rows in zip(groups, rows):
        dtype = group.reading.weight.dtype
        is_native = group_rows.is_cpu and dtype == torch.float32
        # Gradients are summed in float32 at least, whatever the type of the outputs.
        wide = group_rows.to(torch.promote_types(dtype, torch.float32))
        for number, place in enumerate(group.members):
            feature = features[place]
            learns_weights = feature.weights is not None and feature.weights.requires_grad
            if is_native and feature.mode != "max" and not learns_weights:
                group.expansions[place] = _expansion(group.lookup, number, feature)
            else:
                outputs[place] = _expand_in_torch(wide, group.lookup, number, feature).to(dtype)
    if places := [place for group in groups for place in group.expansions]:
        outputs.update(zip(places, _Expand.apply(features, groups, *rows)))
    return [outputs[place] for place in range(len(features))]


def _renormalise(group: _Group, keeps: bool) -> None:
    assert group.rows is not None
    assert group.reading.max_norm is not None
    norms = torch.linalg.vector_norm(group.rows, group.reading.norm_type, 1, keepdim=True)
    long = norms > group.reading.max_norm
    if long.any():
        group.rows *= torch.where(long, group.reading.max_norm / (norms + 1e-7), 1)
        if keeps:
            group.reading.parameter.table._write(
                group.lookup.distinct, weights=group.rows[:-1].numpy()
            )


def _expansion(lookup: _core.Lookup, number: int, feature: Feature) -> _core.Expansion:
    if feature.offsets is None:
        return _core.Expansion(lookup, number)
    weights = None if feature.weights is None else feature.weights.float().numpy(force=True)
    return _core.Expansion(lookup, number, feature.offsets, weights, feature.mode == "mean")


def _expand_in_torch(
    rows: torch.Tensor, lookup: _core.Lookup, number: int, feature: Feature
) -> torch.Tensor:
    positions = _send(lookup.positions(number), rows.device)
    if feature.offsets is None or feature.mode is None:
        # Its gradient needs no sort, as that of `embedding` does: the rows are distinct already.
        return rows.index_select(0, positions).view(*feature.shape, rows.shape[1])
    _core.require_offsets(feature.offsets, len(positions))
    used = int(feature.offsets[-1])
    return torch.nn.functional.embedding_bag(
        positions[:used],
        rows,
        _send(feature.offsets, rows.device),
        mode=feature.mode,
        per_sample_weights=None if feature.weights is None else feature.weights[:used].to(rows),
        include_last_offset=True,
        padding_idx=len(rows) - 1 if lookup.has_padding else None,
    )


class _Pull(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, groups: list[_Group], *weights: torch.Tensor) -> tuple[Any, ...]:
        ctx.set_materialize_grads(False)
        ctx.groups = groups
        rows = []
        for group in groups:
            assert group.rows is not None
            device = group.device
            rows.append(group.rows.to(device, non_blocking=device.type == "cuda"))
            group.rows = None  # They would keep themselves alive through `ctx`.
        ctx.mark_non_differentiable(*(r for r, w in zip(rows, weights) if not w.requires_grad))
        return tuple(rows)

    @staticmethod
    @not_compiled
    @once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        results: list[torch.Tensor | None] = []
        for group, gradient, needed in zip(ctx.groups, _fetch(gradients), ctx.needs_input_grad[1:]):
            if gradient is None or not needed:
                results.append(None)
                continue
            values = gradient.contiguous().numpy()[:-1]
            if group.reading.scale_grad_by_freq:
                each = [group.lookup.positions(number) for number in range(len(group.members))]
                counts = np.bincount(np.concatenate(each), minlength=len(values))
                values = values / counts[: len(values), None].astype(np.float32)
            group.reading.parameter.table._count(group.lookup)
            group.reading.parameter.receive(group.lookup.distinct, values)
            results.append(group.reading.weight.new_zeros(1, 1))
        return None, *results


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Sequence[Feature], groups: list[_Group], *rows: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.groups, ctx.shapes = groups, [group_rows.shape for group_rows in rows]
        outputs, frozen = [], []
        for group, group_rows in zip(groups, rows):
            dim = group_rows.shape[1]
            for place, expansion in group.expansions.items():
                outputs.append(group_rows.new_empty((*features[place].shape, dim)))
                expansion.forward(group_rows.numpy(), outputs[-1].numpy().reshape(-1, dim))
                frozen += [] if group_rows.requires_grad else outputs[-1:]
        ctx.mark_non_differentiable(*frozen)
        return tuple(outputs)

    @staticmethod
    @not_compiled
    @once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        remaining = iter(gradients)
        results = []
        for group, shape in zip(ctx.groups, ctx.shapes):
            total = None
            for expansion, gradient in zip(group.expansions.values(), remaining):
                if gradient is not None:
                    total = gradient.new_zeros(shape) if total is None else total
                    values = gradient.contiguous().numpy().reshape(-1, shape[1])
                    expansion.backward(values, total.numpy())
            results.append(total)
        return None, None, *results
