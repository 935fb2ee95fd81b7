"""What a recommender learns, and the lists that it gives."""

import gzip
from collections import Counter

import numpy as np
import pytest

from interactions import QUICK, TASTES, by_user, figures, fit, lists, tastes, walks, write_log
from support import ROOT, refusal, result_of, rowmill, train, write_columns


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The model's folder, its events, those of its test, and its result."""
    folder = tmp_path_factory.mktemp("tastes")
    events = tastes()
    learnt = [event for i, event in enumerate(events) if i % 5]
    # A stranger, an item that nobody has had, and a repeat.
    later = [*events[::5], ("stranger", "i0"), ("u1", "unheard"), learnt[0]]
    test = write_log(folder / "test.csv", later)
    flags = [*QUICK, "--test", test, "--top", 5]
    result = fit(write_log(folder / "log.csv", learnt), folder / "model", *flags)
    return folder / "model", learnt, later, result


def test_it_finds_the_planted_tastes(trained):
    model, learnt, _, result = trained
    listed, had = lists(model, "--top", 5), by_user(learnt)
    assert listed.keys() == had.keys()
    fits = [int(u[1:]) % TASTES == int(i[1:]) % TASTES for u in listed for i in listed[u]]
    assert np.mean(fits) > 0.98
    assert not any(had[user] & listed[user].keys() for user in had)
    assert all(list(own.values()) == sorted(own.values())[::-1] for own in listed.values())
    assert result["test"]["recall"] > 3 * result["popularity"]["recall"]
    assert result["valid"]["recall"] > 3 * result["valid"]["popularity"]["recall"]


def test_each_figure_follows_from_the_printed_lists(trained):
    model, learnt, later, result = trained
    wanted, had = by_user(later), by_user(learnt)
    catalogue = len({item for _, item in learnt})
    expected = figures(lists(model, "--top", 5, users=wanted), wanted, 5, catalogue)
    assert {key: result["test"][key] for key in expected} == pytest.approx(expected)

    ranked = list(lists(model, "--top", 1000, users=["nobody"])["nobody"])
    counts = Counter(item for _, item in learnt)
    assert [counts[item] for item in ranked] == sorted(counts.values())[::-1]
    popular = {user: [item for item in ranked if item not in had[user]][:5] for user in wanted}
    assert result["popularity"] == pytest.approx(figures(popular, wanted, 5, catalogue))


def test_exported_vectors_give_the_scores(trained, tmp_path):
    model, learnt, *_ = trained
    rowmill("export", model, "--to", "npy", "--out", tmp_path / "both.npy")
    names = (tmp_path / "both.ids.tsv").read_text().split()
    vectors = dict(zip(names, np.load(tmp_path / "both.npy"), strict=True))
    items = [name[5:] for name in names if name.startswith("item:")]
    for user, own in lists(model, "--repeats", "--top", 7).items():
        scores = {item: vectors[f"user:{user}"] @ vectors[f"item:{item}"] for item in items}
        assert own == pytest.approx({item: scores[item] for item in own}, abs=1e-5)
        assert min(own.values()) == pytest.approx(sorted(scores.values())[-7], abs=1e-5)

    clicks = write_log(tmp_path / "c.csv", [(*e, i % 2) for i, e in enumerate(learnt)], "uic")
    flags = [
        "--label",
        "c",
        "--epochs",
        1,
        "--pretrained",
        f"i={tmp_path / 'both.npy'}",
        "--freeze",
    ]
    train(clicks, tmp_path / "clicks", *flags)
    rows = rowmill("export", tmp_path / "clicks", "--to", "tsv", "--columns", "i", "--out", "-")
    for _, item, *numbers in map(str.split, rows.stdout.splitlines()):
        np.testing.assert_array_equal(np.array(numbers, np.float32), vectors[f"item:{item}"])


