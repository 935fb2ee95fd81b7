"""The rate of each text reader, from bytes to batches, on the same clicks in every format."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from harness import ROOT, Harness, Row, run

ROWS = 200_000
GOAL = 300e6
Cells = list[str]


def counts(cells: Cells) -> list[tuple[int, str]]:
    return [(i, cell) for i, cell in enumerate(cells[1:14], 1) if cell]


def ids(cells: Cells) -> list[tuple[int, int]]:
    """Each field's number and its id, hashed into ten million as converters do."""
    return [(i, (int(cell, 16) + i) % 10**7 + 14) for i, cell in enumerate(cells[14:], 14) if cell]


def libsvm(cells: Cells) -> str:
    features = counts(cells) + [(index, "1") for index in sorted(x for _, x in ids(cells))]
    return " ".join([cells[0], *(f"{index}:{value}" for index, value in features)])


def libffm(cells: Cells) -> str:
    numbers = [f"{i}:{i}:{value}" for i, value in counts(cells)]
    return " ".join([cells[0], *numbers, *(f"{i}:{x}:1" for i, x in ids(cells))])


def vw(cells: Cells) -> str:
    numbers = " ".join(f"I{i}:{value}" for i, value in counts(cells))
    words = " ".join(f"C{i}_{cell}" for i, cell in enumerate(cells[14:], 1) if cell)
    return f"{2 * int(cells[0]) - 1} |i {numbers} |c {words}"


def fractions(cells: Cells) -> list[str]:
    return [f"{int(cell or 0) / 600:.6f}" for cell in cells[1:14]]


def paddle(cells: Cells) -> str:
    dense = [f"dense_feature:{value}" for value in fractions(cells)]
    return " ".join([f"click:{cells[0]}", *dense, *(f"{i}:{x}" for i, x in ids(cells))])


def multislot(cells: Cells) -> str:
    slots = [f"1 {int(cell or '0', 16)}" for cell in cells[14:]]
    return " ".join(["1", cells[0], "13", *fractions(cells), *slots])


def jsonl(cells: Cells) -> str:
    numbers = {f"I{i}": int(cell) if cell else None for i, cell in enumerate(cells[1:14], 1)}
    words = {f"C{i}": cell or None for i, cell in enumerate(cells[14:], 1)}
    return json.dumps({"label": int(cells[0])} | numbers | words)


# How a row is written, and the separator if pandas can read it.
FORMATS: dict[str, tuple[Callable[[Cells], str], str | None]] = {
    "TSV": ("\t".join, "\t"),
    "CSV": (",".join, ","),
    "CSV with spaces": (", ".join, ","),
    "quoted CSV": (lambda cells: ",".join(f'"{cell}"' for cell in cells), ","),
    "libsvm": (libsvm, None),
    "libffm": (libffm, None),
    "Vowpal Wabbit": (vw, None),
    "Paddle slots": (paddle, None),
    "MultiSlot": (multislot, None),
    "JSON Lines": (jsonl, None),
}


def converted(harness: Harness, name: str) -> Path:
    path = harness.folder / f"readers-{name.replace(' ', '-')}.txt"
    if not path.exists():
        line = FORMATS[name][0]
        with harness.clicks().open() as clicks:
            rows = (row.rstrip("\n").split("\t") for row in islice(clicks, ROWS))
            path.write_text("".join(line(cells) + "\n" for cells in rows))
    return path


def readers(harness: Harness) -> Iterator[Row]:
    for name, (_, separator) in FORMATS.items():
        path = converted(harness, name)
        result = run(ROOT / "build/bench_read_speed", path)
        assert result["rows"] == ROWS
        ours, theirs, against = result["bytes_per_s"], GOAL, "the goal"
        if separator:
            theirs, against = harness.peer("read_csv.py", path, separator)["bytes_per_s"], "pandas"
        yield Row(
            f"reading {name}, MB/s",
            f"{ours / 1e6:.0f}",
            f"{theirs / 1e6:.0f} {against}",
            f"{ours / theirs:.2f}x",
            f"{result['cells_bytes_per_s'] / 1e6:.0f} MB/s to cells, before encoding",
        )
