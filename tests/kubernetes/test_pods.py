"""The image's own containers, in real pods that meet the `restricted` level."""

import json
import subprocess

import pytest

from jobs import User, by_name, role, text_of, write_job
from kubernetes_cluster import HOST_OF_A_GUEST
from support import SMALL, command, rowmill, train, wait_until

IMAGE = "localhost/rowmill:1"
# An emulated processor has fewer instructions than this one.
FLAGS = [*SMALL, "--epochs", 3, "--batch", 64, "--checkpoint-every", 20, "--isa", "sse4"]


@pytest.fixture(scope="module")
def expected(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks")
    (folder / "data").mkdir()
    rowmill("generate", "clicks", "--rows", 3000, "--out", folder / "data/clicks.tsv")
    store.upload(folder / "data", "lake/data")
    return train(folder / "data", folder / "model", *FLAGS)["digest"]


@pytest.fixture
def user(cluster, tmp_path):
    with User(tmp_path, cluster.prefix, "kubernetes") as user:
        yield user


def submit(user, store, model, *flags):
    variables = store.environment | {"AWS_ENDPOINT_URL": f"http://{HOST_OF_A_GUEST}:9000"}
    line = ["train", "--data", "s3://lake/data", "--out", f"s3://lake/{model}", *FLAGS, *flags]
    line += ["--on", "kubernetes", "--image", IMAGE, "--logs", user.logs, "--json"]
    line += ["--worker-resources", "memory=512M", "--server-resources", "memory=512M"]
    line = [*user.prefix, user.mark, *command(*line, isolated=True)]
    return json.loads(subprocess.check_output(line, env=variables, timeout=900))


def test_training_on_a_store_needs_no_volume(user, store, expected):
    result = submit(user, store, "watched", "--workers", 2, "--servers", 2)
    assert result["digest"] == expected
    assert "with TLS" in text_of(user.logs / "server-0.stdout")


@pytest.mark.parametrize(("workers", "victim"), [("2", "server-0"), ("1:2", "worker-0")])
def test_a_pod_is_deleted_and_the_submitter_is_gone(
    workers, victim, cluster, user, store, expected
):
    flags = ["--workers", workers, "--max-restarts", 0, "--scheduler-arg=--ttl=5", "--detach"]
    selector = submit(user, store, victim, *flags)["scheduler_id"]
    user.kill_all()
    wait_until(lambda: "manifest.json" in store.names(f"lake/{victim}"), 600)
    pods = cluster.kubectl("get", "pods", "--selector", selector, "--output=name").split()
    cluster.kubectl("delete", next(pod for pod in pods if f"-{victim}-" in pod), "--wait=false")
    assert not json.loads(
        store.rowmill("inspect", f"s3://lake/{victim}", "--json").communicate()[0]
    )["finished"]

    wait_until(
        lambda: not cluster.kubectl("get", "jobs,pods,services,secrets", "-l", selector), 900
    )
    model = json.loads(store.rowmill("inspect", f"s3://lake/{victim}", "--json").communicate()[0])
    assert (model["finished"], model["digest"]) == (True, expected)


def test_a_job_file_s_code_variables_limits_and_figures(user, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/word").write_text("staged\n")
    show = (
        "cat word; printenv my.key; id -u; getent hosts $PAI_HOST_IP_ps_0 >/dev/null && echo found"
    )
    roles = role("ps", "sleep 900"), role("worker", f"sleep 8; {show}", minSucceededTaskCount=1)
    job = write_job(tmp_path, *roles, image=IMAGE, codeDir="code", jobEnvs={"my.key": "kept"})
    status = user.launch(job)
    assert text_of(user.logs / "worker-0.stdout").split() == ["staged", "kept", "65532", "found"]
    assert by_name(status, "usage")["ps-0"]["memory_bytes"] > 0
