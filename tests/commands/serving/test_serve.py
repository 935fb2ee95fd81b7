"""`rowmill serve`, on loopback."""

import gzip
import json
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import numpy as np
import pytest

import forms
from http_client import TOKEN, Client, private, serving
from support import (
    SMALL,
    read_table,
    refusal,
    result_of,
    rowmill,
    train,
    wait_until,
    write_table,
)


def fit(data, out, *flags):
    train(data, out, "--epochs", 1, *SMALL, *flags)
    return out


def assert_serves_as_predict(model, data, rows):
    expected = result_of("predict", model, "--data", data)
    with serving(model) as client:
        answer = client.predict(rows)
        assert answer["predictions"] == expected["predictions"]
        assert answer.get("classes") == expected.get("classes")
        assert client.predict(rows[7:8])["predictions"] == expected["predictions"][7:8]


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    return fit(table, tmp_path_factory.mktemp("served") / "model")


@pytest.fixture
def client(model):
    with serving(model) as client:
        yield client


@pytest.mark.parametrize(
    "flags",
    [
        *(["--model", name] for name in ("lr", "fm", "deepfm", "dlrm")),
        ["--label", "age", "--task", "regression"],
        ["--label", "stars", "--task", "multiclass"],
        ["--cross", "user_id+city"],
    ],
    ids=" ".join,
)
def test_a_table_gets_the_values_of_predict(table, out, flags):
    assert_serves_as_predict(fit(table, out, *flags), table, read_table(table))


def test_narrow_rows_get_the_values_of_predict(table, model, out):
    rowmill("export", model, "--to", "serving", "--out", out)
    assert_serves_as_predict(out, table, read_table(table))


def records(count=300):
    rng = np.random.default_rng(5)
    return [
        {
            "label": int(rng.integers(2)),
            "user": 2**62 + int(rng.integers(30)),  # A double would make them all one.
            "tags": rng.integers(50, size=rng.integers(1, 5)).tolist(),
            "dense": (rng.integers(99, size=2) / 8 + 0.0625).tolist(),
        }
        for _ in range(count)
    ]


@pytest.mark.parametrize("write", [forms.jsonl, forms.tfrecord])
def test_records_get_the_values_of_predict(write, tmp_path, out):
    (data := tmp_path / "data").write_bytes(write(records()))
    assert_serves_as_predict(fit(data, out), data, records())


def pairs(row, form):
    return " ".join(form.format(tag, row["dense"][0]) for tag in row["tags"])


LINES = {
    "libsvm": lambda rows: forms.lines(rows, lambda r: f"{r['label']} {pairs(r, '{}:{}')}"),
    "libffm": lambda rows: forms.lines(rows, lambda r: f"{r['label']} {pairs(r, '1:{}:{}')} 2:7:1"),
    "vw": lambda rows: forms.lines(
        rows, lambda r: f"{r['label']} |u {r['user']} |t {pairs(r, 't{}')}"
    ),
    "paddle": forms.paddle,
    "multislot": forms.multislot,
}


@pytest.mark.parametrize("name", LINES)
def test_lines_get_the_values_of_predict(name, tmp_path, out):
    (data := tmp_path / "data").write_bytes(LINES[name](records()))
    lines = data.read_text().splitlines()
    assert_serves_as_predict(fit(data, out, "--format", name), data, lines)
    with serving(out) as client:
        unlabelled = [line.split(" ", 2 if name == "multislot" else 1)[-1] for line in lines]
        assert client.predict(unlabelled) == client.predict(lines)
        status, text = client.send("/v1/predict", {"rows": [lines[0], {}]})
        assert (status, f"rows:2: it must be a string with a line of {name}" in text) == (400, True)


def test_an_absent_value_is_a_missing_one(client):
    first, *others = client.predict([{"age": 30}, {"age": "30", "price": None, "city": ""}])[
        "predictions"
    ]
    assert others == [first]
    assert client.predict([])["predictions"] == []
    assert client.predict([{}])["predictions"] == client.predict([{"age": None}])["predictions"]


