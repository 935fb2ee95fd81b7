"""Dropout and layer normalisation train, shard, resume, serve and export like any layer."""

import numpy as np
import pytest

from http_client import serving
from numpy_model import score_from_export
from support import SMALL, digest, predictions, read_table, refusal, rowmill, train

LAYERS = ["--layer-norm", "--dropout", 0.25, "--dense-lr", 0.01]


def test_one_digest_on_any_threads_and_workers(table, out):
    expected = digest(table, out, *LAYERS, "--threads", 1)
    assert digest(table, out, *LAYERS, "--threads", 3) == expected
    assert digest(table, out, *LAYERS, "--workers", 3, "--servers", 2) == expected
    assert digest(table, out, "--layer-norm", "--dense-lr", 0.01) != expected


@pytest.mark.parametrize("model", ["deepfm", "dcn", "dlrm"])
def test_numpy_and_the_server_give_the_scores_of_predict(model, table, tmp_path, out):
    train(table, out, *SMALL, *LAYERS, "--model", model, "--epochs", 5)
    rowmill("export", out, "--to", "npy", "--out", tmp_path / "npy")
    assert np.abs(np.load(tmp_path / "npy/dense.tower.0.norm.npy")).min() > 0
    rows, scores = read_table(table), predictions(out, table)
    np.testing.assert_allclose(scores, score_from_export(tmp_path / "npy", rows), atol=1e-5)
    with serving(out) as client:
        assert client.predict(rows[:50])["predictions"] == scores[:50].tolist()


def test_a_model_without_a_tower_refuses_them(table, out):
    line = ["train", "--data", table, "--out", out, "--model", "fm", "--dropout", 0.1]
    assert "fm has no tower" in refusal(*line)
