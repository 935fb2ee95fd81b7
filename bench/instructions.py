"""Counts the instructions of the hot paths under Valgrind, and compares them with a baseline.

A count does not depend on the machine's load, its clock or its caches. Each is the difference
between two runs of the command, so starting up and reading a graph cancel out.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import ROWMILL, usable_cores

BASELINE = Path(__file__).with_suffix(".json")
ROOM = 1.15  # For other versions of the compiler and the libraries.
BATCH = 1024


@dataclass(frozen=True)
class HotPath:
    name: str
    line: str  # Less its input, its output and its epochs.
    size: int  # Rows of clicks, or nodes.


HOT_PATHS = [
    HotPath("lr", "train --model lr", 16 * BATCH),
    HotPath("fm", "train --model fm", 8 * BATCH),
    HotPath("narrow rows", "train --model fm --row-type bf16 --optimizer rowwise-adagrad", BATCH),
    HotPath("deepfm", "train --model deepfm --hidden 96,64", BATCH),
    HotPath("deep-counts", "train --hidden 96,64", BATCH),
    HotPath("graphsage", "graph train --model graphsage --dim 32", 1000),
    HotPath("deepwalk", "graph train --model deepwalk --dim 32", 200),
]


def rowmill(words: Sequence[object], under: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
    line = [*under, *map(str, [ROWMILL, *words, "--json"])]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(line)} has failed:\n{done.stderr}")
    return done


def input_flags(path: HotPath, folder: Path) -> list[object]:
    if path.line.startswith("graph"):
        size = ["--nodes", path.size, "--edges", 10 * path.size]
        rowmill(["generate", "graph", *size, "--out", folder / "graph"])
        return ["--edges", folder / "graph"]
    rowmill(["generate", "clicks", "--rows", path.size, "--out", folder / "clicks.tsv"])
    return ["--data", folder / "clicks.tsv", "--batch", BATCH]


def count(path: HotPath, isa: str) -> int:
    """Instructions for each example of a second epoch."""
    with tempfile.TemporaryDirectory(prefix="rowmill-") as name:
        folder = Path(name)
        counts = folder / "counts"
        valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=no"]
        valgrind += [f"--cachegrind-out-file={counts}"]
        line = [*path.line.split(), *input_flags(path, folder), "--threads", 1, "--isa", isa]

        def totals(epochs: int) -> tuple[int, int]:
            done = rowmill([*line, "--epochs", epochs, "--out", folder / str(epochs)], valgrind)
            (total,) = re.findall(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)
            return int(total), json.loads(done.stdout)["examples"]

        (fewer, few_examples), (more, many_examples) = totals(1), totals(2)
    return round((more - fewer) / (many_examples - few_examples))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/test-instructions", description=__doc__)
    parser.add_argument("--isa", default="avx2", help="scalar shows what a failure looks like")
    parser.add_argument("--write", action="store_true", help="make these counts the baseline")
    args = parser.parse_args()
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        print("Skipped: the baseline is for AVX2, which this CPU lacks")
        return

    with ThreadPoolExecutor(len(usable_cores())) as pool:
        counts = {path.name: pool.submit(count, path, args.isa) for path in HOT_PATHS}
        # A gate that could not notice the loss of the vector kernels would be worth nothing.
        control = pool.submit(count, HotPath("fm", "train --model fm", BATCH), "scalar")
    if args.write:
        fresh = {name: each.result() for name, each in counts.items()}
        BASELINE.write_text(json.dumps(fresh, indent=2) + "\n")
    baseline = json.loads(BASELINE.read_text())

    print(f"{'instructions an example':<24}{'now':>12}{'baseline':>12}")
    for name, each in counts.items():
        now, before = each.result(), baseline[name]
        print(f"{name:<24}{now:>12,}{before:>12,}{now / before - 1:>+8.1%}")
    if worse := [name for name, each in counts.items() if each.result() > ROOM * baseline[name]]:
        sys.exit(
            f"More than {ROOM - 1:.0%} over the baseline: {', '.join(worse)}. If scripts/bench "
            "shows that this is no slower, run scripts/test-instructions --write"
        )
    if control.result() <= ROOM * baseline["fm"]:
        sys.exit("The scalar kernels pass too, so the baseline is too loose")


if __name__ == "__main__":
    main()
