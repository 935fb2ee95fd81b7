"""PyTorch layers whose tables have no size limit, and may be on servers. See docs/pytorch.md."""

from rowmill.torch import _operations  # noqa: F401  (It gives the tables' tensors their methods.)
from rowmill.torch._checkpoint import load, save
from rowmill.torch._gradient import SparseGradient
from rowmill.torch._layers import Embedding, EmbeddingBag, EmbeddingCollection, dense_parameters
from rowmill.torch._optimizer import Optimizer
from rowmill.torch._paddle import embedding, find_embedding, sequence_pool

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Optimizer",
    "SparseGradient",
    "dense_parameters",
    "embedding",
    "find_embedding",
    "load",
    "save",
    "sequence_pool",
]
