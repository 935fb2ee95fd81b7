"""A program's operations, for any library that has NumPy's functions."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from rowmill._architecture import Tensor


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

    # src/nn/lowering/program.h defines these.

    add = staticmethod(operator.add)
    subtract = staticmethod(operator.sub)
    multiply = staticmethod(operator.mul)

    def inverse_root(self, x: Tensor) -> Tensor:
        return x**-0.5

    def columns(self, x: Tensor, first: int, width: int) -> Tensor:
        return x[:, first : first + width]

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0] if len(parts) == 1 else self.xp.concatenate(parts, axis=1)

    def rescale(self, x: Tensor, factor: float, shift: Sequence[float]) -> Tensor:
        scaled = x if factor == 1 else x * factor
        return scaled + self.constant([float(each) for each in shift]) if any(shift) else scaled

    def fold(self, x: Tensor, width: int) -> Tensor:
        return x.reshape(len(x), -1, width).sum(1)

    def pair_dots(self, x: Tensor, width: int) -> Tensor:
        vectors = x.reshape(len(x), -1, width)
        count = vectors.shape[1]
        dots = self.matmul(vectors, vectors.swapaxes(1, 2)).reshape(len(x), -1)
        below_diagonal = [i * count + j for i in range(count) for j in range(i)]
        return self.take(dots, self.constant(below_diagonal), axis=1)

    # src/nn/lowering/step_program.h defines these. Padding has the owner -1, and so gets a
    # segment of its own before the bags.

    def take_rows(self, x: Tensor, indexes: Tensor) -> Tensor:
        rows = self.take(x, indexes.reshape(-1).clip(min=0))
        return rows.reshape(len(indexes), indexes.shape[1] * x.shape[1])

    def sum_bags(self, x: Tensor, owners: Tensor, bags: int) -> Tensor:
        return self.segment_sums(x, owners.reshape(-1) + 1, bags + 1)[1:]

    def keep_largest(self, x: Tensor, owners: Tensor, bags: int) -> Tensor:
        """The first wins a tie and gets the whole gradient, where the libraries' own maxima would
        share it out. Ties are the rule at first, since first-order weights start at zero."""
        segments = owners.reshape(-1) + 1

        def is_largest(values: Tensor) -> Tensor:
            return values == self.take(self.segment_maxima(values, segments, bags + 1), segments)

        earliness = len(x) - self.arange(len(x))[:, None]
        return x * is_largest(is_largest(x) * earliness)

    def softmax_of_bags(self, x: Tensor, owners: Tensor, bags: int, has_zero: bool) -> Tensor:
        segments = owners.reshape(-1) + 1
        tops = self.segment_maxima(x, segments, bags + 1)
        if has_zero:
            tops = tops.clip(min=0)
        powers = self.xp.exp(x - self.take(tops, segments))
        sums = self.segment_sums(powers, segments, bags + 1)
        return powers / self.take(sums + self.xp.exp(-tops) if has_zero else sums, segments)

    def tile_products(self, a: Tensor, b: Tensor, rows: int, transposed: bool) -> Tensor:
        left = a.reshape(len(a), rows, -1)
        inner = left.shape[2]
        if transposed:
            right = b.reshape(len(b), -1, inner).swapaxes(1, 2)
        else:
            right = b.reshape(len(b), inner, -1)
        return self.matmul(left, right).reshape(len(a) * rows, -1)

    def bits(self, words: Tensor, width: int) -> Tensor:
        return ((words[:, :, None] >> self.arange(32)) & 1).reshape(len(words), -1)[:, :width] == 1
