"""The contract of a Table, wherever its rows are."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import rowmill
from processes import finish, start

RULES = [
    rowmill.SGD(0.1),
    rowmill.SGD(0.1, momentum=0.9),
    rowmill.Adagrad(0.1),
    rowmill.RowwiseAdagrad(0.1, eps=1e-8),
    rowmill.Adam(0.1),
    rowmill.FTRL(0.1),
]
# From docs/models.md. FTRL's differs, since a table keeps the weights that it is assigned.
CHECK_VALUES = [[0.98, -2.01], [0.935, -2.001], [0.95145, -1.989443], [0.929262, -2.017556]]
CHECK_VALUES += [[0.883561, -1.931429], [0.960711, -2.021489]]
AWKWARD = [0, -1, -2, -(2**63), 2**53, 2**53 + 1, 2**64 - 1, "007", "São Paulo", "", "-0x"]


def as_dict(table):
    return {id: row.tolist() for id, row in zip(table.items()[0].tolist(), table.items()[1])}


def train(table, steps):
    for step in steps:
        rng = np.random.default_rng(step)
        ids = [[*AWKWARD, *range(5, 40)][i] for i in rng.integers(46, size=30)]
        table.push(ids, rng.normal(size=(30, table.dim)))


def test_rules_give_their_check_values(anywhere):
    for rule, expected in zip(RULES, CHECK_VALUES):
        table = rowmill.Table(2, rule)
        table.assign([7], [[1, -2]])
        table.push([7, 7], [[0.25, -0.3], [0.25, 0.2]])
        table.push([8], [[1, 1]])
        table.push([7], [[-0.3, 0.2]])
        assert_allclose(table.pull(7), expected, atol=1e-5, err_msg=str(rule))


def test_random_calls_match_a_dict(anywhere):
    rng, model = np.random.default_rng(0), {}
    table = rowmill.Table(3, rowmill.SGD(0.5), initializer=rowmill.Constant(2))
    pool = [*AWKWARD, *range(1, 60)]
    for _ in range(150):
        ids = [pool[i] for i in rng.integers(len(pool), size=rng.integers(12))]
        values = rng.integers(-4, 5, (len(ids), 3)).astype(np.float32)
        if rng.random() < 0.3:
            table.assign(ids, values)
            model.update(zip(ids, values))
        else:
            table.push(ids, values)
            for id, gradient in zip(ids, values):
                model[id] = model.get(id, 2) - 0.5 * gradient
        assert len(table) == len(model)
        assert_array_equal(table.pull(pool), [model.get(id, [2] * 3) for id in pool])
    assert as_dict(table) == {id: row.tolist() for id, row in model.items()}


def test_pulling_changes_nothing_and_depends_on_the_seed_and_id_alone(anywhere):
    table = rowmill.Table(8, seed=1)
    rows = table.pull(np.arange(6000).reshape(20, 300))
    assert rows.shape == (20, 300, 8)
    assert len(table) == 0
    assert not table.pull([1, 2], training=False).any()
    assert_array_equal(rowmill.Table(8, seed=1, distributed=False).pull([301]), rows[1, 1:2])
    assert not np.array_equal(rowmill.Table(8, seed=2).pull(0), rows[0, 0])
    normal = rowmill.Table(8, initializer=rowmill.Normal(3, 2)).pull(np.arange(6000))
    assert_allclose([rows.min(), rows.max()], [-0.05, 0.05], atol=1e-4)
    assert_allclose([normal.mean(), normal.std()], [3, 2], atol=0.03)


def test_every_spelling_of_an_id_reaches_one_row():
    table = rowmill.Table(4)
    expected = table.pull([5, 100])
    for dtype in ["i1", "u1", "i2", ">i4", "u4", "i8", "u8", "U", "S", "O", "T"]:
        assert_array_equal(table.pull(np.array([5, 9, 100]).astype(dtype)[::2]), expected)
    assert_array_equal(table.pull(np.array([-3], np.int8)), table.pull(["-3"]))
    assert len({row.tobytes() for row in table.pull(AWKWARD)}) == len(AWKWARD)


def test_a_row_has_the_key_that_files_give_it(tmp_path):
    ids = [id for id in AWKWARD if id != ""]
    lines = [f"{i % 2},{id}" for i, id in enumerate(ids)]
    (tmp_path / "ids.csv").write_text("\n".join(["label,id", *lines]))
    rowmill.train(
        tmp_path / "ids.csv", out=tmp_path / "model", model="lr", epochs=1, categorical="id"
    )
    table = rowmill.Table(1)
    table.assign(ids, np.ones((len(ids), 1)))
    table.save(tmp_path / "table")
    trained, saved = (
        load_file(next((tmp_path / n).glob("*.safetensors"))) for n in ("model", "table")
    )
    assert set(trained["sparse/id/keys"]) == set(saved["sparse/table/keys"])


def test_bad_calls_are_refused_and_change_nothing(anywhere):
    table = rowmill.Table(2)
    for ids in [np.array([1.0]), [1.5], ["a", 2.0], [None], np.array([True])]:
        with pytest.raises(TypeError, match="ids must be integers or strings"):
            table.pull(ids)
    for call, cause in [
        (lambda: table.push([1, 2], np.ones((2, 3))), r"shape \(2, 3\).*\(2, 2\)"),
        (lambda: table.push([1, 2], [[1, 1], [np.nan, 0]]), "gradient is not finite"),
        (lambda: table.assign([1], [[np.inf, 0]]), "row is not finite"),
        (lambda: table.pull(["a\0b"]), "zero byte"),
        (lambda: rowmill.Table(0), "dim is 0"),
        (lambda: rowmill.Adagrad(lr=-1), "lr is -1"),
        (lambda: rowmill.Adam(betas=(0.9, 1)), "betas"),
        (lambda: rowmill.Table.load("nowhere"), "nowhere: there are no saved tables"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert (len(table), table.steps) == (0, 0)


def test_a_save_goes_on_bit_for_bit_anywhere(anywhere, tmp_path):
    for rule in RULES:
        unbroken = rowmill.Table(5, rule, seed=3, distributed=False)
        train(unbroken, range(9))
        first = rowmill.Table(5, rule, seed=3)
        train(first, range(3))
        first.save(tmp_path / "table")
        second = rowmill.Table.load(tmp_path / "table", distributed=False)
        assert second.optimizer == rule
        train(second, range(3, 6))
        second.save(tmp_path / "table")
        third = rowmill.Table.load(tmp_path / "table")
        train(third, range(6, 8))
        for duplicate in (copy.deepcopy(third), pickle.loads(pickle.dumps(third))):
            train(duplicate, [8])
            assert as_dict(duplicate) == as_dict(unbroken)


def test_a_damaged_save_is_refused_by_name(tmp_path):
    table = rowmill.Table(2)
    train(table, [0])
    table.save(tmp_path)
    shard = (
        tmp_path
        / json.loads((tmp_path / "tables.json").read_text())["snapshot"]["shards"][0]["file"]
    )
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(rowmill.InputError, match=f"{shard}: the model is damaged"):
        rowmill.Table.load(tmp_path)
    index = tmp_path / "tables.json"
    index.write_text(index.read_text().replace('"width": 2', '"width": 0'))
    with pytest.raises(rowmill.InputError, match=f"{index}: .*impossible shape"):
        rowmill.Table.load(tmp_path)


def test_threads_lose_no_push(anywhere):
    table = rowmill.Table(1, rowmill.SGD(1), initializer=rowmill.Constant(0))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: table.push(np.arange(3000), np.ones((3000, 1))), range(40)))
    assert_array_equal(table.pull(np.arange(3000)), -40)


def test_importing_brings_in_no_framework():
    code = "import sys, rowmill; print({'torch', 'pyarrow', 'pandas'} & set(sys.modules))"
    assert finish(start("-c", code)) == "set()\n"
