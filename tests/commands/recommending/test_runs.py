"""A recommender's one result, its daily runs, and its input."""

import gzip
import signal

import pandas as pd
import pytest

from interactions import QUICK, TASTES, by_user, fit, lists, tastes, walks, write_log
from support import refusal, result_of, rowmill, saved_step, start, wait_until, write_columns

SHORT = [*QUICK, "--epochs", 2]


@pytest.mark.parametrize("times", [[], ["--time", "time"]], ids=["no order", "times"])
def test_one_result(times, tmp_path):
    log = write_log(tmp_path / "log.csv", walks())
    items = {"item": range(100), "kind": [f"k{i % 7}" for i in range(100)]}
    flags = [*QUICK, *times, "--items", write_columns(tmp_path / "i.csv", items), "--test", log]
    flags += ["--batch", 256, "--lr", 0.3]
    results = [
        fit(log, tmp_path / str(i), *flags, *more)
        for i, more in enumerate(
            [["--threads", 1], ["--threads", 3], ["--workers", 4, "--servers", 2]]
        )
    ]
    for key in ("digest", "valid", "test"):
        assert results[0][key] == results[1][key] == results[2][key]
    assert lists(tmp_path / "0", "--threads", 1) == lists(tmp_path / "2", "--threads", 3)


def test_a_model_of_another_kind_is_refused_by_its_own_folder(tmp_path, out):
    clicks = write_columns(tmp_path / "clicks.csv", {"label": [0, 1] * 20, "user": ["a", "b"] * 20})
    other = tmp_path / "other"
    rowmill("train", "--data", clicks, "--out", other, "--model", "lr", "--epochs", 1)
    log = write_log(tmp_path / "log.csv", walks())
    flags = ["--data", log, "--out", out, "--init-from", other, "--resume"]
    assert f"{other}: this is a click model" in refusal("recommend", "train", *flags)


@pytest.mark.parametrize("is_update", [False, True])
def test_a_killed_run_resumes_to_the_same_model(is_update, tmp_path, out):
    flags = [*QUICK, "--time", "time", "--epochs", 40, "--checkpoint-every", 30, "--resume"]
    before = 0
    if is_update:
        first = write_log(tmp_path / "first.csv", walks(seed=1))
        before = fit(first, tmp_path / "first", *SHORT, "--time", "time")["step"]
        flags += ["--init-from", tmp_path / "first"]
    log = write_log(tmp_path / "log.csv", walks())
    whole = fit(log, tmp_path / "whole", *flags)
    process = start("recommend", "train", "--data", log, "--out", out, *flags)
    wait_until(lambda: saved_step(out) > before + 100)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    resumed = fit(log, out, *flags)
    assert before < resumed["resumed_from_step"] < whole["step"]
    assert resumed["digest"] == whole["digest"]
    assert lists(out) == lists(tmp_path / "whole")


def test_a_daily_run_adds_users_and_items(tmp_path, out):
    monday = tastes()
    fit(write_log(tmp_path / "monday.csv", monday), out, *QUICK)
    before = lists(out)
    tuesday = [(f"u{int(user[1:]) + 300}", item) for user, item in tastes(users=120, seed=1)]
    tuesday += [(f"u{user}", "i120") for user in range(0, 240, TASTES)]
    day = write_log(tmp_path / "tuesday.csv", tuesday)
    result = fit(day, out, "--init-from", out, "--resume")
    listed, had = lists(out, "--top", 5), by_user(monday + tuesday)
    assert listed.keys() == had.keys()
    assert not any(had[user] & listed[user].keys() for user in had)
    assert "i120" in listed["u294"]
    fits = [int(u[1:]) % TASTES == int(i[1:]) % TASTES for u in listed for i in listed[u]]
    assert sum(fits) > 0.98 * len(fits)
    assert fit(day, out, "--init-from", out, "--resume")["digest"] == result["digest"]
    rowmill("rollback", out)
    assert lists(out) == before


def test_a_damaged_catalogue_is_noticed(tmp_path, out):
    fit(write_log(tmp_path / "log.csv", tastes()), out, *SHORT)
    catalogue = min(out.glob("weights-*"))
    catalogue.write_bytes(catalogue.read_bytes()[:-1] + b"\7")
    for command in (["inspect"], ["recommend", "predict"]):
        assert "damaged" in refusal(*command, out)


def test_every_form_of_a_log_gives_one_model(tmp_path, out):
    events = sorted(walks(users=60), key=lambda event: (event[0], event[2]))
    frame = pd.DataFrame(events, columns=["user_id", "movie_id", "ts"])
    expected = fit(write_log(tmp_path / "log.csv", events), out, *SHORT, "--time", "time")["digest"]
    dated = frame.assign(ts=pd.to_datetime(1.7e9 + frame.ts / 4, unit="s"), stars=3)
    dated.sample(frac=1, random_state=0).to_csv(tmp_path / "dated.csv")
    dated[["ts", "movie_id", "user_id"]].to_parquet(tmp_path / "log.parquet")
    (tmp_path / "log.dat").write_text("".join(f"{u}::{i}::5::{t}\n" for u, i, t in events))
    lines = [f"{u} {' '.join(map(str, own.movie_id))}\n" for u, own in frame.groupby("user_id")]
    (tmp_path / "lines.gz").write_bytes(gzip.compress("".join(lines).encode()))
    write_log(tmp_path / "twice.csv", events + events)
    for name, *flags in [
        ("dated.csv", "--time", "ts"),
        ("log.parquet", "--time", "ts"),
        ("log.dat", "--time", 4),
        ("lines.gz", "--format", "adjacency", "--time", "position"),
        ("log.csv", "--time", "position", "--user", 1, "--item", "ITEM"),
        ("twice.csv", "--time", "time"),
    ]:
        assert fit(tmp_path / name, out, *SHORT, "--overwrite", *flags)["digest"] == expected, name


