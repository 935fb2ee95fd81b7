"""A model has learnt from all that it was given to learn from, and from nothing else."""

import gzip
import signal
import subprocess
import zlib

import pytest

from support import (
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
    write_clicks,
)

LR = ["--model", "lr"]


def own_ids(first, count):
    """Lines that each have an id of their own, so that rows count the examples learnt."""
    return "".join(f"{n % 3 % 2},u{n},c{n % 3}\n" for n in range(first, first + count))


def write_ids(path, first, count):
    path.write_text("click,user,city\n" + own_ids(first, count))
    return path


def users_in(model):
    return result_of("inspect", model)["tables"][0]["rows"]


@pytest.mark.parametrize("in_place", [True, False])
def test_a_small_update_is_refitted_on_all_its_examples(in_place, tmp_path, out):
    train(write_ids(tmp_path / "old.csv", 0, 500), out, *LR)
    day = write_ids(tmp_path / "day.csv", 500, 1000)
    result = train(day, tmp_path / "copy", "--init-from", out)
    fixed = train(day, tmp_path / "fixed", "--init-from", out, "--epochs", result["best_epoch"])
    if in_place:
        result = train(day, out, "--init-from", out)
    assert users_in(out if in_place else tmp_path / "copy") == 1500
    assert result["digest"] == fixed["digest"]


def test_a_large_run_ends_with_one_pass_over_its_held_out_examples(tmp_path, out):
    data = write_ids(tmp_path / "data.csv", 0, 140_000)
    result = train(data, out, *LR)
    held_out = result["valid"]["examples"]
    assert users_in(out) == 140_000
    assert result["examples"] == result["epochs"] * (140_000 - held_out) + held_out
    assert train(data, tmp_path / "two", *LR, "--workers", 2)["digest"] == result["digest"]


@pytest.mark.parametrize("flag", ["--valid", "--test"])
def test_scored_files_within_the_data_are_not_learnt(flag, tmp_path, out):
    (tmp_path / "logs").mkdir()
    write_ids(tmp_path / "logs/1.csv", 0, 600)
    last = write_ids(tmp_path / "logs/2.csv", 600, 400)
    done = rowmill(
        "train", "--data", tmp_path / "logs", "--out", out, *LR, "--epochs", 2, flag, last
    )
    assert f"2.csv is in {flag}, so it is not learnt" in done.stderr
    assert users_in(out) == 600


def pipe_into(out, *flags):
    pipes = {"stdin": subprocess.PIPE, "text": False}
    return start("train", "--data", "-", "--out", out, *LR, *flags, **pipes)


def send(process, data):
    process.stdin.write(data if isinstance(data, bytes) else data.encode())
    process.stdin.flush()


def stop(process):
    process.send_signal(signal.SIGTERM)
    status = process.wait(60)
    message = process.communicate()[1].decode()
    assert status == 1, message
    return message


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [20_000, 150_000])
def test_a_stopped_pipe_has_learnt_all_that_was_written_to_it(count, threads, out):
    with pipe_into(out, "--threads", threads) as process:
        send(process, "click,user,city\n" + own_ids(0, count) + "1,half a li")
        stop(process)
    model = result_of("inspect", out)
    assert (model["examples"], users_in(out), model["options"]["batch"]) == (count, count, 1024)


@pytest.mark.parametrize("compressed", [False, True])
def test_a_slow_pipe_reaches_the_model_by_the_clock(compressed, out):
    packer = zlib.compressobj(wbits=31)

    def packed(text):
        data = text.encode()
        return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if compressed else data

    with pipe_into(out, "--checkpoint-seconds", 0.2) as process:
        try:
            for step, text in enumerate(["click,user,city\n" + own_ids(0, 300), own_ids(300, 3)]):
                send(process, packed(text))
                wait_until(lambda step=step: saved_step(out) > step, 20)
                assert users_in(out) == 300 + 3 * step
        finally:
            process.kill()
    assert "unfinished" not in rowmill("export", out, "--to", "tsv", "--out", "-").stderr


def test_a_pipe_that_is_sent_again_resumes_after_its_pauses(out):
    text = "click,user,city\n" + own_ids(0, 500)
    with pipe_into(out, "--checkpoint-seconds", 0.2) as process:
        try:
            send(process, text)
            wait_until(lambda: saved_step(out) > 0, 20)
        finally:
            process.kill()
    line = ["train", "--data", "-", "--out", out, "--resume"]
    assert "has changed" in refusal(*line, input=text.replace("u7,", "x7,"))
    assert result_of(*line, input=text + own_ids(500, 200))["examples"] == users_in(out) == 700


def test_a_pipe_that_keeps_up_gives_the_model_of_its_file(tmp_path, out):
    data = write_ids(tmp_path / "data.csv", 0, 140_000)
    with pipe_into(out, "--checkpoint-seconds", 0.01) as process:
        process.communicate(gzip.compress(data.read_bytes(), 1))
    expected = train(data, tmp_path / "file", *LR, "--stream")
    assert result_of("inspect", out)["digest"] == expected["digest"]


def test_a_pipes_checkpoint_that_is_clearly_worse_is_not_put_in_use(tmp_path, out):
    old = train(write_clicks(tmp_path / "old.csv", 3000), out, *LR, "--epochs", 1)
    valid = write_clicks(tmp_path / "valid.csv", 2000, seed=1)
    flipped = write_clicks(tmp_path / "flipped.csv", 30_000, label=lambda click: 1 - click)
    with pipe_into(out, "--init-from", out, "--valid", valid) as process:
        send(process, flipped.read_text())
        assert "is not put in use: the update is worse" in stop(process)
    assert result_of("inspect", out)["digest"] == old["digest"]
