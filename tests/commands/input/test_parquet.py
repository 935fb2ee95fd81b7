"""Parquet gives what the same table gives as text."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import forms
from logs import click_log, fit, save, scores
from support import refusal, result_of, rowmill

LOG = click_log(3000)


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip"])
def test_one_digest_with_text(compression, tmp_path, out):
    data = save(LOG, tmp_path / "data.parquet", compression=compression, row_group_size=700)
    assert result_of("inspect", data)["format"] == "parquet"
    text = save(LOG, tmp_path / "data.csv")
    assert fit(data, out)["digest"] == fit(text, out)["digest"]
    shared = fit(data, out, "--epochs", 2, "--workers", 4)
    assert shared["digest"] == fit(text, out, "--epochs", 2)["digest"]


def test_one_day_follows_a_folder_of_days(tmp_path, out):
    for day in (1, 2):
        save(click_log(1000, day), tmp_path / f"days/dt=2026-01-0{day}/part-0.parquet")
    fit(tmp_path / "days", out, "--epochs", 1)
    third = save(click_log(600, 3), tmp_path / "days/dt=2026-01-03/part-0.parquet").parent
    daily = ["train", "--data", third, "--init-from", out, "--out", out, "--epochs", 1]
    assert result_of(*daily)["examples"] == 600


def write(path, options=None, **columns):
    pq.write_table(pa.table(columns), path, **options or {})
    return path


NUMBERS = np.random.default_rng(0).normal(size=(1500, 3)).round(2)
LABELS = (NUMBERS[:, 0] > NUMBERS[:, 2]).astype(int)


def test_the_values_of_a_map_are_numbers(tmp_path, out):
    pairs = [list(zip("abc", row, strict=True)) for row in NUMBERS.tolist()]
    likes = pa.array(pairs, pa.map_(pa.string(), pa.float32()))
    data = write(tmp_path / "data.parquet", label=LABELS, likes=likes)
    assert fit(data, out)["valid"]["auc"] > 0.95


def test_spark_may_write_each_vector_dense_or_sparse(tmp_path, out):
    def digest(is_dense):
        vectors = [
            {"type": 1, "size": None, "indices": None, "values": [a, 0, c]}
            if is_dense(i)
            else {"type": 0, "size": 3, "indices": [0, 2], "values": [a, c]}
            for i, (a, _, c) in enumerate((NUMBERS + 0.001).tolist())
        ]
        result = fit(write(tmp_path / "data.parquet", label=LABELS, features=vectors), out)
        assert result["valid"]["auc"] > 0.95
        return result["digest"]

    assert digest(lambda i: i % 2) == digest(lambda _: False)


def test_the_last_day_of_int96_is_in_9999(tmp_path):
    until = pa.array([datetime.datetime.fromisoformat("9999-12-31")] * 1500, pa.timestamp("us"))
    options = {"use_deprecated_int96_timestamps": True}
    data = write(tmp_path / "data.parquet", options, label=LABELS, x=NUMBERS[:, 0], until=until)
    assert result_of("inspect", data)["columns"][2]["samples"][0].startswith("9999-12-31")


def test_nested_columns_are_as_in_json(tmp_path, out):
    rows = [
        {"label": int(y), "seen": [i % 7, i % 5][: i % 3], "user": {"age": a, "town": f"t{i % 4}"}}
        for i, (y, a) in enumerate(zip(LABELS, NUMBERS[:, 0].tolist(), strict=True))
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "data.parquet")
    (tmp_path / "data.jsonl").write_bytes(forms.jsonl(rows))
    assert len({fit(tmp_path / f"data.{end}", out)["digest"] for end in ("parquet", "jsonl")}) == 1


def test_columns_that_a_model_does_not_use_are_not_read(tmp_path, out):
    fit(save(LOG, tmp_path / "data.csv"), out)
    data = save(LOG.assign(note=[f"n{i}" for i in LOG.index]), tmp_path / "data.parquet")
    column = pq.read_metadata(data).row_group(0).column(4)
    with data.open("r+b") as file:
        file.seek(column.dictionary_page_offset)
        file.write(b"\xff" * column.total_compressed_size)
    assert result_of("predict", out, "--data", data)["predictions"] == scores(out, LOG)
    assert (
        fit(data, tmp_path / "other", "--ignore", "note")["digest"]
        == result_of("inspect", out)["digest"]
    )
    assert refusal("train", "--data", data, "--out", tmp_path / "third").startswith(str(data))


def test_damage_anywhere_is_refused_by_name_or_harmless(tmp_path):
    data = save(LOG[:200], tmp_path / "data.parquet", write_page_checksum=True)
    whole, rng = data.read_bytes(), np.random.default_rng(0)
    for place in rng.integers(len(whole), size=40).tolist():
        data.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        result = rowmill("inspect", data, status=(0, 2), errors="replace")
        assert result.returncode == 0 or "error: " in result.stderr
    data.write_bytes(whole[: len(whole) // 2])
    assert refusal("inspect", data).startswith(str(data))
