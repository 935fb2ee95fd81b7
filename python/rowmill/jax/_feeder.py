"""Pulls each batch's rows on the host, and pushes their gradients."""

import json
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rowmill import _core, _job
from rowmill._core import InputError
from rowmill._device.padded_shapes import PaddedShapes
from rowmill._ids import Floats
from rowmill._table import Table
from rowmill.jax._batch import Bag, Batch, MaskUse
from rowmill.jax._share import Feature, Form, Share


class Feeder:
    """Turns columns of raw ids into the fixed-shape arguments of a jitted step.

    features: The table of each column of ids, or a `Bag` of one. Features may share a table.
    batch_size: The most examples in one of this process's batches.
    mesh: Examples are shared out over all its axes. By default it has all devices.
    """

    def __init__(
        self, features: Mapping[str, Table | Bag], batch_size: int, mesh: Mesh | None = None
    ) -> None:
        self._tables: dict[str, Table] = {}
        self._features: dict[str, Feature] = {}
        for name, feature in features.items():
            table, mode = (
                (feature.table, feature.mode) if isinstance(feature, Bag) else (feature, None)
            )
            if not isinstance(table, Table):
                raise TypeError(f"{name!r} is a {type(table).__name__}, not a Table or a Bag")
            first = next((label for label, t in self._tables.items() if t is table), name)
            self._tables[first], self._features[name] = table, Feature(first, mode)
        if not features:
            raise InputError("there are no features")

        self.mesh = Mesh(np.array(jax.devices()), ("examples",)) if mesh is None else mesh
        self._sharding = NamedSharding(self.mesh, PartitionSpec(self.mesh.axis_names))
        self._devices = len(self.mesh.local_devices)
        if batch_size < 1 or batch_size % self._devices != 0:
            raise InputError(
                f"batch_size is {batch_size}, but must be a multiple of this process's "
                f"{self._devices} devices"
            )
        self._per_device = batch_size // self._devices
        self._job = _job.current() if self.mesh.is_multi_process else None
        if self.mesh.is_multi_process:
            self._require_shared_tables()
        self._shapes = PaddedShapes()
        self._mask_use = MaskUse()
        self._awaiting: Share | None = None

    def _require_shared_tables(self) -> None:
        hosts = len({device.process_index for device in self.mesh.devices.flat})
        if self._job is None or self._job.size != hosts:
            raise InputError(
                f"the mesh spans {hosts} processes, which must be the workers of one job. Call "
                "rowmill.init after jax.distributed.initialize, and before making any table"
            )
        for name, table in self._tables.items():
            if not table.distributed:
                raise InputError(f"the table of {name!r} is in this process alone, and not shared")

    def batches(
        self, data: Iterable[Mapping[str, Any]], *, training: bool = True
    ) -> Iterator[tuple[dict[str, Array], Batch]]:
        """Yields `(rows, batch)` for each mapping of columns in this process's `data`.

        All processes get the same number: one whose data has ended gets batches of padding alone.
        Another thread reads and deduplicates the next batch meanwhile. Rows are pulled only when
        they are asked for, so they hold every push so far. If not `training`, an id without a row
        reads as zeros.
        """
        remaining = iter(data)

        def prepare() -> tuple[Share, bool]:
            columns = next(remaining, None)
            return Share(columns, self._features, self._devices, self._per_device), columns is None

        with ThreadPoolExecutor(1, "rowmill-feeder") as background:
            ahead = background.submit(prepare)
            while True:
                share, has_ended = ahead.result()
                if (form := self._agree(share, has_ended)) is None:
                    return
                ahead = background.submit(prepare)
                self._awaiting = share if training else None
                arrays = self._pull(share, training), share.padded(form, self._shapes.sizes)
                rows, (mask, columns, features) = jax.tree.map(self._to_devices, arrays)
                yield rows, Batch(mask, columns, features, self._sharding, self._mask_use)

    def _agree(self, share: Share, has_ended: bool) -> Form | None:
        """Settles the shapes with the other processes. None if no process has data left."""
        mine = json.dumps([self._per_device, None if has_ended else [share.form, share.needs()]])
        everyone = [json.loads(text) for text in (self._job._gather(mine) if self._job else [mine])]
        if any(per_device != self._per_device for per_device, _ in everyone):
            raise InputError("the processes' batch sizes differ")
        if not (busy := [report for _, report in everyone if report is not None]):
            return None
        form = busy[0][0]
        for other, _ in busy:
            if other != form:
                raise InputError(f"the processes' columns differ: {form} and {other}")
        needs = {name: max(each[name] for _, each in busy) for name in busy[0][1]}
        self._shapes.fit(needs, share.limits(form))
        return form

    def _to_devices(self, local: Any) -> Array:
        return jax.make_array_from_process_local_data(self._sharding, local)

    def _pull(self, share: Share, training: bool) -> dict[str, Floats]:
        requests: dict[_core.Store, list[Any]] = {}  # Each takes one call to each server.
        pulled = {}
        for name, table in self._tables.items():
            ids = share.lookups[name].distinct
            rows = pulled[name] = np.empty((len(ids), table.dim), np.float32)
            requests.setdefault(table._store, []).append((table._id, ids, not training, rows))
        for store, fetches in requests.items():
            store.pull(fetches)
        return {name: share.spread(name, rows, self._shapes.sizes) for name, rows in pulled.items()}

    def push(self, gradients: Mapping[str, Array]) -> None:
        """Takes each table's optimizer step, given the gradient of the last batch's `rows`.

        In a job, the gradients of all processes are summed.
        """
        if (share := self._awaiting) is None:
            raise InputError("there is no batch to push for: each training batch takes one push")
        if not self._mask_use.is_read and share.examples < self._devices * self._per_device:
            raise InputError(
                f"this batch has {share.examples} examples and the rest is padding, which the step "
                "has learnt from. Leave it out of the loss: jnp.mean(losses, where=batch.mask)"
            )
        shapes = {
            name: (self.mesh.size * self._shapes.sizes[f"rows {name}"], table.dim)
            for name, table in self._tables.items()
        }
        if not isinstance(gradients, Mapping) or shapes != jax.tree.map(np.shape, dict(gradients)):
            raise InputError(f"the gradients must be shaped like the batch's rows: {shapes}")
        blocks = {name: self._own_blocks(gradients[name]) for name in self._tables}
        requests: dict[_core.Store, list[Any]] = {}
        for name, table in self._tables.items():
            sums, lookup = share.collect(name, blocks[name]), share.lookups[name]
            if not np.isfinite(sums).all():
                raise _core.Error(f"the gradient of {name!r} is not finite. No step was taken")
            table._count(lookup)
            update = (table._id, table.optimizer._native(), lookup.distinct, sums)
            requests.setdefault(table._store, []).append(update)
        self._awaiting = None
        for store, updates in requests.items():
            store.push(updates)
        for table in self._tables.values():
            table._version += 1

    def _own_blocks(self, gradient: Array) -> list[Array]:
        """In order, and on their way to the host."""
        shards = jax.device_put(gradient, self._sharding).addressable_shards
        blocks = [s.data for s in sorted(shards, key=lambda shard: shard.index[0].start or 0)]
        for block in blocks:
            block.copy_to_host_async()
        return blocks