def test_the_other_commands_know_a_recommender(trained, tmp_path):
    model, _, _, result = trained
    assert result_of("inspect", model)["digest"] == result["digest"]
    (near,) = result_of("similar", model, "--ids", "-", "--top", 5, input="i0\n")["similar"]
    assert all(int(match["id"][1:]) % TASTES == 0 for match in near["nearest"])
    alone = rowmill("export", model, "--to", "word2vec", "--columns", "item", "--out", "-").stdout
    assert alone.startswith("120 17\ni")
    assert "recommend predict" in refusal("predict", model, "--data", model.parent / "log.csv")
    assert "click models" in refusal("export", model, "--to", "onnx", "--out", tmp_path / "x")
    report = (model / "report.html").read_text()
    assert f"{result['popularity']['ndcg']:.4f}" in report
    assert "Sample lists" in report
    (first, *_) = result_of("recommend", "predict", model, "--top", 2)["lists"]
    assert dict(zip(first["items"], first["scores"])) == lists(model, "--top", 2)[first["user"]]


def test_with_times_it_predicts_the_next_item(tmp_path):
    events = walks()
    log = write_log(tmp_path / "log.csv", [event for event in events if event[2] < 7])
    test = write_log(tmp_path / "test.csv", [event[:2] for event in events if event[2] == 7])
    flags = [*QUICK, "--test", test, "--top", 1, "--epochs", 10]
    ordered = fit(log, tmp_path / "ordered", *flags, "--time", "time")["test"]["hit_rate"]
    # Without the order, the item before a user's first is as likely as the one after their last.
    unordered = fit(log, tmp_path / "unordered", *flags)["test"]["hit_rate"]
    assert ordered > 0.95
    assert unordered < 0.7


def test_features_stand_for_new_users_and_items(tmp_path, out):
    users = {"user": [f"u{i}" for i in range(302)], "group": [f"g{i % TASTES}" for i in range(302)]}
    items = {
        "title": [f"Title {i}" for i in range(122)],
        "item": [f"i{i}" for i in range(122)],
        "price": [100 * (i % TASTES) + i / 7 for i in range(122)],
        "tags": [f"t{i % TASTES}|all" for i in range(122)],
    }
    tables = ["--users", write_columns(tmp_path / "users.csv", users)]
    tables += ["--items", write_columns(tmp_path / "items.csv", items)]
    fit(write_log(tmp_path / "log.csv", tastes()), out, *QUICK, *tables)
    listed = lists(out, "--top", 12)
    assert all(int(item[1:]) % TASTES == 1 for item in listed["u301"])
    gets_it = {user for user in listed if "i121" in listed[user] and int(user[1:]) % TASTES == 1}
    assert len(gets_it) > 40


def test_a_weight_of_zero_is_had_but_not_learnt(tmp_path, out):
    liked = [(user, item, 3) for user, item in tastes()]
    skipped = [(user, f"i{(int(item[1:]) + 1) % 120}", 0) for user, item, _ in liked]
    log = write_log(tmp_path / "log.csv", liked + skipped, ["user", "item", "stars"])
    result = fit(log, out, *QUICK, "--weight", "stars", "--epochs", 5)
    assert result["examples"] == 5 * len(liked)
    listed, had = lists(out, "--top", 50), by_user(liked + skipped)
    assert not any(had[user] & listed[user].keys() for user in had)


def test_beauty(real, tmp_path, out):
    lines = gzip.decompress((ROOT.parent / "shared/data/interactions/beauty.txt.gz").read_bytes())
    users = [line.split() for line in lines.decode().splitlines()]
    (tmp_path / "log").write_text("".join(" ".join(user[:-1]) + "\n" for user in users))
    (tmp_path / "test").write_text("".join(f"{user[0]} {user[-1]}\n" for user in users))
    flags = ["--format", "adjacency", "--time", "position", "--test", tmp_path / "test"]
    result = fit(tmp_path / "log", out, *flags, "--epochs", 3)
    assert result["popularity"]["hit_rate"] == pytest.approx(0.0136, abs=0.0002)
    assert result["test"]["hit_rate"] > 0.085


def test_a_saved_model_is_scored_as_in_training(trained, tmp_path):
    model, _, later, result = trained
    line = ["recommend", "evaluate", model, "--top", 5, "--data"]
    scores = result_of(*line, write_log(tmp_path / "later.csv", later))
    assert scores == result["test"] | {"skipped_lines": 0}
    strangers = write_log(tmp_path / "other.csv", [("nobody", *event[1:]) for event in later])
    assert "none of its users" in refusal(*line, strangers)
