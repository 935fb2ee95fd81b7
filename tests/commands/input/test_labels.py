"""A label means the same from one day to the next, and so does a prediction."""

import numpy as np
import pytest

from support import predictions, refusal, result_of, train, write_clicks

LR = ["--model", "lr", "--epochs", 2]


def write_words(path, positive, negative, share):
    """The positive word goes with the city A."""
    rows = [(positive, "A") if i < 400 * share else (negative, "B") for i in range(400)]
    path.write_text("label,city\n" + "".join(f"{word},{city}\n" for word, city in rows))
    return path


@pytest.mark.parametrize("share", [0.45, 0.53, 0.9])
@pytest.mark.parametrize(
    "words",
    [("Y", "N"), ("t", "f"), ("Positive", "Negative"), ("clicked", "not clicked"), ("si", "no")],
    ids="/".join,
)
def test_words_with_a_meaning_keep_it(words, share, tmp_path, out):
    data = write_words(tmp_path / "data.csv", *words, share)
    train(data, out, *LR)
    scores = predictions(out, data)
    assert scores[0] > scores[-1]


def test_other_words_are_asked_about_unless_one_is_clearly_rarer(tmp_path, out):
    even = write_words(tmp_path / "even.csv", "stayed", "left", 0.47)
    assert "--positive" in refusal("train", "--data", even, "--out", out, *LR)
    train(even, out, *LR, "--positive", "left")
    train(write_words(tmp_path / "rare.csv", "stayed", "left", 0.2), out, *LR, "--overwrite")
    assert result_of("inspect", out)["target"]["positive"] == "stayed"


def test_the_negative_rate_belongs_to_each_runs_data(tmp_path, out):
    test = write_clicks(tmp_path / "test.csv", 20_000, seed=9)
    truth = np.mean([line[0] == "1" for line in test.read_text().splitlines()[1:]])

    def sampled(rate):
        path = write_clicks(tmp_path / f"{rate}.csv", 40_000, seed=int(10 * rate))
        header, *lines = path.read_text().splitlines(keepends=True)
        kept = [line for i, line in enumerate(lines) if line[0] == "1" or i % 10 < 10 * rate]
        path.write_text(header + "".join(kept))
        return path

    train(sampled(0.2), out, *LR, "--negative-rate", 0.2)
    again = ["--init-from", out, "--epochs", 2]
    assert "--negative-rate 0.2" in refusal("train", "--data", sampled(0.5), "--out", out, *again)
    for rate, flags in ((0.5, ["--negative-rate", 0.5]), (1, [])):
        train(sampled(rate), tmp_path / f"after {rate}", *again, *flags)
        mean = predictions(tmp_path / f"after {rate}", test).mean()
        assert mean == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize("flags", [[], ["--positive", "cat"]], ids=["multiclass", "one-of-many"])
def test_the_missing_value_of_pandas_is_no_label(flags, tmp_path, out):
    data = tmp_path / "data.csv"
    data.write_text("label,city\n" + "cat,A\ndog,B\nfox,C\n" * 50 + "<NA>,A\n")
    message = refusal("train", "--data", data, "--out", out, *LR, *flags)
    assert "data.csv:152" in message
    assert "the label is missing" in message
