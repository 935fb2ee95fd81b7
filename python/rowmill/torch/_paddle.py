"""Paddle's `embedding` and `sequence_pool`, for scripts that are being ported."""

import math
import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rowmill import _core, _job
from rowmill._core import InputError
from rowmill._ids import Ids, encode
from rowmill._initializers import Initializer, ParamAttr, Uniform
from rowmill.torch import _callers, _lookup, _state
from rowmill.torch._layers import Embedding, as_bounds, key_of, wrap_padding


@dataclass(frozen=True)
class Declaration:
    """What the first call with a name settles."""

    rows: int | None
    dim: int
    is_sparse: bool
    is_distributed: bool
    learning_rate: float
    trainable: bool


# As in Paddle, these tables belong to the program and not to a module.
declared: dict[str, tuple[Declaration, Embedding]] = {}
# Told of each new one.
listeners: "list[weakref.WeakMethod[Callable[[str, Embedding], None]]]" = []

_DTYPES = {"float32": torch.float32, "float64": torch.float64}
_POOLS = ("sum", "average", "sqrt", "max", "first", "last")


def declare(name: str, declaration: Declaration, initializer: Any = None) -> Embedding:
    rows, dim = declaration.rows, declaration.dim
    if rows is None and not declaration.is_sparse:
        raise InputError("a table without a size has no dense gradient. Set is_sparse=True")
    if not 0 <= declaration.learning_rate < math.inf:
        raise InputError(f"learning_rate is {declaration.learning_rate}, but must be at least 0")
    is_array = initializer is not None and not isinstance(initializer, Initializer)
    shape = tuple(np.shape(initializer))
    if is_array and (shape[1:] != (dim,) or rows not in (None, shape[0])):
        raise InputError(
            "the initializer must be rowmill.Uniform, Normal, Constant or an array of shape "
            f"{(rows, dim)}"
        )
    bound = math.sqrt(6 / (rows + dim)) if rows else Uniform().high  # Paddle's default is Xavier's.
    # Several workers can keep a table equal only on servers.
    job = _job.for_placing(None)
    on_servers = job is not None and (declaration.is_distributed or job.size > 1)
    first = Uniform(-bound, bound) if initializer is None or is_array else initializer
    layer = Embedding(
        rows, dim, sparse=declaration.is_sparse, initializer=first, distributed=on_servers
    )
    if is_array:
        _state.import_matrix(layer.table, initializer)
    layer.requires_grad_(declaration.trainable)
    layer._parameter.rate_factor = declaration.learning_rate
    declared[name] = declaration, layer
    listeners[:] = [listener for listener in listeners if listener() is not None]
    for listener in listeners:
        if (tell := listener()) is not None:
            tell(name, layer)
    return layer


def _call_site() -> str:
    frame = next(f for name, f in _callers.stack() if not name.startswith(("torch.", "rowmill.")))
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}:{frame.f_lasti}"


