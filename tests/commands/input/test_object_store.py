"""Input and models in a bucket."""

import numpy as np
import pytest

import minio
from logs import QUICK, click_log, fit, save
from support import command, finish, predictions, result_of, wait_until

LOG = click_log(6000)
FLAGS = [*QUICK, "--epochs", 2, "--json"]


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    for name in ("log.csv", "log.csv.gz", "log.parquet"):
        save(LOG, folder / name)
    # A listing comes in pages of a thousand.
    for first in range(0, len(LOG), 5):
        save(LOG[first : first + 5], folder / f"parts/{first:05}.csv")
    return folder


@pytest.fixture(scope="module")
def store(local, tmp_path_factory):
    with minio.running(tmp_path_factory.mktemp("minio")) as server:
        server.upload(local, "lake/in")
        yield server


def test_objects_give_the_model_that_files_give(store, local, out):
    expected = fit(local / "log.csv", out, "--epochs", 2)["digest"]
    for name in ("log.csv", "log.csv.gz", "log.parquet", "parts", "log.p*"):
        run = store.rowmill("train", "--data", f"s3://lake/in/{name}", "--out", out, *FLAGS)
        assert finish(run)["digest"] == expected, name


def test_a_cluster_needs_no_shared_volume(store, local, tmp_path, out):
    model = "s3://lake/cluster"
    line = ["train", "--data", "s3://lake/in/log.csv", "--out", model, *FLAGS]
    digest = finish(store.rowmill(*line, "--workers", 4, "--servers", 2))["digest"]
    assert digest == fit(local / "log.csv", out, "--epochs", 2)["digest"]
    assert "job.key" not in store.names("lake/cluster")

    scored = store.rowmill("predict", model, "--data", "s3://lake/in/log.parquet", "--json")
    assert np.array_equal(finish(scored)["predictions"], predictions(out, local / "log.csv"))
    assert (
        result_of("inspect", store.download("lake/cluster", tmp_path / "copy"))["digest"] == digest
    )


def test_a_model_in_a_bucket_is_updated_and_rolled_back(store):
    model = "s3://lake/daily"
    line = ["train", "--out", model, "--epochs", 1, "--json", "--data"]
    first = finish(store.rowmill(*line, "s3://lake/in/parts/000*", *QUICK))
    second = finish(
        store.rowmill(*line, "s3://lake/in/parts/00[01]*", "--init-from", model, "--resume")
    )
    assert (first["examples"], second["examples"]) == (100, 100)
    assert finish(store.rowmill("inspect", model, "--json"))["digest"] == second["digest"]
    finish(store.rowmill("rollback", model, "--json"))
    assert finish(store.rowmill("inspect", model, "--json"))["digest"] == first["digest"]


def test_what_is_absent_or_forbidden_is_named(store, out):
    for url, variables in [
        ("s3://lake/in/other.csv", {}),
        ("s3://pond/log.csv", {}),
        ("s3://lake/in/log.csv", {"AWS_SECRET_ACCESS_KEY": "wrong"}),
    ]:
        run = store.rowmill("train", "--data", url, "--out", out, **variables)
        assert url in finish(run, status=2)


def test_a_bucket_whose_region_cannot_be_looked_up_is_named(store):
    unset = ["env", "-u", "AWS_ENDPOINT_URL", "-u", "AWS_REGION"]
    run = store.spawn([*unset, *command("inspect", "s3://lake/in/log.csv", isolated=True)])
    assert "s3://lake/in/log.csv" in finish(run, status=1)


@pytest.mark.parametrize("comes_back", [True, False])
def test_the_last_model_outlives_a_store_that_stops_during_saves(comes_back, store, local, out):
    key = f"lake/stopped-{comes_back}"
    line = ["train", "--data", "s3://lake/in/log.csv", "--out", f"s3://{key}", *FLAGS]
    before = finish(store.rowmill(*line))["digest"]
    names = store.names(key)
    longer = ["--epochs", 5, "--seed", 1, "--checkpoint-every", 40]
    run = store.rowmill(*line, *longer)
    wait_until(lambda: any(name.startswith("weights") for name in store.names(key) - names))
    store.kill()
    if comes_back:
        store.start()
        result = finish(run)
    else:
        try:
            reader = store.rowmill("inspect", "s3://lake/in/log.csv")
            assert f"s3://{key}" in finish(run, status=1)
            assert "s3://lake/in/log.csv" in finish(reader, status=1)
        finally:
            store.start()
        assert result_of("inspect", store.download(key, out.parent / "copy"))["digest"] == before
        result = finish(store.rowmill(*line, *longer))
    assert result["digest"] == fit(local / "log.csv", out, *longer)["digest"]
