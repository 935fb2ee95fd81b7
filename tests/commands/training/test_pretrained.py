"""Tables that start from given vectors, which may be frozen."""

import pickle

import numpy as np

from saved_rows import saved_rows, write_vectors
from support import (
    SMALL,
    contents,
    refusal,
    rowmill,
    train,
)


def test_ids_without_a_pretrained_vector_still_learn(table, tmp_path, out):
    given = write_vectors(tmp_path / "vectors.tsv", [*range(20), 2**53 + 1, 2**64 - 1])
    flags = ["--model", "fm", "--pretrained", f"user_id={tmp_path}/vectors.tsv", "--overwrite"]
    vectors = []
    for epochs in (1, 2):
        train(table, out, *flags, "--epochs", epochs)
        rows = saved_rows(out).items()
        vectors.append({key: w[:4] for (name, key), (w, _) in rows if name == "sparse/user_id"})
    assert vectors[1].keys() == given.keys() | set(range(40))
    assert all(vectors[0][user] != vectors[1][user] for user in range(40))
    assert all(vectors[1][unused] == given[unused] for unused in (2**53 + 1, 2**64 - 1))


def test_vectors_of_a_wrong_width_are_refused_before_any_change(table, tmp_path, out):
    train(table, out, *SMALL, "--epochs", 1)
    before, path = contents(out), tmp_path / "vectors.tsv"
    line = ["train", "--data", table, "--out", out, "--pretrained", f"user_id={path}"]
    write_vectors(path, range(20), width=5)
    assert "--pretrained" in refusal(*line, "--init-from", out)
    path.write_text(path.read_text() + "20\t0.5\t0.5\n")
    assert refusal(*line, "--overwrite").startswith(f"{path}:21: ")
    assert contents(out) == before


def test_frozen_vectors_withstand_momentum_and_weight_decay(table, tmp_path, out):
    given = write_vectors(tmp_path / "vectors.tsv", range(40))
    flags = ["--model", "fm", "--pretrained", f"user_id={tmp_path}/vectors.tsv", "--freeze"]
    flags += ["--optimizer", "momentum", "--weight-decay", 0.1, "--overwrite"]
    cities = []
    for epochs in (1, 2):
        train(table, out, *flags, "--epochs", epochs)
        rows = saved_rows(out)
        assert {user: rows["sparse/user_id", user][0][:4] for user in given} == given
        cities.append({key: w[:4] for (name, key), (w, _) in rows.items() if name == "sparse/city"})
    assert cities[0]
    assert all(cities[1][key] != vector for key, vector in cities[0].items())


def test_a_pickle_in_place_of_vectors_or_a_shard_is_refused(table, tmp_path, out):
    path = tmp_path / "vectors.npy"
    np.save(path, np.full((2, 2), {"a": 1}, object), allow_pickle=True)
    line = ["train", "--data", table, "--out", out, "--pretrained", f"user_id={path}"]
    assert "float32" in refusal(*line)
    train(table, out, "--model", "lr", "--epochs", 1)
    (shard,) = out.glob("weights-*")
    shard.write_bytes(pickle.dumps({"a": 1}).ljust(shard.stat().st_size))
    assert shard.name in refusal("predict", out, "--data", table)


def test_frozen_node_vectors_hold_no_optimizer_state(tmp_path, out):
    given = write_vectors(tmp_path / "vectors.tsv", range(40))
    (tmp_path / "edges").write_text("".join(f"{i} {(i + 1) % 40}\n" for i in range(40)))
    flags = ["--model", "line", "--epochs", 1, "--optimizer", "adam", "--freeze"]
    flags += ["--pretrained", tmp_path / "vectors.tsv"]
    rowmill("graph", "train", "--edges", tmp_path / "edges", "--out", out, *flags)
    rows = saved_rows(out)
    assert [rows["sparse/nodes", node] for node in given] == [(v, []) for v in given.values()]


def test_frozen_column_vectors_hold_no_optimizer_state(table, tmp_path, out):
    write_vectors(tmp_path / "vectors.tsv", range(40))
    flags = ["--model", "dcn", *SMALL, "--epochs", 1, "--optimizer", "adam", "--freeze"]
    train(table, out, *flags, "--pretrained", f"user_id={tmp_path}/vectors.tsv")
    _, state = saved_rows(out)["sparse/user_id", 0]
    assert state == []
