"""What a step needs of an array library, beyond NumPy's functions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from rowmill._program import Tensor


class Arrays(ABC):
    """PyTorch and JAX set `xp`, and supply what they spell in their own way."""

    xp: Any

    @abstractmethod
    def constant(self, values: Sequence[float]) -> Tensor: ...

    @abstractmethod
    def arange(self, count: int) -> Tensor: ...

    @abstractmethod
    def take(self, x: Tensor, positions: Tensor, axis: int = 0) -> Tensor: ...

    @abstractmethod
    def put(self, x: Tensor, positions: Tensor | None, rows: Tensor) -> Tensor:
        """Replaces some of the rows, or all, in place if the library can."""

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """In full precision."""

    @abstractmethod
    def affine(self, x: Tensor, weights: Tensor, bias: Tensor, relu: bool) -> Tensor: ...

    @abstractmethod
    def log_sum_exp(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def segment_sums(self, x: Tensor, segments: Tensor, count: int) -> Tensor: ...

    @abstractmethod
    def segment_maxima(self, x: Tensor, segments: Tensor, count: int) -> Tensor:
        """Without a gradient. That of an empty segment is 0 or less."""

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts, axis=1)

    def take_rows(self, x: Tensor, indexes: Tensor) -> Tensor:
        """For each row of `indexes`, those rows of x side by side."""
        rows = self.take(x, indexes.reshape(-1).clip(min=0))
        return rows.reshape(len(indexes), indexes.shape[1] * x.shape[1])
