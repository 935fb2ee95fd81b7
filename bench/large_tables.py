"""Tables that strain memory: a very large one, spilling, admission, and deltas."""

import contextlib
import os
import resource
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import ROWMILL, Harness, Row, peak_memory, run

NARROW = ["--row-type", "bf16", "--optimizer", "rowwise-adagrad"]


def write_distinct(path: Path, ids: range) -> Path:
    """A label and a ten-digit id on each line."""
    with path.open("wb") as file:
        file.write(b"label,id\n")
        for first in range(0, len(ids), 1 << 20):
            some = ids[first : first + (1 << 20)]
            values = np.arange(some.start, some.stop, some.step, dtype=np.uint32) + np.uint32(10**9)
            lines = np.tile(np.frombuffer(b"0,0000000000\n", np.uint8), (len(values), 1))
            lines[:, 0] += values % 3 == 0
            for place in range(11, 1, -1):
                values, digits = np.divmod(values, np.uint32(10))
                lines[:, place] += digits.astype(np.uint8)
            file.write(lines.tobytes())
    return path


def huge_table(harness: Harness) -> Iterator[Row]:
    """Needs 14 GB of memory and 12 GB of disk."""
    rows, model = 200_000_000, harness.folder / "model"
    data = write_distinct(harness.folder / "ids.csv", range(rows))
    flags = ["--model", "fm", "--dim", 15, "--categorical", "id", *NARROW]
    trained = harness.once().train(data, *flags, cores=2)
    sample = write_distinct(data, range(0, rows, 2000))
    reopened = run(ROWMILL, "evaluate", model, "--data", sample, "--json", cores=2)
    size = sum(path.stat().st_size for path in model.glob("*.safetensors"))
    shutil.rmtree(model)
    note = f"trained and saved in {trained['wall_seconds']:.0f} s, {size / 2**30:.1f} GiB on disk; "
    note += (
        f"reopened in {reopened['wall_seconds']:.0f} s, with AUC {reopened['auc']:.3f} on its ids"
    )
    peak = peak_memory(trained)
    yield Row(
        f"{trained['rows']:,} rows of 16 bf16, peak GiB",
        f"{peak / 2**30:.1f}",
        "",
        f"{peak / rows:.1f} bytes a row",
        note,
    )


def bare_peak(harness: Harness, data: Path, *flags: object) -> int:
    """Of a run whose tables keep only the last step's rows."""
    return peak_memory(harness.once().train(data, *flags, "--max-rows", 1, cores=2))


@contextlib.contextmanager
def without_page_cache(folder: Path) -> Iterator[None]:
    """Has the kernel forget the files that our children hold in the folder, ten times a second."""
    done = threading.Event()
    children = Path(f"/proc/self/task/{os.getpid()}/children")

    def forget_files_of(process: str) -> None:
        for link in Path("/proc", process, "fd").iterdir():
            if link.readlink().parent == folder:
                with link.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def forget() -> None:
        while not done.wait(0.1):
            for child in children.read_text().split():
                with contextlib.suppress(OSError):
                    forget_files_of(child)

    thread = threading.Thread(target=forget)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def spill(
    harness: Harness, name: str, rows: int, *flags: object, page_cache: bool = True
) -> Iterator[Row]:
    data, folder, once = harness.generated(rows), harness.folder / "spill", harness.once()
    whole = once.train(data, *flags, cores=2)
    # The tables are a little larger in memory than in files.
    limit = run(ROWMILL, "inspect", harness.folder / "model", "--json")["bytes"] // 4
    blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
    with contextlib.nullcontext() if page_cache else without_page_cache(folder):
        result = once.train(data, *flags, "--memory-limit", limit, "--spill", folder, cores=2)
    blocks = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - blocks
    if result["digest"] != whole["digest"]:
        raise RuntimeError("spilling has changed the model")
    ours, theirs = result["examples_per_second"], whole["examples_per_second"]
    note = f"peak {peak_memory(result) / limit - 1:+.0%} of {limit / 2**20:.0f} MiB; "
    note += f"{result['spilled_rows'] / result['rows']:.0%} of the rows on disk; "
    note += f"{blocks * 512 / 2**20:,.0f} MiB read from the device"
    how = "spilled" if page_cache else "spilled without the page cache"
    yield Row(f"{name}, {how}, rate", "", "the same run in memory", f"{ours / theirs:.0%}", note)


def admission(harness: Harness) -> Iterator[Row]:
    data, test = harness.generated(2_000_000), harness.generated(200_000, seed=1)
    flags, lean_flags = ["--model", "fm", "--test", test], ["--min-count", 3, *NARROW]
    losses = []
    for seed in range(3):
        whole, lean = (
            harness.once().train(data, *flags, "--seed", seed, *more, cores=2)
            for more in ([], lean_flags)
        )
        losses.append(whole["test"]["auc"] - lean["test"]["auc"])
    bare = bare_peak(harness, data, *flags)
    before, after = ((peak_memory(result) - bare) / 2**20 for result in (whole, lean))
    note = f"costs {', '.join(f'{loss:.4f}' for loss in losses)} AUC on three seeds; "
    note += f"{lean['rows']:,} rows against {whole['rows']:,}"
    figure = f"{before / after:.1f}x less"
    yield Row("admission and narrow rows, table MiB", f"{after:.0f}", f"{before:.0f}", figure, note)


def delta(harness: Harness) -> Iterator[Row]:
    rows, path, model = 10_000_000, harness.folder / "ids.csv", harness.folder / "model"
    flags = ["--model", "fm", "--categorical", "id"]
    harness.once().train(write_distinct(path, range(rows)), *flags)
    whole = run(ROWMILL, "inspect", model, "--json")["bytes"]
    day = harness.once().train(write_distinct(path, range(0, rows, 100)), "--init-from", model)
    added = run(ROWMILL, "inspect", model, "--json")["bytes"] - whole
    # This reads every row back, and fails unless they give the digest.
    if run(ROWMILL, "compact", model, "--json")["digest"] != day["digest"]:
        raise RuntimeError("the delta does not restore the model")
    against = f"{whole / 2**20:,.0f} whole"
    yield Row("a delta of 1% of rows, MiB", f"{added / 2**20:.1f}", against, f"{added / whole:.2%}")
