"""Each example is read as it stands and once, and each saved row comes back, on any cluster."""

import json
import os
import shutil

import numpy as np
import pytest

from processes import slow
from saved_rows import saved_rows, write_ids
from support import (
    SMALL,
    digest,
    predictions,
    saved_step,
    train,
)


def test_a_checkpoint_of_three_servers_loads_on_any_number(table, tmp_path, out):
    flags = [*SMALL, "--optimizer", "adam", "--deltas", 0]
    train(table, tmp_path / "whole", *flags, "--epochs", 2)
    train(table, tmp_path / "half", *flags, "--epochs", 1)
    train(table, out, *flags, "--epochs", 1, "--workers", 2, "--servers", 3)
    assert len(list(out.glob("weights-*"))) == 3
    np.testing.assert_array_equal(predictions(out, table), predictions(tmp_path / "half", table))
    expected = saved_rows(tmp_path / "whole")
    learnt = {name for name, _ in expected if "sparse/" in name and "counts" not in name}
    assert learnt
    assert all(any(state) for (name, _), (_, state) in expected.items() if name in learnt)
    for servers in (1, 2, 5):
        copy = shutil.copytree(out, tmp_path / str(servers))
        more = ["--resume", "--epochs", 2, "--workers", 1, "--servers", servers]
        assert train(table, copy, *flags, *more)["resumed_from_step"] == saved_step(out)
        assert saved_rows(copy) == expected


@pytest.mark.parametrize("pool", ["sum", "mean", "sqrtn", "max"])
def test_an_empty_list_counts_as_zeros_wherever_it_is(pool, tmp_path, out):
    def written(lists):
        rows = ({"label": i % 2, "user": "u", "seen": seen} for i, seen in enumerate(lists))
        (tmp_path / "rows").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / "rows"

    lists = [[], ["a", "b"], ["b"], ["a"], []] * 8
    flags = [*SMALL, "--list", "seen", "--pool", pool, "--epochs", 1, "--batch", 1]
    assert np.isfinite(train(written(lists), out, *flags)["loss"])
    # An id that was never trained on reads as zeros.
    first, unseen, known, last = predictions(out, written([[], ["new"], ["a"], []]))
    (alone,) = predictions(out, written([[]]))
    assert first == last == alone == unseen != known


def test_trailing_spaces_leave_the_examples_unchanged(clicks, tmp_path, out):
    lines = clicks.read_text().splitlines()[:100]
    libsvm = [f"{i % 2} {i % 7}:1 {10 + i % 5}:1" for i in range(100)]
    for rows in (lines, [line.replace("\t", ",") for line in lines], libsvm):
        digests = set()
        for end in ("\n", "  \n", " \r\n  \r\n"):
            (tmp_path / "data").write_text("".join(row + end for row in rows), newline="")
            digests.add(digest(tmp_path / "data", out))
        assert len(digests) == 1


@pytest.mark.parametrize(
    ("shard", "files"),
    [("records", 1), pytest.param("files", 1, marks=slow), pytest.param("files", 11, marks=slow)],
)
def test_eight_workers_read_each_row_once_from_any_number_of_files(shard, files, tmp_path, out):
    (tmp_path / "parts").mkdir()
    for part in range(files):
        rows = "".join(f"{i % 2},{i}\n" for i in range(part, 1001, files))
        (tmp_path / f"parts/{part}.csv").write_text("click,user\n" + rows)
    flags = ["--model", "lr", "--categorical", "user", "--epochs", 1, "--threads", 1]
    result = train(tmp_path / "parts", out, *flags, "--shard", shard, "--workers", 8)
    # As many examples as ids, and a row for each id: so none came twice.
    assert result["examples"] == 1001
    assert {key for name, key in saved_rows(out) if name == "sparse/user"} == set(range(1001))
    assert shard == "files" or all(task["examples"] for task in result["tasks"][:8])


def test_every_run_reads_the_file_as_it_is_now(tmp_path, out):
    (tmp_path / "input").mkdir()
    data = write_ids(tmp_path / "input/ids.csv", 300)
    first, was = digest(data, out, "--categorical", "user"), data.stat()
    assert digest(data, out, "--numeric", "user") != first
    data.write_text(data.read_text().replace("0,150\n", "1,150\n"))
    os.utime(data, ns=(was.st_atime_ns, was.st_mtime_ns))
    fresh = shutil.copy(data, tmp_path / "fresh.csv")
    expected = digest(fresh, tmp_path / "other", "--categorical", "user")
    assert digest(data, out, "--categorical", "user") == expected != first
    assert os.listdir(data.parent) == [data.name]
