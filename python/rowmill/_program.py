"""A model as the engine describes it: a program of a few primitive operations.

PyTorch, JAX and TFLite each supply the operations, and know nothing of any layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
"""A back end's matrix, with a row for each example."""


@dataclass(frozen=True)
class Operation:
    """src/nn/lowering/program.h defines each type."""

    type: str
    inputs: list[int]
    width: int
    name: str
    count: int
    relu: bool
    factor: float
    shift: list[float]
    first: int
    dimension: int
    transposed: bool


def evaluate(program: Sequence[Operation], wanted: Sequence[int], back_end: object) -> list[Tensor]:
    """The values that are `wanted`. Only the operations that lead to them are computed.

    `back_end` has a method named for each type, which takes the operation and its inputs' values.
    """
    needed = set(wanted)
    for index in reversed(range(len(program))):
        if index in needed:
            needed.update(program[index].inputs)
    values: dict[int, Tensor] = {}
    for index in sorted(needed):
        op = program[index]
        values[index] = getattr(back_end, op.type)(op, *(values[each] for each in op.inputs))
    return [values[index] for index in wanted]
