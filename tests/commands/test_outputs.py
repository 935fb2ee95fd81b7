"""What comes out of a model, checked by tools that share no code with rowmill."""

import os
import pty
import re
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import log_loss, roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from numpy_model import read_ids, score_from_export
from support import (
    MODELS,
    SMALL,
    command,
    contents,
    predictions,
    read_table,
    refusal,
    result_of,
    rowmill,
    train,
    write_table,
)


@pytest.mark.parametrize("model", MODELS)
def test_numpy_reproduces_the_scores_from_an_export(model, table, tmp_path, out):
    train(table, out, *SMALL, "--model", model, "--epochs", 5, "--dense-lr", 0.01)
    rowmill("export", out, "--to", "npy", "--out", tmp_path / "npy")
    unseen = write_table(tmp_path / "unseen.csv", 200, seed=1)
    unseen.write_text(unseen.read_text().replace("Oslo", "Bergen"))
    expected = score_from_export(tmp_path / "npy", read_table(unseen))
    assert expected.std() > 0.05
    np.testing.assert_allclose(predictions(out, unseen), expected, atol=1e-5)


def test_metrics_match_the_prediction_file(table, tmp_path, out):
    test = write_table(tmp_path / "test.csv", 2500, seed=1)
    trained = train(table, out, *SMALL, "--test", test)["test"]
    before = contents(out)
    labels, scores = [int(row["click"]) for row in read_table(test)], predictions(out, test)
    for result in (trained, result_of("evaluate", out, "--data", test)):
        assert result["examples"] == 2500
        assert result["auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)
        assert result["logloss"] == pytest.approx(log_loss(labels, scores), abs=1e-6)
    assert trained["auc"] > 0.75
    assert result_of("predict", out, "--data", test)["predictions"] == scores.tolist()
    assert contents(out) == before


def test_labels_are_optional_for_prediction_only(clicks, tmp_path, out):
    train(clicks, out, "--model", "fm", "--epochs", 1)
    bare = tmp_path / "bare.tsv"
    bare.write_text("".join(line[2:] for line in clicks.read_text().splitlines(keepends=True)))
    np.testing.assert_array_equal(predictions(out, bare), predictions(out, clicks))
    assert "label column" in refusal("evaluate", out, "--data", bare)


def test_exports_show_the_users_own_values(tmp_path, out):
    ids = [
        "0",
        "-1",
        "9007199254740992",
        "9007199254740993",
        "18446744073709551615",
        "-9223372036854775808",
        "007",
        "naïve id",
        "100%",
    ]
    data = tmp_path / "ids.csv"
    data.write_text("label,id\n" + "".join(f"{i % 2},{name}\n" for i, name in enumerate(ids)))
    assert train(data, out, "--model", "fm", "--dim", 3, "--epochs", 2)["rows"] == len(ids)
    for form, name in (("tsv", "v.tsv"), ("npy", "v.npy"), ("word2vec", "v.txt")):
        rowmill("export", out, "--to", form, "--out", tmp_path / name)

    exported = read_ids(tmp_path / "v.tsv")
    assert sorted(exported) == sorted(("id", name) for name in ids)
    assert read_ids(tmp_path / "v.ids.tsv") == exported
    vectors = np.load(tmp_path / "v.npy")
    from_tsv = np.loadtxt(tmp_path / "v.tsv", np.float32, delimiter="\t", usecols=(2, 3, 4))
    np.testing.assert_array_equal(from_tsv, vectors)
    header, *lines = (tmp_path / "v.txt").read_text().splitlines()
    assert header == f"{len(ids)} 3"
    assert {"naïve%20id", "100%25", "-1"} < {line.split()[0] for line in lines}
    np.testing.assert_array_equal(np.float32([line.split()[1:] for line in lines]), vectors)

    (shard,) = out.glob("*.safetensors")
    tensors = load_file(shard)
    np.testing.assert_array_equal(tensors["sparse/id/weights"][:, :3], vectors)
    assert {0, 2**53 + 1, 2**64 - 1} < set(tensors["sparse/id/keys"].tolist())


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path, out):
    data = tmp_path / "data.csv"
    data.write_text("<i>y</i>,<script>x</script>\n" + "1,a\n0,b\n0,a\n" * 100)
    train(data, out, "--label", "<i>y</i>", *SMALL)
    page = (out / "report.html").read_text()
    assert page.count("<svg") == 3
    assert "&#60;script&#62;x" in page
    assert not re.search(r"<script|<i>|\bnan\b|\binf\b|https?:|src=", page)


