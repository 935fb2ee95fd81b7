"""Steps a model's tables, and its dense parameters with them."""

import dataclasses
import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch.distributed.algorithms.join import Join, Joinable, JoinHook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from rowmill import _core, _job, _rules
from rowmill._rules import Rule
from rowmill.torch import _callers, _paddle, _state
from rowmill.torch._layers import Embedding, Layer, dense_parameters
from rowmill.torch._parameter import TableParameter
from rowmill.torch._weight import Weight
from rowmill.torch._workers import ReplicaCheck

FUNCTIONAL = "embedding:"
# The dense optimizers that no script asked for.
_chosen: "weakref.WeakSet[torch.optim.Optimizer]" = weakref.WeakSet()


def unwrap(model: torch.nn.Module | None) -> torch.nn.Module:
    """Without DistributedDataParallel or `torch.compile`, whose names must not end up in saves."""
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    if (original := getattr(model, "_orig_mod", None)) is not None:
        return unwrap(original)
    if model is not None and not isinstance(model, torch.nn.Module):
        raise TypeError(f"give the model itself, a torch.nn.Module, not a {type(model).__name__}")
    return torch.nn.Module() if model is None else model


def tables_of(model: torch.nn.Module) -> dict[str, Layer]:
    """The first layer of each table, by its path. Those of `embedding` belong to every model."""
    layers = [(path or "table", m) for path, m in model.named_modules() if isinstance(m, Layer)]
    layers += [(FUNCTIONAL + name, layer) for name, (_, layer) in _paddle.declared.items()]
    first: dict[TableParameter, tuple[str, Layer]] = {}
    for label, layer in layers:
        first.setdefault(layer._parameter, (label, layer))
    return dict(first.values())


def _counterpart(rule: Rule, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"lr": rule.lr, "weight_decay": rule.weight_decay}
    match rule:
        case _rules.SGD():
            return torch.optim.SGD(parameters, momentum=rule.momentum, **shared)
        case _rules.Adam():
            return torch.optim.Adam(parameters, betas=rule.betas, eps=rule.eps, **shared)
    start = getattr(rule, "initial_accumulator_value", 0.0)
    eps = getattr(rule, "eps", 1e-10)
    return torch.optim.Adagrad(parameters, initial_accumulator_value=start, eps=eps, **shared)


