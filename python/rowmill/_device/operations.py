"""The operations of a step's program, in PyTorch and JAX alike.

src/nn/lowering/program.h and step_program.h define them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from rowmill._device.arrays import Arrays
from rowmill._program import Operation, Tensor


@dataclass(frozen=True)
class Operations:
    ops: Arrays
    room: Sequence[int]  # On each dimension.
    feeds: Sequence[Tensor]
    group_weights: Sequence[Tensor]

    def feed(self, op: Operation) -> Tensor:
        return self.feeds[op.count]

    def weights(self, op: Operation) -> Tensor:
        return self.group_weights[op.count]

    def rows(self, op: Operation, x: Tensor) -> Tensor:
        return x[op.first : op.first + op.count]

    def columns(self, op: Operation, x: Tensor) -> Tensor:
        return x[:, op.count : op.count + op.width]

    def concat(self, op: Operation, *parts: Tensor) -> Tensor:
        return self.ops.concat(parts)

    def reshape(self, op: Operation, x: Tensor) -> Tensor:
        return x.reshape(-1, op.width)

    def take(self, op: Operation, x: Tensor, indexes: Tensor) -> Tensor:
        return self.ops.take_rows(x, indexes)

    def add(self, op: Operation, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def subtract(self, op: Operation, a: Tensor, b: Tensor) -> Tensor:
        return a - b

    def multiply(self, op: Operation, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def rescale(self, op: Operation, x: Tensor) -> Tensor:
        scaled = x if op.factor == 1 else x * op.factor
        return scaled + self.ops.constant(op.shift) if any(op.shift) else scaled

    def inverse_root(self, op: Operation, x: Tensor) -> Tensor:
        return x**-0.5

    def exp(self, op: Operation, x: Tensor) -> Tensor:
        return self.ops.xp.exp(x)

    def softplus(self, op: Operation, x: Tensor) -> Tensor:
        return self.ops.xp.logaddexp(x, self.ops.xp.zeros_like(x))

    def leaky_relu(self, op: Operation, x: Tensor) -> Tensor:
        return self.ops.xp.where(x > 0, x, x * op.factor)

    def log_sum_exp(self, op: Operation, x: Tensor) -> Tensor:
        return self.ops.log_sum_exp(x)

    def one_hot(self, op: Operation, indexes: Tensor) -> Tensor:
        return (indexes == self.ops.arange(op.width)) * 1.0

    def bits(self, op: Operation, words: Tensor) -> Tensor:
        bits = (words[:, :, None] >> self.ops.arange(32)) & 1
        return bits.reshape(len(words), -1)[:, : op.width] == 1

    def fold(self, op: Operation, x: Tensor) -> Tensor:
        return x.reshape(len(x), -1, op.width).sum(1)

    def affine(self, op: Operation, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        return self.ops.affine(x, weights, bias.reshape(-1), op.relu)

    def pair_dots(self, op: Operation, x: Tensor) -> Tensor:
        vectors = x.reshape(len(x), -1, op.count)
        count = vectors.shape[1]
        dots = self.ops.matmul(vectors, vectors.swapaxes(1, 2)).reshape(len(x), -1)
        below_diagonal = [i * count + j for i in range(count) for j in range(i)]
        return self.ops.take(dots, self.ops.constant(below_diagonal), axis=1)

    def tile_products(self, op: Operation, a: Tensor, b: Tensor) -> Tensor:
        left = a.reshape(len(a), op.count, -1)
        inner = left.shape[2]
        if op.transposed:
            right = b.reshape(len(b), -1, inner).swapaxes(1, 2)
        else:
            right = b.reshape(len(b), inner, -1)
        return self.ops.matmul(left, right).reshape(len(a) * op.count, -1)

    # Padding has the owner -1, and so gets a segment of its own before the bags.

    def sum_bags(self, op: Operation, x: Tensor, owners: Tensor) -> Tensor:
        count = self.room[op.dimension] * op.count + 1
        return self.ops.segment_sums(x, owners.reshape(-1) + 1, count)[1:]

    def keep_largest(self, op: Operation, x: Tensor, owners: Tensor) -> Tensor:
        """The first wins a tie and gets the whole gradient, where the libraries' own maxima would
        share it out. Ties are the rule at first, since first-order weights start at zero."""
        ops, segments, count = self.ops, owners.reshape(-1) + 1, self.room[op.dimension] + 1

        def is_largest(values: Tensor) -> Tensor:
            return values == ops.take(ops.segment_maxima(values, segments, count), segments)

        earliness = len(x) - ops.arange(len(x))[:, None]
        return x * is_largest(is_largest(x) * earliness)

    def softmax_of_bags(self, op: Operation, x: Tensor, owners: Tensor) -> Tensor:
        ops, segments, count = self.ops, owners.reshape(-1) + 1, self.room[op.dimension] + 1
        tops = ops.segment_maxima(x, segments, count)
        if has_zero := op.count == 1:
            tops = tops.clip(min=0)
        powers = ops.xp.exp(x - ops.take(tops, segments))
        sums = ops.segment_sums(powers, segments, count)
        return powers / ops.take(sums + ops.xp.exp(-tops) if has_zero else sums, segments)
