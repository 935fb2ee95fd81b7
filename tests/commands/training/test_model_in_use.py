"""A model is replaced only by one that is finished and acceptable, and can be had back."""

import functools
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

from support import (
    ROOT,
    command,
    contents,
    predictions,
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
    write_clicks,
)

FM = ["--model", "fm", "--epochs", 1]
ENDLESS = ["--model", "fm", "--epochs", 10**6, "--checkpoint-every", 20]


@pytest.fixture
def days(tmp_path):
    return [write_clicks(tmp_path / f"day-{seed}.csv", 3000, seed) for seed in range(5)]


@pytest.fixture
def valid(tmp_path):
    return write_clicks(tmp_path / "valid.csv", 2000, seed=99)


def update(day, out, *flags):
    return ["train", "--data", day, "--out", out, "--init-from", out, "--epochs", 1, *flags]


def digest_of(model):
    return result_of("inspect", model)["digest"]


def saved_beside(out):
    """A test of whether a run has saved: beside the model in use, or over it."""
    before = saved_step(out)
    return lambda: (out / "unfinished.json").exists() or saved_step(out) != before


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("way", ["--overwrite", "in place", "more epochs"])
def test_a_finished_model_answers_until_its_successor_is_finished(way, how, days, out):
    old = train(days[0], out, *FM)
    scores = predictions(out, days[2])
    flags = {"--overwrite": [way], "in place": ["--init-from", out], "more epochs": ["--resume"]}
    data = days[0 if way == "more epochs" else 1]
    has_saved = saved_beside(out)
    with start("train", "--data", data, "--out", out, *ENDLESS, *flags[way]) as process:
        wait_until(has_saved)
        process.send_signal(how)
    assert digest_of(out) == old["digest"]
    np.testing.assert_array_equal(predictions(out, days[2]), scores)
    assert old["digest"] in (out / "report.html").read_text()


@pytest.mark.parametrize("cluster", [[], ["--workers", 2]])
def test_the_successor_resumes_and_then_takes_over(cluster, days, tmp_path, out):
    train(days[0], out, *FM)
    flags = ["--model", "fm", "--epochs", 30, "--checkpoint-every", 20, *cluster]
    with start("train", "--data", days[1], "--out", out, *flags, "--overwrite") as process:
        wait_until((out / "unfinished.json").exists, 20)
        process.terminate()
        assert "--resume in place of --overwrite" in process.communicate()[1]
    resumed = train(days[1], out, *flags, "--resume")
    assert resumed["resumed_from_step"] > 0
    assert digest_of(out) == train(days[1], tmp_path / "whole", *flags[:4])["digest"]
    assert {path.name[:6] for path in out.iterdir()} - {"job.ke"} == {
        *("manife", "weight", "report", "events")
    }
    assert len(list(out.glob("weights*"))) == 1


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGTERM])
def test_a_stopped_first_run_is_saved_and_says_that_it_is_unfinished(how, days, out):
    # If the tests themselves run under nohup, the command would inherit that.
    hears_hangups = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    line = ["train", "--data", days[0], "--out", out, *ENDLESS[:4]]
    with start(*line, preexec_fn=hears_hangups) as process:
        while "epoch 2" not in process.stderr.readline():
            pass
        process.send_signal(how)
        process.stderr.close()  # As when the terminal goes.
        assert process.wait() == 1
    for words in (["evaluate", "--data", days[1]], ["export", "--to", "tsv", "--out", "-"]):
        assert "this model is unfinished" in rowmill(words[0], out, *words[1:]).stderr


def test_a_run_goes_on_when_nothing_reads_its_messages(days, out):
    with start("train", "--data", days[0], "--out", out, *FM[:3], 40) as process:
        process.stderr.close()
        assert process.wait() == 0
    assert "unfinished" not in rowmill("evaluate", out, "--data", days[1]).stderr


