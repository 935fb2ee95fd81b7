"""The tensors by which PyTorch knows a table: a layer's `weight`, its `grad`, and views of them.

They have the shape of PyTorch's matrix, but hold none of it. Every operation on one comes to
`_operations.py`, which carries it out on the table or refuses it.

The memory behind each is one NaN, which only autograd and DistributedDataParallel may use. Its
gradient says whether there is a gradient, and in a job whether every worker's is finite, so all
ranks skip the same steps.
"""

import copy
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch._dynamo import config as compiler_config
from torch.utils import _foreach_utils

from rowmill._core import InputError
from rowmill._table import Table
from rowmill.torch import _callers
from rowmill.torch._gradient import Gradient
from rowmill.torch._parameter import TableParameter

# Within this, PyTorch's functions act on the one element.
plainly = torch._C.DisableTorchFunctionSubclass
_DATA: Any = Tensor.data
_GRAD: Any = Tensor.grad
# DistributedDataParallel gives every rank the parameters of rank 0 here.
_REPLICATION = "torch.distributed.utils._sync_params_and_buffers"


@dataclass(eq=False)
class Rows:
    """The table's rows. After `weight.data = ...`, earlier views keep the `former` ones."""

    former: Tensor | None = None


class TableTensor(Tensor):
    """All or part of a table's rows, or of its gradient.

    _source: Which of those.
    _select: Takes this view from the source's matrix. None if it is all of it.
    _form: Has its shape, on the meta device.
    """

    _source: Rows | Gradient
    _select: Callable[[Tensor], Tensor] | None
    _form: Tensor
    _is_detached: bool
    _weight: "Weight"
    _carry_out: ClassVar[Callable[..., Any]]  # From `_operations.py`, which builds on this module.

    @classmethod
    @_callers.not_compiled
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return TableTensor._carry_out(func, args, kwargs or {})

    @classmethod
    @_callers.not_compiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Constructors such as `torch.tensor` skip `__torch_function__`, and arrive only here."""
        is_ours = not torch._C._is_torch_function_enabled()  # As within `plainly`.
        if not is_ours and not _callers.is_called_by(_REPLICATION):
            raise InputError(f"torch.tensor and its like cannot read a table. {_callers.COPY}")
        with plainly(), torch._C._DisableTorchDispatch():
            return func(*args, **kwargs or {})

    def _view(self, select: Callable[[Tensor], Tensor] | None, like: Tensor) -> "TableTensor":
        """A view of the same source, with the shape and the type of `like`."""
        element = torch.full((1, 1), math.nan, device=like.device).to(like.dtype)
        view = Tensor._make_subclass(TableTensor, element, like.requires_grad)
        view._source, view._select, view._weight = self._source, select, self._weight
        view._form = torch.empty(like.shape, dtype=like.dtype, device="meta")
        view._is_detached = not like.requires_grad
        return view

    @property
    @_callers.not_compiled
    def data(self) -> "TableTensor":
        with plainly(), torch._C._DisableTorchDispatch():
            view = Tensor._make_subclass(TableTensor, self)
        view._source, view._select, view._weight = self._source, self._select, self._weight
        view._form, view._is_detached = self._form, True
        return view

    @data.setter
    @_callers.not_compiled
    def data(self, value: Tensor) -> None:
        if not self._is_same(value):
            self.data.copy_(value)

    def _is_same(self, other: Tensor) -> bool:
        """As after `weight.data *= 2`, which ends by assigning the result."""
        if not isinstance(other, TableTensor):
            return False
        return other._source is self._source and other._select is self._select

    def __repr__(self) -> str:  # type: ignore[override]
        what = "gradient" if isinstance(self._source, Gradient) else "rows"
        return f"<the {what} of {self._weight._parameter.table}>"

    def __format__(self, specification: str) -> str:
        return (
            format(repr(self), specification) if self.ndim else format(self.item(), specification)
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.data.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.data.clone().__reduce_ex__(protocol)


class Weight(TableTensor, torch.nn.Parameter):
    """The one parameter of all the layers that share a table."""

    _parameter: TableParameter
    _of_table: ClassVar = weakref.WeakValueDictionary[int, "Weight"]()

    @classmethod
    def of(cls, table: Table, size: int | None, padding: int | None, sparse: bool) -> "Weight":
        if (weight := cls._of_table.get(id(table))) is None:
            weight = _make_weight(TableParameter(table, size, padding), torch.zeros(0), True)
        parameter = weight._parameter
        # No matrix suits layers of unlike sizes.
        size, sparse = size if size == parameter.size else None, sparse and parameter.is_sparse
        if size is None and not sparse:
            raise InputError("a table without one size has no dense gradient. Set sparse=True")
        parameter.size, parameter.is_sparse = size, sparse
        return weight

    @property
    def _weight(self) -> "Weight":  # type: ignore[override]
        return self

    @property
    def _form(self) -> Tensor:  # type: ignore[override]
        size = self._parameter.size
        shape = (1 if size is None else size, self._parameter.table.dim)
        return torch.empty(shape, dtype=self.dtype, device="meta")

    def _move(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """Takes the device and the type that `convert` would give a tensor like this."""
        like = convert(torch.zeros(1, dtype=self.dtype, device=self.device))
        if like.is_cpu and like.is_shared():
            raise InputError(
                "a table cannot be in shared memory. For processes that train one table, run the "
                "script under torchrun"
            )
        # A table takes no memory until it is trained, so it has nothing to put off.
        device = self.device if like.is_meta else like.device
        if (device, like.dtype) != (self.device, self.dtype):
            with plainly():
                flag = _GRAD.__get__(self)
                _DATA.__set__(self, torch.full((1, 1), math.nan, dtype=like.dtype, device=device))
                _GRAD.__set__(self, None if flag is None else flag.to(device, like.dtype))
        return self

    @TableTensor.data.setter  # type: ignore[attr-defined]
    @_callers.not_compiled
    def data(self, value: Tensor) -> None:
        if self._is_same(value):
            return
        former = self.data.clone()
        if isinstance(value, TableTensor) or value.shape != self.shape:
            raise InputError(
                "a table cannot take another tensor's memory or shape. Copy values with "
                "weight.data.copy_, and share a table with table=layer.table"
            )
        self._move(lambda element: element.to(value))
        self.data.copy_(value.detach())
        assert isinstance(self._source, Rows)
        self._source.former, self._source = former, Rows()
        self._parameter.stop_watching()
        self._parameter.watch(value)

    @property
    def _flag(self) -> Tensor | None:
        """The gradient that autograd and DistributedDataParallel see."""
        with plainly():
            return _GRAD.__get__(self)

    @property
    @_callers.not_compiled
    def grad(self) -> TableTensor | None:
        if self._flag is None:
            return None
        view = self.data
        view._source = self._parameter.gradient
        return view

    @grad.setter
    @_callers.not_compiled
    def grad(self, value: Tensor | None) -> None:
        if value is not None and (own := self.grad) is not None and own._is_same(value):
            return
        gradient = Gradient(self._parameter.table.dim)
        if value is not None:
            _callers.refuse_callers(_callers.DISTRIBUTED_CHECKPOINT)
            view = self.data
            view._source = gradient
            view.copy_(value.detach())
        self._parameter.gradient = gradient
        self._parameter.arrivals.clear()
        with plainly():
            _GRAD.__set__(self, None if value is None else torch.zeros_like(self))

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def _has_finite_gradient(self) -> bool:
        """On all workers, under DistributedDataParallel."""
        if self._parameter.workers > 1 and (flag := self._flag) is not None and flag.isnan().item():
            return False
        return self._parameter.gradient.is_finite()

    def __reduce_ex__(self, protocol: Any) -> Any:
        like = torch.zeros(0, dtype=self.dtype, device=self.device)
        return _make_weight, (self._parameter, like, self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Weight":
        make, arguments = self.__reduce_ex__(None)
        return make(*copy.deepcopy(arguments, memo))


def _make_weight(parameter: TableParameter, like: Tensor, requires_grad: bool) -> Weight:
    device = "cpu" if like.is_meta else like.device
    element = torch.full((1, 1), math.nan, dtype=like.dtype, device=device)
    weight = Tensor._make_subclass(Weight, element, True)
    weight._parameter, weight._source = parameter, Rows()
    weight._select, weight._is_detached = None, False
    weight.register_post_accumulate_grad_hook(_accumulate)  # type: ignore[no-untyped-call]
    weight.requires_grad = requires_grad
    Weight._of_table[id(parameter.table)] = weight
    return weight


@_callers.not_compiled
def _accumulate(weight: Weight) -> None:
    parameter = weight._parameter
    parameter.accumulate()
    if parameter.workers > 1 and not parameter.gradient.is_finite():
        assert weight._flag is not None
        weight._flag.fill_(math.nan)


def _can_share_memory(tensor: Tensor, source: Tensor) -> bool:
    """`tensor.data = source` asks this, and shows `source` nothing else."""
    if isinstance(source, TableTensor) and not isinstance(tensor, TableTensor):
        raise InputError(f"another tensor cannot take a table's memory. {_callers.COPY}")
    return bool(torch.ops.aten._has_compatible_shallow_copy_type.default.decompose(tensor, source))


# Only calls on tensors that have a `__torch_dispatch__` pass this key.
_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("_has_compatible_shallow_copy_type", _can_share_memory, "PythonTLSSnapshot")
# Otherwise one table would have PyTorch clip all the other gradients one by one.
_foreach_utils._foreach_supported_types.append(TableTensor)
# `torch.compile` must leave operations on them out of its graphs. Early releases do so unasked.
if hasattr(compiler_config, "nontraceable_tensor_subclasses"):
    compiler_config.nontraceable_tensor_subclasses.update((TableTensor, Weight))
