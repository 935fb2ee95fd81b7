"""Nothing is decided by the first rows of an input, or by a row's number."""

import gzip
import json
import os
import re
import resource

import numpy as np
import pandas as pd
import pytest

from logs import QUICK, click_log, fit, kinds, save, scores
from support import finish, free_port, refusal, result_of, rowmill, start, train

LATE = 150_000  # Past the first window of any stream.


@pytest.fixture(scope="module")
def large():
    return click_log(200_000)


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return save(click_log(20_000, seed=1), tmp_path_factory.mktemp("unseen") / "test.csv")


def test_a_file_sorted_by_label_trains_as_if_shuffled(large, unseen, tmp_path, out):
    def loss(frame):
        data = save(frame, tmp_path / "data.csv")
        return fit(data, out, "--epochs", 1, "--test", unseen)["test"]["logloss"]

    assert loss(large.sort_values("click")) == pytest.approx(loss(large), abs=0.005)


def test_copies_of_a_held_out_row_are_not_trained_on(clicks, tmp_path, out):
    test = tmp_path / "test.tsv"
    rowmill("generate", "clicks", "--rows", 3000, "--seed", 1, "--out", test)
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/x.tsv").write_bytes(clicks.read_bytes())
    (tmp_path / "logs/x.tsv.gz").write_bytes(gzip.compress(clicks.read_bytes()))
    once, twice = (fit(data, out, "--test", test) for data in (clicks, tmp_path / "logs"))
    assert twice["test"]["logloss"] == pytest.approx(once["test"]["logloss"], abs=0.01)
    assert twice["valid"]["auc"] == pytest.approx(twice["test"]["auc"], abs=0.08)
    assert kinds(tmp_path / "logs") == kinds(clicks)


def test_a_large_log_that_is_there_twice_is_learnt_once_in_an_epoch(tmp_path, out):
    once, test, twice = (tmp_path / name for name in ("once.tsv", "test.tsv", "twice.tsv"))
    rowmill("generate", "clicks", "--rows", 140_000, "--out", once)
    rowmill("generate", "clicks", "--rows", 20_000, "--seed", 1, "--out", test)
    twice.write_bytes(once.read_bytes() * 2)
    expected, result = (fit(data, out, "--test", test) for data in (once, twice))
    assert result["test"]["logloss"] == pytest.approx(expected["test"]["logloss"], abs=0.01)
    assert result["examples"] < 140_000 * result["epochs"]
    assert fit(twice, out, "--workers", 2)["digest"] == result["digest"]
    assert fit(twice, out, "--epochs", 1)["examples"] == 280_000


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_a_column_that_starts_late_has_its_kind(filler, large, tmp_path):
    frame = large.assign(price=large.price.where(large.index >= LATE, filler))
    assert kinds(save(frame, tmp_path / "data.csv"))["price"] == "numeric"


def test_one_late_value_decides_a_column_that_is_otherwise_empty(large, tmp_path):
    frame = large.assign(rebate=np.where(large.index == LATE + 1, "2.5", ""))
    assert kinds(save(frame, tmp_path / "data.csv"))["rebate"].startswith("numeric")


def test_a_late_key_is_a_column(tmp_path):
    lines = [f'{{"click": {i % 2}, "a": {i % 7}}}\n' for i in range(200_000)]
    lines[LATE] = '{"click": 1, "a": 1, "b": "x"}\n'
    (tmp_path / "data.jsonl").write_text("".join(lines))
    assert set(kinds(tmp_path / "data.jsonl")) == {"click", "a", "b"}


def test_a_late_class_is_a_class(large, tmp_path, out):
    data = save(
        large.assign(city=large.city.where(large.index != LATE, "Rome")), tmp_path / "d.csv"
    )
    assert fit(data, out, "--label", "city", "--epochs", 1)["examples"] == len(large)
    assert "Rome" in json.dumps(result_of("inspect", data, "--label", "city")["target"])


