"""Checks that each layer includes only itself and the layers that its CMakeLists.txt names.

All layers share one include root, so the compiler would not notice an include of another. It also
checks that no folder of the code has grown too large to take in.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_FILES = 30

# Libraries that one layer alone may see.
CONFINED = {
    "arrow": "arrow_plugin",
    "parquet": "arrow_plugin",
    "faiss": "faiss_plugin",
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


def crowded_folders() -> Iterator[str]:
    tops = ("bench", "bindings", "docs", "examples", "python", "scripts", "src", "tests")
    paths = (path for top in tops for path in (ROOT / top).rglob("*") if path.is_file())
    counts = Counter(path.parent for path in paths if path.suffix not in (".pyc", ".pyi", ".so"))
    for folder, count in counts.items():
        if count > MOST_FILES:
            yield f"{folder.relative_to(ROOT)} has more than {MOST_FILES} files. Split it"


if __name__ == "__main__":
    layers = sorted(path.parent for path in ROOT.glob("src/*/CMakeLists.txt"))
    found = [fault for layer in layers for fault in faults(layer)]
    sys.exit("\n".join([*found, *crowded_folders()]) or None)
