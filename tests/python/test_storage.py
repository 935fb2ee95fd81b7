"""Admission, eviction, narrow rows, deltas and the memory limit, for a table of one's own."""

import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rowmill
from rowmill import Storage

pytestmark = pytest.mark.usefixtures("anywhere")


def counting(storage, dim=1):
    """Each push of ones takes a row down by 1 for each time that it is in it."""
    return rowmill.Table(dim, rowmill.SGD(1), initializer=rowmill.Constant(0), storage=storage)


def push(table, ids):
    table.push(ids, np.ones((len(ids), table.dim)))


def contents(table):
    return dict(zip(*(part.tolist() for part in table.items()), strict=True))


def test_an_id_gets_its_row_once_it_has_been_pushed_often_enough():
    table = counting(Storage(min_count=3))
    push(table, ["a", "b", "a", "c", "a"])
    push(table, ["b", "a"])
    assert contents(table) == {"a": [-4]}
    push(table, ["b", "c"])
    assert contents(table) == {"a": [-4], "b": [-1]}


def test_a_layer_counts_the_ids_of_all_its_micro_batches():
    layer = rowmill.torch.Embedding(None, 2, padding_idx=0, storage=Storage(min_count=3))
    optimizer = rowmill.torch.Optimizer(layer, rowmill.SGD(1))
    for ids in ([0, 0, 0, 5, 5, 5, 6, 7], [6, 6, 7]):
        layer(torch.tensor(ids)).sum().backward()
    optimizer.step()
    assert sorted(contents(layer.table)) == [5, 6]


@pytest.mark.parametrize("rule", [{"evict_after": 3}, {"max_rows": 400}], ids=str)
def test_the_rows_used_longest_ago_go(rule):
    table = counting(Storage(**rule))
    for step in range(1, 8):
        push(table, [0, *range(step * 100, step * 100 + 90)])
    rows = contents(table)
    assert rows.pop(0) == [-7]
    assert {key // 100 for key in rows} == {5, 6, 7}
    assert len(table) == 271


def test_narrow_rows_round_as_numpy_and_pytorch_do():
    rows = np.random.default_rng(0).normal(size=(100, 17)).astype(np.float32)
    expected = {"fp16": rows.astype(np.float16), "bf16": torch.tensor(rows).bfloat16().float()}
    for row_type, rounded in expected.items():
        table = rowmill.Table(17, storage=Storage(row_type=row_type))
        table.assign(np.arange(100), rows)
        assert_array_equal(table.pull(np.arange(100)), rounded)
        assert_array_equal(copy.deepcopy(table).pull(np.arange(100)), rounded)


def test_steps_below_the_last_bit_add_up():
    table = counting(Storage(row_type="bf16"), 64)
    ids = np.arange(50)
    table.assign(ids, np.ones((50, 64)))
    for _ in range(100):
        table.push(ids, np.full((50, 64), -1e-3))
    assert_allclose(table.pull(ids).mean(), 1.1, atol=0.002)


def test_a_delta_is_small_and_loads_as_the_whole(tmp_path):
    def size():
        return sum(path.stat().st_size for path in tmp_path.glob("table/*.safetensors"))

    table = rowmill.Table(16, storage=Storage(min_count=2, evict_after=10**6))
    push(table, np.arange(60_000) // 2)
    table.save(tmp_path / "table", delta=True)
    whole = size()
    push(table, np.arange(0, 30_500, 100))
    table.save(tmp_path / "table", delta=True)
    assert whole < size() < 1.03 * whole

    loaded = rowmill.Table.load(tmp_path / "table")
    assert loaded.storage == table.storage
    for each in (table, loaded):
        push(each, [30_000, 30_001, 7])
    assert contents(loaded) == contents(table)
    assert len(loaded) == 30_001

    # Each has changed in its own way since that save, so neither may build on the other's.
    push(loaded, [8])
    for each in (loaded, table):
        each.save(tmp_path / "table", delta=True)
    assert contents(rowmill.Table.load(tmp_path / "table")) == contents(table)


@pytest.mark.parametrize(
    "options", [{"min_count": 0}, {"max_rows": -1}, {"row_type": "int8"}], ids=str
)
def test_bad_settings_are_named(options):
    with pytest.raises(rowmill.InputError, match=next(iter(options))):
        Storage(**options)


def test_evaluation_neither_admits_nor_evicts_nor_keeps_alive():
    table = counting(Storage(min_count=2, evict_after=3, max_rows=4))
    layer = rowmill.torch.Embedding(None, 1, table=table).eval()
    table.push([1, 1, 2, 2], np.ones((4, 1)))
    for _ in range(10):
        assert layer(list(range(9)))[:, 0].tolist() == [0, -2, -2, 0, 0, 0, 0, 0, 0]
    assert (len(table), table.steps) == (2, 1)
    table.push([1, 3], np.ones((2, 1)))
    for _ in range(3):
        layer([2, 3])
        table.push([1], [[1]])
    assert table.items()[0].tolist() == [1]
