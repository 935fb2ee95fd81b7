"""A model's dense layers in int8, with only those operators that an Edge TPU has.

Each operation computes its float result on the calibration rows, takes its range from that, and
adds its operators to the graph. No converter stands between, so none can bring in an operator, or
a scale for each channel, that the Edge TPU lacks.
"""

import itertools
import json
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rowmill import _core, _layer_inputs
from rowmill._ids import Floats
from rowmill._int8.tflite import Graph, Grid
from rowmill._program import Operation, evaluate

_CALIBRATION_ROWS = 16_384
_LACKING = {
    "pair_dots": "the dot products of dlrm need BATCH_MATMUL, which an Edge TPU does not have. "
    "Export it --to onnx, or train another --model",
    "inverse_root": "--layer-norm cannot be computed in int8. Export the model --to onnx",
}
_SEVERAL_LABELS = "a model of several labels has no int8 export. Export it --to onnx"


class Piece(NamedTuple):
    tensor: int
    grid: Grid
    values: Floats  # On the calibration rows.

    @property
    def width(self) -> int:
        return self.values.shape[1]


# Columns side by side. They are never joined, since a joined tensor has one scale, and vectors of
# 0.01 would vanish beside numbers of 10.
Pieces = list[Piece]


class Int8Operations:
    """`inputs` are as docs/export.md lists them. `dense` has the tables one after another."""

    def __init__(self, graph: Graph, inputs: _layer_inputs.Inputs, dense: Floats) -> None:
        self._graph, self._dense = graph, dense
        self._inputs: dict[str, Pieces] = {name: [] for name in inputs}
        for name, values in inputs.items():
            if width := values.shape[1]:
                grid = Grid.around(values)
                self._any_input = Piece(graph.input(name, width, grid), grid, values)
                self._inputs[name] = [self._any_input]

    def input(self, op: Operation) -> Pieces:
        return self._inputs[op.name]

    def parameters(self, op: Operation) -> Floats:
        taken, self._dense = np.split(self._dense, [op.count * op.width])
        return taken.reshape(op.count, op.width)

    def _emit(self, kind: str, inputs: list[int], values: Floats, relu: bool = False) -> Piece:
        values = np.maximum(values, 0) if relu else values
        grid = Grid.around(values)
        return Piece(self._graph.operator(kind, inputs, values.shape[1], grid, relu), grid, values)

    def _slice(self, x: Piece, first: int, end: int) -> Piece:
        if end - first == x.width:
            return x
        bounds = [
            self._graph.constant(np.array(b, np.int32)) for b in ([0, first], [1, end - first])
        ]
        tensor = self._graph.operator("SLICE", [x.tensor, *bounds], end - first, x.grid, False)
        return Piece(tensor, x.grid, x.values[:, first:end])

    def _columns(self, x: Pieces, first: int, width: int) -> Pieces:
        return [
            self._slice(piece, max(first - start, 0), min(first + width, end) - start)
            for piece, (start, end) in zip(x, itertools.pairwise(_bounds(x)))
            if max(start, first) < min(end, first + width)
        ]

    def columns(self, op: Operation, x: Pieces) -> Pieces:
        return self._columns(x, op.count, op.width)

    def concat(self, op: Operation, *parts: Pieces) -> Pieces:
        return list(itertools.chain(*parts))

    def _elementwise(
        self, kind: str, compute: Callable[[Floats, Floats], Floats], a: Pieces, b: Pieces
    ) -> Pieces:
        results = []
        for start, end in itertools.pairwise(sorted({*_bounds(a), *_bounds(b)})):
            [x], [y] = (self._columns(each, start, end - start) for each in (a, b))
            results.append(self._emit(kind, [x.tensor, y.tensor], compute(x.values, y.values)))
        return results

    def add(self, op: Operation, a: Pieces, b: Pieces) -> Pieces:
        return self._elementwise("ADD", operator.add, a, b)

    def subtract(self, op: Operation, a: Pieces, b: Pieces) -> Pieces:
        return self._elementwise("SUB", operator.sub, a, b)

    def multiply(self, op: Operation, a: Pieces, b: Pieces) -> Pieces:
        return self._elementwise("MUL", operator.mul, a, b)

    def _product(self, x: Piece, weights: Floats, bias: Floats, relu: bool) -> Piece:
        # The bias is in int32, at the product of the two scales, and has to fit too.
        largest = max(np.abs(weights).max() / 127, np.abs(bias).max() / x.grid.scale / 2**30, 1e-8)
        grid = Grid(float(np.float32(largest)))
        bias_grid = Grid(x.grid.scale * grid.scale)
        constants = [
            self._graph.constant(grid.quantize(weights.T), grid),
            self._graph.constant(bias_grid.quantize(bias, np.int32), bias_grid),
        ]
        return self._emit(
            "FULLY_CONNECTED", [x.tensor, *constants], x.values @ weights + bias, relu
        )

    def _affine(self, x: Pieces, weights: Floats, bias: Floats, relu: bool = False) -> Pieces:
        if not x:  # An operator needs an input.
            x = [self._any_input]
            weights = np.zeros((x[0].width, len(bias)), np.float32)
        blocks = np.split(weights, _bounds(x)[1:-1])
        total = self._product(x[0], blocks[0], bias, relu and len(x) == 1)
        for piece, block in zip(x[1:], blocks[1:]):
            term = self._product(piece, block, np.zeros_like(bias), False)
            sums = total.values + term.values
            total = self._emit("ADD", [total.tensor, term.tensor], sums, relu and piece is x[-1])
        return [total]

    def affine(self, op: Operation, x: Pieces, weights: Floats, bias: Floats) -> Pieces:
        return self._affine(x, weights, bias.reshape(-1), op.relu)

    def scale_and_shift(self, x: Pieces, factor: float, shift: Sequence[float]) -> Pieces:
        diagonal = np.eye(len(shift), dtype=np.float32) * np.float32(factor)
        return self._affine(x, diagonal, np.array(shift, np.float32))

    def rescale(self, op: Operation, x: Pieces) -> Pieces:
        return self.scale_and_shift(x, op.factor, op.shift)

    def fold(self, op: Operation, x: Pieces) -> Pieces:
        ones = np.tile(np.eye(op.width, dtype=np.float32), (_bounds(x)[-1] // op.width, 1))
        return self._affine(x, ones, np.zeros(op.width, np.float32))


def _bounds(x: Pieces) -> list[int]:
    return [0, *itertools.accumulate(piece.width for piece in x)]


class _Sample:
    """Every so many rows of a stream, so that a file in any order is sampled from end to end."""

    def __init__(self) -> None:
        self.batches: list[_layer_inputs.Inputs] = []
        self.dense: Floats
        self._seen, self._stride = 0, 1

    def add(self, inputs: _layer_inputs.Inputs, dense: Floats) -> None:
        self.dense = dense
        self.batches.append(_every(self._stride, inputs, -self._seen % self._stride))
        self._seen += len(inputs["numbers"])
        if self._seen > 2 * _CALIBRATION_ROWS * self._stride:
            self.batches = [_every(2, _layer_inputs.joined(self.batches), 0)]
            self._stride *= 2


def _every(stride: int, inputs: _layer_inputs.Inputs, first: int) -> _layer_inputs.Inputs:
    return {name: values[first::stride].copy() for name, values in inputs.items()}


def convert(folder: str, data: list[str]) -> bytes:
    """The engine calls this for `rowmill export --to tflite`."""
    predictor = _core.Predictor(folder)
    model = json.loads(predictor.architecture)
    program = [Operation(**operation) for operation in model["program"]]
    if len(predictor.labels) > 1:
        raise _core.InputError(f"{folder}: {_SEVERAL_LABELS}")
    for operation in program:  # Before the data is read.
        if operation.type in _LACKING:
            raise _core.InputError(f"{folder}: {_LACKING[operation.type]}")
    sample = _Sample()
    predictor.look_up({"data": data}, sample.add)

    graph = Graph()
    ops = Int8Operations(graph, _layer_inputs.joined(sample.batches), sample.dense)
    [outputs] = evaluate(program, [len(program) - 1], ops)
    if model["task"] != "regression":
        return graph.serialize("logits", outputs[0].tensor)
    center, spread = predictor.label_scale
    return graph.serialize("predictions", ops.scale_and_shift(outputs, spread, [center])[0].tensor)
