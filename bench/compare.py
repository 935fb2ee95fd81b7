"""Measures rowmill beside its peers, and prints Markdown tables."""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import click_models
import clusters
import graphs
import report
from from_python import parquet, pytorch_layers, sparse_update
from harness import ROOT, Harness, Race, Row, peak_memory
from large_tables import admission, delta, huge_table, spill
from readers import readers
from serving import serving
from tables import TABLE_ROWS, step_cost, table

WIDE = ("DeepFM 3x400 of width 64", 2_000_000, "--dim", 64)
Benchmark = Callable[[Harness], Iterator[Row | Race]]


def write_ids(path: Path, rows: int, distinct: int) -> Path:
    """A label and one column of integer ids, which keep no names."""
    ids = np.arange(rows) % distinct * 2654435761 + 2**50
    with path.open("w") as file:
        file.write("label,id\n")
        for piece in np.array_split(ids, rows // 100_000):
            file.writelines(f"{key // 7 % 2},{key}\n" for key in piece.tolist())
    return path


def memory(harness: Harness) -> Iterator[Row]:
    """Peak memory with ten million rows, less that of the same run with a thousand."""
    path = harness.folder / "ids.csv"
    few, many = (
        harness.train(write_ids(path, TABLE_ROWS, distinct), "--model", "fm")
        for distinct in (1000, TABLE_ROWS)
    )
    each = (peak_memory(many) - peak_memory(few)) / (many["rows"] - few["rows"])
    own = 2 * 17 * 4
    yield Row(
        "memory, bytes a row",
        f"{each:.1f}",
        f"{own} of weights and state",
        f"{each - own:.1f} more",
    )


def worker_memory(harness: Harness) -> Iterator[Row]:
    path, lines = harness.folder / "ids.csv", 20_000_000
    small, large = (
        peak_memory(
            harness.train(write_ids(path, lines, rows), "--model", "fm", "--workers", 2, cores=2)
        )
        for rows in (1_000_000, lines)
    )
    against = f"{small / 2**20:.1f} with 1M"
    yield Row(
        "a worker with 20M rows, peak MiB",
        f"{large / 2**20:.1f}",
        against,
        f"{large / small - 1:+.1%}",
    )


def asynchronous(harness: Harness) -> Iterator[Row]:
    data, test = harness.generated(1_000_000), harness.generated(100_000, seed=1)
    sync, free = (
        harness.once().train(data, "--test", test, *click_models.LARGE.flags, *flags, cores=2)[
            "test"
        ]["auc"]
        for flags in ([], ["--workers", "4", "--mode", "async"])
    )
    yield Row(
        "async with 4 workers, AUC", f"{free:.4f}", f"{sync:.4f} in sync", f"{free - sync:+.4f}"
    )


def scaling(harness: Harness) -> Iterator[Row]:
    """The click log once and ten times over, so that the rows are the same."""
    data = harness.clicks()
    once = harness.train(data, "--model", "lr")
    ten = harness.train(data, *[f"--data={data}"] * 9, "--model", "lr")
    seconds = [result["wall_seconds"] for result in (ten, once)]
    mebibytes = [peak_memory(result) / 2**20 for result in (ten, once)]
    for what, (more, base) in (("seconds", seconds), ("peak MiB", mebibytes)):
        yield Row(
            f"10x the input, {what}", f"{more:.1f}", f"{base:.1f} for 1x", f"{more / base:.2f}x"
        )


BENCHMARKS: dict[str, Benchmark] = {
    "table": table,
    "step-cost": step_cost,
    "lr": click_models.lr,
    "fm": click_models.fm,
    "deepfm-small": click_models.small_deepfm,
    "deepfm": click_models.deepfm,
    "readers": readers,
    "serve": serving,
    "memory": memory,
    "scaling": scaling,
    "server": clusters.server,
    "job": clusters.whole_job,
    "crowd": clusters.crowd,
    "crowd-sync": lambda harness: clusters.crowd(harness, "sync"),
    "network": clusters.slow_network,
    "network-async": lambda harness: clusters.slow_network(harness, "async"),
    "worker-memory": worker_memory,
    "async": asynchronous,
    "huge-table": huge_table,
    "spill-fm": lambda harness: spill(harness, "FM", 5_000_000, "--model", "fm"),
    "spill-deepfm": lambda harness: spill(harness, "DeepFM 3x400", 5_000_000, "--model", "deepfm"),
    "spill-wide": lambda harness: spill(harness, *WIDE),
    "spill-uncached": lambda harness: spill(harness, *WIDE, page_cache=False),
    "admission": admission,
    "delta": delta,
    "sampling": graphs.sampling,
    "sage": graphs.sage,
    "deepwalk": graphs.deepwalk,
    "graph-memory": graphs.graph_memory,
    "pytorch": pytorch_layers,
    "sparse-update": sparse_update,
    "parquet": parquet,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        help=f"any of {', '.join(BENCHMARKS)}; default: all. scripts/bench lists some more",
    )
    parser.add_argument(
        "--repeats", type=int, default=3, help="of each rowmill run; the best counts"
    )
    parser.add_argument(
        "--write", action="store_true", help="put the figures in the manual's tables and chart"
    )
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")

    harness = Harness(args.cache, args.repeats)
    results: list[Row | Race] = []
    for name in args.names or BENCHMARKS:
        fresh = list(BENCHMARKS[name](harness))
        print(report.markdown(fresh), file=sys.stderr)  # A later one may fail.
        results += fresh
        if args.write:
            report.write(results, ROOT / "docs/performance.md")
    print(report.markdown(results))


if __name__ == "__main__":
    main()
