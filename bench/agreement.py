"""How far a device's loss and gradients are from the CPU's, seen from outside.

One step of plain gradient descent, from a saved model, moves each weight by its gradient.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rowmill

MODELS = ["lr", "fm", "wide-deep", "deepfm", "dcn", "dlrm", "deep-counts"]
TASKS = ["binary", "regression", "multiclass"]
ROWS = 300

# Between them they have every kind of field, and every layer.
PLAIN = {"categorical": "user,item", "ignore": "seen,tags,words"}
NO_NUMBERS = PLAIN | {"ignore": "seen,tags,words,price"}
HISTORY = {"categorical": "user,item", "history": "seen:item", "ignore": "tags,words"}
LISTS = {
    "categorical": "user,item",
    "list": "seen,tags,words",
    "pool": "seen=mean,tags=max",
    "share": "item+seen",
    "cross": "user+item",
    "column_dim": "user=6,words=2",
}


def write_rows(path: Path, task: str, seed: int, count: int = ROWS) -> Path:
    """Each seed has some ids of its own."""
    rng = np.random.default_rng(seed)

    def some(prefix: str) -> list[str]:
        return [f"{prefix}{i}" for i in rng.integers(12 + 4 * seed, size=rng.integers(4))]

    with path.open("w") as file:
        file.write("label,user,item,price,seen,tags,words,weight\n")
        for _ in range(count):
            user, item, price = rng.integers(20 + 5 * seed), rng.integers(12), rng.normal()
            signal = item % 3 - 1 + price + rng.normal(0, 0.5)
            label = {
                "binary": int(signal > 0.5),
                "regression": f"{5 + signal:.3f}",
                "multiclass": ["low", "mittel", "très haut"][np.digitize(signal, [-0.5, 0.8])],
            }[task]
            words = [f"{word}:{rng.uniform(0.5, 2):.2f}" for word in some("w")]
            lists = ",".join("|".join(each) for each in (some("i"), some("t"), words))
            file.write(f"{label},u{user},i{item},{price:.3f},{lists},{rng.uniform(0, 3):.2f}\n")
    return path


def trained(folder: Path, model: str, task: str, columns: dict[str, str]) -> rowmill.Model:
    """A small model whose weights have all moved."""
    options: dict[str, Any] = {"negative_rate": 0.5} if task == "binary" else {}
    options |= {"dim": 4, "hidden": [24, 6], "lr": 0.3, "dense_lr": 0.01, "weight": "weight"}
    data = write_rows(folder / "first.csv", task, seed=0)
    return rowmill.train(data, model=model, epochs=3, quiet=True, **options | columns)


def _weights(model: rowmill.Model, folder: Path) -> dict[str, NDArray[Any]]:
    words = ["export", str(model.path), "--to", "npy", "--out", str(folder)]
    subprocess.run([sys.executable, "-m", "rowmill", *words], check=True, capture_output=True)
    arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    return {name: values for name, values in arrays.items() if values.dtype == np.float32}


def differences(
    folder: Path, start: rowmill.Model, task: str, devices: list[dict[str, str]]
) -> list[float]:
    """For each device, the largest relative error: in the loss, or in any table's gradient."""
    data = write_rows(folder / "second.csv", task, seed=1)

    def step(rate: float, options: dict[str, Any]) -> tuple[float, dict[str, NDArray[Any]]]:
        options = options | {"optimizer": "sgd", "lr": rate, "vector_lr": rate, "batch": ROWS}
        options |= {"dense_optimizer": "sgd", "dense_lr": rate, "epochs": 1, "quiet": True}
        options |= {"negative_rate": 0.5} if task == "binary" else {}
        model = rowmill.train(data, init_from=start.path, **options)
        assert model.result is not None
        assert ("device" in model.result) == (options.get("device", "cpu") != "cpu")
        return model.result["loss"], _weights(model, folder / "weights")

    # A long step, so that the rounding of the weights is small beside it.
    rate = 100
    _, before = step(1e-30, {})
    loss, after = step(rate, {})
    # A table may have no gradient at all, behind a ReLU that is shut.
    moves = {name: max(np.abs(after[name] - before[name]).max(), 1e-20) for name in after}
    errors = []
    for device in devices:
        other_loss, other = step(rate, device)
        each = [np.abs(other[name] - after[name]).max() / move for name, move in moves.items()]
        errors.append(float(np.max([abs(other_loss / loss - 1), *each])))
    return errors
