"""How much faster whole commands get with more cores, and what threads and clusters cost.

docs/performance.md has the methods.
"""

import argparse
import os
import resource
import shlex
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import report
from harness import ROOT, ROWMILL, Harness, Result, run, usable_cores
from readers import libsvm
from replay import Costs, Replay, Trace

EDGES_OF_A_NODE = 10
WORKERS, MANY, SERVERS = 8, 64, 2
CLICK_MODELS = {
    "lr": ["--model", "lr"],
    "fm": ["--model", "fm"],
    "deepfm-small": ["--model", "deepfm", "--hidden", "64,32"],
    "deepfm": ["--model", "deepfm"],
}
GRAPH_MODELS = ("deepwalk", "graphsage")
TITLES = {
    "lr": "LR",
    "fm": "FM",
    "deepfm-small": "DeepFM 64-32",
    "deepfm": "DeepFM 3x400",
    "fm-libsvm": "FM on libsvm",
    "deepwalk": "DeepWalk",
    "graphsage": "GraphSAGE",
}


@dataclass
class Workloads:
    harness: Harness
    size: int  # In clicks, or in edges.
    flags: list[str]
    # Models go to memory. A disk takes the same time however many cores wait for it.
    scratch: Path

    def line(self, name: str) -> list[object]:
        if name in GRAPH_MODELS:
            words = ["graph", "train", "--edges", self._graph(), "--model", name]
        elif name == "fm-libsvm":
            words = ["train", "--data", self._libsvm(), "--model", "fm"]
        else:
            words = ["train", "--data", self.harness.generated(self.size), *CLICK_MODELS[name]]
        return [ROWMILL, *words, *self.flags, "--json", "--quiet"]

    def run(self, name: str, *flags: object, cores: int = 1) -> Result:
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            return run(*self.line(name), "--out", Path(folder) / "model", *flags, cores=cores)

    def _graph(self) -> Path:
        folder = self.harness.folder / f"generated-graph-{self.size}"
        if not folder.exists():
            sizes = ["--nodes", self.size // EDGES_OF_A_NODE, "--edges", self.size]
            run(ROWMILL, "generate", "graph", *sizes, "--out", folder, "--json")
        return folder

    def _libsvm(self) -> Path:
        clicks = self.harness.generated(self.size)
        path = clicks.with_suffix(".libsvm")
        if not path.exists():
            partial = path.with_suffix(".partial")
            with clicks.open() as lines, partial.open("w") as out:
                out.writelines(libsvm(line.rstrip("\n").split("\t")) + "\n" for line in lines)
            partial.rename(path)
        return path


def traced(work: Workloads, name: str, cores: int, costs: Costs) -> Result:
    """A run on one core, with the seconds that it would take on `cores`."""
    path = work.harness.folder / "trace.json"
    result = work.run(name, "--trace", path, "--trace-threads", cores)
    replay = Replay(Trace.read(path), cores, costs)
    largest = ", ".join(f"{what} {time:.2f}" for what, time in replay.largest(7))
    print(f"  {name} on {cores} cores, {replay.seconds:.2f} s. The first thread's: {largest}")
    return result | {"modelled_seconds": replay.seconds}


def many_cores(work: Workloads, names: list[str], counts: list[int], repeats: int) -> list[str]:
    """Each speed-up is the time of the fastest run on one core, over a modelled or a real time."""
    measured = run(ROOT / "build/bench_pool_costs", cores=2)
    costs = Costs(measured["task_seconds"], measured["barrier_seconds"])
    # The trace leaves out the start and the end of the process.
    version = [str(ROWMILL), "--version"]
    outside = min(timeit.repeat(lambda: subprocess.check_output(version), number=1))
    real_counts = [count for count in counts if count <= len(usable_cores())]
    titles = ["one core, s", *(f"{count} cores, modelled" for count in counts)]
    titles += [f"{count} cores, measured" for count in real_counts]
    table = [f"| speed-up | {' | '.join(titles)} |", "|---" * (1 + len(titles)) + "|"]
    for name in names or TITLES:
        runs = [work.run(name)]  # It comes first, so that no trace has to wait for the disk.
        runs += [traced(work, name, count, costs) for count in counts]
        times = [outside + result["modelled_seconds"] for result in runs[1:]]
        alone = min(result["wall_seconds"] for result in runs)
        for count in real_counts:
            runs += [work.run(name, cores=count) for _ in range(repeats)]
            times.append(statistics.median(result["wall_seconds"] for result in runs[-repeats:]))
        if len({result["digest"] for result in runs}) != 1:
            raise RuntimeError("the number of threads has changed the model")
        speed_ups = " | ".join(f"{alone / time:.2f}" for time in times)
        table.append(f"| {TITLES[name]} | {alone:.1f} | {speed_ups} |")
        print(table[-1], flush=True)
    task, barrier = costs.task_seconds * 1e9, costs.barrier_seconds * 1e6
    return [*table, "", f"A task costs {task:.0f} ns, and a barrier {barrier:.1f} µs."]


def sharing(work: Workloads, names: list[str], binary: Path) -> list[str]:
    """The count slows a run about thirty times, so it is of a short input, in the large one's
    batches. A second run has more epochs, and the difference leaves out the start and the end."""
    threads, examples = 16, 16_384
    short = Workloads(work.harness, examples, ["--batch", "4096", "--lanes", "32"], work.scratch)
    count = work.harness.folder / "sharing.txt"
    counter = {"LD_PRELOAD": str(ROOT / "build/sharing/libtsan.so"), "ROWMILL_SHARING": str(count)}

    def moved(name: str, epochs: int) -> int:
        flags = [*work.flags, "--threads", threads, "--epochs", epochs]
        with tempfile.TemporaryDirectory(dir=work.scratch) as folder:
            line = [binary, *short.line(name)[1:], *flags, "--out", Path(folder) / "model"]
            subprocess.run(
                list(map(str, line)), env=os.environ | counter, check=True, capture_output=True
            )
        return int(count.read_text())

    table = [f"| on {threads} threads | kB an example that cross between threads |", "|---|---|"]
    for name in names or ["deepfm"]:
        each = (moved(name, 3) - moved(name, 1)) / (2 * examples)
        table.append(f"| {TITLES[name]} | {each / 1e3:.1f} |")
    return table


def with_cpu_seconds(command: Callable[[], Result]) -> Result:
    """Of the command and of all the processes that it waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    result = command()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return result | {"cpu_seconds": seconds}


def on_cluster(work: Workloads, name: str, workers: int) -> Result:
    flags = ["--workers", workers, "--servers", SERVERS, "--threads", 1]
    return with_cpu_seconds(lambda: work.run(name, *flags, cores=len(usable_cores())))


def cluster_row(work: Workloads, name: str) -> str:
    work.line(name)  # Makes the input, which is not to be counted.
    alone = with_cpu_seconds(lambda: work.run(name))
    job = on_cluster(work, name, WORKERS)
    if job["digest"] != alone["digest"]:
        raise RuntimeError("the cluster has changed the model")
    servers = [task for task in job["tasks"] if task["role"] == "server"]
    moved = sum(task["bytes_sent"] + task["bytes_received"] for task in servers)
    cells = [f"{alone['cpu_seconds']:.1f}", f"{job['cpu_seconds']:.1f}"]
    cells += [f"**{job['cpu_seconds'] / alone['cpu_seconds']:.2f}x**"]
    cells += [f"{moved / job['step'] / 1e6:.1f}", f"{job['tasks'][0]['calls'] / job['step']:.2f}"]
    return f"| {TITLES[name]} | {' | '.join(cells)} |"


def cluster(work: Workloads, names: list[str]) -> list[str]:
    titles = ["CPU seconds", "one process", f"{WORKERS} workers and {SERVERS} servers"]
    titles += ["ratio", "MB a step", "round trips a step"]
    table = [f"| {' | '.join(titles)} |", "|---" * len(titles) + "|"]
    return table + [cluster_row(work, name) for name in names or ["fm", "deepfm-small", "deepfm"]]


def many_workers(work: Workloads, names: list[str]) -> list[str]:
    """Both jobs have a lane for each of the most workers, and so give one digest."""
    table = [f"| a worker's CPU µs an example | {WORKERS} workers | {MANY} workers | ratio |"]
    table.append("|---" * 4 + "|")
    work = Workloads(work.harness, work.size, [*work.flags, "--lanes", str(MANY)], work.scratch)
    for name in names or ["fm", "deepfm-small"]:
        digest = work.run(name, cores=len(usable_cores()))["digest"]
        jobs = [on_cluster(work, name, workers) for workers in (WORKERS, MANY)]
        if any(job["digest"] != digest for job in jobs):
            raise RuntimeError("the cluster has changed the model")
        few, many = (
            sum(task["cpu_seconds"] for task in job["tasks"] if task["role"] == "worker")
            / job["examples"]
            * 1e6
            for job in jobs
        )
        table.append(f"| {TITLES[name]} | {few:.1f} | {many:.1f} | **{many / few:.2f}x** |")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("what", choices=["cores", "sharing", "cluster", "workers", "chart"])
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(TITLES)}")
    parser.add_argument("--size", type=int, default=10_000_000, help="clicks, or edges")
    parser.add_argument("--cores", type=int, nargs="+", default=[2, 16, 64])
    parser.add_argument("--repeats", type=int, default=5, help="of each run on real cores")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more for rowmill")
    parser.add_argument("--scratch", type=Path, default=Path("/dev/shm"), help="for the models")
    parser.add_argument(
        "--binary", type=Path, default=ROOT / "build-tsan/rowmill", help="whose sharing to count"
    )
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    args = parser.parse_args()
    work = Workloads(Harness(args.cache, repeats=1), args.size, args.flags, args.scratch)
    if args.what == "chart":
        return report.write_speed_ups(ROOT / "docs/performance.md")
    measure: dict[str, Callable[[], list[str]]] = {
        "cores": lambda: many_cores(work, args.models, args.cores, args.repeats),
        "sharing": lambda: sharing(work, args.models, args.binary),
        "cluster": lambda: cluster(work, args.models),
        "workers": lambda: many_workers(work, args.models),
    }
    return print(*measure[args.what](), sep="\n")


if __name__ == "__main__":
    main()
