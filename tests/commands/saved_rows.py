"""Writes ids and vectors, and reads a model's rows straight from its shards."""

import json

import numpy as np
from safetensors.numpy import load_file


def saved_rows(model):
    """The weights and optimizer state in all the shards, by table and key."""
    rows = {}
    for shard in json.loads((model / "manifest.json").read_text())["snapshot"]["shards"]:
        tensors = load_file(model / shard["file"])
        for table in (name.removesuffix("/keys") for name in tensors if name.endswith("/keys")):
            keys, weights = tensors[f"{table}/keys"].tolist(), tensors[f"{table}/weights"]
            states = tensors.get(f"{table}/state", weights[:, :0])
            for key, weight, state in zip(keys, weights, states, strict=True):
                assert (table, key) not in rows
                rows[table, key] = weight.tolist(), state.tolist()
    return rows


def write_vectors(path, ids, width=4):
    vectors = np.random.default_rng(0).normal(size=(len(ids), width)).astype(np.float32)
    given = dict(zip(ids, vectors.tolist(), strict=True))
    path.write_text("".join("\t".join(map(str, [i, *row])) + "\n" for i, row in given.items()))
    return given


def write_ids(path, count):
    path.write_text("click,user\n" + "".join(f"{i % 2},{i}\n" for i in range(count)))
    return path
