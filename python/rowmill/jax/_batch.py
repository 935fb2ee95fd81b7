"""A batch as the jitted step sees it."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import NamedSharding

from rowmill._core import InputError
from rowmill._table import Table


@dataclass(frozen=True)
class Bag:
    """A feature with any number of ids for each example, whose rows are pooled."""

    table: Table
    mode: Literal["sum", "mean"] = "mean"

    def __post_init__(self) -> None:
        if self.mode not in ("sum", "mean"):
            raise InputError(f"mode is {self.mode!r}, but must be 'sum' or 'mean'")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Positions:
    """A feature's ids, as places among the rows of its own device."""

    table: str = dataclasses.field(metadata={"static": True})
    rows: Any
    # For a bag, each id's example on that device, and its factor. That is 0 for padding.
    examples: Any = None
    factors: Any = None

    def expand(self, rows: Array, examples: int) -> Array:
        found = jnp.take(rows, self.rows, axis=0, mode="clip")
        if self.examples is None:
            return found
        scaled = found * self.factors[:, None].astype(found.dtype)
        return jax.ops.segment_sum(scaled, self.examples, examples, indices_are_sorted=True)


@dataclass(eq=False)
class MaskUse:
    """Whether a step, when it was traced, has read the mask of any of a feeder's batches."""

    is_read: bool = False


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """A pytree of arrays whose shapes seldom change, sharded by example."""

    _mask: Array
    _columns: dict[str, Array]
    _features: dict[str, Positions]
    _sharding: NamedSharding = dataclasses.field(metadata={"static": True})
    _mask_use: MaskUse = dataclasses.field(metadata={"static": True})

    @property
    def mask(self) -> Array:
        """True for each real example. The others are padding, which the loss must leave out."""
        self._mask_use.is_read = True
        return self._mask

    def __getitem__(self, name: str) -> Array:
        """A column that is no feature, such as the labels. Padding is zero."""
        return self._columns[name]

    def embed(self, rows: Mapping[str, Array]) -> dict[str, Array]:
        """Each feature's rows, or its pooled row for a bag. Differentiable in `rows`.

        Each device has the rows of its own examples, so neither this nor its gradient communicates.
        """
        mesh, spec = self._sharding.mesh, self._sharding.spec

        @functools.partial(jax.shard_map, mesh=mesh, in_specs=spec, out_specs=spec)
        def expand(
            own: Mapping[str, Array], features: Mapping[str, Positions], mask: Array
        ) -> dict[str, Array]:
            return {name: ids.expand(own[ids.table], len(mask)) for name, ids in features.items()}

        return expand(rows, self._features, self._mask)