def test_answers_name_the_digest_of_the_model_that_is_served(table, model, out, tmp_path):
    shutil.copytree(model, out)
    newer = fit(table, tmp_path / "newer", "--seed", 1)
    first, second = (result_of("inspect", each) for each in (model, newer))
    assert first["step"] == second["step"]
    with serving(out) as client:
        assert first["digest"] in client.server.stderr.readline()
        lookup = client.answer("/v1/embeddings", {"column": "city", "ids": []})
        assert client.predict([])["digest"] == lookup["digest"] == first["digest"]
        shutil.copytree(newer, out, dirs_exist_ok=True)
        wait_until(lambda: client.metric("reloads_total") > 0)
        assert client.predict([])["digest"] == second["digest"]
        assert client.metric(f'model_info{{digest="{second["digest"]}"}}') == 1


def test_metrics_follow_the_recent_rows(client):
    def figures():
        names = "mean_prediction", "unknown_id_share", "missing_value_share"
        return [client.metric(name) for name in names]

    assert np.isnan(figures()).all()
    known = {"user_id": 7, "city": "Oslo", "age": 30, "price": 2.5, "stars": 3}
    rows = [known, known, known | {"city": "Atlantis"}, known | {"city": None, "price": ""}]
    answers = client.predict(rows)["predictions"]
    assert client.send("/v1/predict", {"rows": [{}, {"age": "old"}]})[0] == 400
    # The columns with ids are user_id and city.
    assert figures() == pytest.approx([np.mean(answers), 1 / 7, 2 / 20])
    for _ in range(7):
        client.predict([known | {"city": "Atlantis"}] * 4000)
    assert figures() == pytest.approx([answers[2], 1 / 2, 0])


def test_metrics_count_lists_and_classes_but_not_crosses(tmp_path, out):
    rows = [row | {"label": ["a", 'b"', "c"][i % 3]} for i, row in enumerate(records())]
    (data := tmp_path / "data").write_bytes(forms.jsonl(rows))
    with serving(fit(data, out, "--ignore", "dense", "--cross", "user+tags")) as client:
        user, tag = rows[0]["user"], rows[0]["tags"][0]
        answer = client.predict([{"user": user, "tags": [tag, tag, 999]}, {"user": 1, "tags": []}])
        assert client.metric("unknown_id_share") == 2 / 5
        assert client.metric("missing_value_share") == 1 / 4
        labels = map(json.dumps, answer["classes"])
        means = [client.metric(f"mean_prediction{{class={label}}}") for label in labels]
    assert means == pytest.approx(np.mean(answer["predictions"], 0))


def test_embeddings_are_the_exported_ones(model, client, tmp_path):
    rowmill("export", model, "--to", "tsv", "--out", tmp_path / "rows.tsv")
    lines = [line.split("\t") for line in (tmp_path / "rows.tsv").read_text().splitlines()]
    exported = {(column, value): list(map(float, rest)) for column, value, *rest in lines}

    def lookup(column, ids):
        return client.answer("/v1/embeddings", {"column": column, "ids": ids})["embeddings"]

    assert lookup("user_id", [7, "7", 7.0, 4000]) == [exported["user_id", "7"]] * 3 + [None]
    assert lookup("city", ["São Paulo", None]) == [exported["city", c] for c in ("São Paulo", "")]
    lowest = next(v for (c, name), v in exported.items() if c == "price" and "-inf" in name)
    assert lookup("price", [-3.5]) == [lowest]


BAD_PREDICTIONS = [
    ("", "the body must be a JSON object"),
    ("[1]", "the body must be a JSON object"),
    ('{"rows": [{"age": 3}', "not valid JSON"),
    (b'{"rows": [{"city": "\xff"}]}', "not valid JSON"),
    ('{"rows": []} {}', "more after"),
    ("{}", "rows: the field is missing"),
    ('{"instances": []}', "instances: there is no such field"),
    ('{"rows": {"age": 3}}', "rows: it must be an array"),
    ('{"rows": [{}, 3]}', "rows:2: it must be an object"),
    ('{"rows": [{}, {"age": "old"}]}', "rows:2: column 'age': 'old' is not a number"),
    ('{"rows": [{"age": 1e999}]}', "rows:1: column 'age'"),
    ('{"rows": [{"age": tru}]}', "rows:1: 'tru' is not a JSON value"),
    ('{"rows": [{"agee": null}]}', "rows:1: the model has no column 'agee'"),
    ('{"rows": [{"city": ["a", "b"]}]}', "rows:1: 'city' has more than 1 value"),
    ('{"rows": [{"city": "a\\u0000"}]}', "rows:1: a text holds a zero byte"),
    ('{"rows": [{"city": ' + "[" * 9999 + "]" * 9999 + "}]}", "rows:1: the JSON is nested"),
    ({"rows": [{}] * 4097}, "rows: there are more than 4,096"),
]
BAD_LOOKUPS = [
    ({"ids": []}, "column: the field is missing"),
    ({"column": "city"}, "ids: the field is missing"),
    ({"column": "click", "ids": []}, "column: the model has no table for 'click'"),
    ({"column": "town", "ids": []}, "column: the model has no table for 'town'"),
    ({"column": "city", "ids": ["a", ["b"]]}, "ids:2: it must be a string or a number"),
    ({"column": "price", "ids": ["dear"]}, "ids:1: 'dear' is not a finite number"),
]