def test_nohup_outlives_the_terminal(days, out):
    line = ["nohup", *command("train", "--data", days[0], "--out", out, *FM[:3], 40)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize("flags", [["--epochs", 1], [], ["--epochs", 1, "--workers", 2]])
def test_one_class_is_refused(flags, days, tmp_path, out):
    zeros = write_clicks(tmp_path / "zeros.csv", 3000, label=lambda click: 0)
    line = ["train", "--data", zeros, "--out", out, "--model", "fm", *flags]
    assert "all 3,000 examples have the same label" in refusal(*line)
    old = train(days[0], out, *FM)
    assert "same label" in refusal(*line, "--init-from", out)
    assert digest_of(out) == old["digest"]
    assert result_of(*line, "--init-from", out, "--accept-worse")["digest"] == digest_of(out)


def test_one_late_example_is_a_second_class(tmp_path, out):
    data = tmp_path / "rare.csv"
    data.write_text("click,user\n" + "0,a\n" * 140_000 + "1,b\n")
    assert train(data, out, "--model", "lr", "--epochs", 1)["examples"] == 140_001


@pytest.mark.parametrize(
    "flags", [[], ["--epochs", "auto"], ["--workers", 2], ["--workers", 2, "--mode", "async"]]
)
def test_an_update_that_is_clearly_worse_is_not_put_in_use(flags, days, valid, tmp_path, out):
    train(days[0], out, *FM)
    flipped = write_clicks(tmp_path / "flipped.csv", 9000, label=lambda click: 1 - click)
    epochs = [] if "--epochs" in flags else ["--epochs", 1]
    line = ["train", "--out", out, "--init-from", out, "--valid", valid, *epochs, *flags]
    good = result_of(*line, "--data", days[1])
    before = result_of("evaluate", out, "--data", valid)["logloss"]
    for _ in range(2):  # A scheduler's retry gets the same answer.
        message = refusal(*line, "--data", flipped, "--resume", status=1)
        assert f"was {before:.4f} before" in message
        assert digest_of(out) == good["digest"]

    accepted = result_of(*line, "--data", flipped, "--resume", "--accept-worse")
    assert accepted["resumed_from_step"] == accepted["step"]
    assert result_of("evaluate", out, "--data", valid)["logloss"] > 1.02 * before


def test_the_day_after_a_refused_one_starts_from_the_model_in_use(days, valid, tmp_path, out):
    train(days[0], out, *FM)
    expected = train(days[1], tmp_path / "other", "--init-from", out, "--epochs", 1)
    flipped = write_clicks(tmp_path / "flipped.csv", 3000, label=lambda click: 1 - click)
    rowmill(*update(flipped, out, "--valid", valid, "--resume"), status=1)
    assert result_of(*update(days[1], out, "--resume"))["digest"] == expected["digest"]
    assert not (out / "unfinished.json").exists()


@pytest.mark.parametrize("bad", ["1,u1,Oslo,abc\n", "1,u1,Oslo,1x2\n"], ids=["longer", "as long"])
def test_a_day_that_is_mended_and_run_again_is_learnt_once(bad, days, tmp_path, out):
    train(days[0], out, *FM, "--batch", 1024)
    day = write_clicks(tmp_path / "long.csv", 150_000)
    lines = day.read_text().splitlines(keepends=True)
    mended = "1,u1,Oslo,102\n" if "1x2" in bad else ""
    day.write_text("".join([*lines[:140_000], bad, *lines[140_000:]]))
    line = update(day, out, "--resume", "--checkpoint-every", 1)
    assert "long.csv:140001" in refusal(*line)
    day.write_text("".join([*lines[:140_000], mended, *lines[140_000:]]))
    assert result_of(*line[:-2])["step"] == 3 + 147


@pytest.mark.parametrize(
    "line",
    [
        "train --data {day} --model fm --optimizer sgd --lr 300 --clip 1 --epochs 2",
        "graph train --edges {graph} --model graphsage --unsupervised --fanout 3,3 --dim 16 "
        "--lr 1 --dense-lr 1 --epochs 2",
    ],
    ids=["clicks", "graph"],
)
def test_a_loss_far_above_chance_has_diverged(line, days, tmp_path, out):
    rowmill("generate", "graph", "--nodes", 500, "--edges", 3000, "--out", tmp_path / "graph")
    old = train(days[0], out, *FM)
    words = line.format(day=days[1], graph=tmp_path / "graph").split()
    assert "has diverged" in refusal(*words, "--out", out, "--overwrite", status=1)
    assert digest_of(out) == old["digest"]


def test_the_number_to_keep_stays_with_the_model(days, out):
    runs = [train(days[0], out, *FM, "--keep-checkpoints", 4)]
    # The checkpoints of each day must not push out the earlier days.
    runs += [result_of(*update(day, out, "--checkpoint-every", 7)) for day in days[1:]]
    assert [digest_of(path) for path in sorted(out.glob("checkpoint-*"))] == [
        run["digest"] for run in runs[1:4]
    ]
    assert result_of("inspect", out)["kept_steps"] == [run["step"] for run in runs[3:0:-1]]


def test_rollback_goes_back_a_model_at_a_time_and_forth_again(days, tmp_path, out):
    runs = [train(days[0], out, *FM, "--keep-checkpoints", 5)]
    runs += [result_of(*update(day, out, "--checkpoint-every", 7)) for day in days[1:3]]
    for run in runs[1::-1]:
        assert result_of("rollback", out) == {"step": run["step"], "digest": run["digest"]}
        assert digest_of(out) == run["digest"]
    assert "no earlier model" in refusal("rollback", out)
    assert f"one of {runs[2]['step']}, {runs[1]['step']}" in refusal("rollback", out, "--to", 1)
    assert result_of("rollback", out, "--to", runs[1]["step"])["digest"] == runs[1]["digest"]

    # Training goes on from there, and the day that was undone does not come back.
    expected = train(days[3], tmp_path / "other", "--init-from", out, "--epochs", 1)
    assert result_of(*update(days[3], out, "--resume"))["digest"] == expected["digest"]
    assert result_of("rollback", out)["digest"] == runs[1]["digest"]


def test_an_update_in_place_can_be_undone_with_no_flag(days, out):
    train(days[0], out, *FM)
    assert "--keep-checkpoints" in refusal("rollback", out)
    runs = [result_of(*update(day, out)) for day in days[1:3]]
    (out / "manifest.json").write_text("damaged")
    assert result_of("rollback", out)["digest"] == runs[0]["digest"] == digest_of(out)


def test_overwritten_models_of_one_step_are_all_kept(days, out):
    runs = [train(day, out, *FM, "--overwrite", "--keep-checkpoints", 3) for day in days[:3]]
    assert len({run["step"] for run in runs}) == 1
    assert [result_of("rollback", out)["digest"] for _ in range(2)] == [
        run["digest"] for run in runs[1::-1]
    ]


def test_a_damaged_model_is_not_rolled_back_to(days, out):
    train(days[0], out, *FM)
    [old] = out.glob("weights*")
    newer = train(days[1], out, *FM, "--overwrite", "--keep-checkpoints", 2)
    old.write_bytes(old.read_bytes()[:-1])
    assert "damaged" in refusal("rollback", out)
    assert digest_of(out) == newer["digest"]


def test_a_model_of_format_1_is_updated_and_rolled_back(out):
    stored = ROOT / "tests/stored/format-1"
    shutil.copytree(stored / "deltas", out)
    scores = predictions(out, stored / "clicks.csv")
    rowmill(*update(stored / "clicks.csv", out))
    assert not np.array_equal(predictions(out, stored / "clicks.csv"), scores)
    rowmill("rollback", out)
    np.testing.assert_array_equal(predictions(out, stored / "clicks.csv"), scores)


def test_a_second_writer_is_refused_where_locks_do_not_hold(days, out, without_locks):
    with start("train", "--data", days[0], "--out", out, *ENDLESS) as first:
        wait_until(lambda: saved_step(out) > 0)
        line = command("train", "--data", days[1], "--out", out, *FM, "--overwrite")
        second = subprocess.run([*without_locks, *line], capture_output=True, text=True)
        first.kill()
    assert "another rowmill process" in second.stderr
    # What the killed one has left stands in nobody's way.
    train(days[1], out, *FM, "--overwrite")
    assert not [name for name in contents(out) if name.startswith(".")]


def test_a_writer_that_has_lost_its_folder_saves_nothing_more(days, out):
    with start("train", "--data", days[0], "--out", out, *ENDLESS) as process:
        try:
            wait_until(lambda: saved_step(out) > 0)
            [lease] = out.glob(".rowmill-writer-*")
            os.remove(lease)  # As another host does after ten silent seconds.
            assert "no longer holds the folder" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert result_of("inspect", out)["step"] > 0


def test_a_graph_update_is_refused_for_the_same_reasons(tmp_path, out):
    edges = tmp_path / "edges.txt"
    edges.write_text("".join(f"{n} {(n + 2) % 200}\n" for n in range(200)))

    def line(label):
        """The nodes from 120 on are for validation, and always have their true labels."""
        rows = [
            f"{n},{n % 2 + n / 1000},{'ab'[label(n) if n < 120 else n % 2]},{part}\n"
            for n, part in enumerate(["train"] * 120 + ["val"] * 80)
        ]
        (tmp_path / "nodes.csv").write_text("id,x,label,split\n" + "".join(rows))
        files = ["--edges", edges, "--nodes", tmp_path / "nodes.csv", "--out", out]
        return ["graph", "train", *files, "--epochs", 8]

    old = result_of(*line(lambda n: n % 2), "--dim", 8)
    assert "is worse" in refusal(*line(lambda n: 1 - n % 2), "--init-from", out, status=1)
    assert "same label" in refusal(*line(lambda n: 0), "--init-from", out)
    assert digest_of(out) == old["digest"]
