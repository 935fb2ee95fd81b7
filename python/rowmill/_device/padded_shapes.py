"""The sizes that arrays are padded to, so that a compiled step seldom meets a new shape."""

import math
from collections.abc import Mapping

# Of the first compilation, the second, and any later one.
_HEADROOM = (1.5, 3, 8)


class PaddedShapes:
    """Sizes only grow, all at once, and by more each time. Nothing is ever cut off to fit."""

    def __init__(self, multiple: int = 128) -> None:
        self.sizes: dict[str, int] = {}
        self.changes = 0
        self._multiple = multiple
        self._peaks: dict[str, int] = {}

    def fit(self, needs: Mapping[str, int], limits: Mapping[str, int]) -> bool:
        """True if the sizes had to change. Headroom is not given beyond a size's limit."""
        self._peaks = {name: max(need, self._peaks.get(name, 0)) for name, need in needs.items()}
        if self.changes and all(need <= self.sizes[name] for name, need in needs.items()):
            return False
        headroom = _HEADROOM[min(self.changes, len(_HEADROOM) - 1)]
        for name, peak in self._peaks.items():
            wanted = max(peak, min(peak * headroom, limits.get(name, math.inf)))
            rounded = math.ceil(wanted / self._multiple) * self._multiple
            self.sizes[name] = max(rounded, self.sizes.get(name, 0))
        self.changes += 1
        return True
