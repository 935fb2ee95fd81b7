"""What the input layer costs: by format, by epoch, by worker, and as the input grows.

Given another build of rowmill, it times that too. The builds take turns, so that they meet the
same noise.
"""

import argparse
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from harness import ROWMILL, run

ROWS = 1_000_000
WORKERS = 8
REPEATS = 5


def line(program: Path, data: Path, epochs: int, folder: Path) -> list[str]:
    words = [program, "train", "--data", data, "--out", folder / "model", "--overwrite"]
    return [*map(str, words), "--model", "lr", "--epochs", str(epochs), "--json", "--quiet"]


def seconds(folder: Path, *runs: tuple[Path, Path, int]) -> list[float]:
    """For each program, input and number of epochs, the quickest whole process on one core."""
    times = [[run(*line(*each, folder))["wall_seconds"] for each in runs] for _ in range(REPEATS)]
    return [min(each) for each in zip(*times, strict=True)]


def share_read_by_a_worker(data: Path, folder: Path) -> float:
    """The most that any one reads, as strace counts it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = f"127.0.0.1:{free.getsockname()[1]}"
    job = [*line(ROWMILL, data, 1, folder), "--ps_hosts", server]
    job += ["--worker_hosts", ",".join(f"127.0.0.1:{i + 1}" for i in range(WORKERS))]
    tasks = [subprocess.Popen([*job, "--job_name", "ps", "--task_index", "0"])]
    logs = [folder / f"reads-{rank}" for rank in range(WORKERS)]
    for rank, log in enumerate(logs):
        trace = ["strace", "-f", "--seccomp-bpf", "-s0", "-etrace=read,pread64", "-P", str(data)]
        worker = [*job, "--job_name", "worker", "--task_index", str(rank)]
        tasks.append(subprocess.Popen([*trace, "-o", log, *worker], stdout=subprocess.DEVNULL))
    if any(task.wait() for task in tasks):
        raise RuntimeError("a task failed")
    counts = [re.findall(r"= (\d+)$", log.read_text(), re.MULTILINE) for log in logs]
    return max(sum(map(int, each)) for each in counts) / data.stat().st_size


def table(path: Path, rows: int, columns: int, files: int) -> Path:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(1000, size=(rows, columns))).add_prefix("id_")
    frame.insert(0, "label", rng.integers(2, size=rows))
    path.mkdir()
    for i, part in enumerate(np.array_split(np.arange(rows), files)):
        frame.iloc[part].to_csv(path / f"{i:05}.csv", index=False)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", nargs="?", type=Path, help="another build's rowmill")
    other = parser.parse_args().other
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text, parquet = folder / "clicks.tsv", folder / "clicks.parquet"
        run(ROWMILL, "generate", "clicks", "--rows", ROWS, "--out", text, "--json")
        names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
        frame = pd.read_csv(text, sep="\t", names=names, dtype_backend="pyarrow")
        frame.to_parquet(parquet, row_group_size=32_768)

        runs = {"TSV, 1 epoch": (ROWMILL, text, 1), "TSV, 5 epochs": (ROWMILL, text, 5)}
        runs["Parquet, 1 epoch"] = (ROWMILL, parquet, 1)
        if other:
            runs |= {"other, 1 epoch": (other, text, 1), "other, 5 epochs": (other, text, 5)}
        for title, time in zip(runs, seconds(folder, *runs.values()), strict=True):
            print(f"{title}: {time:.2f} s", flush=True)

        for data in (text, parquet):
            share = share_read_by_a_worker(data, folder)
            print(f"one of {WORKERS} workers reads {share:.0%} of {data.name}", flush=True)

        growth = {
            "rows": [(200_000, 10, 1), (2_000_000, 10, 1)],
            "columns": [(20_000, 100, 1), (20_000, 1000, 1)],
            "files": [(50_000, 10, 500), (500_000, 10, 5000)],
        }
        for title, shapes in growth.items():
            inputs = [table(folder / f"{title}-{i}", *shape) for i, shape in enumerate(shapes)]
            small, large = seconds(folder, *((ROWMILL, data, 1) for data in inputs))
            print(f"10x the {title}: {large / small:.1f}x the time ({large:.2f} s)", flush=True)


if __name__ == "__main__":
    main()
