"""The Python side of src/train/device/device.h, which says what a tower's methods do."""

import importlib
import importlib.util
import json
import os
import socket
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from rowmill import _core
from rowmill._device.padded_shapes import PaddedShapes
from rowmill._device.step import Step
from rowmill._ids import Floats

_FRAMEWORKS = {"cuda": ("torch", "torch"), "tpu": ("jax", "'jax[tpu]'")}
_NOTHING = np.zeros((0, 0), np.float32)

STAND_IN_SPARE_BYTES = 64 << 20


@dataclass
class Stage:
    room: list[int]  # On each dimension.
    host: list[NDArray[Any]]
    rows: list[int]  # How many of each array's are the step's. The others are padding.


OwnStage = TypeVar("OwnStage", bound=Stage)


class Tower(ABC, Generic[OwnStage]):
    """Runs any model's steps in one framework, padded to a few shapes."""

    name: str
    _multiple = 8  # Of padded sizes.

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._stages: dict[int, OwnStage] = {}
        # By role. Only one thread at a time sends, and only one receives.
        self._sent: Counter[str] = Counter()
        self._received: Counter[str] = Counter()

    def offer(self, host: str) -> str:
        """The first worker keeps a port, at which the others will meet it."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family)
        port = self._listener.getsockname()[1]
        return json.dumps({"host": host, "port": port} | self._identity())

    def start(self, texts: list[str]) -> bool:
        offers = [json.loads(text) for text in texts]
        kinds = {offer["kind"] for offer in offers}
        sums_together = len(kinds) == 1 and None not in kinds
        if sums_together:
            self._join(offers)
        if hasattr(self, "_listener"):
            self._listener.close()
        self._open()
        return sums_together

    def load(self, layout: str) -> None:
        self._step = Step(layout)
        self._shapes = PaddedShapes(self._multiple)
        self._make_kept_rows()

    def prepare(
        self, index: int, sizes: list[int], rows: list[int]
    ) -> tuple[list[int], list[NDArray[Any]]]:
        needs = {str(dimension): max(size, 1) for dimension, size in enumerate(sizes)}
        self._shapes.fit(needs, limits={"0": sizes[0]})  # No step has more examples than the first.
        room = [
            size if dimension in self._step.fixed_dimensions else self._shapes.sizes[str(dimension)]
            for dimension, size in enumerate(sizes)
        ]
        if index not in self._stages or self._stages[index].room != room:
            self._stages.pop(index, None)
            self._stages[index] = self._make_stage(room)
        self._stages[index].rows = rows
        return room, self._stages[index].host

    def send(self, index: int, late: bool) -> None:
        arrays = [i for i, spec in enumerate(self._step.arrays) if spec.is_late == late]
        self._send(self._stages[index], arrays, late)

    def run(self, index: int) -> tuple[float, list[Floats]]:
        """The loss, each array's gradient, and then the logits."""
        loss, logits, gradients = self._run(self._stages[index])
        self._received["feed"] += 4 + logits.nbytes
        for array, gradient in gradients.items():
            self._received[self._step.arrays[array].role] += gradient.nbytes
        arrays = range(len(self._step.arrays))
        return loss, [*(gradients.get(array, _NOTHING) for array in arrays), logits]

    def read(self, group: int, slots: NDArray[np.int32]) -> Floats:
        rows = self._read(group, slots)
        role = "dense" if self._step.groups[group].is_dense else "rows"
        self._sent[role] += slots.nbytes
        self._received[role] += rows.nbytes
        return rows

    def write(self, group: int, rows: Floats) -> None:
        self._sent["dense"] += rows.nbytes
        self._write(group, rows)

    def report(self) -> tuple[str, int, int, int, int, int]:
        both = self._sent + self._received
        compilations = self._shapes.changes if hasattr(self, "_shapes") else 0
        totals = self._sent.total(), self._received.total()
        return self.name, *totals, both["rows"], both["dense"], compilations

    @abstractmethod
    def spare_bytes(self) -> int: ...

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """For the offer. Workers sum together if they all have one `kind`, and it is not None."""

    @abstractmethod
    def _join(self, offers: list[dict[str, Any]]) -> None: ...

    @abstractmethod
    def _open(self) -> None:
        """Sets the name."""

    @abstractmethod
    def _make_kept_rows(self) -> None: ...

    @abstractmethod
    def _make_stage(self, room: list[int]) -> OwnStage: ...

    @abstractmethod
    def _send(self, stage: OwnStage, arrays: list[int], late: bool) -> None:
        """Counts the bytes. After the late ones, it puts the entering rows in their slots."""

    @abstractmethod
    def _run(self, stage: OwnStage) -> tuple[float, Floats, dict[int, Floats]]:
        """Raises ConnectionError if another worker does not take part."""

    @abstractmethod
    def _read(self, group: int, slots: NDArray[np.int32]) -> Floats: ...

    @abstractmethod
    def _write(self, group: int, rows: Floats) -> None: ...


def open_tower(device: str, rank: int) -> Tower[Any]:
    framework, requirement = _FRAMEWORKS[device]
    if importlib.util.find_spec(framework) is None:
        raise _core.InputError(
            f"--device {device} needs the package {framework}. Run: pip install {requirement}"
        )
    stands_in = os.environ.get("ROWMILL_STAND_IN") == "1"
    return importlib.import_module(f"rowmill.{framework}._tower").open_tower(rank, stands_in)
