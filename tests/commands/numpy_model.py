"""A model's predictions from its export alone, by docs/export.md and docs/models.md."""

import json
import re

import numpy as np


def unescape(text):
    return re.sub(r"\\(.)", lambda m: {"t": "\t", "n": "\n", "r": "\r"}.get(m[1], m[1]), text)


def read_ids(path):
    return [tuple(map(unescape, line.split("\t")[:2])) for line in path.read_text().splitlines()]


def value_of(column, cell):
    """The name under which the export lists this cell's row."""
    if cell == "" or column["kind"] != "numeric":
        return str(cell)
    edges = [-np.inf, *column["edges"], np.inf]
    at = np.searchsorted(edges, float(cell), side="right")
    return "[" + ",".join(repr(edge).removesuffix(".0") for edge in edges[at - 1 : at + 1]) + ")"


def number_of(column, cell):
    if cell == "":
        return 0
    x = np.sign(float(cell)) * np.log1p(abs(float(cell))) if column["logarithmic"] else float(cell)
    return np.clip((x - column["center"]) * column["scale"], -10, 10)


def ids_of(columns, column, row):
    """The names and factors of a field's ids."""
    if column["kind"] == "cross":
        parts = [columns[i] for i in column["parts"]]
        return [("&".join(value_of(part, row[part["name"]]) for part in parts), 1)]
    cell = row[column["name"]]
    if column["kind"] != "list":
        return [(value_of(column, cell), 1)]
    values = row[columns[column["values"]]["name"]] if "values" in column else [1] * len(cell)
    divisor = len(cell) ** {"mean": 1, "sqrtn": 0.5}.get(column["pooling"], 0)
    return [(str(i), number_of(column, v) / divisor) for i, v in zip(cell, values, strict=True)]


def count_features(folder, schema, index, rows):
    """For each example, the features of each counted set."""
    columns, codes = schema["columns"], np.load(folder / "vectors.codes.npy")[:, 0].tolist()
    keys = np.load(folder / "counts.keys.npy")[:, 0].tolist()
    features = dict(zip(keys, np.load(folder / "counts.npy"), strict=True))
    zeros = np.zeros_like(features[keys[0]])

    def of_set(counted, row):
        key = counted["number"]
        for column in (columns[i] for i in counted["columns"]):
            [(name, _)] = ids_of(columns, column, row)
            place = index.get((table_of(columns, column), name))
            if place is None:
                return zeros
            key = (key * 0x9E3779B97F4A7C15 + codes[place]) % 2**64
        return features.get(key, zeros)

    return [np.concatenate([of_set(counted, row) for counted in schema["counted"]]) for row in rows]


def table_of(columns, field):
    return (columns[field["shares"]] if "shares" in field else field)["name"]


def score_from_export(folder, rows):
    model = json.loads((folder / "model.json").read_text())
    columns, dim = model["schema"]["columns"], model["architecture"]["dim"]
    fields = [c for c in columns if c["kind"] == "numeric"]
    fields += [c for c in columns if "categorical" in c["kind"] or c["kind"] in ("list", "cross")]
    index = {name: i for i, name in enumerate(read_ids(folder / "vectors.ids.tsv"))}

    def bags(file):
        """For each example and field, the rows that count: one, unless they are summed."""
        matrix = np.load(folder / file).astype(np.float64)
        matrix = np.vstack([matrix, np.zeros(matrix.shape[1])])

        def bag(field, row):
            table = table_of(columns, field)
            found = [x * matrix[index.get((table, i), -1)] for i, x in ids_of(columns, field, row)]
            stacked = np.array(found or [matrix[-1]])
            return stacked.max(0, keepdims=True) if field.get("pooling") == "max" else stacked

        return [[bag(field, row) for field in fields] for row in rows]

    vectors = bags("vectors.npy")
    outputs: list[np.ndarray] = []
    for layer in model["architecture"]["layers"]:
        x = [outputs[i["layer"]][:, i["first"] : i["first"] + i["width"]] for i in layer["inputs"]]
        match layer["type"]:
            case "input":
                numeric = [c for c in columns if "numeric" in c["kind"]]
                numbers = [[number_of(c, r[c["name"]]) for c in numeric] for r in rows]
                pooled = [np.concatenate([bag.sum(0)[:dim] for bag in row]) for row in vectors]
                y = np.hstack([pooled, numbers])
                if "counted" in model["schema"]:
                    y = np.hstack([y, count_features(folder, model["schema"], index, rows)])
            case "first_order":
                y = np.array([np.vstack(row).sum(0) for row in bags("first_order.npy")])
            case "linear":
                weights = np.load(folder / f"dense.{layer['table']}.npy")
                y = x[0] @ weights[:-1] + weights[-1]
                y = np.maximum(y, 0) if layer["relu"] else y
            case "pair_sum" | "pair_dots":
                v = x[0].reshape(len(rows), -1, dim)
                y = (v @ v.transpose(0, 2, 1))[:, *np.tril_indices(v.shape[1], -1)]
                y = y.sum(1, keepdims=True) if layer["type"] == "pair_sum" else y
            case "id_pairs":
                every = [np.vstack(row) for row in vectors]
                y = np.array([(v[:, None] * v)[np.tril_indices(len(v), -1)].sum(0) for v in every])
                y = y.sum(1, keepdims=True) if layer["width"] == 1 else y
            case "layer_norm":
                scale, shift = np.load(folder / f"dense.{layer['table']}.npy")
                centred = x[0] - x[0].mean(1, keepdims=True)
                y = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5) * (1 + scale) + shift
            case "dropout":
                y = x[0]
            case "concat":
                y = np.hstack(x)
            case "cross":
                y = x[0] * x[1] + x[2]
            case "sum":
                y = sum(x) + layer["constant"]
        outputs.append(y)

    target, z = model["schema"]["target"], outputs[-1]
    if target["task"] == "multiclass":
        return np.exp(z) / np.exp(z).sum(1, keepdims=True)
    if target["task"] == "regression":
        return target["center"] + target["spread"] * z[:, 0]
    return 1 / (1 + np.exp(-z[:, 0]))
