"""Bad input gets a message with the file, line and cause, and loses nothing."""

import gzip
import json
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest

from support import ROOT, SMALL, contents, predictions, refusal, result_of, rowmill, start, train


def with_cell(clicks, path, line, column, text):
    rows = [row.split("\t") for row in clicks.read_text().splitlines()]
    for number in (line, line + 500):
        rows[number - 1][column] = text
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        (0, "2", "the label is '2', but must be binary"),
        (0, "0.5", "the label is '0.5'"),
        (0, "-1", "the label is '-1'"),
        (0, "", "the label is missing"),
        (3, "inf", "column 'I3': 'inf' is not a finite number"),
        (3, "1e999", "'1e999' is not a finite number"),
        (3, "abc", "column 'I3': 'abc' is not a number"),
        (20, "a\tb", "found 41 columns, expected 40"),
        (20, "a\0b", "zero byte"),
    ],
)
@pytest.mark.parametrize("line", [1, 1234])
def test_the_first_bad_line_is_named(line, column, text, cause, clicks, tmp_path, out):
    bad = with_cell(clicks, tmp_path / "bad.tsv", line, column, text)
    message = refusal("train", "--data", bad, "--out", out, "--model", "lr")
    assert message.startswith(f"{bad}:{line}: ")
    assert cause in message
    assert not (out / "manifest.json").exists()


def test_skipping_is_counted_and_keeps_predictions_in_line(clicks, tmp_path, out):
    bad = with_cell(clicks, tmp_path / "bad.tsv", 10, 3, "abc")
    result = train(bad, out, "--model", "lr", "--epochs", 2, "--skip-bad-lines")
    assert (result["examples"], result["skipped_lines"]) == (2 * 2998, 2)
    assert result_of("evaluate", out, "--data", bad, "--skip-bad-lines")["skipped_lines"] == 2
    expected = predictions(out, clicks)
    expected[[9, 509]] = np.nan
    np.testing.assert_array_equal(predictions(out, bad, "--skip-bad-lines"), expected)
    assert train(bad, out / "auto", "--model", "lr", "--skip-bad-lines")["skipped_lines"] == 2


@pytest.mark.parametrize("cut", [1, 8, 50_000])
def test_truncated_gzip(cut, clicks, tmp_path, out):
    path = tmp_path / "data.gz"
    path.write_bytes(gzip.compress(clicks.read_bytes())[:-cut])
    message = refusal("train", "--data", path, "--out", out, "--skip-bad-lines")
    assert message.startswith(f"{path}:")
    assert "truncated" in message


def test_damaged_gzip(clicks, tmp_path, out):
    data = bytearray(gzip.compress(clicks.read_bytes()))
    data[-6] ^= 1
    (tmp_path / "data.gz").write_bytes(data)
    assert "checksum" in refusal("train", "--data", tmp_path / "data.gz", "--out", out)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no examples"),
        ("label,a\n", "no examples"),
        ("1\n0\n", "one column"),
        ("y,a\n1,2\n", "--label"),
        ("\x7fELF\0\0\0", "not a text file"),
        ("label,a\nred,1\nred,2\n", "--positive"),
        ("label,a\nY,1\nY,2\nN,3\nN,4\ngreen,5\n", ":6: column 'label'"),
    ],
)
def test_unusable_files(text, cause, tmp_path, out):
    (tmp_path / "data").write_text(text)
    assert cause in refusal("train", "--data", tmp_path / "data", "--out", out)


@pytest.mark.parametrize(
    "flags",
    [
        ["--model", "tree"],
        ["--dim", 0],
        ["--dim", "x"],
        ["--lr", "nan"],
        ["--lr", -1],
        ["--epochs", 0],
        ["--hidden", "4,,4"],
        ["--threads", 0],
        ["--isa", "mmx"],
        ["--label", "nope"],
        ["--ignore", "click"],
        ["--test", "nope.csv"],
        ["--lr-schedule", "cosine"],
        ["--positive", "maybe"],
        ["--nope"],
    ],
    ids=str,
)
def test_bad_flags_are_named_before_anything_is_written(flags, table, out):
    message = refusal("train", "--data", table, "--out", out, *flags)
    assert str(flags[0]) in message or str(flags[1]) in message
    assert not out.exists()


def test_a_wrong_test_file_is_found_before_training(table, clicks, out):
    assert "found 40 columns, expected 6" in refusal(
        "train", "--data", table, "--out", out, "--test", clicks
    )
    assert not out.exists()


def test_a_failed_run_leaves_the_old_model(clicks, tmp_path, out):
    train(clicks, out, "--model", "lr", "--epochs", 1)
    before = contents(out)
    line = ["train", "--out", out, "--epochs", 1, *SMALL, "--data"]
    assert "--overwrite" in refusal(*line, clicks)
    refusal(*line, with_cell(clicks, tmp_path / "bad.tsv", 2000, 0, "7"), "--overwrite")
    diverging = ["--optimizer", "sgd", "--lr", 1e30]
    assert "diverged" in refusal(*line, clicks, "--overwrite", *diverging, status=1)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    message = refusal(*line, clicks, "--overwrite", status=1, preexec_fn=small_disk)
    assert message.startswith(str(out))
    assert "cannot write" in message
    assert contents(out) == before