def test_a_bad_request_is_told_its_fault(client):
    for path, cases in (("/v1/predict", BAD_PREDICTIONS), ("/v1/embeddings", BAD_LOOKUPS)):
        for body, message in cases:
            status, text = client.send(path, body)
            assert status == 400
            assert message in json.loads(text)["error"]
    assert client.send("/v1/predict")[0] == 405
    assert client.send("/v1/predict", "{}", "PUT")[0] == 405
    assert client.send("/v2/predict", "{}")[0] == 404
    assert client.metric("refused_requests_total") == len(BAD_PREDICTIONS) + len(BAD_LOOKUPS) + 3
    assert client.metric("failed_requests_total") == 0
    assert len(client.predict([{}] * 4096)["predictions"]) == 4096


def test_no_broken_body_harms_the_server(client):
    rng = np.random.default_rng(3)
    good = b'{"rows":[{"age":31,"city":"Os\\u006co","price":[2.5]},{"user_id":7,"stars":null}]}'
    for _ in range(1500):
        body = bytearray(good)
        for at in rng.integers(len(good) - 3, size=rng.integers(1, 4)):
            body[at : at + rng.integers(2)] = rng.choice([*'{}[]",:\\ 1', ""]).encode()
        assert client.send("/v1/predict", bytes(body))[0] in (200, 400)


def test_a_body_is_bounded_however_it_is_sent(client):
    small, large = (b'{"rows": [{}]}' + b" " * size for size in (0, 4 << 20))
    zipped = {"Content-Encoding": "gzip", "Accept-Encoding": "br, gzip", "Range": "bytes=0-3"}
    expected = client.predict([{}])
    assert client.answer("/v1/predict", gzip.compress(small), **zipped) == expected
    assert client.answer("/v1/predict", iter([small[:5], small[5:]])) == expected
    for body, headers in ((large, {}), (gzip.compress(large), zipped)):
        status, text = client.send("/v1/predict", body, **headers)
        assert (status, "4.0 MiB" in text) == (413, True)
    assert client.predict([{}]) == expected


def test_a_small_body_cannot_ask_for_endless_pairs(tmp_path, out):
    rows = [row | {"seen": row["tags"][::-1]} for row in records()]
    (data := tmp_path / "data").write_bytes(forms.jsonl(rows))
    wide = {"tags": [1] * 600, "seen": [2] * 600}
    with serving(fit(data, out, "--cross", "tags+seen")) as client:
        client.predict([wide] * 2)
        status, text = client.send("/v1/predict", {"rows": [wide] * 3})
    assert status == 400
    assert re.search("rows:3: .* has more than 1,048,576 pairs", text)


