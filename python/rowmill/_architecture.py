"""A model as the engine describes it: a program of a few primitive operations.

PyTorch, JAX and TFLite each supply the operations, and know nothing of any layer.
"""

import json
from collections.abc import Mapping, Sequence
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
    """src/nn/program.h defines each type."""

    type: str
    inputs: list[int]
    width: int
    name: str
    size: int
    relu: bool
    factor: float
    shift: list[float]


class Architecture:
    def __init__(self, text: str) -> None:
        model = json.loads(text)
        self.reductions: list[str] = [field["reduction"] for field in model["fields"]]
        self.dim: int = model["dim"]
        self.task: str = model["task"]
        self.training_offset: float = model["training_offset"]
        self.program = [Operation(**operation) for operation in model["program"]]
        self.fields = len(self.reductions)
        self.has_lists = set(self.reductions) != {"one"}
        self.outputs = self.program[-1].width
        self.input_widths = {op.name: op.width for op in self.program if op.type == "input"}
        self.numbers = self.input_widths["numbers"]
        self.row_width = self.dim + self.input_widths.get("first_order", 0)
        self.dense_sizes = [op.size * op.width for op in self.program if op.type == "parameters"]

    def logits(self, ops: Operations, inputs: Mapping[str, Tensor], dense: Sequence[Any]) -> Tensor:
        """`inputs` are as docs/export.md lists them, and `dense` is cut by `dense_sizes`."""
        parameters = iter(dense)
        values: list[Tensor] = []
        for op in self.program:
            match op.type, [values[index] for index in op.inputs]:
                case "input", []:
                    value = inputs[op.name]
                case "parameters", []:
                    value = next(parameters).reshape(op.size, op.width)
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
                case elementwise, operands:
                    value = getattr(ops, elementwise)(*operands)
            values.append(value)
        return values[-1]