class Optimizer(torch.optim.Optimizer, Joinable):
    """Applies `rule` to the tables of `model` and of `embedding`, at `step` and never before.

    The first of `param_groups` holds the rule's settings, and the others are the dense optimizer's.
    In a job the tables' gradients are averaged over the workers, as DistributedDataParallel's are.

    dense: The optimizer of the other parameters, which is then stepped, scheduled and saved with
        this one. By default those that no other optimizer holds get PyTorch's counterpart of
        `rule`. False leaves them alone.
    """

    def __init__(
        self,
        model: torch.nn.Module | None,
        rule: Rule,
        dense: torch.optim.Optimizer | Literal[False] | None = None,
    ) -> None:
        _rules.require_rule(rule)
        self._model, self._rule = model, rule
        inner = unwrap(model)
        self._tables = tables_of(inner)
        weights = [layer._weight for layer in self._tables.values()]
        # PyTorch refuses an empty group, and `embedding` may make its tables later.
        placeholder = [torch.nn.Parameter(torch.zeros(0))]
        torch.optim.Optimizer.__init__(self, weights or placeholder, dataclasses.asdict(rule))

        self._dense_parameters = rest = list(dense_parameters(inner))
        self._chooses_dense = dense is None
        self._dense = (
            (_counterpart(rule, rest) if rest else None) if dense is None else dense or None
        )
        self._attach()
        _paddle.listeners.append(weakref.WeakMethod(self._adopt))

    def _attach(self) -> None:
        """Links this optimizer, new or copied, to its tables and its dense optimizer."""
        Joinable.__init__(self)
        self._is_joining = self._has_divided = False
        self._steps = 0
        if self._chooses_dense and self._dense is not None:
            _chosen.add(self._dense)
        self._link_dense_groups()
        for layer in self._tables.values():
            layer._parameter.optimizers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        """As in PyTorch, a copy steps copies of the parameters, and so of the tables."""
        self._divide_parameters()
        own = ("_rule", "_tables", "_dense", "_dense_parameters", "_chooses_dense")
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._model = None
        self._attach()

    def _link_dense_groups(self) -> None:
        if self._dense is not None:
            self.param_groups[1:] = self._dense.param_groups
            self.state = self._dense.state

    def _adopt(self, name: str, layer: Embedding) -> None:
        layer._parameter.optimizers.add(self)
        self._tables[FUNCTIONAL + name] = layer
        self.param_groups[0]["params"].append(layer._weight)

    def _divide_parameters(self) -> None:
        """Sees to it, once all optimizers have been made, that each parameter has only one.

        A script may well make `torch.optim.Adam(model.parameters())` beside this. That must not
        step or unscale the tables, and this must not step its parameters a second time.
        """
        if self._has_divided:
            return
        self._has_divided = True
        mine = {id(p) for group in self.param_groups for p in group["params"]}
        if any(_rivals(mine, self._dense)):
            gc.collect()  # It may be one that the script has let go.
        for other in [*_rivals(mine, self._dense), *filter(None, [self._dense])]:
            self._divide_with(other)

    def _divide_with(self, other: torch.optim.Optimizer) -> None:
        """Takes the tables from it, and leaves it the dense parameters that it holds."""
        if other.param_groups[0] is self.param_groups[0]:
            return  # It is a wrapper around this one.
        weights = {id(layer._weight) for layer in self._tables.values()}
        taken = set()
        for parameters in (group["params"] for group in other.param_groups):
            taken |= set(map(id, parameters))
            for i, p in enumerate(parameters):
                if id(p) in weights:  # A stand-in keeps its state dict's layout.
                    parameters[i] = torch.nn.Parameter(p.new_zeros(1))
                    other.state.pop(p, None)
        if self._chooses_dense and self._dense is not None and other is not self._dense:
            parameters = self._dense.param_groups[0]["params"]
            for p in parameters:
                if id(p) in taken:
                    self._dense.state.pop(p, None)
            parameters[:] = [p for p in parameters if id(p) not in taken]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds dense parameters."""
        if not self.param_groups:
            return super().add_param_group(param_group)
        if self._dense is None:
            self._dense = _counterpart(self._rule, [param_group])  # type: ignore[list-item]
        else:
            self._dense.add_param_group(param_group)
        return self._link_dense_groups()

    def _current_rule(self, factor: float = 1.0) -> _core.Optimizer:
        group = self.param_groups[0]
        settings = {field.name: group[field.name] for field in dataclasses.fields(self._rule)}
        return type(self._rule)(**settings | {"lr": float(group["lr"]) * factor})._native()

    @_callers.not_compiled
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes one step on the gradients so far."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._divide_parameters()
        Join.notify_join_context(self)
        self._steps += 1
        if (job := _job.current()) is not None and job.size > 1:
            check = ReplicaCheck.of(job)
            tables = {label: layer.table for label, layer in self._tables.items()}
            check.before_step(self._steps, tables, self._all_dense_parameters())
            self._step_tables(job.size)
            check.after_step()
        else:
            self._step_tables(1)
        for layer in self._tables.values():
            for prefetch in layer._parameter.prefetches:
                prefetch.pull()
        if self._dense is not None:
            self._dense.step()
        return loss

    def _all_dense_parameters(self) -> list[torch.Tensor]:
        """The model's, and any others that this steps. The stand-ins among them are zeros."""
        stepped = [p for group in self.param_groups[1:] for p in group["params"]]
        return list({id(p): p for p in [*self._dense_parameters, *stepped]}.values())

    def _step_tables(self, workers: int) -> None:
        updates: dict[_core.Store, list[Any]] = {}
        rule = self._current_rule()
        for label, layer in self._tables.items():
            table, parameter = layer.table, layer._parameter
            # The other workers wait for a push even if it is empty.
            pushes = updates.setdefault(table._store, [])
            if not (gradient := parameter.gradient).has_arrived:
                continue
            if not layer._weight._has_finite_gradient():
                raise _core.Error(f"the gradient of {label!r} is not finite. No step was taken")
            if workers > 1 and not table.distributed:
                raise _core.InputError(
                    f"{label!r} is in this process alone, so training it would set the {workers} "
                    "workers' copies apart. Make it after rowmill.init, or freeze it"
                )
            factor = parameter.rate_factor
            own_rule = rule if factor == 1 else self._current_rule(factor)
            values = gradient.values / workers if workers > 1 else gradient.values
            pushes.append((table._id, own_rule, gradient.ids, values))
        try:
            for store, pushes in updates.items():
                store.push(pushes)
        finally:
            for layer in self._tables.values():
                layer.table._version += 1
                layer._weight.grad = None

    def state_dict(self) -> dict[str, Any]:
        """Holds a copy of every row's state. `rowmill.torch.save` streams that instead."""
        _callers.refuse_callers(_callers.DISTRIBUTED_CHECKPOINT)
        self._divide_parameters()
        tables = {
            label: _state.export_rows(p.table, state=True) | {"step": p.table.steps}
            for label, p in self._tables.items()
            if id(p.table) not in _state.streamed.get() and p.table.steps
        }
        settings = {name: v for name, v in self.param_groups[0].items() if name != "params"}
        dense = None if self._dense is None else self._dense.state_dict()
        kind = type(self._rule).__name__
        return {"rule": kind, "settings": settings, "tables": tables, "dense": dense}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        _callers.refuse_callers(_callers.DISTRIBUTED_CHECKPOINT)
        self._divide_parameters()
        kind = type(self._rule).__name__
        if state_dict.get("rule") != kind:
            raise _core.InputError(f"the state is of {state_dict.get('rule')}, and the rule {kind}")
        if unknown := state_dict["tables"].keys() - self._tables.keys():
            raise _core.InputError(f"the model has no table {min(unknown)!r}")
        if self._dense is not None and state_dict["dense"] is not None:
            self._dense.load_state_dict(state_dict["dense"])
            self._link_dense_groups()
        self.param_groups[0].update(state_dict["settings"])
        for label, saved in state_dict["tables"].items():
            ids, state = _state.import_rows(saved, saved["rows"].shape[1])
            table = self._tables[label].table
            table._write(ids, state=state, optimizer=self._current_rule(), step=saved["step"])

    def join_hook(self, **options: Any) -> JoinHook:
        """With `Join([model, optimizer])`, steps go on without the ranks whose data has ended."""
        if not options.get("divide_by_initial_world_size", True):
            raise _core.InputError(
                "a table's gradient is divided by the number of all workers. Leave "
                "divide_by_initial_world_size=False out"
            )
        self._is_joining = True
        return _Rest(self)

    @property
    def join_device(self) -> torch.device:
        return getattr(self._model, "join_device", torch.device("cpu"))

    @property
    def join_process_group(self) -> Any:
        return getattr(self._model, "join_process_group", torch.distributed.group.WORLD)