def test_results_are_written_whole_or_not_at_all(clicks, tmp_path, out):
    train(clicks, out, "--model", "lr", "--epochs", 1)
    scores = tmp_path / "scores"
    scores.write_text("old")
    refusal(
        "predict", out, "--data", with_cell(clicks, tmp_path / "bad", 2400, 3, "x"), "--out", scores
    )
    assert scores.read_text() == "old"
    assert "input file" in refusal("predict", out, "--data", scores, "--out", scores)
    assert "No space" in refusal("predict", out, "--data", clicks, "--out", "/dev/full", status=1)


@pytest.mark.parametrize("pattern", ["weights-*", "manifest.json"])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_model_is_refused_by_name(damage, pattern, table, out):
    train(table, out, *SMALL, "--epochs", 1)
    (path,) = out.glob(pattern)
    data = bytearray(path.read_bytes())
    data[data.rindex(b"1")] ^= 2
    path.unlink()
    if damage != "remove":
        path.write_bytes(data[: len(data) // 2] if damage == "cut" else data)
    assert path.name in refusal("inspect", out)
    assert path.name in refusal("predict", out, "--data", table)
    assert path.name in refusal("train", "--data", table, "--out", out / "x", "--init-from", out)


def test_a_newer_format_is_refused_by_name(table, out):
    train(table, out, "--model", "lr", "--epochs", 1)
    manifest = json.loads((out / "manifest.json").read_text())
    (out / "manifest.json").write_text(json.dumps(manifest))
    rowmill("inspect", out)
    (out / "manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    assert "format version 99" in refusal("inspect", out)


def test_a_silent_pipe_can_be_interrupted(out):
    with start("train", "--data", "-", "--out", out, stdin=subprocess.PIPE) as process:
        process.stdin.write("1,a\n" * 50_000)  # More than a pipe holds, so the reader has begun.
        process.stdin.flush()
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 1


def test_a_model_is_not_saved_over_saved_tables(table, tmp_path, out):
    train(table, out, "--model", "lr", "--epochs", 1)
    folder = tmp_path / "tables"
    before = contents(shutil.copytree(ROOT / "tests/stored/format-1/table", folder))
    assert "saved tables" in refusal("train", "--data", table, "--out", folder)
    assert "saved tables" in refusal("export", out, "--to", "serving", "--out", folder)
    assert contents(folder) == before


def test_npy_is_not_exported_to_standard_output(table, tmp_path, out):
    train(table, out, "--model", "lr", "--epochs", 1)
    assert "NAME.npy" in refusal("export", out, "--to", "npy", "--out", "-", cwd=tmp_path)
    assert not (tmp_path / "-").exists()


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("predict --data new.csv", "DIR is required: rowmill predict DIR [FLAGS]"),
        ("launch", "JOB is required"),
        ("train clicks.csv", "'clicks.csv' belongs to no flag. Give the input with --data."),
        ("predict model new.csv", "'new.csv' belongs to no flag"),
        ("doctor now", "'now' belongs to no flag. See"),
        ("train --batch_size 100", "there is no flag --batch_size. Try --batch."),
        ("train --ps-hosts=a:1", "there is no flag --ps-hosts. Try --ps_hosts."),
        ("train --learning_rate 0.1", "Try --lr."),
        ("train --rows 5", "Try --max-rows."),
        ("train --colour red", "there is no flag --colour. See: rowmill train --help"),
        ("train --edges friends.txt", "Graphs have their own commands"),
        ("graph train --data friends.txt", "Try --edges."),
        ("train --data hdfs://store/logs --out m", "hdfs://store/logs: rowmill reads paths"),
    ],
)
def test_a_slip_on_the_command_line_gets_advice(line, advice, tmp_path):
    assert advice in refusal(*line.split(), cwd=tmp_path)


def test_help_takes_a_command():
    assert rowmill("help", "graph", "train").stdout == rowmill("graph", "train", "--help").stdout
    assert rowmill("help").stdout == rowmill("--help").stdout


def write_wide(path, columns):
    rows = [["label", *(f"c{c}" for c in range(columns))]]
    rows += [[str(r % 2), *(f"v{(r * c) % 3}" for c in range(columns))] for r in range(16)]
    path.write_text("".join(",".join(row) + "\n" for row in rows))
    return path


def test_the_size_of_the_dense_layers_is_said_first(tmp_path, out):
    data = write_wide(tmp_path / "wide.csv", 30)
    done = rowmill("train", "--data", data, "--out", out, "--model", "dcn", "--epochs", 1)
    # Two cross layers on 480 inputs, three of 400 in the tower, and the output, each with its bias.
    weights = 2 * 481 * 480 + 481 * 400 + 2 * 401 * 400 + 881
    assert f"{weights:,} weights: {12 * weights / 2**20:.1f} MiB on disk" in done.stderr


@pytest.mark.parametrize(("model", "columns"), [("dcn", 700), ("deepfm", 20_000)])
def test_dense_layers_that_cannot_fit_are_refused_first(model, columns, tmp_path, out):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    data = write_wide(tmp_path / "wide.csv", columns)
    line = ["train", "--data", data, "--out", out, "--model", model, "--threads", 1]
    assert "but this process may use 2.0 GiB" in refusal(*line, preexec_fn=limit_memory)
