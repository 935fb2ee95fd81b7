"""Stand-ins for PyTorch's `Embedding` and `EmbeddingBag`."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, Self

import numpy as np
import torch

from rowmill import _job
from rowmill._core import InputError
from rowmill._ids import Ids, as_array, decode, encode
from rowmill._initializers import Initializer, Normal
from rowmill._storage import Storage
from rowmill._table import Table
from rowmill.torch import _callers, _lookup, _state
from rowmill.torch._gradient import SparseGradient
from rowmill.torch._lookup import Feature, Reading
from rowmill.torch._parameter import TableParameter, read_matrix
from rowmill.torch._weight import Weight


def wrap_padding(padding_idx: int | str | None, size: int | None) -> int | str | None:
    """In a table with a size, a negative one counts from the end."""
    if padding_idx is None or size is None:
        return padding_idx
    if isinstance(padding_idx, str) or not -size <= operator.index(padding_idx) < size:
        raise InputError(f"padding_idx is {padding_idx!r}, but must be from {-size} to {size - 1}")
    return int(padding_idx) % size


def key_of(id: int | str | None) -> int | None:
    return None if id is None else int(encode(id)[0].keys()[0])


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """`model.parameters()` without the tables."""
    return (each for each in model.parameters() if not isinstance(each, Weight))


class Layer(torch.nn.Module):
    """What both layers have."""

    # DistributedDataParallel reads this, and would expect one of PyTorch's sparse tensors.
    sparse = False
    _weight: Weight

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        padding_idx: int | str | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = True,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        table: Table | None = None,
        initializer: Initializer | None = None,
        storage: Storage | None = None,
        seed: int | None = None,
        name: str | None = None,
        distributed: bool | None = None,
    ) -> None:
        torch.nn.Module.__init__(self)  # PyTorch's layer would make its matrix.
        if num_embeddings is not None and (num_embeddings := operator.index(num_embeddings)) < 0:
            raise InputError(f"num_embeddings is {num_embeddings}, but must be a size or None")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = wrap_padding(padding_idx, num_embeddings)
        self._padding_key = key_of(self.padding_idx)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        if table is None:
            table = Table(
                embedding_dim,
                seed=int(torch.randint(2**62, (), device="cpu")) if seed is None else seed,
                initializer=initializer or Normal(),
                storage=storage,
                name=name,
                distributed=distributed,
            )
        elif (initializer, storage, seed, name, distributed) != (None,) * 5:
            raise InputError(
                "a table that is given has its own initializer, storage, seed, name and place"
            )
        elif table.dim != embedding_dim:
            raise InputError(f"the table has rows of width {table.dim}, not {embedding_dim}")
        weight = Weight.of(table, num_embeddings, self._padding_key, sparse)
        # Some tools swap a module's parameters. The second name lets us notice.
        self._parameters["weight"] = vars(self)["_weight"] = weight
        self.to(device=device, dtype=dtype)

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, *arguments: Any, ids: Ids = None, **options: Any
    ) -> Self:
        """Starts from these rows. With `ids`, one for each, the table has no size limit.

        All workers of a job call this. Where they give an id different rows, worker 0's counts.
        """
        if np.ndim(embeddings) != 2:
            raise InputError(f"the embeddings have {np.ndim(embeddings)} dimensions, not 2")
        size, dim = np.shape(embeddings)
        if isinstance(embeddings, torch.Tensor) and embeddings.is_floating_point():
            options = {"device": embeddings.device, "dtype": embeddings.dtype} | options
        layer = cls(size if ids is None else None, dim, *arguments, **options)
        table, job = layer.table, layer.table._job
        if ids is not None and job is not None and job.rank > 0:
            table.assign(ids, embeddings)  # Worker 0 may not have these ids.
        _job.once(job, lambda: table.assign(np.arange(size) if ids is None else ids, embeddings))
        return layer.requires_grad_(not freeze)

    @property
    def _parameter(self) -> TableParameter:
        return self._weight._parameter

    @property
    def table(self) -> Table:
        """Give it to another layer as `table=` to share it."""
        return self._parameter.table

    @property
    def grad(self) -> SparseGradient | torch.Tensor | None:
        """A copy of this worker's gradient, or None."""
        gradient = self._parameter.gradient
        if not gradient.has_arrived:
            return None
        if not self._parameter.is_sparse and self.num_embeddings is not None:
            return gradient.to_matrix(self.num_embeddings)
        ids, values = decode(gradient.ids), torch.from_numpy(gradient.values.copy())
        rows = torch.from_numpy(ids) if ids.dtype == np.int64 else ids
        return SparseGradient(rows, values, self.num_embeddings)

    def to_dense(self) -> torch.Tensor:
        """A copy of all the rows of a layer that has a size, as PyTorch's `weight` holds them."""
        if self.num_embeddings is None:
            raise InputError("a layer without a size has no dense form. See layer.table.items()")
        self._parameter.require_no_lost_change()
        return read_matrix(self.table, self.num_embeddings, self._padding_key)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self._weight._move(fn)
        return self

    def __prepare_scriptable__(self) -> NoReturn:
        raise InputError(_callers.SCRIPTING)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and value is not self._weight:
            _callers.refuse_callers(_callers.SHARDING)
            raise InputError(_REPLACED_WEIGHT)
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx!r}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"

    def prefetch(self, *inputs: Any, **options: Any) -> None:
        """Starts, in the background, the lookup of a later call with these arguments.

        The results are the same. Where a step comes in between, the ids are deduplicated now, and
        the rows are fetched as soon as it has been taken.
        """
        _lookup.prefetch([self._feature(*inputs, **options)], self.training)

    def _feature(self, *inputs: Any, **options: Any) -> Feature:
        raise NotImplementedError

    def _reading(self, shows_padding: bool) -> Reading:
        _callers.refuse_callers(_callers.TRACERS)
        if self._parameters.get("weight") is not self._weight:
            raise InputError(_REPLACED_WEIGHT)
        # PyTorch's layers, which have sizes, give the same rows in both modes.
        absent_is_zero = not self.training and self.num_embeddings is None
        return Reading(
            self._parameter,
            self._weight,
            self.num_embeddings,
            self._padding_key,
            shows_padding and self._padding_key is not None,
            absent_is_zero,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
        )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if id(self.table) in _state.streamed.get():
            return
        if self.num_embeddings is not None:
            rows = self.to_dense().to(self._weight.dtype)
            tensors = {"weight": rows}
        else:
            _callers.refuse_callers(_callers.DISTRIBUTED_CHECKPOINT)
            self._parameter.require_no_lost_change()
            tensors = _state.export_weights(self.table)
            rows = tensors["rows"]
        self._parameter.watch(rows)
        destination.update({prefix + name: tensor for name, tensor in tensors.items()})

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        self._parameter.stop_watching()
        if id(self.table) in _state.streamed.get():
            return
        own = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        is_dense = "weight" in own or (self.num_embeddings is not None and "keys" not in own)
        names = ["weight"] if is_dense else ["keys", "names", "rows", "seed"]
        unexpected_keys += [prefix + name for name in own if name not in names]
        if missing := [prefix + name for name in names if name not in own]:
            missing_keys += missing
            return
        try:
            if not is_dense:
                _state.import_weights(self.table, own)
            elif self.num_embeddings in (None, len(own["weight"])):
                _state.import_matrix(self.table, own["weight"])
            else:
                raise InputError(f"it has {len(own['weight'])} rows, not {self.num_embeddings}")
        except InputError as error:
            error_msgs.append(f"size mismatch or bad value for {prefix}{names[0]}: {error}")
        if local_metadata.get("assign_to_params_buffers"):
            self.to(own["weight"] if is_dense else own["rows"].device)