def _rivals(parameters: set[int], own: object) -> Iterable[torch.optim.Optimizer]:
    """PyTorch optimizers that hold any of these. Only the collector has a list of them."""
    for thing in gc.get_objects():
        kind = type(thing)
        if not issubclass(kind, torch.optim.Optimizer) or issubclass(kind, Optimizer):
            continue
        groups = [] if thing is own or thing in _chosen else getattr(thing, "param_groups", [])
        if any(id(p) in parameters for g in groups for p in g["params"]):
            yield thing


def _keep_tables_from(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    """Runs before every step of every optimizer, since no other kind can step a table."""
    if isinstance(optimizer, Optimizer):
        return
    for weight in [p for group in optimizer.param_groups for p in group["params"]]:
        if not isinstance(weight, Weight):
            continue
        for owner in weight._parameter.optimizers:
            owner._divide_with(optimizer)
        if not weight._parameter.optimizers and weight.grad is not None:
            raise _core.InputError(
                f"{type(optimizer).__name__} cannot step a rowmill table. Use "
                "rowmill.torch.Optimizer(model, rule, dense=this optimizer)"
            )


register_optimizer_step_pre_hook(_keep_tables_from)


class _Rest(JoinHook):
    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer

    def main_hook(self) -> None:
        if (job := _job.current()) is not None and job.servers:
            job._connection.mark_away()

    def post_hook(self, is_last_joiner: bool) -> None:
        self._optimizer._is_joining = False
        if (job := _job.current()) is not None and job.size > 1:
            ReplicaCheck.of(job).stop()
            job.barrier()
