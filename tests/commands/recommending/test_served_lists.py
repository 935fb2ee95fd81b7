"""POST /v1/recommend."""

import numpy as np
import pytest

from http_client import serving
from interactions import QUICK, TASTES, by_user, fit, lists, tastes, walks, write_log
from support import wait_until, write_columns


def ask(client, **body):
    answer = client.answer("/v1/recommend", body)
    pairs = zip(answer["items"], answer["scores"], strict=True)
    return [dict(zip(map(str, items), scores, strict=True)) for items, scores in pairs]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    users = {"user": [f"u{i}" for i in range(301)], "group": [f"g{i % TASTES}" for i in range(301)]}
    table = write_columns(folder / "users.csv", users)
    fit(write_log(folder / "log.csv", tastes()), folder / "model", *QUICK, "--users", table)
    return folder / "model"


@pytest.fixture(scope="module")
def client(model):
    with serving(model) as own:
        yield own


def test_the_lists_are_those_of_predict(client, model):
    users = ["u7", "nobody", "u0", "u300"]
    for flags, body in (([], {}), (["--top", 3, "--repeats"], {"top": 3, "repeats": True})):
        expected = lists(model, *flags, users=users)
        answers = ask(client, users=users, **body)
        assert [list(own.items()) for own in answers] == [list(expected[u].items()) for u in users]


def test_a_stranger_is_known_by_a_history_or_by_features(client):
    known, unknown, empty = ask(client, histories=[["i2", "i8", "new"], ["new"], []])
    assert all(int(item[1:]) % TASTES == 2 and item not in ("i2", "i8") for item in known)
    assert unknown == empty == ask(client, users=["nobody"])[0]
    assert ask(client, features=[{"Group": "g0"}]) == ask(client, users=["u300"])
    assert ask(client, features=[{"group": ["unheard"]}]) == [empty]
    best, *_ = ask(client, users=["u1"])[0]
    assert best not in ask(client, users=["u1"], histories=[[best]])[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"top": 3}, "users: the field is missing"),
        ({"users": ["u1"], "top": 0}, "top: it must be a whole number"),
        ({"users": ["u1"] * 2000, "top": 1000}, "the limit for one request"),
        ({"users": ["u1"], "histories": [[], []]}, "histories: there are 2"),
        ({"users": ["u1"], "histories": []}, "histories: there are 0"),
        ({"histories": [["i1"], "i2"]}, "histories:2: it must be an array"),
        ({"features": [{"age": 3}]}, "no column 'age'"),
        ({"users": ["u1"], "repeats": 1}, "true or false"),
        ({"rows": []}, "no such field"),
    ],
)
def test_bad_requests(body, message, client):
    status, text = client.send("/v1/recommend", body)
    assert (status, message in text) == (400, True), text


def test_the_other_routes_name_the_right_one(client):
    assert "/v1/recommend" in client.send("/v1/predict", {"rows": []})[1]


def test_a_daily_run_is_taken_up_and_a_history_is_read_in_order(tmp_path, out):
    events = walks()
    fit(write_log(tmp_path / "1.csv", events), out, *QUICK, "--time", "time", "--epochs", 10)
    with serving(out) as client:
        answer = client.answer("/v1/recommend", {"histories": [[3, 50], [50, 3]], "top": 1})
        assert answer["items"] == [[57], [10]]
        new = write_log(
            tmp_path / "2.csv", [(900, 14, 9), (900, 21, 10), (901, 5, 1), (901, 500, 2)]
        )
        digest = fit(new, out, "--init-from", out, "--epochs", 1)["digest"]
        wait_until(lambda: client.answer("/v1/recommend", {"users": []})["digest"] == digest)
        assert ask(client, users=[900]) == [lists(out)["900"]]
        assert "500" in ask(client, users=[900], top=1000)[0]
        assert next(iter(ask(client, users=[900])[0])) == "28"


def test_a_large_catalogue_is_indexed_while_requests_are_answered(tmp_path, out):
    rng = np.random.default_rng(0)
    items = np.r_[np.arange(100_000), rng.integers(100_000, size=50_000)]
    events = list(zip(items // 100 * 5 + rng.integers(5, size=len(items)), items, strict=True))
    fit(write_log(tmp_path / "log.csv", events), out, "--dim", 8, "--negatives", 63, "--epochs", 1)
    users = list(range(0, 5000, 50))
    exact = list(lists(out, users=users).values())
    with serving(out) as client:
        assert ask(client, users=users, exact=True) == exact
        assert any("indexed 100,000 items" in line for line in client.server.stderr)
        found = ask(client, users=users)
    assert sum(len(own.keys() & best.keys()) for own, best in zip(found, exact)) >= 950
    had = by_user(events)
    assert not any(had[str(user)] & own.keys() for user, own in zip(users, found))


def test_an_answer_counts_the_unknown_ids(client):
    body = {"users": ["u1", "nobody"], "histories": [["i2", "item:i2"], ["i8", "x", "y"]]}
    answer = client.answer("/v1/recommend", body)
    assert (answer["unknown_users"], answer["unknown_items"]) == (1, 3)