_REPLACED_WEIGHT = (
    "a rowmill layer's weight cannot be replaced. Set rows with from_pretrained, load_state_dict "
    "or layer.table.assign, and share them with table=layer.table"
)


class Embedding(Layer, torch.nn.Embedding):  # type: ignore[misc]
    """`torch.nn.Embedding`, with a row only for each id that has been trained on.

    num_embeddings: None for no limit. Ids are then any integers or strings, and one that has no row
        reads as zeros in evaluation.
    sparse: If false, every row takes every step, as momentum and weight decay then show.
    table: Use this table, which may be another layer's.
    initializer, seed: By default `Normal()`, and a seed drawn from PyTorch's generator.
    storage, name, distributed: As for `rowmill.Table`.
    """

    @_callers.not_compiled
    def forward(self, input: Ids) -> torch.Tensor:
        return _lookup.look_up([self._feature(input)], self.training)[0]

    def _feature(self, input: Ids) -> Feature:
        return Feature(self._reading(shows_padding=True), *encode(input))


class EmbeddingBag(Layer, torch.nn.EmbeddingBag):  # type: ignore[misc]
    """`torch.nn.EmbeddingBag`, with the additions of `Embedding`."""

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = True,
        *,
        include_last_offset: bool = False,
        padding_idx: int | str | None = None,
        **options: Any,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise InputError(f"mode is {mode!r}, but must be 'sum', 'mean' or 'max'")
        norms = (max_norm, norm_type, scale_grad_by_freq)
        super().__init__(num_embeddings, embedding_dim, padding_idx, *norms, sparse, **options)
        self.mode, self.include_last_offset = mode, include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    @_callers.not_compiled
    def forward(
        self, input: Ids, offsets: Any = None, per_sample_weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        feature = self._feature(input, offsets, per_sample_weights)
        return _lookup.look_up([feature], self.training)[0]

    def _feature(
        self, input: Ids, offsets: Any = None, per_sample_weights: torch.Tensor | None = None
    ) -> Feature:
        reading = self._reading(shows_padding=False)
        ids, shape = encode(input)
        if len(shape) != (2 if offsets is None else 1):
            raise InputError(
                f"the input has shape {shape}, but must have two dimensions and no offsets, or one "
                "and offsets"
            )
        if offsets is None:
            bounds = np.arange(shape[0] + 1) * shape[1]
        else:
            starts = as_bounds(offsets, "offsets")
            closed = self.include_last_offset or len(starts) == 0
            bounds = np.append(starts, len(ids)) if not closed else starts
            bounds = bounds if len(bounds) else np.zeros(1, np.int64)
        weights = None if per_sample_weights is None else torch.as_tensor(per_sample_weights)
        if weights is not None:
            if self.mode != "sum":
                raise InputError(f"per_sample_weights need the mode 'sum', not {self.mode!r}")
            if weights.shape != shape:
                raise InputError(
                    f"per_sample_weights have shape {tuple(weights.shape)}, and the input {shape}"
                )
            weights = weights.reshape(-1)
        return Feature(reading, ids, (len(bounds) - 1,), self.mode, bounds, weights)


def as_bounds(values: Any, what: str) -> np.ndarray[Any, np.dtype[np.int64]]:
    array = as_array(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(
            f"{what} must be one list of integers, not {array.dtype}{list(array.shape)}"
        )
    return np.ascontiguousarray(array, np.int64)


class EmbeddingCollection(torch.nn.ModuleDict):
    """Layers by feature name, looked up together: one call to each server, and one autograd node.

    Features whose layers share a table have their ids deduplicated together.
    """

    @_callers.not_compiled
    def forward(self, inputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """A bag's input may be a tuple of its arguments. Keys of no layer are passed over."""
        return dict(zip(self, _lookup.look_up(self._features(inputs), self.training)))

    def prefetch(self, inputs: Mapping[str, Any]) -> None:
        """As `Embedding.prefetch`."""
        _lookup.prefetch(self._features(inputs), self.training)

    def _features(self, inputs: Mapping[str, Any]) -> list[Feature]:
        if len(self) == 0:
            raise InputError("the collection has no layers")
        features = []
        for name, layer in self.items():
            if not isinstance(layer, Layer):
                raise TypeError(f"{name!r} is a {type(layer).__name__}, not a rowmill layer")
            if name not in inputs:
                raise InputError(f"the feature {name!r} is missing from the inputs")
            given = inputs[name]
            spread = isinstance(layer, EmbeddingBag) and isinstance(given, tuple)
            features.append(layer._feature(*given) if spread else layer._feature(given))
        return features
