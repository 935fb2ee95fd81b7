"""Click models from raw text, beside Vowpal Wabbit and PyTorch."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, ROWMILL, Harness, Race, Result, Row, against_fastest, peak_memory, run

BATCH, NUMBERS, FIELDS, DIM = 1024, 13, 26, 16
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


@dataclass(frozen=True)
class Model:
    name: str
    kind: str
    hidden: tuple[int, ...] = ()
    precision: str = "fp32"

    @property
    def flags(self) -> list[str]:
        hidden = ["--hidden", ",".join(map(str, self.hidden))] if self.hidden else []
        return ["--model", self.kind, *hidden, "--precision", self.precision]

    @property
    def operations(self) -> int:
        """In an example's three products for each layer, with no zero skipped."""
        widths = [FIELDS * DIM + NUMBERS, *self.hidden]
        return 6 * sum(a * b for a, b in itertools.pairwise(widths))


LR, FM = Model("LR", "lr"), Model("FM", "fm")
SMALL = Model("DeepFM 64-32", "deepfm", (64, 32))
LARGE = Model("DeepFM 3x400", "deepfm", (400, 400, 400))


def precisions(model: Model) -> list[Model]:
    """Without the instructions, bf16 is slower for both sides."""
    narrow = Model(f"{model.name} in bf16", model.kind, model.hidden, "bf16")
    return [model, narrow] if HAS_BF16 else [model]


def limit(harness: Harness, model: Model) -> float:
    """Rows a second for cutting the text into cells, touching each batch's distinct rows, and
    multiplying at the core's peak, one after another."""
    data = harness.clicks()
    text = run(ROOT / "build/bench_read_speed", data)
    machine = run(ROWMILL, "doctor", "--json")
    peak = machine["peak_bf16_gflops" if model.precision == "bf16" else "peak_gflops"] * 1e9
    seconds = data.stat().st_size / text["cells_bytes_per_s"] / text["rows"]
    seconds += text["distinct_ids"] / text["rows"] / machine["peak_rows_per_second"]
    return float(1 / (seconds + model.operations / peak))


def race(harness: Harness, model: Model, peers: dict[str, Result], their_loss: float) -> Race:
    ours = harness.train(harness.clicks(), *model.flags)
    result = against_fastest(
        f"{model.name}, rows/s",
        ours["examples_per_second"],
        peers,
        "rows_per_s",
        limit=limit(harness, model),
        peak=peak_memory(ours),
    )
    whole = ours["examples"] / ours["wall_seconds"] / result.peers[result.rival]
    result.note = f"loss {ours['loss']:.4f} against {their_loss:.4f}; {whole:.2f}x with the save"
    return result


def against_torch(harness: Harness, model: Model) -> Race:
    def torch(*flags: str) -> Result:
        precision = ["--bf16"] if model.precision == "bf16" else []
        options = [*flags, *precision, "--batch", BATCH, "--mlp", *model.hidden]
        return harness.peer("clicks.py", harness.clicks(), "torch", *options)

    # The variants compute the same thing, so one shows the quality of all.
    peers = {
        "PyTorch": torch(),
        "PyTorch by hand": torch("--manual", "--whole-pass"),
        "PyTorch compiled": torch("--manual", "--compile"),
    }
    return race(harness, model, peers, peers["PyTorch by hand"]["progressive_log_loss"])


def lr(harness: Harness) -> Iterator[Race | Row]:
    def vw(*flags: str) -> Result:
        line = [harness.clicks(), "vw", "--options=--adaptive -l 0.05", *flags]
        return harness.peer("clicks.py", *line)

    text, cached = vw(), vw("--cache")
    yield race(harness, LR, {"Vowpal Wabbit": text}, text["progressive_log_loss"])
    ours = harness.train(harness.clicks(), *LR.flags, epochs=5)
    # Its first epoch reads the text, and the others its cache file.
    theirs = 5 / (1 / text["rows_per_s"] + 4 / cached["rows_per_s"])
    yield against_fastest(
        "LR over five epochs, rows/s",
        ours["examples"] / ours["wall_seconds"],
        {"Vowpal Wabbit": cached | {"rows_per_s": theirs}},
        "rows_per_s",
        "the whole process, against its cache file",
        peak=peak_memory(ours),
    )


def fm(harness: Harness) -> Iterator[Race]:
    yield against_torch(harness, FM)


def small_deepfm(harness: Harness) -> Iterator[Race]:
    return (against_torch(harness, model) for model in precisions(SMALL))


def deepfm(harness: Harness) -> Iterator[Race]:
    return (against_torch(harness, model) for model in precisions(LARGE))
