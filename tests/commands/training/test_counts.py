"""The default model, which counts ids and their combinations."""

import json
import shutil
import signal
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file

from http_client import serving
from support import (
    predictions,
    read_table,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
    write_columns,
)

SIDES = np.random.default_rng(0).choice([-1, 1], size=(30, 30))


def write_pairs(path, count, seed, noise_columns=2, is_random=False):
    """Each pair of `a` and `b` has an effect of its own, which no few factors could give."""
    rng = np.random.default_rng(seed)
    a, b, *noise = rng.integers(30, size=(2 + noise_columns, count))
    chance = 0.5 if is_random else 0.5 + 0.4 * SIDES[a, b]
    ids = {"a": a, "b": b} | {f"noise{i}": each for i, each in enumerate(noise)}
    columns = {name: [f"v{i}" for i in values] for name, values in ids.items()}
    return write_columns(path, {"label": (rng.random(count) < chance).astype(int)} | columns)


def manifest_of(model):
    return json.loads((model / "manifest.json").read_text())


def counted_names(model):
    schema = manifest_of(model)["schema"]
    return [[schema["columns"][i]["name"] for i in each["columns"]] for each in schema["counted"]]


def saved_counts(model):
    rowmill("compact", model)
    shards = manifest_of(model)["snapshot"]["shards"]
    tensors = [load_file(model / shard["file"])["sparse/counts/weights"] for shard in shards]
    return sorted(map(tuple, np.vstack(tensors).tolist()))


def counts_in(model, *files):
    rows = [row for file in files for row in read_table(file)]
    seen, positives = Counter(), Counter()
    for number, names in enumerate(counted_names(model)):
        for row in rows:
            key = number, *(row[name] for name in names)
            seen[key] += 1
            positives[key] += int(row["label"])
    return sorted((count, positives[key]) for key, count in seen.items())


def test_it_finds_the_one_pair_that_matters_among_many_columns(tmp_path, out):
    data, test = (write_pairs(tmp_path / f"{i}.csv", 20_000, i, noise_columns=30) for i in (1, 2))
    assert train(data, out, "--test", test)["test"]["auc"] > 0.88  # The best is 0.9.
    combinations = [names for names in counted_names(out) if len(names) > 1]
    assert combinations[0] == ["a", "b"]
    assert len(combinations) <= 32


@pytest.mark.parametrize("noise_columns", [4, 30])
def test_on_random_labels_it_stays_at_chance(noise_columns, tmp_path, out):
    data = write_pairs(tmp_path / "data.csv", 20_000, 1, noise_columns, is_random=True)
    assert train(data, out)["valid"]["auc"] == pytest.approx(0.5, abs=0.03)


def test_no_example_meets_its_own_label_in_any_epoch_or_run(tmp_path, out):
    """Each id is unique, so a count that held its example's label would give that away."""
    labels = np.random.default_rng(0).integers(2, size=3000)
    data = write_columns(
        tmp_path / "data.csv", {"label": labels, "id": [f"n{i}" for i in range(3000)]}
    )
    assert train(data, out, "--epochs", 12)["loss"] > 0.68
    again = train(data, tmp_path / "again", "--init-from", out, "--epochs", 12)
    assert again["loss"] > 0.5  # Its vectors have seen each label once.
    assert saved_counts(tmp_path / "again") == saved_counts(out)


@pytest.mark.parametrize(
    "flags", [[], ["--epochs", 1], ["--epochs", 3], ["--workers", 3, "--servers", 2]], ids=str
)
def test_each_example_is_counted_once_over_the_days(flags, tmp_path, out):
    days = [write_pairs(tmp_path / f"{day}.csv", 3000, day) for day in range(3)]
    flags = [*flags, "--batch", 250]
    train(days[0], out, *flags)
    assert saved_counts(out) == counts_in(out, days[0])
    train(days[1], out, "--init-from", out, *flags)
    assert saved_counts(out) == counts_in(out, *days[:2])
    # Another folder, and input that has a day twice.
    other = tmp_path / "other"
    train(days[1], other, "--data", days[2], "--init-from", out, *flags)
    assert saved_counts(other) == counts_in(out, *days)
    train(days[2], other, "--init-from", other, *flags)
    assert saved_counts(other) == counts_in(out, *days)


def test_a_run_from_a_model_resumes_without_that_model(tmp_path, out):
    first, second = (write_pairs(tmp_path / f"{day}.csv", 3000, day) for day in range(2))
    train(first, tmp_path / "first")
    flags = ["--init-from", tmp_path / "first", "--epochs", 30, "--checkpoint-every", 50]
    whole = train(second, tmp_path / "whole", *flags)
    process = start("train", "--data", second, "--out", out, *flags)
    wait_until(lambda: saved_step(out) > whole["step"] - 2500)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    shutil.rmtree(tmp_path / "first")
    assert train(second, out, *flags, "--resume")["digest"] == whole["digest"]


@pytest.mark.parametrize("in_place", [False, True])
def test_epochs_that_are_added_to_an_update_are_as_if_asked_for_at_once(in_place, tmp_path, out):
    first, second = (write_pairs(tmp_path / f"{day}.csv", 1000, day) for day in range(2))
    source = out if in_place else tmp_path / "first"
    train(first, source)
    whole = train(second, tmp_path / "whole", "--init-from", source, "--epochs", 3)
    train(second, out, "--init-from", source, "--epochs", 1)
    longer = train(second, out, "--init-from", source, "--epochs", 3, "--resume")
    assert longer["digest"] == whole["digest"]


def test_sampled_negatives_count_for_those_that_were_dropped(tmp_path, out):
    data = write_columns(tmp_path / "data.csv", {"label": [1, 0, 0] * 100, "a": ["x"] * 300})
    train(data, out, "--negative-rate", 0.25, "--epochs", 1)
    assert saved_counts(out) == [pytest.approx((100 + 200 * 4, 100))]


def test_a_column_may_be_called_counts(tmp_path, out):
    data = write_columns(tmp_path / "data.csv", {"label": [1, 0] * 200, "counts": ["x", "y"] * 200})
    train(data, out)
    assert result_of("evaluate", out, "--data", data)["auc"] == 1


def test_the_server_and_the_serving_export_read_the_counts(tmp_path, out):
    data, test = write_pairs(tmp_path / "data.csv", 10_000, 1), write_pairs(tmp_path / "t", 300, 2)
    train(data, out)
    expected = predictions(out, test)
    with serving(out) as client:
        np.testing.assert_allclose(client.predict(read_table(test))["predictions"], expected, 1e-6)
    rowmill("export", out, "--to", "serving", "--out", tmp_path / "small")
    np.testing.assert_allclose(predictions(tmp_path / "small", test), expected, atol=0.01)
    assert expected.std() > 0.25
