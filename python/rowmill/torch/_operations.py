"""Carries out a PyTorch operation on a table's tensors: with PyTorch's result, or not at all.

Questions about shape and type need no values. What training loops do to gradients needs only the
rows that have one. All else is left to `_matrix.py`, which needs a table of a moderate size.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowmill._core import InputError
from rowmill.torch import _callers, _matrix, _workers
from rowmill.torch._gradient import Gradient
from rowmill.torch._weight import TableTensor, Weight, plainly

_OF_SHAPE = {"shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "nbytes", "__len__"}
# The tensor's one element gives the right answer to these, and to most properties.
_OF_ELEMENT = {
    "_has_compatible_shallow_copy_type",
    "_is_view",
    "data_ptr",
    "detach_",
    "element_size",
    "get_device",
    "is_complex",
    "is_conj",
    "is_contiguous",
    "is_floating_point",
    "is_inference",
    "is_neg",
    "is_pinned",
    "is_shared",
    "register_post_accumulate_grad_hook",
    "requires_grad_",
    "retain_grad",
    "storage_offset",
    "untyped_storage",
}
_VIEW_PROPERTIES = {"T", "mT", "H", "mH", "real"}
_CONVERSIONS = {
    "to",
    "type",
    "type_as",
    "cpu",
    "cuda",
    "float",
    "double",
    "half",
    "bfloat16",
    "contiguous",
}
_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_CLAMPS = {"clamp_", "clamp_min_", "clamp_max_", "clip_", "nan_to_num_"}
_SCALINGS = {"mul_": 1, "__imul__": 1, "div_": -1, "__idiv__": -1, "__itruediv__": -1}
_FOR_EACH = {"zero_", "mul_", "div_", "clamp_min_", "clamp_max_", "norm"}
_REFUSED = {
    "register_hook": (
        "a hook cannot see a table's gradient. Read or change it after the backward pass"
    ),
    "__dlpack__": f"DLPack cannot share a table's memory. {_callers.COPY}",
}


def carry_out(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    is_property = func.__name__ in ("__get__", "__set__")
    name = func.__self__.__name__ if is_property else func.__name__
    first = args[0] if args else None

    if name in _OF_SHAPE and isinstance(first, TableTensor):
        return func(first._form, *args[1:], **kwargs)
    if name.startswith("new") and isinstance(first, TableTensor):
        return func(torch.empty(0, dtype=first.dtype, device=first.device), *args[1:], **kwargs)
    if name == "data_ptr":
        _callers.refuse_callers(_callers.READERS_OF_MEMORY)
    if name in _OF_ELEMENT or (is_property and name not in _VIEW_PROPERTIES):
        with plainly():
            result = func(*args, **kwargs)
            if type(first) is TableTensor and first._is_detached and first.requires_grad:
                first.requires_grad = False
                raise InputError("a view of a table cannot have a gradient of its own. Clone it")
        return result
    if name == "detach" and isinstance(first, TableTensor):
        _callers.refuse_callers(_callers.NEW_PARAMETER)
        return first.data
    if name in _CONVERSIONS:
        with plainly():
            result = func(*args, **kwargs)
        if result is first or isinstance(result, str) or not isinstance(first, TableTensor):
            return result
    if name.endswith("_like") and isinstance(first, TableTensor):
        return _make_like(func, first, args[1:], kwargs)
    if func is torch.autograd.grad:
        return _matrix.differentiate(*args, **kwargs)
    if func is torch.autograd.backward:
        return _matrix.backward(*args, **kwargs)
    if name in _REFUSED:
        raise InputError(_REFUSED[name])

    if name == "_amp_foreach_non_finite_check_and_unscale_":
        return _unscale(func, *args)
    if name.removeprefix("_foreach_") in _FOR_EACH - {name} and _all_share(args[1:]):
        return _for_each(func, name.removeprefix("_foreach_"), args, kwargs)
    if _is_whole_gradient(first):
        result = _on_sparse_gradient(func, name, args[0], args[1:], kwargs)
        if result is not None:
            return result
    return _matrix.carry_out(func, name, args, kwargs)


def _is_whole_gradient(value: Any) -> bool:
    return (
        isinstance(value, TableTensor)
        and isinstance(value._source, Gradient)
        and value._select is None
    )


def _all_share(arguments: tuple[Any, ...]) -> bool:
    return not any(isinstance(argument, list | tuple) for argument in arguments)


def _make_like(func: Any, tensor: TableTensor, args: tuple[Any, ...], kwargs: Any) -> Tensor:
    """An optimizer may make its state before we take the table from it, so this never refuses."""
    shape = (1, *tensor.shape[1:]) if tensor._weight._parameter.why_no_matrix() else tensor.shape
    return func(tensor.new_empty(shape), *args, **kwargs)


def _for_each(func: Any, name: str, args: tuple[Any, ...], kwargs: Any) -> list[Tensor]:
    """Takes a list's tables one by one, and its other tensors together."""
    tensors, *rest = args
    others = [tensor for tensor in tensors if not isinstance(tensor, TableTensor)]
    results = iter((func(others, *rest, **kwargs) if others else None) or others)
    one = torch.linalg.vector_norm if name == "norm" else getattr(Tensor, name)
    return [
        one(tensor, *rest, **kwargs) if isinstance(tensor, TableTensor) else next(results)
        for tensor in tensors
    ]


