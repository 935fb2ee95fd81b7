"""Nothing is replaced, removed or opened up but what the user has asked for."""

import contextlib
import stat
from pathlib import Path

import pytest

from support import (
    contents,
    refusal,
    result_of,
    rowmill,
    start,
    train,
    wait_until,
)

LR = ["--model", "lr", "--epochs", 1]


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_out_is_never_part_of_a_model(table, tmp_path, out):
    train(table, out, *LR)
    other = tmp_path / "other"
    train(table, other, *LR)
    (tmp_path / "link").symlink_to(out / "manifest.json")
    before = contents(out), contents(other)
    for path in (out / "manifest.json", *other.glob("weights*"), tmp_path / "link"):
        for words in (
            ["predict", out, "--data", table],
            ["export", out, "--to", "tsv"],
            ["export", out, "--to", "onnx"],
            ["generate", "clicks", "--rows", 1],
        ):
            assert "part of a model" in refusal(*words, "--out", path)
    assert (contents(out), contents(other)) == before
    rowmill("predict", out, "--data", table, "--out", out / "scores.txt")


def test_out_is_never_the_file_on_standard_input(table, tmp_path, out):
    train(table, out, *LR)
    data = tmp_path / "data.csv"
    data.write_bytes(table.read_bytes())
    with data.open() as stdin:
        assert "an input file" in refusal("predict", out, "--data", "-", "--out", data, stdin=stdin)
    assert data.read_bytes() == table.read_bytes()


def test_training_leaves_the_users_files_in_its_folder_alone(table, out):
    own = {
        "report.html": b"<title>Sales</title>",
        "weights-000007-000.safetensors": b'\x10\0\0\0\0\0\0\0{"encoder.w":{}}',
        "weights-000003-000.safetensors": b"",
        "checkpoint-000000024.json": b"{}",
        "manifest.json.partial": b"mine",
        "probe.partial": b"mine",
        "tables.json": b"[]",
    }
    out.mkdir()
    for name, data in own.items():
        (out / name).write_bytes(data)
    first = train(table, out, *LR, "--batch", 64, "--keep-checkpoints", 2)
    assert first["step"] == 24
    last = rowmill("train", "--data", table, "--out", out, *LR, "--overwrite")
    assert str(out / "rowmill-report.html") in last.stdout
    assert result_of("rollback", out)["digest"] == first["digest"]
    assert own.items() <= contents(out).items()


@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--resume"]])
def test_another_programs_manifest_is_not_taken_for_a_model(flags, table, out):
    out.mkdir()
    (out / "manifest.json").write_text('{"name": "web app"}')
    message = refusal("train", "--data", table, "--out", out, *LR, *flags)
    assert "rowmill did not write this file" in message
    assert contents(out) == {"manifest.json": b'{"name": "web app"}'}


def test_an_export_replaces_only_an_earlier_export(table, tmp_path, out):
    train(table, out, *LR)
    for name, path in (("model.json", tmp_path), ("v.ids.tsv", tmp_path / "v.npy")):
        (tmp_path / name).write_text('{"architecture": "mine"}')
        assert name in refusal("export", out, "--to", "npy", "--out", path)
        assert (tmp_path / name).read_text() == '{"architecture": "mine"}'
        (tmp_path / name).unlink()
        for _ in range(2):
            rowmill("export", out, "--to", "npy", "--out", path)


def test_a_private_output_stays_private(table, tmp_path, out):
    train(table, out, *LR)
    scores = tmp_path / "scores"
    scores.touch(0o600)
    rowmill("predict", out, "--data", table, "--out", scores)
    assert (mode_of(scores), len(scores.read_text().split())) == (0o600, 1500)

    for path in out.iterdir():
        path.chmod(0o600)
    train(table, out, "--init-from", out, "--epochs", 1, "--deltas", 0)
    assert {mode_of(path) for path in out.iterdir() if "tfevents" not in path.name} == {0o600}


def test_a_killed_run_leaves_no_spilled_rows_behind(clicks, tmp_path, out):
    spill = tmp_path / "spill"
    flags = ["--model", "lr", "--spill", spill, "--memory-limit", "400K", "--epochs", 10**6]
    with start("train", "--data", clicks, "--out", out, *flags) as run:

        def has_spilled():
            with contextlib.suppress(FileNotFoundError):
                links = Path(f"/proc/{run.pid}/fd").iterdir()
                return any(
                    link.readlink().parent == spill and link.stat().st_size for link in links
                )

        try:
            wait_until(has_spilled)
        finally:
            run.kill()
    assert list(spill.iterdir()) == []
