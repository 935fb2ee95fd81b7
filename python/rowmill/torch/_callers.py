"""The tools of PyTorch that cannot work with a table, and what to do instead.

They offer a module no hook, and would fail in their own words or not at all. So we look for them on
the call stack.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, TypeVar

import torch

from rowmill._core import InputError

_EXPORT = (
    "cannot record the lookup of a rowmill layer. Export the part of the model that takes the "
    "layer's output, or swap in torch.nn.Embedding.from_pretrained(layer.to_dense())"
)
_TRANSFORM = (
    "torch.func cannot transform a rowmill layer. Call the layer first, and pass its output to the "
    "transformed function"
)
Function = TypeVar("Function", bound=Callable[..., Any])

SCRIPTING = f"torch.jit.script {_EXPORT}"
COPY = "Give it a copy: weight.detach().clone(), or layer.to_dense()"

TRACERS = {
    "torch.export.": f"torch.export {_EXPORT}",
    "torch.onnx.": f"torch.onnx {_EXPORT}",
    "torch.jit._trace.": f"torch.jit.trace {_EXPORT}",
    "torch.fx._symbolic_trace.": f"torch.fx {_EXPORT}",
    "torch._functorch.eager_transforms.": _TRANSFORM,
    "torch._functorch.functional_call.stack_module_state": _TRANSFORM,
    "torch._functorch.vmap.": _TRANSFORM,
}
SHARDING = dict.fromkeys(
    ("torch.distributed.fsdp.", "torch.distributed._composable.fsdp."),
    "FSDP cannot shard a rowmill table, which the job's servers share out already. Apply it only "
    "to the modules that hold no table, or use DistributedDataParallel",
)
NEW_PARAMETER = {
    "torch.nn.parameter.__new__": (
        "a new parameter cannot share a table's memory. Make it from layer.to_dense(), or share "
        "the table with table=layer.table"
    )
}
READERS_OF_MEMORY = {"safetensors.": f"safetensors cannot read a table's memory. {COPY}"}
DISTRIBUTED_CHECKPOINT = {
    "torch.distributed.checkpoint.": (
        "torch.distributed.checkpoint cannot hold a table, whose number of rows changes. Use "
        "rowmill.torch.save and rowmill.torch.load"
    )
}


def not_compiled(function: Function) -> Function:
    """`torch.compile` runs it between its graphs. Where one graph is demanded, it says why not."""
    has_reason = "reason" in inspect.signature(torch.compiler.disable).parameters
    options: dict[str, Any] = {"reason": f"one graph {_EXPORT}"} if has_reason else {}
    return torch.compiler.disable(function, **options)


def stack() -> Iterator[tuple[str, FrameType]]:
    """The running functions by their full names, from the innermost."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}", frame
        frame = frame.f_back


def is_called_by(function: str) -> bool:
    return any(name == function for name, _ in stack())


def refuse_callers(messages: Mapping[str, str]) -> None:
    """`messages` has the error for each way in which a function's full name may start."""
    prefixes = tuple(messages)
    for name, _ in stack():
        if name.startswith(prefixes):
            raise InputError(next(messages[each] for each in prefixes if name.startswith(each)))