def test_the_report_plots_negative_predictions_within_its_charts(tmp_path, out):
    data = tmp_path / "data.csv"
    rows = "".join(f"{-50 - i / 10},u{i // 50}\n" for i in range(300))
    data.write_text("label,user\n" + rows)
    train(data, out, "--model", "lr", "--epochs", 1)
    places = re.findall(r'<circle cx="([^"]+)"', (out / "report.html").read_text())
    assert places
    assert all(0 <= float(x) <= 480 for x in places)


def test_the_report_counts_narrow_rows_at_their_own_size(table, out):
    sizes = set()
    for row_type in ("fp32", "bf16"):
        train(table, out, "--model", "fm", "--epochs", 1, "--row-type", row_type, "--overwrite")
        sizes.update(re.findall(r"<p>([^<]+) of weights", (out / "report.html").read_text()))
    assert len(sizes) == 2


def test_tensorboard_reads_the_events(table, out):
    train(table, out, *SMALL, "--epochs", 1)
    result = train(table, out, *SMALL, "--test", table, "--overwrite")
    assert len(list(out.glob("*tfevents*"))) == 1
    events = EventAccumulator(str(out)).Reload()
    assert len(events.Scalars("loss")) > 10
    assert events.Scalars("test/auc")[0].value == pytest.approx(result["test"]["auc"])


def test_progress_is_a_bar_on_a_terminal_and_plain_when_piped(clicks, out):
    line = ["train", "--data", clicks, "--out", out, "--overwrite", "--epochs"]
    piped = rowmill(*line, 1, *SMALL).stderr
    assert re.search(r"categorical +C1, C2.*examples/s, loss", piped, re.DOTALL)
    assert "\x1b" not in piped

    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command(*line, 1000), stderr=theirs, env=environment) as process:
        os.close(theirs)
        shown = b""
        while not re.search(
            rb"\r\x1b\[Kepoch \d+/1000 \[=* *\] +\d+% .* examples/s  loss .* left", shown
        ):
            shown += os.read(ours, 4096)
        process.kill()
    os.close(ours)


def test_doctor_and_train_warn_of_a_slow_path(table, out):
    report = result_of("doctor")
    assert report["isa"] == report["supported_isas"][0]
    assert report["ok"] == (report["warnings"] == [])
    slow = result_of("doctor", "--isa", "scalar")
    assert (slow["isa"], slow["ok"]) == ("scalar", False)
    trained = rowmill(
        "train", "--data", table, "--out", out, *SMALL, "--epochs", 1, "--isa", "scalar"
    )
    assert "slow path" in trained.stderr


def test_generated_clicks_have_criteos_layout_and_a_long_tail(clicks):
    rows = [line.split("\t") for line in clicks.read_text().splitlines()]
    assert {len(row) for row in rows} == {40}
    assert 0.2 < np.mean([int(row[0]) for row in rows]) < 0.3
    # Column C6 has 24 values, with Zipf(1.05) shares.
    counts = np.sort(np.unique([row[19] for row in rows if row[19]], return_counts=True)[1])[::-1]
    shares = np.arange(1, 25) ** -1.05
    np.testing.assert_allclose(counts / counts.sum(), shares / shares.sum(), atol=0.02)


def test_a_word2vec_file_of_several_columns_gives_each_its_own(table, tmp_path, out):
    vectors = tmp_path / "vectors.txt"
    vectors.write_text("3 2\nstars=1 1 2\nstars=2 3 4\nuser_id=7 5 6\n")
    flags = ["--model", "fm", "--epochs", 1, "--pretrained", f"user_id={vectors}", "--freeze"]
    train(table, out, *flags)
    lines = rowmill("export", out, "--to", "tsv", "--columns", "user_id", "--out", "-").stdout
    assert "user_id\t7\t5\t6\n" in lines
    assert "stars" not in lines


def test_a_failed_command_leaves_the_file_behind_a_link_whole(table, tmp_path, out):
    train(table, out, "--model", "lr", "--epochs", 1)
    scores, link, bad = tmp_path / "scores", tmp_path / "link", tmp_path / "bad.csv"
    scores.write_text("old")
    link.symlink_to(scores)
    bad.write_text(table.read_text() + "1,2\n")
    rowmill("predict", out, "--data", bad, "--out", link, status=2)
    assert scores.read_text() == "old"
    rowmill("predict", out, "--data", table, "--out", link)
    assert link.is_symlink()
    assert len(scores.read_text().split()) == 1500


@pytest.mark.parametrize("name", ["scores.parquet", "scores.tsv.GZ"])
def test_text_is_not_written_under_the_name_of_another_format(name, table, tmp_path, out):
    train(table, out, *SMALL, "--epochs", 1)
    for words in (["predict", out, "--data", table], ["generate", "clicks", "--rows", 5]):
        assert "tab-separated text" in refusal(*words, "--out", tmp_path / name)
    assert not (tmp_path / name).exists()