def test_a_test_file_among_the_data_is_not_learnt(tmp_path, out):
    (folder := tmp_path / "logs").mkdir()
    events = tastes()
    test = write_log(folder / "test.csv", events[::5])
    log = write_log(folder / "train.csv", [event for i, event in enumerate(events) if i % 5])
    alone = fit(log, tmp_path / "alone", *SHORT)
    assert fit(folder, out, *SHORT, "--test", test)["digest"] == alone["digest"]


def test_ids_come_back_as_they_were_typed(tmp_path, out):
    names = ["007", "-3", "18446744073709551615", "São Paulo", "=1+1", "<b>x</b>"]
    events = [(user, item) for i, user in enumerate(names) for item in names[i : i + 2]]
    fit(write_log(tmp_path / "log.csv", events), out, *QUICK)
    found = result_of("recommend", "predict", out, "--repeats")["lists"]
    assert {each["user"] for each in found} == set(found[0]["items"]) == set(names)
    assert "\\=1+1" in lists(out)
    assert "<b>x" not in (out / "report.html").read_text()


@pytest.mark.parametrize("times", [[], ["--time", "position"]], ids=["no order", "times"])
def test_one_user_with_a_million_events(times, tmp_path, out):
    log = write_log(tmp_path / "log.csv", [("bot", i * i % 1009) for i in range(1_000_000)])
    fit(log, out, "--dim", 4, "--negatives", 7, *times, "--epochs", 1)
    assert lists(out) == {}  # It has had them all.
    assert len(lists(out, "--repeats")["bot"]) == len(lists(out, users=["new"])["new"]) == 10


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", [], "there are no events"),
        ("user,item\n", [], "there are no events"),
        ("user,item\n1,5\n2,5\n", [], "only one item"),
        ("user,item,t\n1,5,0\n2,6,0\n", ["--time", "t"], "a user with two events"),
        ("user,item,w\n1,5,0\n1,6,0\n", ["--weight", "w"], "all the weights are 0"),
        ("user,item,w\n1,5,1\n1,6,-1\n", ["--weight", "w"], "log.csv:3: the weight '-1'"),
        ("user,item,t\n1,5,1\n1,6,noon\n", ["--time", "t"], "log.csv:3: the time 'noon'"),
        ("user,item\n1,5\nNULL,6\n", [], "log.csv:3: the user is 'NULL'"),
        ("user,item\n1,5\n2,6\n", ["--time", "when"], "the columns are user, item"),
        ("day,buyer,thing\n1,2,3\n4,5,6\n", [], "name the users' column in --user"),
        ("1 2 3\n4 5 6\n7 8 9\n2 3 4 5 6\n", [], "--format adjacency"),
    ],
)
def test_refusals(text, flags, message, tmp_path, out):
    (log := tmp_path / "log.csv").write_text(text)
    assert message in refusal("recommend", "train", "--data", log, "--out", out, *flags)
    assert not out.exists()


def test_ids_that_match_nothing_are_refused(tmp_path, out):
    log = write_log(tmp_path / "log.csv", tastes())
    line = ["recommend", "train", "--data", log, "--out", out]
    items = write_columns(tmp_path / "items.csv", {"item": range(20), "kind": "ab" * 10})
    assert "items.csv: none of its items" in refusal(*line, "--items", items)
    test = write_log(tmp_path / "test.csv", walks())
    assert "test.csv: none of its items" in refusal(*line, "--test", test)


def test_input_that_is_written_in_another_way(tmp_path, out):
    events = [(user, item, time + 10**9) for user, item, time in walks()]
    log = write_log(tmp_path / "log.csv", events)
    fit(log, out, *SHORT, "--time", "time")
    words = ["recommend", "train", "--out", tmp_path / "next", *SHORT, "--data"]
    (items := tmp_path / "items.json").write_text('{"1": [0, 20], "2": [3]}')
    assert "this is JSON" in refusal(*words, log, "--items", items)
    respelt = write_log(tmp_path / "respelt.csv", [(f"x{u}", i, t) for u, i, t in events])
    assert "none of its users is in the training log" in refusal(*words, log, "--test", respelt)
    in_days = write_log(tmp_path / "days.csv", [(u, i, t // 86400) for u, i, t in events])
    assert "in the same unit" in refusal(*words, in_days, "--init-from", out)
    assert "knows none of the users" in rowmill(*words, respelt, "--init-from", out).stderr


def test_a_renamed_feature_column_is_named(tmp_path, out):
    log = write_log(tmp_path / "log.csv", walks())

    def items(column):
        kinds = {"item": range(100), column: [f"k{i % 7}" for i in range(100)]}
        return ["--items", write_columns(tmp_path / "items.csv", kinds)]

    fit(log, out, *SHORT, *items("kind"))
    update = ["recommend", "train", "--data", log, "--init-from", out, "--out", out, *SHORT]
    assert "lacks" not in rowmill(*update, *items("Kind")).stderr
    assert "lacks the model's column 'kind'" in rowmill(*update, *items("genre")).stderr
