"""A packed step's pooling, layers and loss, for any library that has NumPy's functions."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowmill._architecture import Architecture, Tensor

Layout = dict[str, tuple[tuple[int, ...], type[np.generic]]]


def step_layout(model: Architecture, examples: int, items: int, rows: int) -> Layout:
    """The arrays of src/nn/packed_step.h, with room for so many of each."""
    return {
        "dense": ((sum(model.dense_sizes),), np.float32),
        "positions": ((model.fields, examples), np.int32),
        "numbers": ((examples, model.numbers), np.float32),
        "labels": ((examples,), np.float32),
        "weights": ((examples,), np.float32),
        "item_positions": ((items,), np.int32),
        "item_bags": ((items,), np.int32),
        "item_factors": ((items,), np.float32),
        "rows": ((rows, model.row_width), np.float32),
    }


def allocate(layout: Layout) -> dict[str, NDArray[Any]]:
    return {name: np.zeros(shape, dtype) for name, (shape, dtype) in layout.items()}


class Arrays:
    """In NumPy. PyTorch and JAX replace `xp`, and the methods that they spell in their own way."""

    xp: Any = np

    def constant(self, values: Sequence[float]) -> Tensor:
        return np.array(values, np.float32 if isinstance(values[0], float) else np.int32)

    def arange(self, count: int) -> Tensor:
        return self.xp.arange(count)

    def split(self, flat: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return self.xp.split(flat, np.cumsum(sizes)[:-1])

    def take(self, x: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
        return self.xp.take(x, positions, axis=axis, mode="clip")

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b

    def bag_sums(self, items: Tensor, bags: Tensor, count: int) -> Tensor:
        sums = np.zeros((count, items.shape[1]), items.dtype)
        np.add.at(sums, bags, items)
        return sums

    def bag_maxima(self, items: Tensor, bags: Tensor, count: int) -> Tensor:
        """Without a gradient. That of an empty bag is unspecified."""
        maxima = np.full((count, items.shape[1]), items.min(initial=0))
        np.maximum.at(maxima, bags, items)
        return maxima

    # The primitive operations.

    add = staticmethod(operator.add)
    subtract = staticmethod(operator.sub)
    multiply = staticmethod(operator.mul)

    def inverse_root(self, x: Tensor) -> Tensor:
        return x**-0.5

    def columns(self, x: Tensor, first: int, width: int) -> Tensor:
        return x[:, first : first + width]

    def concat(self, parts: Sequence[Tensor]) -> Tensor:
        return self.xp.concatenate(parts, axis=1)

    def affine(self, x: Tensor, weights: Tensor, bias: Tensor, relu: bool) -> Tensor:
        out = self.matmul(x, weights) + bias
        return self.xp.where(out <= 0, 0, out) if relu else out

    def rescale(self, x: Tensor, factor: float, shift: Sequence[float]) -> Tensor:
        return x * factor + self.constant([float(each) for each in shift])

    def fold(self, x: Tensor, width: int) -> Tensor:
        return x.reshape(len(x), -1, width).sum(1)

    def pair_dots(self, x: Tensor, width: int) -> Tensor:
        vectors = x.reshape(len(x), -1, width)
        count = vectors.shape[1]
        dots = self.matmul(vectors, vectors.swapaxes(1, 2)).reshape(len(x), -1)
        below_diagonal = [i * count + j for i in range(count) for j in range(i)]
        return self.take(dots, self.constant(below_diagonal), axis=1)

    # What comes before and after the layers.

    def pool(self, model: Architecture, step: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Expands the distinct rows to the inputs of the layers."""
        fields, examples = step["positions"].shape
        dim, bag_count = model.dim, examples * fields
        pooled = singles = self.take(step["rows"], step["positions"].T.reshape(-1))
        if model.has_lists:
            bags = step["item_bags"]
            items = self.take(step["rows"], step["item_positions"]) * step["item_factors"][:, None]
            if "max" in model.reductions:
                items = self._keep_largest(model, items, bags, bag_count + 1)
            pooled = singles + self.bag_sums(items, bags, bag_count + 1)[:-1]

        by_field = pooled.reshape(examples, fields, model.row_width)
        inputs = {
            "vectors": by_field[:, :, :dim].reshape(examples, fields * dim),
            "numbers": step["numbers"],
            "first_order": by_field[:, :, dim:].sum(1),
        }
        if "squares" in model.input_widths:
            squares = singles * singles
            if model.has_lists:
                squares = squares + self.bag_sums(items * items, bags, bag_count + 1)[:-1]
            inputs["squares"] = squares.reshape(examples, fields, -1).sum(1)[:, :dim]
        return inputs

    def _keep_largest(self, model: Architecture, items: Tensor, bags: Tensor, count: int) -> Tensor:
        """Zeroes all but one item in each column of a `max` bag, so that a sum pools it.

        The first wins a tie and gets the whole gradient, where the libraries' own maxima would
        share it out. Ties are the rule at first, since first-order weights start at zero.
        """

        def is_largest(values: Tensor) -> Tensor:
            return values == self.take(self.bag_maxima(values, bags, count), bags)

        earliness = len(items) - self.arange(len(items))[:, None]
        wins = is_largest(is_largest(items) * earliness)
        summed = self.constant([int(reduction != "max") for reduction in model.reductions])
        return items * (wins | (self.take(summed, bags % model.fields) == 1)[:, None])

    def loss(self, model: Architecture, step: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The sum of the examples' weighted losses, and their logits."""
        xp, labels = self.xp, step["labels"]
        dense = self.split(step["dense"], model.dense_sizes)
        logits = model.logits(self, self.pool(model, step), dense)
        if model.task == "multiclass":
            shifted = logits - xp.amax(logits, axis=1, keepdims=True)
            is_right = labels[:, None] == self.arange(model.outputs)
            losses = xp.log(xp.exp(shifted).sum(1)) - (shifted * is_right).sum(1)
        elif model.task == "binary":
            z = logits[:, 0] + model.training_offset
            losses = xp.logaddexp(z, xp.zeros_like(z)) - z * labels
        else:
            losses = (logits[:, 0] - labels) ** 2 / 2
        return (losses * step["weights"]).sum(), logits
