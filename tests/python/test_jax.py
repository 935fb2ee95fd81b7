"""`rowmill.jax`, against a dense PyTorch model: on meshes, and as two processes."""

import json

import jax
import nbformat
import numpy as np
import pytest

import agreement
import jax_model
import rowmill
from processes import ROOT, finish
from rowmill.jax import Bag, Feeder
from support import free_port


@pytest.fixture(scope="module")
def expected():
    return jax_model.train_dense()


def check_run(run, expected):
    np.testing.assert_allclose(run["weights"], expected, 0, 1e-4)
    batches = list(jax_model.both_shares())
    ids = [np.ravel(each) for batch in batches for each in (*batch["seen"], batch["last"])]
    assert (run["steps"], run["rows"]) == (len(batches), len(np.unique(np.concatenate(ids))))
    assert run["compilations"] <= 3


@pytest.fixture
def start(spawn, tmp_path):
    """Starts the script. Returns a function that waits for its result."""

    def start(role, argument, devices):
        path = tmp_path / f"{role}.json"
        child = spawn(jax_model.__file__, role, argument, path, JAX_NUM_CPU_DEVICES=devices)

        def result():
            finish(child)
            return json.loads(path.read_text())

        return result

    return start


def test_any_mesh_gives_the_same_weights_and_lowers_for_tpu(expected, start, tmp_path):
    clicks = agreement.write_rows(tmp_path / "clicks.csv", "binary", seed=0)
    result = start("meshes", clicks, devices=32)()
    assert len(result["runs"]) == 3
    for run in result["runs"]:
        check_run(run, expected)
    assert result["lowered"] == [[["tpu", count, False]] * 3 for count in (8, 32)]


def test_two_processes_with_uneven_data_take_the_same_steps(expected, start):
    address = f"127.0.0.1:{free_port()}"
    for result in [start(host, address, devices=4) for host in range(2)]:
        check_run(result(), expected)


def test_any_id_in_any_form_reads_its_row(anywhere):
    table = rowmill.Table(3, rowmill.SGD(1))
    feeder = Feeder({"one": table, "sum": Bag(table, "sum"), "mean": Bag(table)}, 4)
    data = {
        "one": ["été", 2**63 + 1, -1],
        "sum": (["a", "b", "été"], [0, 0, 2], [2, 3, 0.5]),
        "mean": [["a", 7], [], [7]],
        "x": np.arange(6).reshape(3, 2),
    }
    a, b, summer, seven = before = table.pull(["a", "b", "été", 7])
    for rows, batch in feeder.batches([data]):
        out, zeros = batch.embed(rows), np.zeros(3)
        np.testing.assert_array_equal(out["one"], [*table.pull(data["one"]), zeros])
        np.testing.assert_allclose(out["sum"], [zeros, 2 * a + 3 * b, summer / 2, zeros], 1e-5)
        np.testing.assert_allclose(out["mean"], [(a + seven) / 2, zeros, seven, zeros], 1e-5)
        assert batch.mask.tolist() == [True, True, True, False]
        assert batch["x"].tolist() == [[0, 1], [2, 3], [4, 5], [0, 0]]
        feeder.push(jax.grad(lambda r, b: sum(x.sum() for x in b.embed(r).values()))(rows, batch))
    moved = before - table.pull(["a", "b", "été", 7])
    np.testing.assert_allclose(moved[:, 0], [2.5, 3, 1.5, 1.5], 1e-5)
    assert set(table.items()[0]) == {"a", "b", "été", 7, -1, 2**63 + 1}

    [(rows, batch)] = feeder.batches([data | {"one": ["new", "a", "b"]}], training=False)
    np.testing.assert_array_equal(batch.embed(rows)["one"][:2], [np.zeros(3), table.pull("a")])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": None}, "'id' is missing"),
        ({"id": [0.5, 1.5]}, "column 'id': ids must be integers or strings"),
        ({"id": [1]}, "differ in length"),
        ({"id": [1] * 3, "bag": [[]] * 3}, "3 examples, and batch_size is 2"),
        ({"bag": ([1, 2], [0, 5])}, "column 'bag': offsets must not fall"),
        ({"bag": ([1, 2], [0, 1], [1.0])}, "column 'bag': .* their weights"),
        ({"bag": [1, 2]}, "column 'bag'"),
        ({"other": ["a", "b"]}, "column 'other': it holds text"),
        ({"other": [2**40, 1]}, "column 'other': .* beyond 32 bits"),
    ],
)
def test_a_bad_batch_is_refused(change, message):
    table = rowmill.Table(2)
    data = {k: v for k, v in ({"id": [1, 2], "bag": [[1], []]} | change).items() if v is not None}
    with pytest.raises(rowmill.InputError, match=message):
        next(Feeder({"id": table, "bag": Bag(table)}, 2).batches([data]))


def test_admission_counts_every_occurrence():
    table = rowmill.Table(2, storage=rowmill.Storage(min_count=3))
    feeder = Feeder({"id": table, "bag": Bag(table)}, 2)
    for rows, _ in feeder.batches([{"id": [1, 2], "bag": [[1, 2], [1]]}]):
        feeder.push(rows)
    assert table.items()[0].tolist() == [1]


def test_a_bad_push_changes_nothing():
    table = rowmill.Table(2)
    feeder = Feeder({"id": table}, 2)
    rows, _ = next(feeder.batches([{"id": [1, 2]}]))
    with pytest.raises(rowmill.InputError, match="shaped like the batch's rows"):
        feeder.push({"id": rows["id"][:2]})
    with pytest.raises(rowmill.Error, match="'id' is not finite"):
        feeder.push({"id": rows["id"] / 0})
    assert len(table) == 0
    feeder.push(rows)
    with pytest.raises(rowmill.InputError, match="takes one push"):
        feeder.push(rows)


def test_a_loss_that_counts_the_padding_is_refused():
    table = rowmill.Table(2)
    feeder = Feeder({"id": table}, 2)
    step = jax.jit(jax.grad(lambda rows, batch: batch.embed(rows)["id"].mean()))
    batches = feeder.batches([{"id": [1, 2]}, {"id": [3]}])
    feeder.push(step(*next(batches)))
    with pytest.raises(rowmill.InputError, match=r"where=batch\.mask"):
        feeder.push(step(*next(batches)))
    assert table.steps == 1


def test_the_notebook_runs_on_eight_simulated_cores(spawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notebook = nbformat.read(ROOT / "examples/tpu.ipynb", 4)
    nbformat.validate(notebook)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    lines = finish(spawn("-c", code, JAX_NUM_CPU_DEVICES=8)).splitlines()
    scores = dict(line.split(": ") for line in lines)
    assert scores["devices"] == "8 x cpu"
    assert float(scores["AUC"]) > 0.65
    assert float(scores["accuracy"]) > 0.9


def test_jax_keeps_ids_apart_that_differ_beyond_32_bits():
    assert not jax.config.jax_enable_x64
    table, ids = rowmill.Table(1, rowmill.SGD(1)), np.array([1, 2**32 + 1])
    table.assign(ids, [[10], [20]])
    feeder = Feeder({"id": table}, 2)

    @jax.jit
    def step(rows, batch):
        gradients = jax.grad(lambda r: (batch.embed(r)["id"] ** 2).sum() / 4)(rows)
        return batch.embed(rows)["id"], gradients

    for rows, batch in feeder.batches([{"id": ids}]):
        values, gradients = step(rows, batch)
        assert values.tolist() == [[10], [20]]
        feeder.push(gradients)
    assert table.pull(ids).tolist() == [[5], [10]]