def test_lists_that_start_with_one_item_are_lists(tmp_path):
    frame = click_log(1000)
    frame["seen"] = [f"[{i % 40}]" if i < 900 else f"[{i % 40}, 3]" for i in range(1000)]
    assert kinds(save(frame, tmp_path / "data.csv"))["seen"] == "list"


def test_a_column_of_the_second_file_is_missing_in_the_first(tmp_path, out):
    first, second = click_log(1500), click_log(1500, seed=2)
    save(first.drop(columns="price"), tmp_path / "days/1.csv")
    save(second, tmp_path / "days/2.csv")
    joined = save(pd.concat([first.assign(price=np.nan), second]), tmp_path / "joined.csv")
    assert fit(tmp_path / "days", out)["digest"] == fit(joined, out)["digest"]


def corrected(frame):
    """With as many bytes, and the same first and last rows."""
    middle = (frame.index > 8000) & (frame.index < 12_000)
    return frame.assign(click=frame.click.where(~middle, 1 - frame.click))


def test_resuming_notices_labels_that_were_corrected_in_place(tmp_path, out):
    frame = click_log(20_000)
    line = ["train", "--data", save(frame, tmp_path / "data.csv"), "--out", out, "--model", "lr"]
    rowmill(*line)
    save(corrected(frame), tmp_path / "data.csv")
    assert "the input has changed" in refusal(*line, "--resume")


def test_a_worker_whose_copy_differs_is_found_out(tmp_path, out):
    frame = click_log(20_000)
    save(frame, tmp_path / "0/data.csv")
    save(corrected(frame), tmp_path / "1/data.csv")
    job = ["train", "--data", "data.csv", "--out", out, "--model", "lr", "--epochs", 1]
    job += ["--ps_hosts", f"127.0.0.1:{free_port()}", "--workers", 2, "--timeout", 20]
    with start(*job, "--job_name", "ps", cwd=tmp_path / "0") as server:
        roles = [["--job_name", "worker", "--task_index", i] for i in range(2)]
        workers = [start(*job, *role, cwd=tmp_path / str(role[-1])) for role in roles]
        errors = "".join(finish(worker, status=2) for worker in workers)
        server.kill()
    assert re.search(r"data\.csv.*different copies", errors)
    assert not (out / "manifest.json").exists()


def test_a_daily_run_skips_and_names_the_files_that_it_has_learnt(tmp_path, out):
    days = tmp_path / "days"
    fit(save(click_log(1000), days / "mon.csv"), out, "--epochs", 1)
    daily = ["train", "--data", days, "--out", out, "--init-from", out, "--epochs", 1, "--resume"]
    for seed, name in enumerate(["tue.csv", "wed.csv"], 1):
        save(click_log(700, seed), days / name)
        result = rowmill(*daily, "--json")
        assert json.loads(result.stdout)["examples"] == 700
        assert "mon.csv" in result.stderr
    # Neither its name nor its compression makes an old day new.
    latest = json.loads(result.stdout)["digest"]
    daily[2] = save(click_log(700, 1), tmp_path / "again.csv.gz")
    assert result_of(*daily)["digest"] == latest


def timed_log(count, start_day, seed=0):
    """Ten days in which clicks grow more common, and are most common in the evening."""
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(10 * 86_400, size=count))
    chance = 0.1 + 0.2 * seconds / seconds.max() + 0.4 * (seconds % 86_400 >= 18 * 3600)
    at = 1_700_006_400 + start_day * 86_400 + seconds
    return pd.DataFrame({"click": (rng.random(count) < chance).astype(int), "at": at})


def test_a_time_gives_its_hour_and_is_not_extrapolated(tmp_path, out):
    frame = timed_log(20_000, 0)
    assert kinds(save(frame[:500], tmp_path / "cut.csv"))["at"] == "time"
    fit(save(frame, tmp_path / "data.csv"), out, "--model", "deepfm")
    later = timed_log(2000, 300, seed=1)
    predicted = np.array(scores(out, later))
    evening = later["at"] % 86_400 >= 18 * 3600
    assert predicted[evening].mean() == pytest.approx(0.6, abs=0.07)
    assert predicted[~evening].mean() == pytest.approx(0.2, abs=0.07)

    dates = pd.to_datetime(later["at"], unit="s")
    for spelt in (dates, dates.dt.strftime("%Y-%m-%dT%H:%M:%SZ"), later["at"] * 1000):
        assert scores(out, later.assign(at=spelt)) == predicted.tolist()
    assert scores(out, later.assign(at=dates), name="typed.parquet") == predicted.tolist()


