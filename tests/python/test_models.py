"""The built-in models, from files, Parquet and frames."""

import datetime
import inspect
import json
import signal
import time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import rowmill
from processes import finish, start

SMALL = {"dim": 4, "hidden": [8], "epochs": 2, "quiet": True}
FLAGS = ["--dim", 4, "--hidden", 8, "--epochs", 2, "--json"]


def make_frame(count=600, seed=0):
    rng = np.random.default_rng(seed)
    cities = ["Oslo", "São Paulo", "Paris, TX", 'The "Hub"', None, "tab\tand\nline", "a\\b"]
    frame = pd.DataFrame(
        {
            "user_id": rng.integers(40, size=count).astype(np.uint64) + np.uint64(2**63),
            "city": [cities[i] for i in rng.integers(len(cities), size=count)],
            "age": pd.array(rng.integers(-5, 80, count), "Int16"),
            "price": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(2, 3, count)),
            "ratio": rng.random(count).astype(np.float32),
            "member": rng.random(count) < 0.5,
            "kind": pd.Categorical.from_codes(rng.integers(-1, 3, count), ["x", "y", "z"]),
            "at": pd.Timestamp("2024-02-28 07:00:01")
            + pd.to_timedelta(rng.integers(9, size=count), "D"),
        }
    )
    frame.loc[rng.random(count) < 0.1, "age"] = None
    frame["click"] = (rng.random(count) < 0.15 + 0.6 * frame["member"]).astype(int)
    return frame.set_axis(rng.permutation(count))


def digest(data, **options):
    return rowmill.train(data, **SMALL | options).digest


def command(*words):
    return finish(start("-m", "rowmill", *words))


@pytest.mark.parametrize("seed", range(2))
def test_the_same_rows_give_one_digest(seed, tmp_path):
    frame = make_frame(seed=seed)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=77)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    forms = [
        tmp_path / "rows.parquet",
        frame,
        pl.from_arrow(table),
        pl.from_arrow(table).lazy(),
        table.to_reader(50),
        [table.slice(0, 101), table.slice(101, 0), table.slice(101)],
    ]
    assert {digest(form) for form in forms} == {digest(tmp_path / "rows.csv")}
    assert digest(table.to_reader(50), epochs=1) == digest(frame, epochs=1)