@_callers.not_compiled
def embedding(
    input: Ids,
    size: Sequence[int | None],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: ParamAttr | str | None = None,
    dtype: str | torch.dtype = "float32",
) -> torch.Tensor:
    """Looks ids up in a table that the first call makes, as `fluid.layers.embedding` does.

    input: A last dimension of 1 is replaced by the rows' width. To any other, that is added.
    size: The number of rows, or None for no limit, and their width.
    is_sparse: Whether the gradient has only the rows that were looked up. Otherwise every row takes
        every step, as momentum and weight decay then show.
    is_distributed: Whether the table is on the job's servers, if it has any.
    padding_idx: This id gives zeros, and gets no gradient.
    param_attr: The table's name and settings. Without a name, each place in the source that calls
        this has a table of its own, so calls in a loop need names to be kept apart.
    """
    _callers.refuse_callers(_callers.TRACERS)
    attributes = ParamAttr(param_attr) if isinstance(param_attr, str) else param_attr or ParamAttr()
    if len(size) != 2 or size[1] is None:
        raise InputError(f"size is {size}, but must be [rows, width]")
    rows, dim = None if size[0] is None else operator.index(size[0]), operator.index(size[1])
    kind = _DTYPES.get(str(dtype).removeprefix("torch."))
    if kind is None:
        raise InputError(f"dtype is {dtype}, but must be float32 or float64")
    padding = key_of(wrap_padding(padding_idx, rows))
    ids, shape = encode(input)

    rate, trainable = attributes.learning_rate, attributes.trainable
    wanted = Declaration(rows, dim, is_sparse, is_distributed, rate, trainable)
    name = attributes.name or f"{_call_site()}:{rows}x{dim}:{is_sparse:d}{is_distributed:d}"
    if name not in declared:
        declare(name, wanted, attributes.initializer)
    first, layer = declared[name]
    if (first.rows, first.dim, first.is_sparse) != (rows, dim, is_sparse):
        raise InputError(
            f"table {name!r} has size {[first.rows, first.dim]} and is_sparse={first.is_sparse}, "
            f"not {[rows, dim]} and {is_sparse}"
        )

    if isinstance(input, torch.Tensor) and input.device != layer.weight.device:
        layer.to(input.device)
    training = torch.is_grad_enabled()
    absent_is_zero = rows is None and not training
    reading = _lookup.Reading(layer._parameter, layer._weight, rows, padding, False, absent_is_zero)
    shape = shape[:-1] if len(shape) > 1 and shape[-1] == 1 else shape
    return _lookup.look_up([_lookup.Feature(reading, ids, shape)], training)[0].to(kind)


def find_embedding(name: str) -> Embedding:
    """The table that `embedding` made under this name, as a layer: see its `grad` and `table`."""
    if name not in declared:
        raise InputError(f"there is no table {name!r}. There are: {', '.join(declared) or 'none'}")
    return declared[name][1]


def sequence_pool(
    input: torch.Tensor,
    pool_type: str,
    lengths: Any = None,
    offsets: Any = None,
    pad_value: float = 0.0,
) -> torch.Tensor:
    """Makes one row of each sequence of `input`'s rows, as Paddle's `sequence_pool` does.

    pool_type: sum, average, sqrt (the sum over the root of the length), max, first or last.
    lengths, offsets: The sequences, as [3, 0, 2] or as [0, 3, 3, 5]. Of several levels, given as a
        list of such lists, the last is pooled.
    pad_value: What an empty sequence gives.
    """
    how = pool_type.lower()
    if how not in _POOLS:
        raise InputError(f"pool_type is {pool_type!r}, but must be one of: {', '.join(_POOLS)}")
    if (lengths is None) == (offsets is None):
        raise InputError("give the sequences either as lengths or as offsets")
    levels = offsets if lengths is None else lengths
    nested = isinstance(levels, list | tuple) and len(levels) > 0 and np.ndim(levels[0]) > 0
    given = as_bounds(levels[-1] if nested else levels, "lengths or offsets")
    bounds = given if lengths is None else np.cumsum(np.append(0, given))
    _core.require_offsets(bounds, len(input))
    if bounds[-1] != len(input):
        raise InputError(f"the sequences have {bounds[-1]} rows, but the input has {len(input)}")

    edges = torch.tensor(bounds, device=input.device)
    counts = edges.diff()[:, None]
    # One more row stands in for empty sequences.
    flat = torch.nn.functional.pad(
        input.reshape(len(input), math.prod(input.shape[1:])), (0, 0, 0, 1)
    )
    if how in ("first", "last"):
        pooled = flat[edges[:-1] if how == "first" else edges[1:] - 1]
    else:
        every_row = torch.arange(len(input), device=input.device)
        mode = {"average": "mean", "sqrt": "sum"}.get(how, how)
        pooled = torch.nn.functional.embedding_bag(
            every_row, flat, edges, mode=mode, include_last_offset=True
        )
        if how == "sqrt":
            pooled = pooled / counts.clamp(min=1).to(pooled.dtype).sqrt()
    return torch.where(counts > 0, pooled, pad_value).reshape(len(counts), *input.shape[1:])
