"""A row's first values, which depend on the table's seed and the id alone."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from rowmill import _core


@dataclass(frozen=True)
class Uniform:
    low: float = -0.05
    high: float = 0.05


@dataclass(frozen=True)
class Normal:
    """Within six standard deviations."""

    mean: float = 0.0
    std: float = 1.0


@dataclass(frozen=True)
class Constant:
    value: float = 0.0


Initializer: TypeAlias = Uniform | Normal | Constant


@dataclass(frozen=True)
class ParamAttr:
    """Describes the table of `rowmill.torch.embedding`, as Paddle's class of this name does.

    name: Calls that give the same one share a table.
    initializer: `Uniform`, `Normal`, `Constant`, or an array of all the rows.
    learning_rate: A factor on the optimizer's rate.
    """

    name: str | None = None
    initializer: Any = None
    learning_rate: float = 1.0
    trainable: bool = True


def to_native(initializer: Initializer, seed: int, dim: int) -> _core.Initializer:
    match initializer:
        case Uniform(low, high):
            center, scale = (low + high) / 2, (high - low) / 2
        case Normal(mean, std):
            center, scale = mean, std
        case Constant(value):
            center, scale = value, 0
        case _:
            raise TypeError(
                "an initializer is rowmill.Uniform, Normal or Constant, "
                f"not {type(initializer).__name__}"
            )
    if not (math.isfinite(center + scale) and scale >= 0):
        raise _core.InputError(f"{initializer} is not a finite range")
    return _core.Initializer(seed % 2**64, scale, dim, isinstance(initializer, Normal), center)


def from_native(native: _core.Initializer) -> Initializer:
    if native.is_normal:
        return Normal(native.center, native.scale)
    return Uniform(native.center - native.scale, native.center + native.scale)
