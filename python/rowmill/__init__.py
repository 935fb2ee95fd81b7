"""Huge sparse embedding tables, alone or inside a PyTorch or JAX model. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING

from rowmill import _core
from rowmill import graph as graph
from rowmill import recommend as recommend
from rowmill._core import Error, InputError
from rowmill._graph import Graph
from rowmill._initializers import Constant, Normal, ParamAttr, Uniform
from rowmill._job import Job, init
from rowmill._load import load
from rowmill._messages import InputWarning
from rowmill._model import Model, train
from rowmill._rules import FTRL, SGD, Adagrad, Adam, RowwiseAdagrad
from rowmill._samples import Bags, Neighbors, Sample, Subgraph, Walks
from rowmill._storage import Storage, limit_memory
from rowmill._table import Table

__version__: str = _core.version
__all__ = [
    "FTRL",
    "SGD",
    "Adagrad",
    "Adam",
    "Bags",
    "Constant",
    "Error",
    "Graph",
    "InputError",
    "InputWarning",
    "Job",
    "Model",
    "Neighbors",
    "Normal",
    "ParamAttr",
    "RowwiseAdagrad",
    "Sample",
    "Storage",
    "Subgraph",
    "Table",
    "Uniform",
    "Walks",
    "init",
    "limit_memory",
    "load",
    "train",
]

if TYPE_CHECKING:
    from rowmill import jax as jax
    from rowmill import sklearn as sklearn
    from rowmill import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Imports a framework only when its module is used."""
        if name in ("jax", "sklearn", "torch"):
            return importlib.import_module(f"rowmill.{name}")
        raise AttributeError(f"module 'rowmill' has no attribute {name!r}")
