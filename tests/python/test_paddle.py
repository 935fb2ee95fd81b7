"""Paddle's meanings. `scripts/test paddle` also compares with the package itself."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rowmill
from rowmill import ParamAttr
from rowmill.torch import Optimizer, embedding, find_embedding, sequence_pool

WEIGHTS = np.arange(1, 11, dtype=np.float32).reshape(5, 2)
POOLED = {
    "sum": [12, -1, 4],
    "average": [4, -1, 2],
    "sqrt": [6.928203, -1, 2.828427],
    "max": [6, -1, 3],
    "first": [2, -1, 1],
    "last": [6, -1, 3],
}


def test_shapes_padding_and_types():
    table = ParamAttr("words", WEIGHTS)
    ids = torch.tensor([[[0], [4]], [[1], [4]]])
    rows = embedding(ids, [5, 2], padding_idx=-1, param_attr=table, dtype="float64")
    assert rows.dtype == torch.float64
    assert rows.tolist() == [[[1, 2], [0, 0]], [[3, 4], [0, 0]]]
    assert embedding(ids[..., 0], [5, 2], param_attr="words")[1, 1].tolist() == [9, 10]
    with pytest.raises(IndexError, match="id '5' is out of range"):
        embedding([5], [5, 2], param_attr="words")
    with pytest.raises(ValueError, match=r"'words' has size \[5, 2\]"):
        embedding([1], [6, 2], param_attr="words")


def test_each_place_without_a_name_has_one_table():
    twice = [(embedding([1], [9, 4]), embedding([1], [9, 4])) for _ in range(2)]
    assert torch.equal(twice[0][0], twice[1][0])
    assert not torch.equal(*twice[0])


@pytest.mark.parametrize("is_sparse", [True, False])
def test_is_sparse_decides_which_rows_move(is_sparse):
    """Both are Paddle's momentum, whose check values differ by the step without the row."""
    optimizer = Optimizer(None, rowmill.SGD(0.05, momentum=0.9))
    table = ParamAttr("t", [[1, -2], [0, 0], [7, 7]], learning_rate=2)
    for row, gradient in [(0, [0.5, -0.1]), (1, [1, 1]), (0, [-0.3, 0.2])]:
        optimizer.zero_grad()
        rows = embedding([row, 2, row], [3, 2], is_sparse, padding_idx=2, param_attr=table)
        rows.backward(torch.tensor([gradient] * 3) / 2.0)
        seen = find_embedding("t").grad
        if is_sparse:
            assert (seen.rows.tolist(), seen.height) == ([row], 3)
        dense = torch.zeros(3, 2).index_copy(
            0, torch.tensor([row]), torch.tensor([gradient]).float()
        )
        assert_close(seen.to_dense(), dense)
        optimizer.step()
    expected = [0.935, -2.001] if is_sparse else [0.8945, -1.9929]
    assert_close(find_embedding("t").to_dense()[[0, 2]], torch.tensor([expected, [7, 7]]))


def test_trainable_and_is_distributed(serve):
    rowmill.init(servers=serve()[0])
    assert not embedding([1], [5, 2], param_attr=ParamAttr("here", trainable=False)).requires_grad
    assert embedding([2**60], [None, 2], True, True, param_attr="there").requires_grad
    assert not find_embedding("here").table.distributed
    assert find_embedding("there").table.distributed


@pytest.mark.parametrize("how", POOLED)
def test_sequences_pool_to_the_check_values(how):
    data = torch.tensor([[2], [4], [6], [1], [3]], dtype=torch.float64, requires_grad=True)
    for sequences in ({"lengths": [3, 0, 2]}, {"offsets": [[0, 1, 3], [0, 3, 3, 5]]}):
        pooled = sequence_pool(data, how, pad_value=-1, **sequences)
        assert_close(pooled.float(), torch.tensor(POOLED[how]).float()[:, None])
    assert torch.autograd.gradcheck(lambda x: sequence_pool(x, how, [0, 3, 0, 2, 0]), data)
    assert sequence_pool(data[:0], how, [0]).tolist() == [[0]]
    with pytest.raises(ValueError, match="sequences have 4 rows, but the input has 5"):
        sequence_pool(data, how, [3, 1])


@pytest.mark.skipif("ROWMILL_PADDLE" not in os.environ, reason="opt-in: scripts/test paddle")
def test_forward_values_match_paddle(tmp_path):
    rng = np.random.default_rng(0)
    weights, lengths = rng.normal(size=(12, 5)).astype(np.float32), rng.integers(5, size=40)
    ids = rng.integers(12, size=(lengths.sum(), 1))
    files = [tmp_path / "given.npz", tmp_path / "outputs.npz"]
    np.savez(files[0], weights=weights, ids=ids, lengths=lengths)
    script = Path(__file__).with_name("paddle_outputs.py")
    subprocess.run([os.environ["ROWMILL_PADDLE"], script, *files], check=True, timeout=300)
    theirs = np.load(files[1])
    assert len(theirs) == 21
    for name, expected in theirs.items():
        padding, how = name.split()
        index = None if padding == "None" else int(padding)
        rows = embedding(ids, [12, 5], True, False, index, ParamAttr("t", weights))
        ours = rows if how == "rows" else sequence_pool(rows, how, lengths, pad_value=0.5)
        assert_close(ours.detach().numpy(), expected.reshape(ours.shape), atol=1e-6, rtol=0)
