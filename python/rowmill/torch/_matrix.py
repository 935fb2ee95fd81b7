"""Operations that need all of a table, or of its gradient, as PyTorch's dense matrix.

Each reads the matrix, runs on it, and writes back the rows that it has changed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_leaves, tree_map_only

from rowmill._core import InputError
from rowmill.torch import _callers
from rowmill.torch._gradient import Gradient
from rowmill.torch._weight import Rows, TableTensor, Weight, plainly

_LEAVE_OUT = "Leave the tables out with rowmill.torch.dense_parameters(model)"
_CURES = (
    f"{_LEAVE_OUT}. A table takes its first values from initializer=, an L2 penalty from its "
    "rule's weight_decay, and other changes from layer.table.assign"
)
_GRADIENT_CURES = (
    f"{_LEAVE_OUT}. A table's gradient is in layer.grad. The optimizer averages it over the "
    "workers, and clips it by value if its rule has clip"
)
_NO_SECOND_DERIVATIVE = "a table has no second derivative. Call backward without create_graph"


def why_not(tensor: TableTensor) -> str | None:
    """Why the tensor has no matrix, if it has none."""
    parameter = tensor._weight._parameter
    if isinstance(tensor._source, Gradient) and parameter.workers > 1:
        return f"is trained by {parameter.workers} workers"
    return parameter.why_no_matrix()


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Weight) -> Tensor:
        ctx.weight = weight
        return weight._parameter.to_matrix().to(weight.device, weight.dtype)

    @staticmethod
    @_callers.not_compiled
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        parameter = ctx.weight._parameter
        values = gradient.to_dense().float().numpy(force=True).copy()
        parameter.receive(parameter.every_id(), values)
        return ctx.weight.new_zeros(1, 1)


class _Matrix:
    """The matrix behind a tensor, for the time of one operation."""

    def __init__(self, tensor: TableTensor, operation: str) -> None:
        source, weight = tensor._source, tensor._weight
        self._source, self._parameter, self._operation = source, weight._parameter, operation
        if reason := why_not(tensor):
            cures = _GRADIENT_CURES if isinstance(source, Gradient) else _CURES
            raise InputError(
                f"{operation} needs a table as one matrix, and this table {reason}. {cures}"
            )
        if isinstance(source, Gradient):
            if (flag := weight._flag) is not None and flag.requires_grad:
                raise InputError(_NO_SECOND_DERIVATIVE)
            self.values = source.to_matrix(len(weight)).to(weight.device, weight.dtype)
        elif source.former is not None:
            self.values = source.former
        else:
            self._parameter.require_no_lost_change()
            self.values = _Read.apply(weight)
        # Not every operation counts its changes in place, so we compare.
        self._before = self.values.detach().clone()

    def write_back(self) -> None:
        source, after = self._source, self.values.detach()
        if isinstance(source, Rows) and source.former is not None:
            return
        if after.shape != self._before.shape:
            raise InputError(f"{self._operation} cannot change the shape of a table")
        same = torch.isclose(after, self._before, rtol=0, atol=0, equal_nan=True)
        changed = (~same).any(1).nonzero()[:, 0]
        if len(changed) == 0:
            return
        rows, values = changed.numpy(force=True), after[changed].float().numpy(force=True)
        if isinstance(source, Gradient):
            source.assign(rows, values)
        elif self._parameter.workers > 1:
            raise InputError(
                f"{self._operation} would change a table that {self._parameter.workers} workers "
                f"share, once for each of them. {_CURES}"
            )
        else:
            self._parameter.table.assign(rows, values)


def _take(tensor: TableTensor) -> Callable[[Tensor], Tensor]:
    """Gives the tensor's values, as a view of its source's matrix."""
    select, is_detached = tensor._select, tensor._is_detached

    def take(matrix: Tensor) -> Tensor:
        view = matrix if select is None else select(matrix)
        return view.detach() if is_detached else view

    return take


def _share_memory(a: Tensor, b: Tensor) -> bool:
    is_dense = a.layout == torch.strided
    return is_dense and a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _watch_for_custom_gradient(tensor: TableTensor) -> None:
    """An `autograd.Function` gives its gradient to the one element, to which ours give zero."""

    def refuse(gradient: Tensor | None) -> None:
        if gradient is not None and gradient.any():
            raise InputError("an autograd.Function cannot train a table. Give it weight.clone()")

    with plainly():
        if tensor.requires_grad and not tensor._backward_hooks:
            tensor.register_hook(refuse)  # type: ignore[no-untyped-call]


def carry_out(func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    _callers.refuse_callers(_callers.TRACERS | _callers.SHARDING)
    ours = [each for each in tree_leaves((args, kwargs)) if isinstance(each, TableTensor)]
    if not ours:
        raise InputError(f"{name} cannot take a table. {_CURES}")
    if not torch._C._is_fwd_grad_enabled():  # As in the forward pass of an `autograd.Function`.
        for tensor in ours:
            _watch_for_custom_gradient(tensor)
    by_source = {tensor._source: tensor for tensor in ours}
    matrices = {source: _Matrix(tensor, name) for source, tensor in by_source.items()}
    plain = {id(tensor): _take(tensor)(matrices[tensor._source].values) for tensor in ours}
    plain_args, plain_kwargs = tree_map_only(TableTensor, lambda t: plain[id(t)], (args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    for matrix in matrices.values():
        matrix.write_back()

    def as_ours(output: Any, place: int | None) -> Any:
        """A view must go on following the table, and changing it."""
        if not isinstance(output, Tensor):
            return output
        for tensor in ours:
            if output is plain[id(tensor)]:
                return tensor
        first = ours[0]
        if not _share_memory(output, matrices[first._source].values):
            return output
        take = _take(first)

        def select(matrix: Tensor) -> Tensor:
            given = [take(matrix) if each is first else each for each in args]
            outputs = func(*given, **kwargs)
            return outputs if place is None else outputs[place]

        return first._view(select, output)

    if isinstance(result, np.ndarray):
        result.flags.writeable = False  # A change would not reach the table.
    if type(result) in (tuple, list):
        return type(result)(as_ours(output, place) for place, output in enumerate(result))
    return as_ours(result, None)


def _as_outputs(tensors: Any) -> Any:
    """A view is a leaf, and only a copy of it leads back to the table."""
    return tree_map_only(TableTensor, torch.clone, tensors)


def _as_input(tensor: TableTensor) -> torch.autograd.graph.GradientEdge:
    if not isinstance(tensor, Weight):
        raise InputError("autograd takes a table as an input only whole. Give it layer.weight")
    with plainly():
        return torch.autograd.graph.get_gradient_edge(tensor)


def backward(outputs: Any, inputs: Any = None, **options: Any) -> None:
    """`torch.autograd.backward`, where some of the outputs or the inputs are tables."""
    edges = tree_map_only(TableTensor, _as_input, inputs)
    torch.autograd.backward(_as_outputs(outputs), inputs=edges or None, **options)


def differentiate(outputs: Any, inputs: Any, *args: Any, **options: Any) -> tuple[Any, ...]:
    """`torch.autograd.grad`, where some of the outputs or the inputs are tables."""
    if options.get("create_graph"):
        raise InputError(_NO_SECOND_DERIVATIVE)
    inputs = list(inputs)
    weights = {place: each for place, each in enumerate(inputs) if isinstance(each, TableTensor)}
    earlier = {}
    for place, weight in weights.items():
        inputs[place] = _as_input(weight)
        if options.get("is_grads_batched"):
            raise InputError("autograd.grad takes a table only without batching")
        if reason := weight._weight._parameter.why_no_matrix():
            raise InputError(
                f"autograd.grad returns a matrix, and this table {reason}. {_LEAVE_OUT}, or call "
                "backward and read layer.grad"
            )
        earlier[place] = set(weight._weight._parameter.arrivals)

    fills = options.pop("materialize_grads", False)
    results = list(torch.autograd.grad(_as_outputs(outputs), inputs, *args, **options))
    for place, each in enumerate(inputs):
        if place in weights and (results[place] is not None or fills):
            results[place] = _collect(weights[place]._weight, earlier[place])
        elif results[place] is None and fills:
            results[place] = torch.zeros_like(each)
    return tuple(results)


def _collect(weight: Weight, earlier: set[int]) -> Tensor:
    """The sum of what has arrived from backward passes other than the `earlier` ones."""
    arrivals, total = weight._parameter.arrivals, Gradient(weight.shape[1])
    for backward_pass in arrivals.keys() - earlier:
        for ids, values in arrivals.pop(backward_pass):
            total.add(ids, values)
    return total.to_matrix(len(weight)).to(weight.device, weight.dtype)
