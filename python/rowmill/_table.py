"""One embedding table, in this process or on servers."""

import itertools
import operator
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowmill import _core, _initializers, _job
from rowmill._ids import Floats, Ids, as_rows, decode, encode
from rowmill._initializers import Initializer, Uniform
from rowmill._rules import SGD, Adagrad, Rule, require_rule, rule_of
from rowmill._storage import Storage, storage_of

_local_numbers = itertools.count()


class Table:
    """Rows of `dim` floats, one for each id that has been pushed or assigned. Thread-safe.

    optimizer: What `push` applies. By default `Adagrad(lr=0.05)`.
    seed, initializer: They and the id decide a row's first values. By default `Uniform()`.
    storage: Admission, eviction and narrow rows. By default every id keeps a float32 row.
    name: On servers, a named table is shared by all who open it, and outlives them. The workers of
        a job share their other tables if they make them in the same order.
    distributed: Whether the table is on the job's servers. By default it is if there are any.
    """

    def __init__(
        self,
        dim: int,
        optimizer: Rule | None = None,
        seed: int = 0,
        *,
        initializer: Initializer | None = None,
        storage: Storage | None = None,
        name: str | None = None,
        distributed: bool | None = None,
    ) -> None:
        self._dim = dim = operator.index(dim)
        if not 1 <= dim <= _core.max_width:
            raise _core.InputError(f"dim is {dim}, but must be from 1 to {_core.max_width:,}")
        if name is not None and (not name or name.startswith("#")):
            raise _core.InputError(f"a table's name cannot be empty or start with '#': {name!r}")
        if optimizer is not None:
            require_rule(optimizer)
        if not isinstance(storage, Storage | None):
            raise TypeError(f"storage is a rowmill.Storage, not {type(storage).__name__}")
        first = _initializers.to_native(initializer or Uniform(), operator.index(seed), dim)

        self._name = name
        self._job = job = _job.for_placing(distributed)
        self._store = job._connection.tables if job else _core.local_store()
        self._id = (name or job._new_private_name()) if job else f"#{next(_local_numbers)}"
        # Counts this process's changes, so that rows fetched ahead can be told to be stale.
        self._version = 0
        # Without an optimizer, rows have no state until a push says what kind they need.
        rule = (optimizer or SGD())._native()
        self._storage = storage or Storage()
        spec = _core.TableSpec(self._id, dim, 0, first, rule, self._storage._native())
        self._store.open(spec, leads=job is None or job.rank == 0)
        if job and name and (held := self._describe()).step + held.rows:
            # It was made earlier, and stays as it is.
            self._storage = storage_of(held.spec.storage)
            if storage not in (None, self._storage):
                raise _core.InputError(f"table {name!r} already has {self._storage}")
        self._optimizer = optimizer
        if job is None:
            weakref.finalize(self, self._store.drop, self._id).atexit = False
        elif name is None:
            weakref.finalize(self, job._forget, self._id).atexit = False

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def name(self) -> str | None:
        return self._name

    @property
    def storage(self) -> Storage:
        return self._storage

    @property
    def distributed(self) -> bool:
        return self._job is not None

    @property
    def optimizer(self) -> Rule:
        """Set it to change the rate. Another kind of rule starts with fresh state."""
        if self._optimizer is None:
            held = rule_of(self._describe().spec.optimizer)
            self._optimizer = Adagrad(lr=0.05) if held == SGD() and not self.steps else held
        return self._optimizer

    @optimizer.setter
    def optimizer(self, rule: Rule) -> None:
        require_rule(rule)
        self._optimizer = rule

    @property
    def steps(self) -> int:
        """How many optimizer steps the table has taken."""
        return self._describe().step

    def __len__(self) -> int:
        return self._describe().rows

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Table(dim={self.dim}, name={self.name!r}, distributed={self.distributed})"

    def pull(self, ids: Ids, *, training: bool = True) -> Floats:
        """Returns the rows, of shape `(*ids.shape, dim)`, and never changes the table.

        An id without a row reads as its first values, or as zeros if not `training`.
        """
        keys, shape = encode(ids)
        rows = np.empty((len(keys), self.dim), np.float32)
        if not self.distributed:
            self._store.pull([(self._id, keys, not training, rows)])
        else:  # Only distinct rows cross the network.
            lookup = _core.Lookup([keys])
            distinct = np.empty((len(lookup.distinct) + 1, self.dim), np.float32)
            self._store.pull([(self._id, lookup.distinct, not training, distinct[:-1])])
            _core.Expansion(lookup, 0).forward(distinct, rows)
        return rows.reshape(*shape, self.dim)

    def push(self, ids: Ids, gradients: Any) -> None:
        """Sums the gradients of repeated ids, then takes one optimizer step on each of their rows.

        In a `sync` job it waits for a push from every worker, and their sum makes the step.
        """
        keys, shape = encode(ids)
        values = as_rows(gradients, shape, self.dim, "gradients")
        lookup = _core.Lookup([keys])
        self._count(lookup)
        sums = np.zeros((len(lookup.distinct) + 1, self.dim), np.float32)
        _core.Expansion(lookup, 0).backward(values, sums)
        self._store.push([(self._id, self.optimizer._native(), lookup.distinct, sums[:-1])])
        self._version += 1

    def assign(self, ids: Ids, rows: Any) -> None:
        """Sets the weights of these ids. Of an id that repeats, the last row counts."""
        keys, shape = encode(ids)
        self._write(keys, weights=as_rows(rows, shape, self.dim, "rows"))

    def items(self) -> tuple[NDArray[Any], Floats]:
        """Returns a copy of all the ids and their rows, in no particular order."""
        keys, rows = self._store.read(self._id, state=False)
        return decode(keys), rows

    def save(self, path: str | os.PathLike[str], *, delta: bool = False) -> None:
        """Writes the rows and their optimizer state to a folder, whole or not at all.

        With `delta`, it adds only what has changed to the folder's last save, where that pays.
        All workers of a job call this, and its servers must see the folder.
        """
        names = [_core.Naming(self._id, self.name or "table")]
        _job.once(self._job, lambda: self._store.save(names, os.fspath(path), delta=delta))

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        name: str | None = None,
        *,
        distributed: bool | None = None,
    ) -> "Table":
        """Opens a save, on any number of servers or none. `name` picks one of several tables."""
        index = _core.TableIndex(os.fspath(path))
        specs = [spec for spec in index.specs if len(index.specs) == 1 or spec.name == name]
        if not specs:
            names = ", ".join(spec.name for spec in index.specs)
            raise _core.InputError(f"{path}: name is {name!r}, but must be one of: {names}")
        table = cls(specs[0].width, name=name, distributed=distributed)
        load_tables({specs[0].name: table}, index)
        return table

    def __reduce__(self) -> tuple[Callable[..., "Table"], tuple[Any, ...]]:
        """A copy is always local. Its rows count as just touched, and its other ids as unseen."""
        held = self._describe()
        first = held.spec.initializer
        settings = (self.dim, self._optimizer, first.seed)
        parts = (self._export(state=False), self._export(state=True), rule_of(held.spec.optimizer))
        return _rebuild, (
            settings,
            _initializers.from_native(first),
            self.name,
            *parts,
            held.step,
            self._storage,
        )

    def _describe(self) -> _core.Description:
        return self._store.describe(self._id)

    def _count(self, lookup: _core.Lookup) -> None:
        """Has the lookup's ids carry what admission needs."""
        if self._storage.min_count > 1:
            lookup.count_occurrences()

    def _write(self, ids: _core.Ids | None = None, **edit: Any) -> None:
        self._store.write(self._id, ids, **edit)
        self._version += 1

    def _export(self, state: bool) -> tuple[NDArray[np.uint64], bytes, Floats]:
        ids, values = self._store.read(self._id, state)
        return ids.keys(), ids.names(), values


def load_tables(tables: Mapping[str, Table], index: _core.TableIndex) -> None:
    """Fills tables of one store, each from the saved table of its name. All workers call this."""
    first = next(iter(tables.values()))
    names = [_core.Naming(table._id, name) for name, table in tables.items()]
    _job.once(first._job, lambda: first._store.load(names, index))
    storages = {spec.name: spec.storage for spec in index.specs}
    for name, table in tables.items():
        table._storage = storage_of(storages[name])
        table._version += 2  # Not even `async` may use rows that were fetched before.


def _rebuild(
    settings: tuple[int, Rule | None, int],
    initializer: Initializer,
    name: str | None,
    weights: tuple[NDArray[np.uint64], bytes, Floats],
    state: tuple[NDArray[np.uint64], bytes, Floats],
    rule: Rule,
    step: int,
    storage: Storage,
) -> Table:
    table = Table(*settings, initializer=initializer, storage=storage, name=name, distributed=False)
    table._write(_core.Ids.of_keys(*weights[:2]), weights=weights[2])
    table._write(_core.Ids.of_keys(*state[:2]), state=state[2], optimizer=rule._native(), step=step)
    return table