def _unscale(func: Any, gradients: list[Tensor], found_inf: Tensor, inverse: Tensor) -> None:
    """For `GradScaler`."""
    for gradient in gradients:
        if isinstance(gradient, TableTensor):
            gradient.mul_(inverse)
            if not gradient._weight._has_finite_gradient():
                found_inf.fill_(1)
    if others := [each for each in gradients if not isinstance(each, TableTensor)]:
        func(others, found_inf, inverse)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (type(value) is Tensor and value.numel() == 1)


def _on_sparse_gradient(
    func: Any, name: str, tensor: TableTensor, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Tensor | None:
    """The result, or None if that depends on the rows that have no gradient."""
    gradient, weight = tensor._source, tensor._weight
    assert isinstance(gradient, Gradient)
    if name == "zero_":
        gradient.zero()
        if (flag := weight._flag) is not None:
            flag.detach().zero_()
        return tensor
    if name in _SCALINGS and len(args) == 1 and _is_number(args[0]) and not kwargs:
        factor = torch.as_tensor(args[0], dtype=torch.float64, device="cpu") ** _SCALINGS[name]
        gradient.scale(factor.item())
        return tensor
    if name in ("isfinite", "isnan", "isinf") and _matrix.why_not(tensor):
        values = _with_zeros(gradient)
        if gradient.is_finite() and not weight._has_finite_gradient():
            values[-1] = math.nan  # Another worker's is not.
        return func(values).to(tensor.device)
    if name in _NORMS and func(torch.ones(2, 2), *args, **kwargs).ndim == 0:
        return _norm(lambda values: func(values, *args, **kwargs), gradient, weight)
    is_clamp = name in _CLAMPS and weight._parameter.workers == 1
    if is_clamp and all(each is None or _is_number(each) for each in (*args, *kwargs.values())):
        values = func(_with_zeros(gradient), *args, **kwargs)
        if not values[-1].any():
            gradient.replace(gradient.ids, values[:-1].numpy())
            return tensor
    return None


def _with_zeros(gradient: Gradient) -> Tensor:
    """Its rows, and a last one that stands for all the others."""
    values = gradient.values
    return torch.from_numpy(np.concatenate([values, np.zeros((1, values.shape[1]), np.float32)]))


def _norm(norm: Any, gradient: Gradient, weight: Weight) -> Tensor:
    parameter = weight._parameter
    if parameter.workers == 1:
        result = norm(_with_zeros(gradient))
    elif _callers.is_called_by("torch.nn.utils.clip_grad.clip_grad_norm_"):
        result = _workers.norm_of_mean(norm, gradient, parameter, weight.device)
    else:
        raise InputError(
            "the norm of a table's gradient needs every worker, so in a job only clip_grad_norm_ "
            f"takes it. Use what that returns, with a max_norm of {math.inf} if it must not clip"
        )
    return result.to(weight.device, weight.dtype)


TableTensor._carry_out = staticmethod(carry_out)
