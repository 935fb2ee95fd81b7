"""The Python side of src/train/device.h: the engine's training loop calls a tower for each step."""

import importlib
import importlib.util
import os
from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray

from rowmill import _core
from rowmill._architecture import Architecture
from rowmill._arrays import Layout, step_layout
from rowmill._ids import Floats
from rowmill._padded_shapes import PaddedShapes

_FRAMEWORKS = {"cuda": ("torch", "torch"), "tpu": ("jax", "'jax[tpu]'")}

Result = tuple[float, Floats, Floats, Floats]
"""The loss, the logits, and the loss's gradient for the rows and for the dense weights."""


class Tower(ABC):
    """Computes any architecture's steps in one framework, padded to a few shapes."""

    def __init__(self, name: str, multiple: int = 128) -> None:
        self.name = name
        self.bytes_sent = self.bytes_received = 0
        self._shapes = PaddedShapes(multiple)
        self._host: dict[str, NDArray[Any]] = {}

    @property
    def compilations(self) -> int:
        return self._shapes.changes

    def load(self, architecture: str, bf16: bool) -> None:
        self._model, self._bf16 = Architecture(architecture), bf16

    def train(self, step: _core.PackedStep, scale: float) -> Result:
        """Only the gradients are scaled."""
        needs = {"examples": step.examples, "items": step.items, "rows": step.rows}
        limits = {"examples": step.examples}
        if self._model.has_lists:
            needs["items"] = max(step.items, step.examples)
        else:
            limits["rows"] = 1 + step.examples * self._model.fields
        if self._shapes.fit(needs, limits):
            self._host = self._compile(step_layout(self._model, **self._shapes.sizes))
        step.pack(**self._host)
        self._host["weights"] *= scale
        loss, *arrays = self._run(step.rows)
        return loss / scale, arrays[0], arrays[1], arrays[2]

    @abstractmethod
    def _compile(self, layout: Layout) -> dict[str, NDArray[Any]]:
        """Prepares for steps of this layout. Returns the arrays to pack them in."""

    @abstractmethod
    def _run(self, rows: int) -> Result:
        """Computes the step that is in those arrays, which uses so many of the rows."""


def open_tower(device: str, rank: int) -> Tower:
    framework, requirement = _FRAMEWORKS[device]
    if importlib.util.find_spec(framework) is None:
        raise _core.InputError(
            f"--device {device} needs the package {framework}. Run: pip install {requirement}"
        )
    stands_in = os.environ.get("ROWMILL_STAND_IN") == "1"
    return importlib.import_module(f"rowmill.{framework}._tower").open_tower(rank, stands_in)
