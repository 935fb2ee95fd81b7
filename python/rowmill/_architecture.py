"""A model as the engine describes it: a program of a few primitive operations.

PyTorch, JAX and TFLite each supply the operations, and know nothing of any layer.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

Tensor: TypeAlias = Any
"""A back end's matrix, with a row for each example."""


class Operations(Protocol):
    def columns(self, x: Tensor, first: int, width: int) -> Tensor: ...
    def concat(self, parts: Sequence[Tensor]) -> Tensor: ...
    def add(self, a: Tensor, b: Tensor) -> Tensor: ...
    def subtract(self, a: Tensor, b: Tensor) -> Tensor: ...
    def multiply(self, a: Tensor, b: Tensor) -> Tensor: ...
    def inverse_root(self, x: Tensor) -> Tensor: ...
    def affine(self, x: Tensor, weights: Any, bias: Any, relu: bool) -> Tensor: ...

    def rescale(self, x: Tensor, factor: float, shift: Sequence[float]) -> Tensor:
        """Times `factor`, plus a number for each column."""

    def fold(self, x: Tensor, width: int) -> Tensor:
        """The sum of a row's blocks of this width."""

    def pair_dots(self, x: Tensor, width: int) -> Tensor:
        """The dot product of each pair of such blocks."""


class Operation(NamedTuple):
    """src/nn/lowering/program.h defines each type."""

    type: str
    inputs: list[int]
    width: int
    name: str
    size: int
    relu: bool
    factor: float
    shift: list[float]
    first: int
    dimension: int
    transposed: bool


def evaluate(
    program: Sequence[Operation],
    wanted: Sequence[int],
    ops: Operations,
    compute_other: Callable[[Operation, list[Tensor]], Tensor],
) -> list[Tensor]:
    """The values that are `wanted`. Only the operations that lead to them are computed."""
    needed = set(wanted)
    for index in reversed(range(len(program))):
        if index in needed:
            needed.update(program[index].inputs)
    values: dict[int, Tensor] = {}
    for index in sorted(needed):
        op = program[index]
        match op.type, [values[each] for each in op.inputs]:
            case "columns", [x]:
                value = ops.columns(x, op.size, op.width)
            case "concat", parts:
                value = ops.concat(parts)
            case "affine", [x, weights, bias]:
                value = ops.affine(x, weights, bias.reshape(-1), op.relu)
            case "rescale", [x]:
                value = ops.rescale(x, op.factor, op.shift)
            case "fold", [x]:
                value = ops.fold(x, op.width)
            case "pair_dots", [x]:
                value = ops.pair_dots(x, op.size)
            case (("add" | "subtract" | "multiply" | "inverse_root") as name, operands):
                value = getattr(ops, name)(*operands)
            case _, operands:
                value = compute_other(op, operands)
        values[index] = value
    return [values[index] for index in wanted]


class Architecture:
    """The layers of a click model, as they score."""

    def __init__(self, text: str) -> None:
        model = json.loads(text)
        self.task: str = model["task"]
        self.program = [Operation(**operation) for operation in model["program"]]

    def logits(self, ops: Operations, inputs: Mapping[str, Tensor], dense: Any) -> Tensor:
        """`inputs` are as docs/export.md lists them. `dense` has the tables one after another."""
        taken = 0

        def leaf(op: Operation, _: list[Tensor]) -> Tensor:
            nonlocal taken
            if op.type == "input":
                return inputs[op.name]
            taken += op.size * op.width
            return dense[taken - op.size * op.width : taken].reshape(op.size, op.width)

        return evaluate(self.program, [len(self.program) - 1], ops, leaf)[0]
