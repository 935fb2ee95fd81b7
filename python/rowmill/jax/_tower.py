"""The built-in models on a TPU. A worker shares its examples out among its own host's cores."""

import contextlib
import ctypes
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax._src.xla_bridge import backends_are_initialized
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from rowmill import _core
from rowmill._device.arrays import Arrays
from rowmill._device.step import Gradients
from rowmill._device.tower import STAND_IN_SPARE_BYTES, Stage, Tower
from rowmill._ids import Floats

_AXIS = "cores"


class JaxArrays(Arrays):
    xp = jnp

    def __init__(self, bf16: bool) -> None:
        self._bf16 = bf16

    def constant(self, values: Sequence[float]) -> Any:
        return np.array(values, np.float32 if isinstance(values[0], float) else np.int32)

    def arange(self, count: int) -> Array:
        return jnp.arange(count, dtype=jnp.int32)

    def take(self, x: Array, positions: Array, axis: int = 0) -> Array:
        return jnp.take(x, positions, axis=axis, mode="clip")

    def put(self, x: Array, positions: Array | None, rows: Array) -> Array:
        return rows if positions is None else x.at[positions].set(rows)

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")  # A TPU's default is bf16.

    def affine(self, x: Array, weights: Array, bias: Array, relu: bool) -> Array:
        # A narrow product costs little, and may be a logit, for which 8 bits are too few.
        if self._bf16 and len(bias) >= 16:
            halves = x.astype(jnp.bfloat16), weights.astype(jnp.bfloat16)
            out = jnp.matmul(*halves, preferred_element_type=jnp.float32) + bias
        else:
            out = self.matmul(x, weights) + bias
        return jax.nn.relu(out) if relu else out

    def log_sum_exp(self, x: Array) -> Array:
        return jax.nn.logsumexp(x, 1, keepdims=True)

    def segment_sums(self, x: Array, segments: Array, count: int) -> Array:
        return jax.ops.segment_sum(x, segments, count)

    def segment_maxima(self, x: Array, segments: Array, count: int) -> Array:
        return jax.ops.segment_max(jax.lax.stop_gradient(x), segments, count)


def _bucket(rows: int, room: float) -> int:
    """How many rows cross the bus for so many. Each size is a small compilation."""
    return int(min(max(1 << max(rows - 1, 0).bit_length(), 64), room))


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(output, 1)
        os.close(output)


@functools.partial(jax.jit, donate_argnums=0)
def _put(kept: Array, slots: Array, rows: Array) -> Array:
    return kept.at[slots[:, 0]].set(rows)


@dataclass
class JaxStage(Stage):
    arrays: list[Any]


