"""What a real API server and Job controller do with a job, mostly while no one watches it."""

import json
import subprocess

import pytest
import yaml

from jobs import FOREVER, LONG_TRAINING, TRAINING, User, after, by_name, role, text_of, write_job
from kubernetes_cluster import kubernetes_cluster
from support import refusal, result_of, rowmill, saved_step, train, wait_until


@pytest.fixture(scope="module")
def cluster():
    with kubernetes_cluster() as cluster:
        yield cluster


@pytest.fixture
def user(cluster, tmp_path):
    with User(tmp_path, cluster.prefix, "kubernetes") as user:
        yield user
    cluster.kubectl("delete", "jobs", "--all")


def submit(user, clicks, *flags):
    """Returns the selector of the job's objects. Nothing of the submitter is left running."""
    line = ["train", "--data", clicks, "--out", user.folder / "model", "--on", "kubernetes"]
    line += ["--volume", f"{user.folder}:{user.folder}", "--logs", user.logs, "--detach", "--json"]
    selector = json.loads(user.run(*line, *flags).stdout)["scheduler_id"]
    user.kill_all()
    return selector


def pods(cluster, selector):
    return cluster.call(f"pods?labelSelector={selector}")["items"]


def ends_of_jobs(cluster, selector):
    jobs = cluster.call(f"jobs?labelSelector={selector}", api="apis/batch/v1")["items"]
    kinds = [{each["type"] for each in job["status"].get("conditions", [])} for job in jobs]
    return [end for job in kinds for end in job & {"Complete", "Failed"}]


