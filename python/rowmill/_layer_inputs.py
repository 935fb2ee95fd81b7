"""The inputs of a model's dense layers, as exports take them."""

from collections.abc import Mapping, Sequence

import numpy as np

from rowmill import _core
from rowmill._ids import Floats

Inputs = Mapping[str, Floats]


def joined(batches: Sequence[Inputs]) -> Inputs:
    if not batches:
        raise _core.InputError("there are no examples")
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