class JaxTower(Tower[JaxStage]):
    def __init__(self, rank: int, backend: str | None) -> None:
        super().__init__(rank)
        self._backend = backend
        self._has_joined = False

    def spare_bytes(self) -> int:
        stats = self._mesh.devices[0].memory_stats()
        return (
            (stats["bytes_limit"] - stats["bytes_in_use"]) // 2 if stats else STAND_IN_SPARE_BYTES
        )

    def _identity(self) -> dict[str, Any]:
        # A process can join others only once, and before it has used JAX.
        is_fresh = not (backends_are_initialized() or jax.distributed.is_initialized())
        return {"kind": "jax" if is_fresh else None}

    def _join(self, offers: list[dict[str, Any]]) -> None:
        self._listener.close()
        host = offers[0]["host"]
        address = f"{f'[{host}]' if ':' in host else host}:{offers[0]['port']}"
        # SIGTERM is the engine's to handle.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            address,
            len(offers),
            self._rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            shutdown_timeout_seconds=60,
        )
        self._has_joined = True

    def _open(self) -> None:
        try:
            devices = jax.local_devices(backend=self._backend)
        except RuntimeError as error:
            raise _core.InputError(
                f"--device is tpu, but JAX {jax.__version__} finds none. Use --device cpu, or on a "
                f"TPU host run: pip install 'jax[tpu]'. JAX says: {error}"
            ) from None
        self.name = f"{len(devices)} x {devices[0].device_kind} with JAX"
        # Every core has the weights, and XLA sums their gradients.
        self._multiple = math.lcm(self._multiple, len(devices))
        self._mesh = Mesh(np.array(devices), (_AXIS,))
        self._on_each = NamedSharding(self._mesh, PartitionSpec())
        self._shared_out = NamedSharding(self._mesh, PartitionSpec(_AXIS))
        if self._has_joined:
            with _output_to_stderr():  # The first sum connects the workers, and may say so.
                self._sum_over_workers(jnp.zeros(1, device=self._on_each))

    def _make_kept_rows(self) -> None:
        step, ops = self._step, JaxArrays(self._step.bf16)
        self._kept = [
            jnp.zeros((group.kept_rows, group.kept_width), jnp.float32, device=self._on_each)
            for group in step.groups
        ]

        def differentiate(room: tuple[int, ...], arrays: list[Any], kept: list[Array]) -> Gradients:
            loss_of = functools.partial(step.loss, ops, room, arrays)
            weights = step.weights(ops, arrays, kept)
            (loss, logits), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
            return step.sort(ops, arrays, loss, logits, gradients)

        jit: Callable[..., Any] = functools.partial(jax.jit, out_shardings=self._on_each)
        self._differentiate = jit(differentiate, static_argnums=0)
        self._update = jit(functools.partial(step.update, ops), donate_argnums=1)

    def _make_stage(self, room: list[int]) -> JaxStage:
        specs = self._step.arrays
        host = [np.zeros((room[spec.dimension], spec.width), spec.dtype) for spec in specs]
        return JaxStage(room, host, [], [None] * len(host))

    def _send(self, stage: JaxStage, arrays: list[int], late: bool) -> None:
        for index in arrays:
            spec, whole, rows = self._step.arrays[index], stage.host[index], stage.rows[index]
            sent = whole[: _bucket(rows, len(whole))] if spec.role == "rows" else whole
            sent[rows:] = spec.padding
            is_feed = spec.role == "feed"
            self._sent[spec.role] += sent.nbytes * (1 if is_feed else self._mesh.size)
            array = jax.device_put(sent, self._shared_out if is_feed else self._on_each)
            if len(sent) < len(whole) and index not in self._step.entering:
                array = jnp.pad(array, ((0, len(whole) - len(sent)), (0, 0)))
            stage.arrays[index] = array
        for index, group in enumerate(self._step.groups if late else []):
            for slots, values in group.entering:
                if stage.rows[values]:
                    entering = stage.arrays[slots], stage.arrays[values]
                    self._kept[index] = _put(self._kept[index], *entering)

    def _run(self, stage: JaxStage) -> tuple[float, Floats, dict[int, Floats]]:
        arrays = [None if i in self._step.entering else a for i, a in enumerate(stage.arrays)]
        gradients = self._differentiate(tuple(stage.room), arrays, self._kept)
        dense = gradients.dense
        if self._has_joined and len(dense):
            dense = self._sum_over_workers(dense)
        self._kept = self._update(arrays, self._kept, gradients.cached, dense)
        streamed = {
            array: values[: _bucket(stage.rows[array], len(values))]
            for array, values in gradients.streamed.items()
        }
        loss, logits, streamed = jax.device_get((gradients.loss, gradients.logits, streamed))
        # The update reads the stage's arrays, which the host is about to fill again.
        jax.block_until_ready(self._kept)
        return float(loss), np.asarray(logits, order="C"), streamed

    @functools.cached_property
    def _sum_over_cores(self) -> tuple[NamedSharding, Callable[[Array], Array]]:
        everyone = Mesh(np.array(jax.devices(self._backend)), (_AXIS,))
        on_each = NamedSharding(everyone, PartitionSpec())
        add = jax.jit(lambda parts: parts.sum(0), out_shardings=on_each)
        return NamedSharding(everyone, PartitionSpec(_AXIS)), add

    def _sum_over_workers(self, dense: Array) -> Array:
        """Each of a worker's cores has all of its gradient, and gives its share of that."""
        sharding, add = self._sum_over_cores
        shares = [each.data for each in (dense / self._mesh.size)[None].addressable_shards]
        shape = (sharding.num_devices, len(dense))
        try:
            total = add(jax.make_array_from_single_device_arrays(shape, sharding, shares))
            copies = [each.data for each in total.block_until_ready().addressable_shards]
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise ConnectionError(f"the workers could not sum their gradients: {error}") from None
        return jax.make_array_from_single_device_arrays(dense.shape, self._on_each, copies)

    def _read(self, group: int, slots: NDArray[np.int32]) -> Floats:
        padded = np.resize(slots, _bucket(len(slots), math.inf))
        return np.asarray(self._kept[group][padded])[: len(slots)]

    def _write(self, group: int, rows: Floats) -> None:
        self._kept[group] = jnp.array(rows, device=self._on_each)


def open_tower(rank: int, stands_in: bool) -> JaxTower:
    return JaxTower(rank, None if stands_in else "tpu")
