"""From raw rows to the inputs of a model's dense layers, as exports take them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rowmill import _core
from rowmill._architecture import Architecture
from rowmill._arrays import Arrays, allocate, step_layout
from rowmill._ids import Floats

Inputs = dict[str, Floats]


def look_up(
    predictor: _core.Predictor, keywords: dict[str, object], visit: Callable[[Inputs, Floats], None]
) -> None:
    """Calls `visit` with each batch's inputs, of which some may have no columns, and with the
    dense weights."""
    model, arrays = Architecture(predictor.architecture), Arrays()

    def pool(step: _core.PackedStep) -> None:
        if step.examples:
            packed = allocate(step_layout(model, step.examples, step.items, step.rows))
            step.pack(**packed)
            visit(arrays.pool(model, packed), packed["dense"])

    predictor.look_up(keywords, pool)


def joined(batches: Sequence[Mapping[str, Floats]]) -> Inputs:
    if not batches:
        raise _core.InputError("there are no examples")
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