def test_spark_folders_with_lists_structs_and_nulls(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {
            "label": i % 2,
            "seen": None if i % 7 == 0 else rng.integers(30, size=rng.integers(4)).tolist(),
            "tags": [f'"{j}"\n' for j in range(i % 3)],
            "vector": rng.random(3).round(3).tolist(),
            "user": {"age": i % 50, "town": "ab"[i % 2]} if i % 11 != 5 else None,
            "day": ["a b", "c/d", None][i * 3 // 400],
        }
        for i in range(400)
    ]
    for name, part in [
        ("a%20b", rows[:134]),
        ("c%2Fd", rows[134:267]),
        ("__HIVE_DEFAULT_PARTITION__", rows[267:]),
    ]:
        folder = tmp_path / "lr=1" / f"day={name}"
        folder.mkdir(parents=True)
        table = pa.Table.from_pylist(part).drop_columns("day")
        pq.write_table(table, folder / "part-0.snappy.parquet")
        pq.write_table(table.slice(0, 0), folder / "part-1.snappy.parquet")
        (folder / ".part-0.snappy.parquet.crc").write_text("?")
    (tmp_path / "lr=1/_SUCCESS").touch()
    rows = rows[267:] + rows[:267]  # As the folders sort.
    lines = [json.dumps(row | {"user": row["user"] or {}}) for row in rows]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    expected = digest(tmp_path / "rows.jsonl")
    assert digest(tmp_path / "lr=1") == expected
    assert digest(pl.from_arrow(pa.Table.from_pylist(rows))) == expected
    result = command("train", "--data", tmp_path / "lr=1", "--out", tmp_path / "model", *FLAGS)
    assert json.loads(result)["digest"] == expected


def test_lists_in_a_csv_file_and_in_a_frame_agree(tmp_path):
    frame = pd.DataFrame(
        {"label": [0, 1, 1] * 40, "seen": [list(range(i % 5)) for i in range(120)]}
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert digest(frame) == digest(tmp_path / "rows.csv")


def test_each_arrow_type_reads_as_its_text(tmp_path):
    moment = datetime.datetime(1969, 12, 31, 23, 59, 58, 250_000)
    columns = {
        "-128": pa.array([-128], pa.int8()),
        "65535": pa.array([65535], pa.uint16()),
        "0.5": pa.array(np.array([0.5], np.float16)),
        "-0.050": pa.array([Decimal("-0.05")], pa.decimal128(30, 3)),
        "12.5": pa.array([Decimal("12.5")], pa.decimal32(5, 1)),
        "1969-12-31": pa.array([moment.date()]),
        "1969-12-31 23:59:58.250": pa.array([moment], pa.timestamp("ns")),
        "0x00ff": pa.array([b"\0\xff"], pa.binary(2)),
        "a view of more than twelve bytes": pa.array(
            ["a view of more than twelve bytes"], pa.string_view()
        ),
        "90": pa.array([90], pa.duration("s")),
        "": pa.nulls(1),
    }
    table = pa.table({"label": [1]} | {f"c{i}": array for i, array in enumerate(columns.values())})
    pq.write_table(table, tmp_path / "row.parquet")
    rowmill.train({"label": [0, 1], "c0": ["a", "b"]}, out=tmp_path / "model", **SMALL)
    keep = ",".join(table.column_names[1:])
    line = command(
        "predict", tmp_path / "model", "--data", tmp_path / "row.parquet", "--keep", keep
    )
    assert line.split("\t")[:-1] == list(columns)


def test_explanations_match_the_commands(tmp_path):
    frame = make_frame(2500)
    model = rowmill.train(frame, out=tmp_path / "model", **SMALL)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    flags = [tmp_path / "model", "--data", tmp_path / "rows.csv"]
    assert model.explain(frame) == json.loads(command("explain", *flags, "--json"))
    header, *lines = command("predict", *flags, "--explain").splitlines()
    printed = np.array([line.split("\t") for line in lines], np.float32)
    base, parts = model.contributions(frame)
    assert list(parts) == header.split("\t")[3:]
    assert_array_equal(np.column_stack([base, *parts.values()]), printed[:, 2:])


def test_predictions_line_up_and_match_the_command(tmp_path):
    frame = make_frame(2500)
    model = rowmill.train(frame, test=frame, **SMALL)
    unlabelled = frame.drop(columns="click").iloc[:, ::-1]
    scores = model.predict(unlabelled)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model.save(tmp_path / "model")
    printed = command("predict", tmp_path / "model", "--data", tmp_path / "rows.csv")
    assert_array_equal(scores, np.array(printed.split(), np.float32))
    assert_array_equal(rowmill.load(tmp_path / "model").predict(unlabelled[7:9]), scores[7:9])

    positive, negative = scores[frame["click"] == 1, None], scores[frame["click"] == 0]
    auc = ((positive > negative) + (positive >= negative) * 1.0).mean() / 2
    assert (
        model.evaluate(frame)["auc"] == model.result["test"]["auc"] == pytest.approx(auc, abs=1e-5)
    )
    assert auc > 0.7
    empty = pa.table({name: pa.nulls(3) for name in unlabelled})
    assert model.predict(empty).shape == (3,)
    assert model.predict(empty.slice(0, 0)).shape == (0,)
    folder = model.path
    del model
    assert not folder.exists()


def test_a_multiclass_model_gives_a_column_for_each_class():
    data = {"label": ["a", "b", "c"] * 100, "x": ["p", "q", "r"] * 100}
    model = rowmill.train(data, model="lr", epochs=5, quiet=True)
    assert np.array(model.classes)[model.predict({"x": ["r", "p"]}).argmax(1)].tolist() == [
        "c",
        "a",
    ]


def test_local_workers_give_the_same_model():
    model = rowmill.train(make_frame(), workers=2, servers=1, **SMALL)
    assert [task["role"] for task in model.result["tasks"]] == ["worker", "worker", "server"]
    assert model.digest == digest(make_frame())
    with pytest.raises(rowmill.InputError, match="nope"):
        rowmill.train(make_frame(), workers=1, label="nope")


def test_an_error_in_a_local_process_keeps_its_type_and_its_whole_text():
    def message(**cluster):
        with pytest.raises(rowmill.InputError) as caught:
            rowmill.train(make_frame(), label="error: no\nsuch" + "x" * 40, **cluster)
        return str(caught.value)

    assert message(workers=2) == message()


def test_the_options_are_in_the_signature():
    parameters = inspect.signature(rowmill.train).parameters
    assert parameters["dense_lr"].annotation == "float | None"
    assert parameters["resume"].default is False
    assert "dense_lr: " in rowmill.train.__doc__


def test_mistakes_are_named(tmp_path):
    def broken():
        yield pa.record_batch({"label": [0, 1]})
        raise OSError("the source has gone")

    (tmp_path / "cut.parquet").write_bytes(b"PAR1\x15" + bytes(50))
    words = {"label": [0, 1] * 200, "x": ["1.5"] * 398 + ["oops", "2"]}
    schema = pa.schema({"label": pa.int64()})
    for data, options, kind, cause in [
        (words, {"dense_rate": 1}, TypeError, "no option 'dense_rate'. Is it 'dense_lr'"),
        (words, {"model": "tree"}, ValueError, "must be one of"),
        (words, {"numeric": ["x"]}, ValueError, ":399: column 'x': 'oops' is not a number"),
        (np.zeros((2, 2)), {}, TypeError, "not ndarray"),
        (pa.chunked_array([[1]]), {}, ValueError, "not a table of named columns"),
        ({"x": pa.array([1], pa.decimal256(50))}, {}, ValueError, "column 'x' has the Arrow type"),
        (tmp_path / "cut.parquet", {}, ValueError, "cut.parquet: .*magic bytes"),
        (tmp_path / "absent", {}, ValueError, "no such file"),
        (pa.RecordBatchReader.from_batches(schema, broken()), {}, ValueError, "source has gone"),
    ]:
        with pytest.raises(kind, match=cause):
            rowmill.train(data, **options)
    with pytest.raises(ValueError, match=str(tmp_path)):
        rowmill.load(tmp_path)


def test_ctrl_c_saves_a_checkpoint_and_leaves_python_running(tmp_path, spawn):
    make_frame().to_csv(tmp_path / "rows.csv", index=False)
    script = f"""
import rowmill
data, out = {str(tmp_path / "rows.csv")!r}, {str(tmp_path / "model")!r}
try:
    rowmill.train(data, out=out, epochs=10**6, checkpoint_every=50, model="lr", quiet=True)
except KeyboardInterrupt:
    print(len(rowmill.load(out).predict(data)))
"""
    child = spawn("-c", script)
    while not (tmp_path / "model/manifest.json").exists() and child.poll() is None:
        time.sleep(0.01)
    child.send_signal(signal.SIGINT)
    assert finish(child) == "600\n"


def test_any_sequence_serves_as_a_list_of_values():
    data = {"label": [0, 1] * 20, "city": ["a", "b"] * 20}
    digests = {
        rowmill.train(data, hidden=hidden, epochs=1, quiet=True).digest
        for hidden in ([3, 4], np.array([3, 4]), range(3, 5))
    }
    assert len(digests) == 1


def test_rows_as_dicts():
    frame = pd.DataFrame({"city": ["Oslo", "Lima"] * 50, "age": np.arange(100) % 7 / 2})
    model = rowmill.train(frame.assign(label=frame["city"] == "Oslo"), epochs=1, quiet=True)
    rows = [{"age": 0.5}, {"city": "Oslo", "age": None}, {"city": "Lima", "age": 2}]
    expected = model.predict(pd.DataFrame(rows))
    np.testing.assert_array_equal(model.predict(rows), expected)
    np.testing.assert_array_equal(model.predict(rows[1]), expected[1:2])
    np.testing.assert_array_equal(model.predict([frame.to_dict("list")]), model.predict(frame))


def test_the_engine_speaks_through_python(tmp_path, capsys):
    (path := tmp_path / "rows.csv").write_text("label,id\n" + "0,a\n1,b\n" * 50 + "0,a,extra\n")
    with pytest.warns(rowmill.InputWarning, match="1 bad line") as caught:
        rowmill.train(path, epochs=1, skip_bad_lines=True)
    assert {each.filename for each in caught} == {__file__}
    assert "epoch 1: 100 examples" in capsys.readouterr().err


def test_history_display_and_parquet(tmp_path):
    frame = pd.DataFrame({"id": list("abc") * 40, "label": ["x", "y", "z"] * 40})
    model = rowmill.train(frame, valid=frame, epochs=3, out=tmp_path / "<b>", quiet=True)
    history = rowmill.load(model.path).history
    assert [epoch["examples"] for epoch in history] == [120, 240, 360]
    assert history[-1]["loss"] == model.result["loss"]
    assert history[-1]["validation_loss"] == pytest.approx(model.result["valid"]["logloss"])
    assert "&lt;b&gt;" in model._repr_html_()
    scores = model.predict(frame, parquet=tmp_path / "scores.parquet")
    np.testing.assert_array_equal(
        pd.read_parquet(tmp_path / "scores.parquet")[model.classes], scores
    )
