"""The optimizers of tables. docs/models.md has the formulas."""

import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import ClassVar

from rowmill import _core


@dataclass(frozen=True)
class Rule:
    """Only the rows in a step change: the others keep their weights and state, and do not decay.

    `clip` bounds each element of a gradient. `weight_decay` then adds that much of the weight.
    """

    lr: float = 0.01
    _: KW_ONLY
    weight_decay: float = 0.0
    clip: float = 0.0

    _name: ClassVar[str]

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            for number in value if isinstance(value, tuple | list) else [value]:
                limit = 1 if name in ("betas", "momentum") else math.inf
                if not 0 <= number < limit:
                    raise _core.InputError(
                        f"{name} is {value}, but must be at least 0 and below {limit}"
                    )

    def _native(self) -> _core.Optimizer:
        native = _core.Optimizer(self._name, self.lr)
        for name, value in vars(self).items():
            setattr(native, name, value)
        return native


@dataclass(frozen=True)
class SGD(Rule):
    """Gradient descent. With momentum, a row moves only in the steps that touch it."""

    momentum: float = 0.0

    @property
    def _name(self) -> str:  # type: ignore[override]
        return "momentum" if self.momentum else "sgd"


@dataclass(frozen=True)
class _Accumulating(Rule):
    eps: float = 1e-10
    initial_accumulator_value: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_positive(
            "eps or initial_accumulator_value", self.eps + self.initial_accumulator_value
        )


@dataclass(frozen=True)
class Adagrad(_Accumulating):
    """PyTorch's `Adagrad`."""

    _name: ClassVar = "adagrad"


@dataclass(frozen=True)
class RowwiseAdagrad(_Accumulating):
    """Adagrad with one accumulator for each row, which nearly halves a table's memory."""

    _name: ClassVar = "rowwise-adagrad"


@dataclass(frozen=True)
class Adam(Rule):
    """PyTorch's `SparseAdam`."""

    lr: float = 0.001
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    _name: ClassVar = "adam"

    def _native(self) -> _core.Optimizer:
        _require_positive("eps", self.eps)
        return super()._native()


@dataclass(frozen=True)
class FTRL(Rule):
    """FTRL-Proximal. `l1` sets small weights to zero."""

    l1: float = 0.0
    l2: float = 0.0
    beta: float = 0.0
    initial_accumulator_value: float = 0.1

    _name: ClassVar = "ftrl"

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_positive("FTRL's lr", self.lr)
        _require_positive(
            "beta or initial_accumulator_value", self.beta + self.initial_accumulator_value
        )


def _require_positive(name: str, divisor: float) -> None:
    if divisor <= 0:
        raise _core.InputError(f"{name} must be above 0, since the update divides by it")


def rule_of(native: _core.Optimizer) -> Rule:
    kinds: list[type[Rule]] = [Adagrad, RowwiseAdagrad, Adam, FTRL]
    kind = next((kind for kind in kinds if kind._name == native.name), SGD)
    settings = {field.name: getattr(native, field.name) for field in fields(kind)}
    if native.name == "sgd":
        settings["momentum"] = 0.0
    return kind(**settings)


def require_rule(rule: object) -> None:
    if not isinstance(rule, Rule):
        raise TypeError(
            "a table's optimizer is rowmill.SGD, Adagrad, RowwiseAdagrad, Adam or FTRL, "
            f"not {type(rule).__name__}"
        )
