"""What the workers of a job must agree on: a gradient's norm, and the rest of the model."""

import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, distributed

from rowmill import _core, _initializers, _launch
from rowmill._ids import Floats, encode
from rowmill._job import Job
from rowmill._rules import SGD
from rowmill._storage import Storage
from rowmill._table import Table
from rowmill.torch._gradient import Gradient
from rowmill.torch._parameter import TableParameter


def norm_of_mean(
    norm: Callable[[Tensor], Tensor],
    gradient: Gradient,
    parameter: TableParameter,
    device: torch.device,
) -> Tensor:
    """The norm of the workers' mean gradient. All of them call this, and each sums some rows."""
    workers = parameter.workers
    cure = "Clip rowmill.torch.dense_parameters(model), and give the rule a clip"
    if _launch.process_group() is None or distributed.get_world_size() != workers:
        raise _core.InputError(
            f"clipping a table by its norm needs a process group of all {workers} workers. Call "
            f"torch.distributed.init_process_group. Or else: {cure}"
        )
    if any(optimizer._is_joining for optimizer in parameter.optimizers):
        raise _core.InputError(
            "clipping a table by its norm needs every worker in every step, which Join does not "
            f"give. {cure}, or give all workers as many batches"
        )
    place = torch.device("cpu") if "gloo" in distributed.get_backend() else device
    keys = gradient.ids.keys()
    owners = (keys % np.uint64(workers)).astype(np.int64)
    order = np.argsort(owners)

    def exchange(sent: Tensor, sent_counts: list[int], counts: list[int]) -> Tensor:
        received = sent.new_empty((sum(counts), *sent.shape[1:]), device=place)
        distributed.all_to_all_single(received, sent.to(place), counts, sent_counts)
        return received

    ones, sent_counts = [1] * workers, np.bincount(owners, minlength=workers).tolist()
    counts = exchange(torch.tensor(sent_counts), ones, ones).tolist()
    own_keys = exchange(torch.from_numpy(keys.view(np.int64)[order]), sent_counts, counts)
    own_values = exchange(torch.from_numpy(gradient.values[order]), sent_counts, counts)
    distinct, positions = own_keys.unique(return_inverse=True)
    # One row more, since not every norm of nothing is defined.
    sums = own_values.new_zeros(len(distinct) + 1, parameter.table.dim)
    part = norm(sums.index_add_(0, positions, own_values) / workers)
    return norm(exchange(part.repeat(workers), ones, ones))


class ReplicaCheck:
    """Notices workers whose models differ, in their dense weights or in the tables they use.

    Before some of its steps, each worker leaves a sample of its model in a table on the servers.
    After that step it reads the samples that the others have left for it. Nobody waits for that, so
    it works in `async` too, and with workers whose data has ended.
    """

    _TABLE = "#replicas"
    _SAMPLES = 256
    _FIRST_STEPS = 8
    _PERIOD = 100
    # Unlike processors round the same step differently.
    _TOLERANCE = 2e-5
    _of_job: ClassVar = weakref.WeakKeyDictionary[Job, "ReplicaCheck"]()

    @classmethod
    def of(cls, job: Job) -> "ReplicaCheck":
        if job not in cls._of_job:
            cls._of_job[job] = cls(job)
        return cls._of_job[job]

    def __init__(self, job: Job) -> None:
        self._store, self._rank, self._workers = job._connection.tables, job.rank, job.size
        self._step = 0  # Of all the job's optimizers together.
        self._has_stopped = False
        self._names: list[str] = []  # Of all workers' samples, if this step is checked.
        self._width = 1 + self._SAMPLES
        zeros = _initializers.to_native(_initializers.Constant(0), 0, self._width)
        spec = _core.TableSpec(
            self._TABLE, self._width, 0, zeros, SGD()._native(), Storage()._native()
        )
        self._store.open(spec, leads=False)

    def stop(self) -> None:
        """After `Join`, the ranks' optimizers differ in their state, as they do without tables."""
        self._has_stopped = True

    def before_step(self, step: int, tables: Mapping[str, Table], dense: Sequence[Tensor]) -> None:
        """`step` counts one optimizer's steps, from 1."""
        self._step += 1
        self._names = []
        is_due = step <= self._FIRST_STEPS or step % self._PERIOD == 0
        if self._has_stopped or not is_due:
            return
        # A worker holds only its own part of what FSDP has sharded.
        whole = [
            each
            for each in dense
            if type(each) is torch.nn.Parameter and not getattr(each, "_fsdp_flattened", False)
        ]
        # Workers that train unlike models on named tables are not compared.
        model = _checksum([sorted(tables), sorted(each.shape for each in whole)])
        places = sorted((label, table._id) for label, table in tables.items() if table.distributed)
        sample = np.zeros((1, self._width), np.float32)
        sample[0, 0] = _checksum(places)
        values = self._sample(whole)
        sample[0, 1 : 1 + len(values)] = values
        self._names = [f"{model} {self._step} {i}" for i in range(self._workers)]
        self._store.write(self._TABLE, encode([self._names[self._rank]])[0], weights=sample)

    def _sample(self, dense: Sequence[Tensor]) -> Floats:
        """Evenly spaced values of evenly spaced parameters."""
        chosen = [dense[i] for i in _spread(len(dense), self._SAMPLES)]
        share = self._SAMPLES // max(len(chosen), 1)
        parts = [each.detach().flatten()[_spread(each.numel(), share)] for each in chosen]
        values = torch.cat([torch.zeros(0), *(part.real.float().cpu() for part in parts)])
        return values.nan_to_num(0, 0, 0).numpy()

    def after_step(self) -> None:
        if not self._names:
            return
        samples = np.empty((self._workers, self._width), np.float32)
        self._store.pull([(self._TABLE, encode(self._names)[0], True, samples)])
        own = samples[self._rank]
        for rank in np.flatnonzero(samples[:, 0]):
            pair = f"workers {min(rank, self._rank)} and {max(rank, self._rank)}"
            if samples[rank, 0] != own[0]:
                raise _core.InputError(
                    f"{pair} use different tables for the same layer. Make the tables in the same "
                    "order on every worker, or give each a name="
                )
            if np.abs(samples[rank, 1:] - own[1:]).max() > self._TOLERANCE * np.abs(own[1:]).max():
                raise _core.InputError(
                    f"the dense weights of {pair} differ. Wrap the model in "
                    "DistributedDataParallel, and call it through that. If they are meant to "
                    "differ, give this optimizer only the modules that hold the tables"
                )


def _checksum(value: object) -> int:
    """Never 0, and exact as a float32."""
    return 1 + zlib.crc32(repr(value).encode()) % 2**23


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).astype(int).tolist()
