"""Counts the bytes that cross a device's bus, by the size of its cache. The CPU stands in."""

import argparse
import os
import tempfile
from pathlib import Path

from harness import Result
from package import command, generate_clicks

# DeepFM's rows have 8 + 1 weights, and as much state. The tower makes no difference to them.
MODEL = ["--model", "deepfm", "--dim", 8, "--hidden", 16, "--epochs", 1]
BYTES_OF_A_ROW = 2 * 9 * 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--batch", type=int, default=1024)
    options = parser.parse_args()
    os.environ["ROWMILL_STAND_IN"] = "1"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = generate_clicks(folder / "train", options.rows, range(1))
        test = generate_clicks(folder / "test", 100_000, range(1, 2))

        def train(*flags: object) -> Result:
            line = ["--data", data, "--test", test, "--out", folder / "model", "--overwrite"]
            return command("train", *line, *MODEL, "--batch", options.batch, *flags)

        native = train()
        print(f"{native['rows']:,} rows. On the CPU, AUC {native['test']['auc']:.5f}\n")
        print("| cache | bytes of rows for an example | of that without a cache | AUC |")
        print("|---|---|---|---|")
        without = 0
        for title, share in {"none": 0, "a tenth of the rows": 0.1, "all the rows": 1.01}.items():
            size = int(native["rows"] * share) * BYTES_OF_A_ROW
            result = train("--device", "cuda", "--device-cache", size)
            moved = result["device"]["row_bytes"]
            without = without or moved
            figures = f"{moved / options.rows:.0f} | {moved / without:.1%}"
            print(f"| {title} | {figures} | {result['test']['auc']:.5f} |", flush=True)


if __name__ == "__main__":
    main()
