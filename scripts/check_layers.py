"""Checks that each layer includes only itself and the layers before it.

All layers share one include root, so the compiler would not notice an upward include.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Libraries that one layer alone may see.
CONFINED = {
    "arrow": "arrow_plugin",
    "parquet": "arrow_plugin",
    "boost": "net",
    "hwy": "kernels",
    "CLI": "cli",
    "grpc": "cluster",
    "grpcpp": "cluster",
    "nanobind": "python",
}


def faults(root: Path) -> Iterator[str]:
    declaration = re.search(
        r"set\(ROWMILL_LAYERS (.*?)\)", (root / "cmake/Layers.cmake").read_text()
    )
    assert declaration is not None
    layers = [*declaration[1].split(), "arrow_plugin", "library", "python"]  # Shared objects.
    for path in sorted(path for path in (root / "src").rglob("*") if path.suffix in (".h", ".cc")):
        layer = path.relative_to(root / "src").parts[0]
        allowed = layers[: layers.index(layer) + 1] if layer in layers else []
        for number, line in enumerate(path.read_text().splitlines(), 1):
            include = re.match(r'#include (["<])([^/">]*)', line)
            if include is None:
                continue
            quote, folder = include.groups()
            ours = quote == '"' or folder in layers
            if (ours and folder not in allowed) or CONFINED.get(folder, layer) != layer:
                yield f"{path.relative_to(root)}:{number}: layer {layer} may not include {folder}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parent.parent)) or None)