def test_an_unread_body_is_not_taken_for_a_request(client):
    inner = b"GET /healthz HTTP/1.1\r\n\r\n"
    with socket.create_connection(("127.0.0.1", client.port), 60) as link:
        link.sendall(b"PUT /x HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(inner) + inner)
        assert link.makefile("rb").read().count(b"HTTP/1.1") == 1


def test_a_token_guards_all_but_health(model, tmp_path):
    path = private(tmp_path / "token", TOKEN + "\n")
    with serving(model, "--token-file", path) as client:
        assert client.send("/healthz") == (200, "ok\n")
        assert client.send("/metrics")[0] == 401
        for shown in ("", TOKEN, "Bearer " + TOKEN[:-1], "Bearer " + TOKEN[::-1]):
            assert client.send("/v1/predict", {"rows": []}, Authorization=shown)[0] == 401
        client.answer("/v1/predict", {"rows": []}, Authorization="Bearer " + TOKEN, Host="a.test")
    path.write_text("short")
    assert "16 to 1024" in refusal("serve", model, "--token-file", path)


def test_a_token_that_anyone_can_read_is_refused(tmp_path):
    path = private(tmp_path / "token", TOKEN)
    path.chmod(0o604)
    assert "anyone can read this token" in refusal("serve", tmp_path, "--token-file", path)
    path.chmod(0o440)  # As a Kubernetes Secret is mounted for a pod's group.
    assert "no model here" in refusal("serve", tmp_path, "--token-file", path)


def test_without_a_token_only_this_machine_is_served(model, client, tmp_path):
    assert "--token-file" in refusal("serve", tmp_path, "--listen", "0.0.0.0:0")
    assert client.send("/metrics", Host="a.test")[0] == 403
    assert client.send("/metrics", Host="localhost:80")[0] == 200
    assert "in use" in refusal("serve", model, "--listen", f"127.0.0.1:{client.port}")
    assert "no model here" in refusal("serve", tmp_path, "--listen", "127.0.0.1:0")


def test_no_request_fails_across_twenty_reloads(table, out, tmp_path):
    """Each day makes, changes and evicts rows. Most saves are deltas, and some are whole."""
    rows = read_table(table)[:60]
    expected, deltas, done = {}, [], Event()

    def train_on(day):
        data = write_table(tmp_path / "day.csv", 4, day) if day else table
        first_flags = ["--model", "deepfm", "--hidden", 2, "--max-rows", 60]
        start_flags = ["--init-from", out] if day else first_flags
        train(data, out, "--epochs", 1, "--threads", 1, "--deltas", 4, *start_flags)
        snapshot = json.loads((out / "manifest.json").read_text())["snapshot"]
        values = result_of("predict", out, "--data", table)["predictions"]
        expected[snapshot["step"]] = values[: len(rows)]
        deltas.append(len(snapshot["shards"]) - 1)
        return snapshot["step"]

    def load(port):
        seen = set()
        with closing(Client(port)) as own:
            while not done.is_set():
                answer = own.predict(rows)
                seen.add((answer["step"], tuple(answer["predictions"])))
        return seen

    train_on(0)
    with serving(out) as client, ThreadPoolExecutor() as threads:
        loads = [threads.submit(load, client.port) for _ in range(4)]
        try:
            for day in range(1, 21):
                step = train_on(day)
                wait_until(lambda step=step: client.predict([])["step"] == step)
                client.close()
        finally:
            done.set()
        seen = set().union(*(future.result() for future in loads))
        assert client.metric("reloads_total") >= 20
        assert client.metric("failed_reloads_total") == 0
    assert len(seen) > 10
    assert 2 < deltas.count(0) < 12
    assert all(list(values) == expected[step] for step, values in seen)


def test_a_damaged_checkpoint_leaves_the_last_one_serving(table, model, out, tmp_path):
    shutil.copytree(model, out)
    newer = fit(table, tmp_path / "newer", "--model", "lr", "--batch", 7)
    rows = read_table(table)
    with serving(out) as client:
        before = client.predict(rows)
        shutil.copy(newer / "manifest.json", out)
        wait_until(lambda: client.metric("failed_reloads_total") > 0)
        client.close()
        assert client.predict(rows) == before
        shutil.copytree(newer, out, dirs_exist_ok=True)
        wait_until(lambda: client.metric("reloads_total") > 0)
        client.close()
        expected = result_of("predict", newer, "--data", table)["predictions"]
        assert client.predict(rows)["predictions"] == expected


def test_a_renamed_slot_is_refused_however_few_the_rows(tmp_path, out):
    lines = [f"click:{i % 2} 1:{i % 7} 2:{i % 5}\n" for i in range(300)]
    (data := tmp_path / "slots.txt").write_text("".join(lines))
    (renamed := tmp_path / "renamed.txt").write_text("click:1 slot1:3 2:4\n")
    fit(data, out, "--format", "paddle")
    assert "the column '1' is missing" in refusal("predict", out, "--data", renamed)
    with serving(out) as client:
        status, text = client.send("/v1/predict", {"rows": ["slot1:3 2:4"]})
        assert (status, "the column '1' is missing" in text) == (400, True)
        assert client.predict(["1:3 2:4 later:9"]) == client.predict(["1:3 2:4"])
        assert len(client.predict(["2:4"])["predictions"]) == 1
