"""Trains one model on one data set under every strategy that this machine has."""

import argparse
import importlib.util
import os
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness import Result, rate
from package import CORES, command, count_gpus, generate_clicks

FILES = 16
# How many of the files the runs take that look for the AUC.
PREFIXES = [1, 2, 3, 4, 6, 8, 12]
ABSENT = "not available"


@dataclass
class Measurement:
    whole: Result
    reached: Result | None  # The shortest run that reaches the AUC.


@dataclass
class Column:
    title: str
    value: Callable[[Measurement], float | None]
    text: Callable[[float], str]


def seconds_to_auc(measured: Measurement) -> float | None:
    run = measured.reached
    return run["examples"] / run["examples_per_second"] if run else None


def moved(counts: Result, whole: Result) -> float:
    """By the first worker, both ways, for each of its examples."""
    total = counts.get("bytes_sent", 0) + counts.get("bytes_received", 0)
    return float(total / whole["tasks"][0]["examples"])


def columns(auc: float) -> list[Column]:
    whole = "{:,.0f}".format
    return [
        Column("rows/s", lambda m: m.whole["examples_per_second"], rate),
        Column(f"seconds to AUC {auc}", seconds_to_auc, "{:.2f}".format),
        Column(
            "host memory, MiB",
            lambda m: sum(task["peak_memory_bytes"] for task in m.whole["tasks"]) / 2**20,
            whole,
        ),
        Column("network, bytes a row", lambda m: moved(m.whole["tasks"][0], m.whole), whole),
        Column("bus, bytes a row", lambda m: moved(m.whole.get("device", {}), m.whole), whole),
        Column("last AUC", lambda m: m.whole["test"]["auc"], "{:.4f}".format),
        Column("whole process, s", lambda m: m.whole["wall_seconds"], "{:.1f}".format),
    ]


def strategies() -> dict[str, str | None]:
    """The flags of each, or None without its hardware."""
    gpus, cluster = count_gpus(), "--workers 2 --servers 1"
    chips = [*Path("/dev").glob("accel[0-9]*"), *Path("/dev/vfio").glob("[0-9]*")]
    has_tpu = chips and importlib.util.find_spec("libtpu")
    return {
        "one thread": "--threads 1",
        f"all {CORES} threads": "",
        f"all {CORES} threads, bf16": "--precision bf16",
        "2 workers, 1 server, sync": cluster,
        "2 workers, 1 server, async": f"{cluster} --mode async",
        "one GPU": "--device cuda" if gpus else None,
        "one GPU, bf16": "--device cuda --precision bf16" if gpus else None,
        "several GPUs": f"--device cuda --workers {gpus} --servers 1" if gpus > 1 else None,
        "TPU": "--device tpu" if has_tpu else None,
    }


def measure(line: list[object], files: list[Path], auc: float) -> Measurement:
    def train(count: int) -> Result:
        return command(*line, *(f"--data={path}" for path in files[:count]))

    whole = train(FILES)
    if whole["test"]["auc"] < auc:
        return Measurement(whole, None)
    runs = map(train, PREFIXES)
    return Measurement(whole, next((run for run in runs if run["test"]["auc"] >= auc), whole))


def cell(column: Column, measured: Measurement | None) -> str:
    if measured is None:
        return ABSENT
    value = column.value(measured)
    return "not reached" if value is None else column.text(value)


def print_table(results: dict[str, Measurement | None], shown: list[Column]) -> None:
    print("| strategy |", " | ".join(column.title for column in shown), "|")
    print("|---" * (1 + len(shown)) + "|")
    for name, measured in results.items():
        cells = [cell(c, measured) for c in shown] if measured else [ABSENT, *[""] * len(shown[1:])]
        print(f"| {name} |", " | ".join(cells), "|")


def print_chart(results: dict[str, Measurement | None], column: Column) -> None:
    values = {
        name: (measured and column.value(measured)) or 0 for name, measured in results.items()
    }
    print(f"\n{column.title}")
    for name, value in values.items():
        full, eighths = divmod(round(8 * 40 * value / (max(values.values()) or 1)), 8)
        bar = "█" * full + " ▏▎▍▌▋▊▉"[eighths].strip()
        print(f"  {name:<27}", *filter(None, [bar, cell(column, results[name])]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench strategies", description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000, help="of generated clicks")
    parser.add_argument("--auc", type=float, default=0.68, help="the test AUC to time")
    parser.add_argument("--flags", default="--batch 4096", help="for every run of rowmill train")
    args = parser.parse_args()
    if args.rows < 1000 * FILES:
        parser.error(f"--rows must be at least {1000 * FILES}")
    os.environ.pop("ROWMILL_STAND_IN", None)

    with tempfile.TemporaryDirectory(prefix="rowmill-") as name:
        folder = Path(name)
        files = sorted(generate_clicks(folder / "train", args.rows, range(FILES)).iterdir())
        test = generate_clicks(
            folder / "test", min(args.rows // 10, 100_000), range(FILES, FILES + 1)
        )
        line = ["train", "--test", test, "--out", folder / "model", "--overwrite", "--epochs", 1]
        line += shlex.split(
            args.flags if "--model" in args.flags else f"--model deepfm {args.flags}"
        )
        results = {
            name: None if flags is None else measure([*line, *flags.split()], files, args.auc)
            for name, flags in strategies().items()
        }
    shown = columns(args.auc)
    print_table(results, shown)
    for column in shown[:5]:
        print_chart(results, column)


if __name__ == "__main__":
    main()
