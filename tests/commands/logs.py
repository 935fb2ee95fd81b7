"""Click logs whose true chances are known, as data frames."""

import numpy as np
import pandas as pd

from support import predictions, result_of, train

CITIES = np.array(["Oslo", "Lima", "Pune", "Kiel", "Nara", "Graz"])
QUICK = ["--model", "fm", "--dim", 4, "--overwrite"]


def click_log(count, seed=0):
    """A user, a city and a price each move the chance of a click."""
    truth, rng = np.random.default_rng(99), np.random.default_rng(seed)
    of_user, of_city = truth.normal(0, 0.8, 200), truth.normal(0, 0.8, len(CITIES))
    user, city = rng.integers(200, size=count), rng.integers(len(CITIES), size=count)
    price = rng.normal(size=count)
    chance = 1 / (1 + np.exp(1 - of_user[user] - of_city[city] - price))
    columns = {"click": (rng.random(count) < chance).astype(int), "user_id": user + 1}
    return pd.DataFrame(columns | {"city": CITIES[city], "price": (50 + 10 * price).round(2)})


def save(frame, path, **options):
    """In the format that the name's ending stands for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        frame.to_parquet(path, **{"index": False} | options)
    else:
        frame.to_csv(path, **{"index": False} | options)
    return path


def kinds(path, *flags):
    return {one["name"]: one["kind"] for one in result_of("inspect", path, *flags)["columns"]}


def fit(data, out, *flags):
    return train(data, out, *QUICK, *flags)


def scores(model, frame, *flags, name="scored.csv", **options):
    return predictions(model, save(frame, model.parent / name, **options), *flags).tolist()
