"""`explain`, `predict --explain`, and what the report says of them."""

import html
import re

import numpy as np
import pytest

from support import predictions, refusal, result_of, rowmill, train, write_columns

NAMES = ["noise_id", "item", "price", "tags", "noise", "user", "shop", "when"]
TOWER = ["--hidden", "32,16"]
EFFECTS = np.random.default_rng(0).normal(size=(3, 40))


def expit(x):
    return 1 / (1 + np.exp(-x))


def columns_of(count, seed):
    """`item` matters most, then `price`. `user` and `shop` matter only together."""
    rng = np.random.default_rng(seed)
    item, user, shop, tag = (rng.integers(size, size=count) for size in (40, 2, 2, 6))
    price = rng.normal(size=count).round(2)
    signal = 2 * EFFECTS[0, item] + price + 1.2 * (user == shop) + 0.9 * (tag % 2)
    columns = {
        "noise_id": [f"n{each}" for each in rng.integers(30, size=count)],
        "item": [f"i{each}" for each in item],
        "price": price,
        "tags": [f"t{each}" + "|extra|more"[: 6 * (i % 2)] for i, each in enumerate(tag)],
        "noise": rng.normal(size=count).round(2),
        "user": [f"u{each}" for each in user],
        "shop": [f"s{each}" for each in shop],
        "when": [f"2026-03-{1 + i % 28:02} {i % 23:02}:00:00" for i in rng.permutation(count)],
    }
    labels = {
        "binary": (rng.random(count) < expit(signal - 1)).astype(int),
        "regression": (100 + 10 * (signal + rng.normal(size=count))).round(1),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(signal, [0, 2])],
    }
    return columns, labels


def write(path, columns, labels=None):
    return write_columns(path, columns if labels is None else {"label": labels} | columns)


def files(folder, task):
    tables = columns_of(12_000, 1), columns_of(4000, 2)
    names = "train.csv", "test.csv"
    return [write(folder / name, own, labels[task]) for name, (own, labels) in zip(names, tables)]


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_planted_columns_come_first_and_noise_last(task, tmp_path, out):
    data, test = files(tmp_path, task)
    train(data, out, *TOWER)
    result = result_of("explain", out, "--data", test)
    names = [column["name"] for column in result["columns"]]
    assert names[:2] == ["item", "price"]
    assert set(names[-3:]) == {"noise_id", "noise", "when"}
    if task != "regression":
        assert result["loss"] == pytest.approx(
            result_of("evaluate", out, "--data", test)["logloss"]
        )
    lines = rowmill("explain", out, "--data", test).stdout.splitlines()
    assert [line.split()[0] for line in lines[3:]] == names


def test_importance_is_the_rise_on_a_shuffled_file_however_that_is_sorted(tmp_path, out):
    data, _ = files(tmp_path, "binary")
    train(data, out, "--model", "fm")
    columns, labels = columns_of(60_000, 3)
    order = np.argsort(columns["item"])
    columns = {name: np.array(values)[order] for name, values in columns.items()}
    columns["item"][::4] = "new"
    test = write(tmp_path / "sorted.csv", columns, labels["binary"][order])
    result = result_of("explain", out, "--data", test)
    assert result["examples"] == 50_000
    assert result == result_of("explain", out, "--data", test, "--workers", 2)
    found = {column["name"]: column for column in result["columns"]}

    def losses(changed):
        scores = predictions(out, write(tmp_path / "changed.csv", columns | changed))
        return -np.log(np.where(labels["binary"][order], scores, 1 - scores))

    plain = losses({})
    for name in ("item", "price", "tags"):
        rise = (losses({name: np.random.default_rng(0).permutation(columns[name])}) - plain).mean()
        assert found[name]["importance"] == pytest.approx(
            rise, abs=5 * found[name]["standard_error"]
        )
        assert found[name]["standard_error"] < rise / 10
    assert found["item"]["new_share"] == pytest.approx(0.25, abs=0.01)
    assert found["item"]["loss_if_new"] == pytest.approx(plain[::4].mean(), rel=0.02)
    assert (found["user"]["new_share"], found["price"]["new_share"]) == (0, None)


@pytest.mark.parametrize(
    ("model", "task"),
    [
        *((model, "binary") for model in ("lr", "fm", "deepfm", "wide-deep", "dcn", "dlrm")),
        ("deepfm", "regression"),
        ("deepfm", "multiclass"),
    ],
)
def test_contributions_add_up_to_the_score(model, task, tmp_path, out):
    data, test = files(tmp_path, task)
    train(data, out, "--model", model, *TOWER, "--cross", "user+shop", "--epochs", 1)
    plain = result_of("predict", out, "--data", test)["predictions"]
    rows = result_of("predict", out, "--data", test, "--explain")["predictions"]
    assert [row["prediction"] for row in rows] == plain
    assert list(rows[0]["contributions"]) == [*NAMES, "user+shop"]
    scores = np.array([row["score"] for row in rows])
    sums = [row["base"] + sum(row["contributions"].values()) for row in rows]
    np.testing.assert_allclose(sums, scores, atol=1e-5, rtol=1e-6)
    if task != "multiclass":
        np.testing.assert_allclose(expit(scores) if task == "binary" else scores, plain, rtol=1e-5)


