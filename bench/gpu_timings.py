"""The timings of scripts/gpu-check: the GPU beside plain PyTorch, and each model's threads."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from click_models import FM, LARGE, LR, SMALL
from deadline import Budget, OutOfTime, StepFailed, results_of
from harness import ROOT, rate
from package import COMMAND, CORES, generate_clicks

FILES = 32
THREADS = [count for count in (1, 2, 4, 8, 16) if count <= CORES]
PHASES = ["starting", "reading", "computing", "tables", "evaluating", "saving"]
# What steps should take, in seconds, on an H100 and 16 cores. Budget shares the time out by them.
ONE_THREAD, START_AND_SAVE, GPU_RUN, PYTORCH_RUNS = 6, 1.5, 15, 25


@dataclass(frozen=True)
class Sizes:
    examples_per_file: int
    nodes: int
    gpu_batch: int
    pytorch_batches: int


REAL = Sizes(examples_per_file=250_000, nodes=120_000, gpu_batch=16_384, pytorch_batches=16)
REHEARSAL = Sizes(examples_per_file=512, nodes=2_000, gpu_batch=1_024, pytorch_batches=2)


class Timing(NamedTuple):
    examples: int
    seconds: dict[str, float]  # By phase.
    note: str

    @property
    def rate(self) -> float:
        """Of the steps alone. In so short a run, the start and the save would drown them."""
        return self.examples / sum(self.seconds[name] for name in PHASES[1:4])


def show(*cells: object) -> None:
    # One write for each line, since several threads may be printing.
    print(f"| {' | '.join(map(str, cells))} |\n", end="", flush=True)


def show_heading(*names: str) -> None:
    print()
    show(*names)
    show(*["---"] * len(names))


def seconds_on(threads: int) -> float:
    return ONE_THREAD / threads + START_AND_SAVE


class Timings:
    """Makes its data in `folder`. `failures` counts the steps that gave no figure."""

    def __init__(self, folder: Path, sizes: Sizes, end: float) -> None:
        self._folder, self._sizes = folder, sizes
        self.failures = 0
        shape = ["--nodes", sizes.nodes, "--edges", 10 * sizes.nodes, "--features", 50]
        line = [*COMMAND, "generate", "graph", *shape, "--out", folder / "graph"]
        with ThreadPoolExecutor(1) as pool:
            graph = pool.submit(subprocess.check_output, list(map(str, line)))
            generate_clicks(folder / "clicks", FILES * sizes.examples_per_file, range(FILES))
            graph.result()

        # Each has as much data as one thread trains on in about ONE_THREAD seconds.
        self._models: dict[str, list[object]] = {
            model.name: ["train", "--data", self._clicks(files), *model.flags]
            for model, files in ((LR, 32), (FM, 16), (SMALL, 6), (LARGE, 1))
        }
        edges = ["graph", "train", "--edges", folder / "graph/edges.tsv"]
        nodes = ["--nodes", folder / "graph/nodes.tsv"]
        self._models["DeepWalk"] = [*edges, "--model", "deepwalk"]
        self._models["GraphSAGE"] = [*edges, *nodes, "--model", "graphsage", "--dim", 256]
        on_threads = len(self._models) * sum(map(seconds_on, THREADS))
        self._budget = Budget(end, 2 * GPU_RUN + ONE_THREAD + PYTORCH_RUNS + on_threads)

    def _clicks(self, files: int) -> Path:
        """A folder with so many of the files."""
        part = self._folder / f"clicks-{files}"
        if not part.exists():
            part.mkdir()
            for path in sorted((self._folder / "clicks").iterdir())[:files]:
                (part / path.name).hardlink_to(path)
        return part

    def _train(self, line: Sequence[object], expected_seconds: float) -> Timing:
        """A run that reaches its limit saves a checkpoint, which has its times so far."""
        out, note = self._folder / "model", ""
        shutil.rmtree(out, ignore_errors=True)
        command = [*COMMAND, *line, "--epochs", 1, "--out", out, "--json", "--quiet"]
        try:
            for result in results_of(command, self._budget.take(expected_seconds)):
                note = result.get("device", {}).get("name", "")
        except OutOfTime as error:
            if not (out / "manifest.json").exists():
                raise
            note = str(error)
        training = json.loads((out / "manifest.json").read_text())["training"]
        seconds = {name: training[f"seconds_{name}"] for name in PHASES}
        return Timing(training["examples"], seconds, note)

    def _show_run(
        self, what: str, line: Sequence[object], expected_seconds: float, base: Timing | None
    ) -> Timing | None:
        try:
            timing = self._train(line, expected_seconds)
        except StepFailed as error:
            self.failures += 1
            show(what, *[""] * (3 + len(PHASES)), f"FAILED: {error}")
            return None
        ratio = f"{timing.rate / base.rate:.2f}x" if base else ""
        seconds = [f"{timing.seconds[name]:.2f}" for name in PHASES]
        show(what, rate(timing.rate), ratio, f"{timing.examples:,}", *seconds, timing.note)
        return timing

    def gpu(self) -> None:
        batch = self._sizes.gpu_batch
        title = f"{LARGE.name} from raw text, batch {batch}"
        show_heading(title, "examples/s", "against the CPU", "examples", *PHASES, "note")
        hidden = ",".join(map(str, LARGE.hidden))
        line = ["train", "--model", LARGE.kind, "--hidden", hidden, "--batch", batch, "--data"]
        what = f"`--device cpu`, {CORES} threads"
        cpu = self._show_run(what, [*line, self._clicks(4)], ONE_THREAD, None)
        for precision in ("fp32", "bf16"):
            flags = [self._clicks(FILES), "--device", "cuda", "--precision", precision]
            self._show_run(f"`--device cuda`, {precision}", [*line, *flags], GPU_RUN, cpu)

    def pytorch(self, device: str) -> None:
        batch = self._sizes.gpu_batch
        show_heading("the same in PyTorch, from memory", "precision", "examples/s")
        line = [sys.executable, ROOT / "bench/peers/gpu_deepfm.py", self._folder / "clicks"]
        sizes = ["--rows", self._sizes.pytorch_batches * batch, "--batch", batch]
        command = [*line, *sizes, "--hidden", *LARGE.hidden, "--device", device]
        try:
            for result in results_of(command, self._budget.take(PYTORCH_RUNS)):
                show(result["layer"], result["precision"], rate(result["examples_per_second"]))
        except StepFailed as error:
            self.failures += 1
            show("the rest", "", f"FAILED: {error}")

    def threads(self) -> None:
        show_heading("model, threads", "examples/s", "against 1", "examples", *PHASES, "note")
        for name, line in self._models.items():
            one = None
            for count in THREADS:
                flags = [*line, "--threads", count]
                timing = self._show_run(f"{name}, {count}", flags, seconds_on(count), one)
                one = timing if count == 1 else one
