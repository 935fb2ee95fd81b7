"""Checks that each layer includes only itself and the layers that its CMakeLists.txt names.

All layers share one include root, so the compiler would not notice an include of another.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Libraries that one layer alone may see.
CONFINED = {
    "arrow": "arrow_plugin",
    "parquet": "arrow_plugin",
    "boost/asio": "net",
    "boost/beast": "net",
    "hwy": "kernels",
    "CLI": "cli",
    "grpc": "cluster",
    "grpcpp": "cluster",
}


def faults(layer: Path) -> Iterator[str]:
    declaration = re.search(r"USES ([a-z_\s]*)", (layer / "CMakeLists.txt").read_text())
    allowed = {layer.name, *(declaration[1].split() if declaration else [])}
    for path in sorted(path for path in layer.rglob("*") if path.suffix in (".h", ".cc")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            include = re.match(r'#include (["<])((?:boost/)?[^/">]*)', line)
            if include is None:
                continue
            quote, folder = include.groups()
            is_undeclared = quote == '"' and folder not in allowed
            if is_undeclared or CONFINED.get(folder, layer.name) != layer.name:
                yield f"{path.relative_to(ROOT)}:{number}: {layer.name} may not include {folder}"


if __name__ == "__main__":
    layers = sorted(path.parent for path in ROOT.glob("src/*/CMakeLists.txt"))
    sys.exit("\n".join(fault for layer in layers for fault in faults(layer)) or None)
