"""The memory that rows take, and calls and saves of gigabytes, which ROWMILL_SLOW_TESTS adds."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowmill
from processes import finish, slow

MEASURE = """
import os, sys, numpy as np, rowmill
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
table = rowmill.Table(int(sys.argv[1]), getattr(rowmill, sys.argv[2])(0.1))
gradients = np.ones((10_000, table.dim), np.float32)
before = resident()
for first in range(0, 2_000_000, 10_000):
    table.push(np.arange(first, first + 10_000), gradients)
print((resident() - before) / len(table))
"""


@pytest.mark.parametrize(("dim", "rule", "state"), [(1, "SGD", 0), (4, "Adam", 8)])
def test_a_narrow_row_takes_the_documented_memory(dim, rule, state, spawn):
    beyond_floats = float(finish(spawn("-c", MEASURE, dim, rule))) - 4 * (dim + state)
    # docs/performance.md gives the index 17 to 26 bytes. Huge pages and one batch add a little.
    assert 17 <= beyond_floats <= 26 + 3


WIDE = 1024  # A row is 4 KiB.


def wide_table(**options):
    return rowmill.Table(WIDE, rowmill.SGD(1), initializer=rowmill.Constant(0), **options)


def marked_rows(gib):
    """Just over that many GiB of zeros, which take no memory, but for a few rows all along."""
    rows = np.zeros((gib * 2**18 + 100, WIDE), np.float32)
    marked = np.linspace(0, len(rows) - 1, 9).astype(int)
    rows[marked] = np.arange(1, 10)[:, None]
    return np.arange(len(rows)), rows, marked


# A call holds three or four copies of its rows, so one of 4 GiB would take more than 14 GB.
@slow
@pytest.mark.parametrize("call", ["pull", "push", "assign"])
def test_one_call_to_a_server_carries_more_than_2_gib(call, serve):
    rowmill.init(servers=serve()[0])
    ids, rows, marked = marked_rows(2)
    # The table is kept small, to leave the memory to the message.
    table = wide_table(storage=rowmill.Storage(min_count=2, row_type="bf16"))
    if call == "pull":
        table.assign(marked, rows[marked])
        assert_array_equal(table.pull(ids).sum(1), rows.sum(1))
    elif call == "push":
        table.push(marked, rows[marked] * 0)
        table.push(ids, rows)
        assert_array_equal(table.pull(marked), -rows[marked])
    else:
        table.assign(ids, rows)
        assert len(table) == len(ids)
        assert_array_equal(table.pull(marked), rows[marked])


@slow
def test_a_save_beyond_4_gib_loads(tmp_path):
    ids, rows, marked = marked_rows(4)
    table = wide_table()
    table.assign(ids, rows)
    try:
        table.save(tmp_path)
        del table
        assert next(tmp_path.glob("*.safetensors")).stat().st_size > 2**32
        loaded = rowmill.Table.load(tmp_path)
    finally:
        shutil.rmtree(tmp_path)
    assert len(loaded) == len(ids)
    assert_array_equal(loaded.pull(marked), rows[marked])