@pytest.mark.parametrize("form", ["{}/03/2024", "3/{}/2024 8:30", "{}.03.2024", "Mar {}, 2024"])
def test_dates_that_end_in_their_year_are_not_taken_for_ids_in_silence(form, tmp_path):
    lines = [f"{i % 2}\t{form.format(1 + i % 27)}\t1.2.{i % 5}\n" for i in range(200)]
    (tmp_path / "data.tsv").write_text("label\tday\tversion\n" + "".join(lines))
    (warning,) = result_of("inspect", tmp_path / "data.tsv")["warnings"]
    assert "'day' looks like dates, but is read as ids" in warning


def test_time_holds_out_the_latest_examples(tmp_path, out):
    frame = click_log(10_000)
    frame["at"] = 1_700_000_000 + 60 * frame.index
    # In the last three tenths, the users are new ones.
    frame["user_id"] += 1000 * (frame.index >= 7000) * (frame.index // 100)
    data = save(
        frame.sample(frac=1, random_state=0)[["click", "user_id", "at"]], tmp_path / "d.csv"
    )
    assert fit(data, out)["valid"]["auc"] > 0.58
    latest = fit(data, out, "--time", "at")["valid"]
    assert latest["examples"] == pytest.approx(2000, abs=100)
    assert latest["auc"] == pytest.approx(0.5, abs=0.04)


def test_a_model_inside_its_data_is_not_data(tmp_path):
    logs = save(click_log(500), tmp_path / "logs/day.csv").parent
    assert fit(logs, logs / "model")["digest"] == fit(logs, logs / "model")["digest"]


def test_a_stream_is_read_as_a_pipe_is(tmp_path, out):
    data = save(click_log(3000), tmp_path / "data.csv")
    piped = train("-", out, *QUICK, input=data.read_text())["digest"]
    assert fit(data, out, "--stream", "--epochs", 1)["digest"] == piped
    assert fit(data, out, "--epochs", 1)["digest"] != piped


def test_short_scratch_space_stops_the_run_and_names_the_ways_out(large, tmp_path, out):
    data = save(large, tmp_path / "data.csv.gz")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    line = ["train", "--data", data, "--out", out, *QUICK, "--epochs", 1]
    message = refusal(*line, preexec_fn=limit_files)
    assert "--scratch" in message
    assert "--stream" in message
    assert result_of(*line, "--stream", preexec_fn=limit_files)["examples"] == len(large)


def peak_mib(*words, status=0):
    process = start(*words)
    errors = process.stderr.read()
    _, waited, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(waited) == status, errors
    return usage.ru_maxrss / 1024, errors


@pytest.mark.parametrize("way", [[], ["--stream"]])
def test_an_ignored_column_takes_no_memory(way, tmp_path, out):
    rows = f"1,Oslo,{'x' * 32_000}\n0,Lima,{'y' * 32_000}\n".encode()
    data = tmp_path / "data.csv.gz"
    data.write_bytes(gzip.compress(b"click,city,body\n") + gzip.compress(rows * 100) * 150)
    line = ["train", "--data", data, "--out", out, *QUICK, "--epochs", 1, "--ignore", "body"]
    # Python's own pages count until the command starts. The text is 900 MiB.
    assert peak_mib(*line, *way)[0] < peak_mib("--version")[0] + 200


def test_a_new_key_in_each_record_is_refused(tmp_path, out):
    data = tmp_path / "data.jsonl"
    data.write_text("".join(f'{{"label": {i % 2}, "k{i}": 1}}\n' for i in range(16_000)))
    assert "Write ids as values" in refusal("train", "--data", data, "--out", out)
