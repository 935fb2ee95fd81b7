"""Deltas, kept checkpoints, training in place, and endless pipes."""

import json
import signal
import subprocess
import threading

import numpy as np
import pytest

from support import (
    predictions,
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
)

FM = ["--model", "fm", "--epochs", 1]
USERS = 40_000


def write_day(path, users):
    path.write_text("click,user\n" + "".join(f"{user % 3 % 2},u{user}\n" for user in users))
    return path


@pytest.fixture
def monday(tmp_path, out):
    train(write_day(tmp_path / "monday.csv", range(USERS)), out, *FM)
    return result_of("inspect", out)


def later_day(tmp_path, number):
    """One row in a hundred changes or is new."""
    return write_day(tmp_path / f"day-{number}.csv", range(500 + number, USERS + 500, 100))


def add(day, out, *flags):
    return train(day, out, "--init-from", out, "--epochs", 1, *flags)


@pytest.mark.parametrize("cluster", [[], ["--workers", 2, "--servers", 3]])
def test_a_day_adds_a_small_delta_and_gives_the_same_model(cluster, monday, tmp_path, out):
    tuesday = later_day(tmp_path, 1)
    whole = train(tuesday, tmp_path / "whole", "--init-from", out, "--epochs", 1)
    assert add(tuesday, out, *cluster)["digest"] == whole["digest"]
    model = result_of("inspect", out)
    assert (model["deltas"], model["rows"]) == (1, USERS + 5)
    assert model["bytes"] - monday["bytes"] < 0.03 * monday["bytes"]

    expected = predictions(tmp_path / "whole", tuesday)
    np.testing.assert_array_equal(predictions(out, tuesday), expected)
    tables = [
        sorted(rowmill("export", folder, "--to", "tsv", "--out", "-").stdout.splitlines())
        for folder in (out, tmp_path / "whole")
    ]
    assert tables[0] == tables[1]

    assert result_of("compact", out)["digest"] == whole["digest"]
    assert len(list(out.glob("*.safetensors"))) == 1
    wednesday = later_day(tmp_path, 2)
    assert add(wednesday, out)["digest"] == add(wednesday, tmp_path / "whole")["digest"]


@pytest.mark.usefixtures("monday")
def test_a_chain_of_deltas_is_compacted(tmp_path, out):
    chain = []
    for number in range(5):
        add(later_day(tmp_path, number), out, "--deltas", 2)
        chain.append(result_of("inspect", out)["deltas"])
    assert chain == [1, 2, 0, 1, 2]
    assert len(list(out.glob("*.safetensors"))) == 3


@pytest.mark.usefixtures("monday")
def test_the_same_line_can_be_run_again_and_on_the_next_day(tmp_path, out):
    first = add(later_day(tmp_path, 1), out, "--resume")
    assert add(later_day(tmp_path, 1), out, "--resume")["digest"] == first["digest"]
    assert add(later_day(tmp_path, 2), out, "--resume")["step"] > first["step"]


@pytest.mark.usefixtures("monday")
def test_the_last_checkpoints_are_kept_and_open(tmp_path, out):
    days = [add(later_day(tmp_path, 0), out, "--keep-checkpoints", 3, "--deltas", 2)]
    days += [add(later_day(tmp_path, number), out, "--deltas", 2) for number in range(1, 4)]
    days.append(add(later_day(tmp_path, 4), out))
    kept = sorted(out.glob("checkpoint-*"))
    assert [result_of("inspect", path)["digest"] for path in kept] == [
        day["digest"] for day in days[-3:-1]
    ]
    again = train(later_day(tmp_path, 3), tmp_path / "again", "--init-from", kept[0], "--epochs", 1)
    assert again["digest"] == days[3]["digest"]

    add(later_day(tmp_path, 5), out, "--keep-checkpoints", 1, "--deltas", 0)
    assert len([*out.glob("checkpoint-*"), *out.glob("*.safetensors")]) == 1


@pytest.mark.usefixtures("monday")
def test_a_damaged_delta_is_named(tmp_path, out):
    add(later_day(tmp_path, 1), out)
    delta = max(out.glob("*.safetensors"))
    delta.write_bytes(delta.read_bytes()[:-1] + b"x")
    for command in ("inspect", "compact"):
        assert f"{delta}: the model is damaged" in refusal(command, out)


def test_a_pipe_that_falls_silent_is_saved_by_the_clock(clicks, out):
    flags = ["--model", "lr", "--checkpoint-seconds", 1.5]
    process = start("train", "--data", "-", "--out", out, *flags, stdin=subprocess.PIPE)
    # More than a window of records, so that training begins, and then nothing.
    writer = threading.Thread(target=process.stdin.write, args=[clicks.read_text() * 30])
    writer.start()
    writer.join()
    wait_until(lambda: saved_step(out) > 50)
    assert process.poll() is None
    assert not result_of("inspect", out)["finished"]
    process.send_signal(signal.SIGTERM)
    process.wait(60)
    assert "progressive AUC" in process.communicate()[1]

    step = saved_step(out)
    result = train("-", out, "--init-from", out, "--resume", input=clicks.read_text())
    assert result["step"] > step
    assert result["progressive"]["examples"] == 3000
    assert result["progressive"]["logloss"] == pytest.approx(result["loss"], abs=1e-4)
    assert json.loads((out / "manifest.json").read_text())["training"]["finished"]
