"""Tables and files of gigabytes. ROWMILL_SLOW_TESTS runs these."""

import shutil
import subprocess
import sys

import numpy as np

from processes import slow
from saved_rows import write_ids
from support import (
    command,
    result_of,
    rowmill,
    train,
)


def peak_memory(*words):
    """Of a command that must succeed, in bytes. A child's figure starts at its parent's peak, so
    the parent is a fresh, small process."""
    parent = (
        "import resource, subprocess, sys\n"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", parent, *command(*words, "--quiet")]
    return int(subprocess.check_output(line)) * 1024


@slow
def test_a_table_of_70_percent_of_the_limit_saves_exports_and_loads(tmp_path, out):
    limit, row_bytes = 1 << 30, 2 * 65 * 4 + 22
    rows = int(0.7 * limit / row_bytes)
    data, bounded = write_ids(tmp_path / "ids.csv", rows), ["--memory-limit", limit]
    line = ["train", "--data", data, "--out", out, "--model", "fm", "--dim", 64, *bounded]
    line += ["--categorical", "user"]
    assert 0.7 * limit < peak_memory(*line, "--epochs", 1) <= limit
    assert peak_memory("export", out, "--to", "npy", "--out", tmp_path / "rows.npy") <= limit
    assert np.load(tmp_path / "rows.npy", mmap_mode="r").shape == (rows, 64)
    assert peak_memory("predict", out, "--data", data, *bounded) <= limit
    assert 0.7 * limit < peak_memory(*line, "--epochs", 2, "--resume") <= limit
    assert result_of("inspect", out)["examples"] == 2 * rows
    shutil.rmtree(tmp_path)


@slow
def test_an_input_file_beyond_4_gib_is_read_to_its_end(tmp_path, out):
    data, rows = tmp_path / "wide.csv", 2**32 // 4000 + 1000
    with data.open("w") as file:
        file.write("click,user,note\n")
        file.writelines(f"{i % 2},{i},{'x' * 4000}\n" for i in range(rows))
    flags = ["--model", "lr", "--categorical", "user", "--ignore", "note", "--epochs", 1]
    try:
        result = train(data, out, *flags)
    finally:
        data.unlink()
    assert result["examples"] == result["rows"] == rows


@slow
def test_vectors_beyond_4_gib_are_imported_saved_and_exported(tmp_path, out):
    width, rows = 1024, 2**20 + 100
    marked = [0, 2**19 + 1, rows - 1]  # At the start, and past 2 and 4 GiB.
    source = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", np.float32, (rows, width))
    source[marked] = np.random.default_rng(0).normal(size=(3, width))
    source.flush()
    flags = ["--model", "fm", "--categorical", "user", "--epochs", 1, "--optimizer", "sgd"]
    flags += ["--pretrained", f"user={tmp_path}/in.npy", "--freeze"]
    try:
        assert train(write_ids(tmp_path / "ids.csv", 10), out, *flags)["rows"] == rows
        assert max(shard.stat().st_size for shard in out.glob("weights-*")) > 2**32
        rowmill("export", out, "--to", "npy", "--out", tmp_path / "out.npy")
        ids = np.loadtxt(tmp_path / "out.ids.tsv", np.int64, usecols=1)
        exported = np.load(tmp_path / "out.npy", mmap_mode="r")
        assert exported.shape == source.shape
        np.testing.assert_array_equal(exported[np.argsort(ids)[marked]], source[marked])
    finally:
        shutil.rmtree(tmp_path)