def test_contributions_to_pairs_are_shapley_values(tmp_path, out):
    columns, labels = columns_of(4000, 1)
    names = ["item", "user", "shop"]
    data = write(tmp_path / "ids.csv", {name: columns[name] for name in names}, labels["binary"])
    train(data, out, "--model", "fm", "--epochs", 5)
    # Line i knows the columns whose bits are set in i.
    subsets = {
        name: [columns[name][0] if known >> bit & 1 else "unseen" for known in range(8)]
        for bit, name in enumerate(names)
    }
    path = write(tmp_path / "subsets.csv", subsets)
    rows = result_of("predict", out, "--data", path, "--explain")["predictions"]
    scores = [row["score"] for row in rows]
    assert rows[7]["base"] == pytest.approx(scores[0], abs=1e-6)
    for bit, name in enumerate(names):
        others = [known for known in range(8) if not known >> bit & 1]
        shares = [1 / 6 if known.bit_count() == 1 else 1 / 3 for known in others]
        gains = [scores[known | 1 << bit] - scores[known] for known in others]
        assert rows[7]["contributions"][name] == pytest.approx(np.dot(shares, gains), abs=1e-5)


def test_explained_lines_have_a_header_and_keep_their_places(tmp_path, out):
    data, test = files(tmp_path, "multiclass")
    train(data, out, "--model", "lr", "--epochs", 1)
    lines = test.read_text().splitlines()
    test.write_text("\n".join([*lines[:3000], "too,short", *lines[3000:]]) + "\n")
    words = ["predict", out, "--data", test, "--explain", "--keep", "item", "--skip-bad-lines"]
    text = rowmill(*words).stdout
    header, *rows = (line.split("\t") for line in text.splitlines())
    assert header == ["item", "prediction", "low", "mid", "top", "score", "base", *NAMES]
    assert [len(row) for row in rows] == [len(header)] * 4001
    assert set(rows[2999][2:]) == {"nan"}
    assert sum(map(float, rows[-1][6:])) == pytest.approx(float(rows[-1][5]), abs=1e-5)
    assert rowmill(*words, "--workers", 2).stdout == text


def test_explain_needs_labels_and_two_examples(tmp_path, out):
    data, test = files(tmp_path, "binary")
    train(data, out, "--model", "lr", "--epochs", 1)
    unlabelled = write(tmp_path / "unlabelled.csv", columns_of(10, 0)[0])
    assert "the label column 'label' is missing" in refusal("explain", out, "--data", unlabelled)
    test.write_text("".join(test.read_text().splitlines(keepends=True)[:2]))
    assert "at least two examples" in refusal("explain", out, "--data", test)


def card(out, title):
    """The cells of its table, by row."""
    section = re.search(rf"<h2>{title}</h2>.*?</section>", (out / "report.html").read_text())[0]
    rows = (re.findall(r"<td>([^<]*)", row) for row in section.split("<tr>"))
    return [list(map(html.unescape, row)) for row in rows if row]


def test_the_report_explains_held_out_rows_as_they_were_before_they_were_learnt(tmp_path, out):
    columns, labels = columns_of(12_000, 1)
    columns["visit"] = [f"v{i // 2 if i % 4 < 2 else i}x" for i in range(12_000)]
    train(write(tmp_path / "data.csv", columns, labels["binary"]), out, "--model", "fm")
    assert [row[0] for row in card(out, "Which columns matter")[:2]] == ["item", "price"]
    [(name, share, _, _)] = card(out, "New against known ids")
    assert name == "visit"
    assert 35 < float(share.rstrip("%")) < 75


def test_the_report_gives_the_score_beside_a_constants_and_the_last_models(tmp_path, out):
    data, test = files(tmp_path, "binary")
    flags = ["--model", "lr", "--epochs", 1, "--valid", test]
    first = train(data, out, *flags)["valid"]
    day, labels = columns_of(5000, 4)
    second = train(
        write(tmp_path / "day.csv", day, labels["binary"]), out, "--init-from", out, *flags
    )
    losses = {row[0]: float(row[3]) for row in card(out, "Score")}
    rate = columns_of(4000, 2)[1]["binary"].mean()
    expected = {
        "this model": second["valid"]["logloss"],
        "the best constant": -rate * np.log(rate) - (1 - rate) * np.log(1 - rate),
        "the previous model": first["logloss"],
    }
    assert losses == pytest.approx(expected, abs=1e-4)
    page = (out / "report.html").read_text()
    assert f"is {predictions(out, test).mean() / rate:.3f} times the mean label" in page
    assert "day.csv" in page
