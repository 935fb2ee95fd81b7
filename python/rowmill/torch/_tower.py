"""The built-in models on a GPU.

Arrays arrive from pinned memory on a stream of their own, while the step before is running. A step
is two CUDA graphs, with the sum over the workers between them. So the host does not launch kernels
one by one, and waits only once.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor

from rowmill import _core
from rowmill._device.arrays import Arrays
from rowmill._device.step import Gradients
from rowmill._device.tower import STAND_IN_SPARE_BYTES, Stage, Tower
from rowmill._ids import Floats

_TIMEOUT = timedelta(minutes=10)


class TorchArrays(Arrays):
    xp = torch

    def __init__(self, device: torch.device, bf16: bool) -> None:
        self._device, self._bf16 = device, bf16
        # Nothing may be copied from the host while a graph is captured.
        self._constants: dict[tuple[object, ...], Tensor] = {}

    def constant(self, values: Sequence[float]) -> Tensor:
        key = (type(values[0]), *values)
        if key not in self._constants:
            self._constants[key] = torch.tensor(values).to(self._device)
        return self._constants[key]

    def arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self._device, dtype=torch.int32)

    def take(self, x: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
        return x.index_select(axis, positions)

    def put(self, x: Tensor, positions: Tensor | None, rows: Tensor) -> Tensor:
        return x.copy_(rows) if positions is None else x.index_copy_(0, positions.long(), rows)

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a.float() @ b.float()

    def affine(self, x: Tensor, weights: Tensor, bias: Tensor, relu: bool) -> Tensor:
        # A narrow product costs little, and may be a logit, for which 8 bits are too few.
        dtype = torch.bfloat16 if self._bf16 and len(bias) >= 16 else torch.float32
        out = torch.addmm(bias.to(dtype), x.to(dtype), weights.to(dtype))
        return out.relu_() if relu else out.float()

    def log_sum_exp(self, x: Tensor) -> Tensor:
        return x.logsumexp(1, keepdim=True)

    def segment_sums(self, x: Tensor, segments: Tensor, count: int) -> Tensor:
        return x.new_zeros(count, x.shape[1]).index_add_(0, segments, x)

    def segment_maxima(self, x: Tensor, segments: Tensor, count: int) -> Tensor:
        places = segments.long()[:, None].expand_as(x)
        maxima = x.new_zeros(count, x.shape[1])
        return maxima.scatter_reduce_(0, places, x.detach(), "amax", include_self=False)


@dataclass
class TorchStage(Stage):
    pinned: list[Tensor]
    arrays: list[Tensor]
    # Set once it has run. The graphs compute `gradients`, and then apply them.
    fetched: dict[int | str, Tensor] = field(default_factory=dict)
    graphs: list[torch.cuda.CUDAGraph] = field(default_factory=list)
    gradients: Gradients | None = None


class TorchTower(Tower[TorchStage]):
    def __init__(self, device: torch.device, rank: int = 0) -> None:
        super().__init__(rank)
        self._device, self._is_gpu = device, device.type == "cuda"
        self._group: Any = None
        if self._is_gpu:
            self._copying, self._computing = torch.cuda.Stream(device), torch.cuda.Stream(device)
            self._arrived = torch.cuda.Event()

    def _on_stream(self, name: str) -> Any:
        return torch.cuda.stream(getattr(self, name)) if self._is_gpu else contextlib.nullcontext()

    def spare_bytes(self) -> int:
        return (
            torch.cuda.mem_get_info(self._device)[0] // 2 if self._is_gpu else STAND_IN_SPARE_BYTES
        )

    def _identity(self) -> dict[str, Any]:
        gpu = str(torch.cuda.get_device_properties(self._device).uuid) if self._is_gpu else ""
        return {"kind": self._device.type if dist.is_available() else None, "gpu": gpu}

    def _join(self, offers: list[dict[str, Any]]) -> None:
        """In a group of their own, since the program may be using PyTorch's default one."""
        is_first, size = self._rank == 0, len(offers)
        store = dist.TCPStore(
            offers[0]["host"],
            offers[0]["port"],
            size,
            is_first,
            _TIMEOUT,
            master_listen_fd=self._listener.detach() if is_first else None,
        )
        # NCCL refuses workers that share a GPU.
        if self._is_gpu and len({offer["gpu"] for offer in offers}) == size:
            nccl = dist.ProcessGroupNCCL
            self._group = nccl(store, self._rank, size, nccl.Options())
            return
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=offers[self._rank]["host"])]
        options._timeout = _TIMEOUT
        self._group = gloo(store, self._rank, size, options)

    def _open(self) -> None:
        hardware = torch.cuda.get_device_name(self._device) if self._is_gpu else "standing in"
        self.name = f"{self._device} ({hardware}) with PyTorch"

    def _make_kept_rows(self) -> None:
        self._ops = TorchArrays(self._device, self._step.bf16)
        with self._on_stream("_copying"):
            self._kept = [
                torch.empty(
                    group.kept_rows, group.kept_width, dtype=torch.float32, device=self._device
                )
                for group in self._step.groups
            ]
            for rows in self._kept:
                rows[:1] = 0

    def _make_stage(self, room: list[int]) -> TorchStage:
        pinned = [
            torch.empty(
                (room[spec.dimension], spec.width),
                dtype=torch.float32 if spec.dtype is np.float32 else torch.int32,
                pin_memory=self._is_gpu,
            )
            for spec in self._step.arrays
        ]
        with self._on_stream("_copying"):
            arrays = [torch.empty_like(each, device=self._device) for each in pinned]
        return TorchStage(room, [each.numpy() for each in pinned], [], pinned, arrays)

    def _send(self, stage: TorchStage, arrays: list[int], late: bool) -> None:
        with self._on_stream("_copying"):
            for index in arrays:
                spec, used = self._step.arrays[index], stage.pinned[index][: stage.rows[index]]
                stage.arrays[index][: len(used)].copy_(used, non_blocking=True)
                if index not in self._step.entering:
                    stage.arrays[index][len(used) :] = spec.padding
                self._sent[spec.role] += used.nbytes
            if not late:
                return
            for group, kept in zip(self._step.groups, self._kept):
                for slots, rows in group.entering:
                    if count := stage.rows[rows]:
                        places = stage.arrays[slots][:count, 0]
                        self._ops.put(kept, places, stage.arrays[rows][:count])
            if self._is_gpu:
                self._arrived.record(self._copying)

    @torch.enable_grad()
    def _differentiate(self, stage: TorchStage) -> Gradients:
        weights = [
            each.requires_grad_()
            for each in self._step.weights(self._ops, stage.arrays, self._kept)
        ]
        loss, logits = self._step.loss(self._ops, stage.room, stage.arrays, weights)
        gradients = torch.autograd.grad(loss, weights, allow_unused=True, materialize_grads=True)
        return self._step.sort(self._ops, stage.arrays, loss.detach(), logits.detach(), gradients)

    def _update(self, stage: TorchStage, gradients: Gradients) -> None:
        self._step.update(self._ops, stage.arrays, self._kept, gradients.cached, gradients.dense)

    def _sum_over_workers(self, dense: Tensor) -> None:
        if self._group is None or not len(dense):
            return
        try:
            self._group.allreduce([dense]).wait()
        except RuntimeError as error:
            self._group = None  # Its other members may be waiting for this one.
            raise ConnectionError(f"the workers could not sum their gradients: {error}") from None

    def _run(self, stage: TorchStage) -> tuple[float, Floats, dict[int, Floats]]:
        with self._on_stream("_computing"):
            if self._is_gpu:
                self._computing.wait_event(self._arrived)
            if (gradients := stage.gradients) is not None:
                stage.graphs[0].replay()
                self._sum_over_workers(gradients.dense)
                stage.graphs[1].replay()
            else:
                gradients = self._differentiate(stage)
                self._sum_over_workers(gradients.dense)
                self._update(stage, gradients)
            loss = self._fetch(stage, "loss", gradients.loss.reshape(1), 1)
            logits = self._fetch(stage, "logits", gradients.logits, len(gradients.logits))
            streamed = {
                array: self._fetch(stage, array, values, stage.rows[array])
                for array, values in gradients.streamed.items()
            }
            if self._is_gpu:
                self._computing.synchronize()
                if not stage.graphs:
                    self._capture(stage)
        return float(loss[0]), logits, streamed

    def _fetch(self, stage: TorchStage, name: int | str, values: Tensor, rows: int) -> Floats:
        if name not in stage.fetched:
            stage.fetched[name] = torch.empty(
                values.shape, dtype=torch.float32, pin_memory=self._is_gpu
            )
        return stage.fetched[name][:rows].copy_(values[:rows], non_blocking=True).numpy()

    def _capture(self, stage: TorchStage) -> None:
        """It follows a step that was launched kernel by kernel, in which libraries set up."""
        first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        options: dict[str, Any] = {"stream": self._computing, "capture_error_mode": "thread_local"}
        with torch.cuda.graph(first, **options):
            gradients = self._differentiate(stage)
        with torch.cuda.graph(second, pool=first.pool(), **options):
            self._update(stage, gradients)
        stage.graphs, stage.gradients = [first, second], gradients

    def _read(self, group: int, slots: NDArray[np.int32]) -> Floats:
        with self._on_stream("_copying"):
            return self._kept[group][torch.from_numpy(slots).to(self._device)].cpu().numpy()

    def _write(self, group: int, rows: Floats) -> None:
        with self._on_stream("_copying"):
            self._kept[group].copy_(torch.from_numpy(rows))


def open_tower(rank: int, stands_in: bool) -> TorchTower:
    if stands_in:
        return TorchTower(torch.device("cpu"), rank)
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise _core.InputError(
            f"--device is cuda, but PyTorch {torch.__version__} {cause}. Use --device cpu"
        )
    return TorchTower(torch.device("cuda", rank % torch.cuda.device_count()), rank)
