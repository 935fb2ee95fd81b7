"""Runs rowmill and its peers as child processes, pinned to the same cores."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ROWMILL = Path(os.environ.get("ROWMILL_BINARY", ROOT / "build/rowmill"))
Result = dict[str, Any]

# Huge pages, and a heap that is kept, are worth about 15% to PyTorch.
PEER_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0"
    ":glibc.malloc.trim_threshold=17179869184",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "DGLBACKEND": "pytorch",
}


@dataclass
class Row:
    """One line of the results."""

    workload: str
    ours: str
    against: str
    figure: str
    note: str = ""


@dataclass
class Race:
    """rowmill beside its peers. All rates are in the workload's unit."""

    workload: str
    ours: float
    peers: dict[str, float]
    peer_peak: int
    note: str = ""
    limit: float | None = None
    peak: int | None = None

    @property
    def rival(self) -> str:
        return max(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.ours / self.peers[self.rival]


def rate(value: float) -> str:
    return f"{value / 1e6:.2f}M" if value >= 1e6 else f"{value / 1e3:.1f}k"


def peak_memory(result: Result) -> int:
    return int(result["tasks"][0]["peak_memory_bytes"])


def against_fastest(
    workload: str,
    ours: float,
    peers: dict[str, Result],
    unit: str,
    note: str = "",
    *,
    limit: float | None = None,
    peak: int | None = None,
) -> Race:
    """`limit` is the rate of the work that cannot be left out, and `peak` our bytes of memory."""
    rival = max(peers.values(), key=lambda peer: peer[unit])
    rates = {name: peer[unit] for name, peer in peers.items()}
    return Race(workload, ours, rates, rival["peak_rss_mib"] << 20, note, limit, peak)


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def run(
    *command: object, cores: int | list[int] = 1, environment: dict[str, str] | None = None
) -> Result:
    """Returns the JSON object that the command prints last, and its `wall_seconds`."""
    words = [str(word) for word in command]
    print("+", *words, file=sys.stderr, flush=True)
    allowed = cores if isinstance(cores, list) else usable_cores()[-cores:]
    inherited = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
    start = time.perf_counter()
    output = subprocess.check_output(
        ["taskset", "--cpu-list", ",".join(map(str, allowed)), *words],
        env=inherited | (environment or {}),
    )
    result: Result = json.loads(output.splitlines()[-1])
    return result | {"wall_seconds": time.perf_counter() - start}


@dataclass
class Harness:
    cache: Path
    repeats: int

    @property
    def folder(self) -> Path:
        """For data and models, which are kept between runs."""
        path = self.cache / "bench"
        path.mkdir(parents=True, exist_ok=True)
        return path

    def peer(
        self, script: str, *arguments: object, framework: str = "torch", cores: int = 1
    ) -> Result:
        python = self.cache / f"peers-{framework}/bin/python"
        path = ROOT / "bench/peers" / script
        return run(python, path, *arguments, cores=cores, environment=PEER_ENVIRONMENT)

    def train(self, data: Path, *flags: object, cores: int = 1, epochs: int = 1) -> Result:
        """The fastest of some runs."""
        command = [ROWMILL, "train", "--data", data, "--out", self.folder / "model"]
        command += ["--overwrite", "--epochs", str(epochs), "--json", "--quiet"]
        results = [run(*command, *flags, cores=cores) for _ in range(self.repeats)]
        return max(results, key=lambda result: result["examples_per_second"])

    def once(self) -> "Harness":
        return Harness(self.cache, repeats=1)

    def generated(self, rows: int, seed: int = 0) -> Path:
        """From `rowmill generate clicks`, whose ids are Zipf-distributed."""
        path = self.folder / f"generated-{rows}-{seed}.tsv"
        if not path.exists():
            flags = ["--rows", rows, "--seed", seed, "--out", path, "--json"]
            run(ROWMILL, "generate", "clicks", *flags)
        return path

    def clicks(self) -> Path:
        """A million rows in Criteo's layout, with a copy for Vowpal Wabbit beside them."""
        path = self.folder / "clicks.tsv"
        done = path.with_suffix(".done")
        if not done.exists():
            self.peer("make_clicks.py", path)
            done.touch()
        return path
