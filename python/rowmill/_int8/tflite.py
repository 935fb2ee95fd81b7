"""Writes and reads int8 TFLite files, through LiteRT's own schema."""

import os
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rowmill import _core
from rowmill._ids import Floats

try:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
except ImportError:
    raise _core.InputError("TFLite needs LiteRT. Run: pip install ai-edge-litert") from None

# All are on the Edge TPU's list. For each, the first version that takes int8, and its options.
OPERATORS = {
    "ADD": (2, "AddOptions"),
    "SUB": (2, "SubOptions"),
    "MUL": (2, "MulOptions"),
    "FULLY_CONNECTED": (4, "FullyConnectedOptions"),
    "SLICE": (2, "SliceOptions"),
}


class Grid(NamedTuple):
    """An integer q stands for scale * (q - zero)."""

    scale: float
    zero: int = 0

    @classmethod
    def around(cls, values: Floats) -> Self:
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        scale = float(np.float32(max(high - low, 1e-6) / 255))
        return cls(scale, round(-128 - low / scale))

    def quantize(self, values: Floats, dtype: Any = np.int8) -> NDArray[Any]:
        limits = np.iinfo(dtype)
        return np.clip(np.rint(values / self.scale) + self.zero, limits.min, limits.max).astype(
            dtype
        )


class Graph:
    """For one example at a time. Tensors go by their numbers."""

    def __init__(self) -> None:
        self._tensors: list[Any] = []
        self._buffers = [schema.BufferT()]
        self._operators: list[Any] = []
        self._kinds: list[str] = []
        self._inputs: dict[str, int] = {}

    def input(self, name: str, width: int, grid: Grid) -> int:
        self._inputs[name] = self._tensor([1, width], schema.TensorType.INT8, grid, name)
        return self._inputs[name]

    def constant(self, values: NDArray[Any], grid: Grid | None = None) -> int:
        kind = schema.TensorType.INT8 if values.dtype == np.int8 else schema.TensorType.INT32
        number = self._tensor(list(values.shape), kind, grid, "constant")
        self._tensors[number].buffer = len(self._buffers)
        self._buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        return number

    def operator(self, kind: str, inputs: list[int], width: int, grid: Grid, relu: bool) -> int:
        if kind not in self._kinds:
            self._kinds.append(kind)
        output = self._tensor([1, width], schema.TensorType.INT8, grid, kind.lower())
        options_type = OPERATORS[kind][1]
        options = getattr(schema, f"{options_type}T")()
        if relu:
            options.fusedActivationFunction = schema.ActivationFunctionType.RELU
        operator = schema.OperatorT(self._kinds.index(kind), inputs, [output])
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, options_type)
        operator.builtinOptions = options
        self._operators.append(operator)
        return output

    def _tensor(self, shape: list[int], kind: int, grid: Grid | None, name: str) -> int:
        tensor = schema.TensorT(shape, kind, name=f"{name}_{len(self._tensors)}")
        if grid is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=[grid.scale], zeroPoint=[grid.zero]
            )
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def serialize(self, name: str, output: int) -> bytes:
        for each, number in (self._inputs | {name: output}).items():
            self._tensors[number].name = each
        codes = [
            schema.OperatorCodeT(code, version=OPERATORS[kind][0], builtinCode=code)
            for kind in self._kinds
            for code in [getattr(schema.BuiltinOperator, kind)]
        ]
        inputs = [schema.TensorMapT(*pair) for pair in self._inputs.items()]
        model = schema.ModelT(
            version=3,
            operatorCodes=codes,
            subgraphs=[
                schema.SubGraphT(self._tensors, [*self._inputs.values()], [output], self._operators)
            ],
            description=f"rowmill {_core.version}",
            buffers=self._buffers,
            signatureDefs=[
                schema.SignatureDefT(inputs, [schema.TensorMapT(name, output)], "serving_default")
            ],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def quantize_inputs(
    inputs: dict[str, Floats], path: str | os.PathLike[str]
) -> dict[str, NDArray[np.int8]]:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise _core.InputError(f"{path}: {error.strerror}") from None
    model = schema.Model.GetRootAs(data) if data[4:8] == b"TFL3" else None
    if model is None or not (model.Description() or b"").startswith(b"rowmill"):
        raise _core.InputError(f"{path}: this is not from rowmill export --to tflite")
    graph = model.Subgraphs(0)
    tensors = {t.Name().decode(): t for t in map(graph.Tensors, graph.InputsAsNumpy().tolist())}
    if {n: t.Shape(1) for n, t in tensors.items()} != {n: x.shape[1] for n, x in inputs.items()}:
        raise _core.InputError(f"{path}: its inputs are not this model's")
    grids = {name: tensor.Quantization() for name, tensor in tensors.items()}
    return {n: Grid(g.Scale(0), g.ZeroPoint(0)).quantize(inputs[n]) for n, g in grids.items()}