def evict(cluster, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.call(f"pods/{name}/eviction", "POST", eviction)


def namespace(cluster, name, level):
    cluster.kubectl("create", "namespace", name)
    cluster.kubectl("label", "namespace", name, f"pod-security.kubernetes.io/enforce={level}")
    wait_until(lambda: cluster.kubectl("get", "serviceaccounts", "--namespace", name))
    return f"--scheduler-arg=--namespace={name}"


@pytest.mark.parametrize("workers", ["2", "1:2"])
def test_training_survives_an_eviction_and_cleans_up_alone(
    workers, cluster, user, clicks, tmp_path
):
    flags = [*LONG_TRAINING, "--batch", 32]
    placed = ["--workers", workers, "--max-restarts", 0, "--scheduler-arg=--ttl=2"]
    selector = submit(user, clicks, *flags, *placed)
    wait_until(lambda: saved_step(tmp_path / "model") > 0)
    names = [pod["metadata"]["name"] for pod in pods(cluster, selector)]
    evict(cluster, next(name for name in names if "-worker-0-" in name))
    wait_until(lambda: not cluster.kubectl("get", "jobs,pods,services,secrets", "-l", selector))
    expected = train(clicks, tmp_path / "alone", *flags)["digest"]
    assert result_of("inspect", tmp_path / "model")["digest"] == expected
    assert not (tmp_path / "model/job.key").exists()


def test_bad_input_is_not_tried_again(cluster, user, clicks):
    selector = submit(user, clicks, "--label", "absent")
    wait_until(lambda: ends_of_jobs(cluster, selector) == ["Failed"] * 2)
    assert len(pods(cluster, selector)) == 2
    user.run("job", "logs", user.logs, "--follow")
    assert user.job("status")["reason"].endswith("exited with status 2")


def test_a_pod_that_waits_for_a_node_costs_no_retry(cluster, user, clicks, monkeypatch):
    monkeypatch.setattr(cluster, "pending", {"worker-1"})
    submit(user, clicks, *TRAINING, "--workers", 2, "--timeout", 1.5, "--max-restarts", 0)
    wait_until(lambda: by_name(user.job("status"), "reason")["worker-1"] == "Unschedulable")
    # The warning comes after a sixth of the timeout. Twice that timeout then passes.
    wait_until(lambda: "no word from worker 1" in text_of(user.logs / "server-0.stdout"))
    with pytest.raises(AssertionError, match="timed out"):
        wait_until(lambda: "error" in text_of(user.logs / "server-0.stdout"), 4)
    cluster.pending.clear()
    user.run("job", "logs", user.logs, "--follow")
    assert user.job("status")["state"] == "succeeded"


def test_a_job_whose_finished_pods_are_collected_does_not_run_again(cluster, user, tmp_path):
    job = write_job(tmp_path, role("a", f"{after(tmp_path / 'go')}; echo ran >>{tmp_path}/runs"))
    selector = user.launch(job, "--detach")["scheduler_id"]
    wait_until(lambda: by_name(user.job("status")) == {"a-0": "running"})
    user.kill_all()
    (tmp_path / "go").touch()
    wait_until(lambda: ends_of_jobs(cluster, selector) == ["Complete"])
    cluster.kubectl("delete", "pods", "--selector", selector)
    user.run("job", "logs", user.logs, "--follow")
    assert (user.job("status")["state"], text_of(tmp_path / "runs")) == ("succeeded", "ran\n")


def test_an_eviction_that_no_one_saw_costs_no_retry(cluster, user, tmp_path):
    job = write_job(tmp_path, role("a", f"trap 'exit 0' TERM; echo up; {after(tmp_path / 'go')}"))
    selector = user.launch(job, "--detach")["scheduler_id"]
    user.wait_for_line("a-0", "up")
    user.kill_all()
    first = pods(cluster, selector)[0]["metadata"]["name"]
    evict(cluster, first)
    wait_until(lambda: any(pod["metadata"]["name"] != first for pod in pods(cluster, selector)))
    wait_until(lambda: user.job("status")["attempt"] == 2)
    (tmp_path / "go").touch()
    user.run("job", "logs", user.logs, "--follow")
    status = user.job("status")
    assert (status["state"], status["retries"]) == ("succeeded", 0)


def test_a_mesh_s_container_is_not_taken_for_the_task(cluster, user, tmp_path, monkeypatch):
    proxy = {"name": "istio-proxy", "image": "a", "imageID": "", "ready": True, "restartCount": 0}
    monkeypatch.setattr(cluster, "sidecars", [proxy | {"state": {"running": {}}}])
    status = user.launch(write_job(tmp_path, role("a", "exit 7")), status=1)
    assert by_name(status, "exit_status") == {"a-0": 7}


def test_pods_are_admitted_where_restricted_or_else_the_job_says_why(cluster, user, tmp_path):
    (tmp_path / "code").mkdir()
    job = write_job(tmp_path, role("a", "true"), codeDir="code")
    strict = namespace(cluster, "strict", "restricted")
    user.launch(job, strict, "--detach")
    wait_until(lambda: cluster.kubectl("get", "pods", "--namespace", "strict"))
    cluster.kubectl("delete", "jobs", "--all", "--namespace", "strict")
    user.job("stop")
    reason = user.launch(job, strict, "--scheduler-arg=--run-as=0", status=1)["reason"]
    assert 'violates PodSecurity "restricted' in reason


def test_a_deadline_ends_the_job(user, tmp_path):
    job = write_job(tmp_path, role("a", FOREVER), retryCount=3)
    status = user.launch(job, "--scheduler-arg=--deadline=1", status=1)
    assert (status["state"], status["attempt"]) == ("stopped", 1)
    assert "DeadlineExceeded" in status["reason"]


def test_where_pods_may_run(cluster, user, tmp_path):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.call("persistentvolumeclaims", "POST", {"metadata": {"name": "once"}, "spec": claim})
    roles = role("ps", FOREVER), role("worker", FOREVER, gpuNumber=1)
    job = write_job(tmp_path, *roles, gpuType="A100", virtualCluster="team")
    flags = ["--scheduler-arg=worker:--node-selector=pool=spot", "--volume", "once:/data"]
    flags += ["--scheduler-arg=--toleration=spot=true:NoSchedule", "--detach"]
    selector = user.launch(job, *flags)["scheduler_id"]
    jobs = cluster.call(f"jobs?labelSelector={selector}", api="apis/batch/v1")["items"]
    server, worker = (job["spec"]["template"]["spec"] for job in jobs)
    assert jobs[0]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    assert "nodeSelector" not in server
    assert worker["nodeSelector"] == {"nvidia.com/gpu.product": "A100", "pool": "spot"}
    spot = {"key": "spot", "operator": "Equal", "value": "true", "effect": "NoSchedule"}
    assert server["tolerations"] == [spot]
    assert worker["tolerations"] == [{"key": "nvidia.com/gpu", "operator": "Exists"}, spot]
    assert "kubernetes.io/hostname" in json.dumps(worker["affinity"]["podAffinity"])
    user.job("stop")


def test_a_model_that_would_be_lost_with_its_pods_is_refused(clicks, tmp_path):
    line = ["train", "--data", clicks, "--on", "kubernetes", "--volume", "data:/data"]
    for out in ("/database/model", "model"):
        assert "lost with the pods" in refusal(*line, "--out", out, cwd=tmp_path)


def manifests(workers):
    line = ["train", "--data", "/data/in", "--out", "/data/out", "--volume", "data:/data"]
    return rowmill(*line, "--workers", workers, "--on", "kubernetes", "--dry-run").stdout


def container_of(text):
    *_, job = yaml.safe_load_all(text)
    container = job["spec"]["template"]["spec"]["containers"][0]
    return container["command"], {each["name"]: each.get("value", "") for each in container["env"]}


def test_the_largest_job_has_pods_as_small_as_any(cluster):
    assert len(manifests(4096)) < len(manifests(2)) + 100
    cluster.kubectl("apply", "--dry-run=server", "-f", "-", input=manifests(4096))
    for workers, listed in (1024, 1025), (4096, 1):
        script, variables = container_of(manifests(workers))
        variables |= {"PATH": "/usr/bin:/bin", "PAI_CURRENT_CONTAINER_IP": "127.0.0.1"}
        line = [*script, "env | grep -c ^PAI_HOST_IP_", "1"]
        assert int(subprocess.check_output(line, env=variables)) == listed


@pytest.mark.usefixtures("cluster")  # It skips where there are no process namespaces.
def test_a_pod_that_is_waiting_for_dns_heeds_sigterm(tmp_path):
    script, variables = container_of(manifests(1))
    (tmp_path / "getent").write_text(f"#!/bin/sh\ntouch {tmp_path}/asked; exit 2\n")
    (tmp_path / "getent").chmod(0o755)
    variables["PATH"] = f"{tmp_path}:/usr/bin:/bin"
    line = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *script, "true", "1"]
    with subprocess.Popen(line, env=variables) as pod:
        wait_until((tmp_path / "asked").exists)
        subprocess.run(["pkill", "-TERM", "--parent", str(pod.pid)], check=True)
        assert pod.wait(10) == 223
