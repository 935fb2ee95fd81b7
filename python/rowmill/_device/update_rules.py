"""The optimizers, for weights that a device keeps. They follow src/kernels/sparse/update.cc."""

from typing import NamedTuple

from rowmill._device.arrays import Arrays
from rowmill._program import Tensor


class UpdateRule(NamedTuple):
    """The constants of src/kernels/sparse/update.h that are the same in every step."""

    name: str
    clip: float
    weight_decay: float
    epsilon: float
    beta1: float
    beta2: float
    l1: float
    l2: float
    split: int

    def apply(self, ops: Arrays, rows: Tensor, gradient: Tensor, rates: Tensor) -> Tensor:
        """`rows` have their state after their weights. `rates` has the rate before the split, the
        rate after it, and the averaging."""
        xp, width = ops.xp, gradient.shape[1]
        weights, state = rows[:, :width], rows[:, width:]
        first, second = state[:, :width], state[:, width:]
        rate = xp.where(ops.arange(width) < self.split, rates[0], rates[1])
        if self.clip > 0:
            gradient = gradient.clip(-self.clip, self.clip)
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weights
        squares = gradient * gradient

        def over_root(x: Tensor, of: Tensor) -> Tensor:
            return x / (xp.sqrt(of) + self.epsilon)

        match self.name:
            case "sgd":
                return weights - rate * gradient
            case "momentum":
                velocity = self.beta1 * first + gradient
                return ops.concat([weights - rate * velocity, velocity])
            case "adagrad":
                sums = first + squares
                return ops.concat([weights - rate * over_root(gradient, sums), sums])
            case "rowwise-adagrad":
                parts = [slice(self.split), slice(self.split, None)][0 if self.split else 1 :]
                sums = state + ops.concat([squares[:, part].mean(1)[:, None] for part in parts])
                steps = [
                    over_root(gradient[:, part], sums[:, i, None]) for i, part in enumerate(parts)
                ]
                return ops.concat([weights - rate * ops.concat(steps), sums])
            case "adam":
                mean = self.beta1 * first + (1 - self.beta1) * gradient
                variance = self.beta2 * second + (1 - self.beta2) * squares
                return ops.concat([weights - rate * over_root(mean, variance), mean, variance])
            case "ftrl":
                sums = first + squares
                z = second + gradient - (xp.sqrt(sums) - xp.sqrt(first)) / rate * weights
                scale = (self.epsilon + xp.sqrt(sums)) / rate + 2 * self.l2
                shrunk = xp.where(xp.abs(z) > self.l1, (xp.sign(z) * self.l1 - z) / scale, 0)
                return ops.concat([shrunk, sums, z])
            case "schedule-free":
                variance = self.beta2 * second + (1 - self.beta2) * squares
                step = over_root(rate * gradient, variance)
                move = rates[2] * first - (1 - self.beta1 * (1 - rates[2])) * step
                return ops.concat([weights + move, first - step - move, variance])
        raise ValueError(f"there is no optimizer {self.name}")
