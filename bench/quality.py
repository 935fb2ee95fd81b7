"""Test scores and CPU time of the default model on public tables, beside CatBoost and LightGBM.

docs/models.md says what the sets are. They are not ours to ship, so --data names their folder.
"""

import argparse
import gzip
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd

from cores import with_cpu_seconds
from harness import ROOT, ROWMILL, Harness, Result, peak_memory, run

OURS = {"default": [], "lr": ["--model", "lr"]}
PEERS = {"CatBoost": "catboost", "LightGBM": "lightgbm"}
CRITEO_NUMBERS = [str(position) for position in range(2, 15)]
ADULT_NUMBERS = ["1", "3", "5", "11", "12", "13"]


@dataclass
class Table:
    """rowmill reads the files as they are, and is told only the label and what to ignore."""

    train: str
    test: str | None  # Without one, every fifth row is the test.
    label: str
    ignore: list[str] = field(default_factory=list)
    numbers: list[str] = field(default_factory=list)  # The peers take all others as categories.
    reading: dict[str, Any] = field(default_factory=dict)  # For pandas.

    def files(self, data: Path, folder: Path) -> tuple[Path, Path]:
        if self.test:
            return data / self.train, data / self.test
        header, *rows = gzip.decompress((data / self.train).read_bytes()).splitlines(keepends=True)
        train, test = folder / "train.csv", folder / "test.csv"
        test.write_bytes(b"".join([header, *rows[4::5]]))
        del rows[4::5]
        train.write_bytes(b"".join([header, *rows]))
        return train, test

    def read(self, path: Path, names: list[str] | None = None) -> pd.DataFrame:
        if path.suffix == ".parquet":
            return pd.read_parquet(path)
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, **self.reading)
        if "header" in self.reading:
            return frame.rename(columns=lambda place: str(place + 1))
        if names and self.label not in frame:
            return pd.read_csv(path, dtype=str, keep_default_na=False, names=names)
        return frame

    def for_peers(self, frame: pd.DataFrame) -> pd.DataFrame:
        labels = frame[self.label].astype(str).str.match("1|>50K").astype(int)
        frame = frame.drop(columns=[self.label, *self.ignore]).astype(str)
        for name in self.numbers:
            frame[name] = pd.to_numeric(frame[name], errors="coerce")
        return frame.assign(label=labels)


TABLES = {
    "Amazon access": Table("amazon-access/train.csv.gz", "amazon-access/test.csv.gz", "label"),
    "flights": Table(
        "flights/train.csv.gz", "flights/test.csv.gz", "label", numbers=["hour", "distance"]
    ),
    "KuaiRand": Table(
        "kuairand/train.parquet",
        "kuairand/test.parquet",
        "is_click",
        ignore=["long_view", "is_like", "time_ms"],
        numbers=["hour", "duration_ms"],
    ),
    "Adult": Table(
        "adult/adult.data",
        "adult/adult.test",
        "15",
        numbers=ADULT_NUMBERS,
        reading={"header": None, "skipinitialspace": True, "comment": "|"},
    ),
    "Criteo": Table(
        "criteo/train.tsv",
        "criteo/test.tsv",
        "1",
        numbers=CRITEO_NUMBERS,
        reading={"header": None, "sep": "\t"},
    ),
    "Avazu": Table("avazu/train.csv", "avazu/test.csv", "click", ignore=["id"]),
    "TalkingData": Table(
        "talkingdata/train_sample.csv.gz",
        None,
        "is_attributed",
        ignore=["attributed_time", "click_time"],
    ),
}


def train(harness: Harness, data: Path, test: Path, *flags: object) -> Result:
    line = [ROWMILL, "train", "--data", data, "--test", test, *flags]
    line += ["--out", harness.folder / "model", "--overwrite", "--json", "--quiet"]
    result = with_cpu_seconds(lambda: run(*line))
    return result | result["test"]


def scores_on(table: Table, harness: Harness, args: argparse.Namespace) -> dict[str, Result]:
    """For each contestant, the means over its seeds."""
    files = table.files(args.data, harness.folder)
    flags = [
        "--label",
        table.label,
        *(["--ignore", ",".join(table.ignore)] if table.ignore else []),
    ]
    runs = {
        name: [train(harness, *files, *flags, *own, "--seed", seed) for seed in range(args.seeds)]
        for name, own in OURS.items()
    }
    frames = [table.read(files[0])]
    frames.append(table.read(files[1], list(frames[0])))
    copies = [harness.folder / name for name in ("train.parquet", "test.parquet")]
    for frame, copy in zip(frames, copies):
        table.for_peers(frame).to_parquet(copy)
    for name, library in PEERS.items():
        runs[name] = [
            harness.peer("trees.py", library, *copies, "--seed", seed, framework="trees")
            for seed in range(args.peer_seeds or args.seeds)
        ]
    keys = ("auc", "logloss", "cpu_seconds")
    return {name: {key: mean(r[key] for r in each) for key in keys} for name, each in runs.items()}


def cell(result: Result) -> str:
    return f"{result['auc']:.4f} / {result['logloss']:.4f}, {result['cpu_seconds']:.1f} s"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"Of: {', '.join(TABLES)}, generated")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/clicks")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-seeds", type=int, help="CatBoost takes ten minutes for each")
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()
    harness = Harness(args.cache, repeats=1)
    chosen = args.tables or [*TABLES, "generated"]

    if names := [name for name in TABLES if name in chosen]:
        if not args.data.is_dir():
            parser.error(f"{args.data} is no folder. Give that of the tables in --data")
        print_row("AUC / log-loss, CPU time", *OURS, *PEERS)
        print("|---" * (1 + len(OURS | PEERS)) + "|")
        rows = []
        for name in names:
            rows.append(scores_on(TABLES[name], harness, args))
            print_row(name, *map(cell, rows[-1].values()))
        print_row("mean AUC", *(f"{mean(row[who]['auc'] for row in rows):.4f}" for who in rows[0]))
    if "generated" in chosen:
        files = harness.generated(1_000_000), harness.generated(100_000, seed=1)
        print("\n| a million generated clicks | AUC / log-loss, CPU time | peak memory |")
        print("|---|---|---|")
        for name, flags in {"default": [], "deepfm": ["--model", "deepfm"]}.items():
            result = train(harness, *files, *flags)
            print_row(name, cell(result), f"{peak_memory(result) >> 20} MiB")


if __name__ == "__main__":
    main()
