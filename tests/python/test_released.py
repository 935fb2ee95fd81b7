"""What Python programs have been promised: the names, earlier saves, and any PyTorch release."""

import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rowmill.jax
import rowmill.torch
from processes import ROOT

sys.path.append(str(ROOT / "tests/interface"))
from names import require_listed

# Calls return these, and programs do not construct them.
RESULTS = {"Batch", "Graph", "Job", "Model", "Neighbors", "Sample", "Subgraph", "Walks"}
RESULTS |= {"GraphModel", "Recommender"}


def with_parameters(name, function):
    """Each has a line, with its position and default. Types may widen, so they are left out."""
    yield name
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        text = re.sub(r" at 0x\w+", "", str(parameter.replace(annotation=parameter.empty)))
        is_positional = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        yield f"{name}({text})" + (f" at {position}" if is_positional else "")


def names_in(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        yield f"{name} derives from {thing.__mro__[1].__name__}"
        return
    yield from [name] if name.split(".")[-1] in RESULTS else with_parameters(name, thing)
    own = [kind for kind in getattr(thing, "__mro__", []) if kind.__module__.startswith("rowmill")]
    members = {each for kind in own for each in [*vars(kind), *inspect.get_annotations(kind)]}
    for member in (each for each in members if not each.startswith("_")):
        value = getattr(thing, member, None)
        full = f"{name}.{member}"
        yield from with_parameters(full, value) if callable(value) else [full]


def own_names(line):
    """A member or parameter counts without its class, which the manual may only describe."""
    path, _, parameter = re.split("[= ]", line)[0].partition("(")
    return [path.split(".")[-1], parameter]


def test_every_name_in_the_manual_is_listed():
    found = [
        line
        for module in (rowmill, rowmill.graph, rowmill.recommend, rowmill.torch, rowmill.jax)
        for name in module.__all__
        for line in names_in(f"{module.__name__}.{name}", getattr(module, name))
    ]
    require_listed("python", found, lambda line: " ".join(own_names(line)))


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("tests/stored/*/expected.json")), ids=lambda path: path.parent.name
)
def test_saved_tables_and_checkpoints_load(path):
    expected = json.loads(path.read_text())["python"]
    table = rowmill.Table.load(path.parent / "table")
    assert table.pull(expected["ids"]).tolist() == expected["table"]
    assert isinstance(table.optimizer, rowmill.Adam)

    model = torch.nn.Sequential(rowmill.torch.Embedding(None, 3), torch.nn.Linear(3, 1))
    optimizer = rowmill.torch.Optimizer(model, rowmill.Adagrad(lr=0.1))
    assert rowmill.torch.load(model, optimizer, path.parent / "torch") == {"epoch": 1}
    np.testing.assert_allclose(model(expected["ids"]).detach(), expected["torch"], atol=1e-6)


WITH_TORCH = """
import rowmill.torch, torch
layer = rowmill.torch.EmbeddingBag.from_pretrained(torch.ones(3, 1), freeze=False, mode="sum")
optimizer = rowmill.torch.Optimizer(layer, rowmill.SGD(1))
layer(torch.tensor([[0, 0, 2]])).sum().backward()
optimizer.step()
assert layer.to_dense().tolist() == [[-1], [1], [0]]
print(torch.__version__, rowmill.__file__)
"""


@pytest.mark.skipif(
    "ROWMILL_OTHER_TORCH" not in os.environ,
    reason="set ROWMILL_OTHER_TORCH to a Python that has another release of PyTorch",
)
def test_this_build_trains_under_another_pytorch_release():
    line = [os.environ["ROWMILL_OTHER_TORCH"], "-c", WITH_TORCH]
    environment = os.environ | {"PYTHONPATH": str(Path(rowmill.__file__).parents[1])}
    version, package = subprocess.check_output(line, env=environment, text=True).split()
    assert version != torch.__version__
    assert package == rowmill.__file__
