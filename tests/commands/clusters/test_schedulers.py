"""Jobs on this machine, on a real Slurm, and through a real Kubernetes API server."""

import contextlib
import json
import os
import re
import shlex
from pathlib import Path

import pytest

from jobs import (
    AWKWARD,
    FOREVER,
    LONG_TRAINING,
    TRAINING,
    User,
    after,
    by_name,
    chief_result,
    once,
    processes_with,
    role,
    text_of,
    training_job,
    write_job,
    write_secret_job,
)
from kubernetes_cluster import kubernetes_cluster
from slurm_cluster import slurm_cluster
from support import ROOT, saved_step, train, wait_until

SAVES = """trap 'trap "" TERM; sleep 0.5; echo saved; exit 1' TERM"""
# Slurm may signal a shell's child before the shell, which must not end then.
IDLES = "for _ in 1 2 3; do sleep 300 & wait; done"


@pytest.fixture
def slurm():
    with slurm_cluster("CPUs=16 RealMemory=16000 Gres=gpu:2") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def kubernetes():
    with kubernetes_cluster() as cluster:
        yield cluster


@pytest.fixture(params=["local", "slurm", "kubernetes"])
def user(request, tmp_path):
    prefix = () if request.param == "local" else request.getfixturevalue(request.param).prefix
    with User(tmp_path, prefix, request.param) as user:
        yield user


@pytest.fixture(scope="module")
def data(clicks):
    """Real Criteo rows where they are at hand, and else generated ones."""
    criteo = ROOT.parent / "shared/data/clicks/criteo/train.tsv"
    return criteo if criteo.exists() else clicks


def test_a_parameter_server_job_trains_to_the_digest_of_one_process(user, data, tmp_path):
    status = user.launch(training_job(tmp_path, data, TRAINING))
    assert set(by_name(status).values()) == {"succeeded"}
    result = chief_result(user.logs)
    assert result["digest"] == train(data, tmp_path / "alone", *TRAINING)["digest"]
    assert len(result["tasks"]) == 3


def test_a_failure_ends_the_job_with_the_task_and_its_last_lines(user, tmp_path):
    job = write_job(
        tmp_path, role("ps", FOREVER), role("worker", "seq 100; echo out of luck >&2; exit 7")
    )
    result = user.run(*user.launch_words(job), status=1)
    assert "[worker-0] 1\n" in result.stdout
    report = result.stderr.split("\nerror: ")[-1]
    assert report.startswith("job test failed: worker-0 exited with status 7\n")
    assert "\n  100\n" in report
    assert "\n  50\n" not in report
    assert "\n  out of luck\n" in report
    assert by_name(user.job("status")) == {"ps-0": "stopped", "worker-0": "failed"}
    wait_until(lambda: not processes_with(user.mark))


def test_enough_successes_end_the_job_and_its_server(user, tmp_path):
    work = f"[ $PAI_TASK_INDEX != 1 ] || {FOREVER}"
    job = write_job(tmp_path, role("ps", FOREVER), role("worker", work, 3, minSucceededTaskCount=2))
    status = user.launch(job)
    assert list(by_name(status).values()) == ["stopped", "succeeded", "stopped", "succeeded"]


def test_failures_below_the_count_are_borne_and_at_it_are_not(user, tmp_path):
    def job(failures):
        work = f"[ $PAI_TASK_INDEX -ge {failures} ] || exit 3; [ {failures} = 1 ] || {FOREVER}"
        return write_job(tmp_path, role("worker", work, 3, minFailedTaskCount=2))

    assert list(by_name(user.launch(job(1))).values()) == ["failed", "succeeded", "succeeded"]
    status = user.launch(job(2), status=1)
    assert list(by_name(status).values()) == ["failed", "failed", "stopped"]
    assert list(by_name(status, "exit_status").values()) == [3, 3, None]


def test_with_no_thresholds_the_job_waits_for_all_and_bears_failures(user, tmp_path):
    # Kubernetes takes a moment to call the other role's Job failed.
    seconds = 4 if user.on == "kubernetes" else 1
    late = role("late", f"{after(tmp_path / 'failed')}; sleep {seconds}; echo finished")
    bad = role("bad", f"touch {tmp_path}/failed; exit 3", minFailedTaskCount=None)
    result = user.run(*user.launch_words(write_job(tmp_path, late, bad)))
    assert "warning: bad-0 exited with status 3" in result.stderr
    assert "[late-0] finished\njob test succeeded" in result.stdout


def test_a_retry_runs_every_task_again(user, tmp_path):
    server = f"echo up; touch {tmp_path}/up; {FOREVER}"
    worker = f"{after(tmp_path / 'up')}; rm {tmp_path}/up; echo try; ! {once(tmp_path, 'failed')}"
    roles = role("ps", server), role("worker", worker, minSucceededTaskCount=1)
    status = user.launch(write_job(tmp_path, *roles, retryCount=5))
    assert (status["attempt"], by_name(status, "restarts")) == (2, {"ps-0": 1, "worker-0": 1})
    assert text_of(user.logs / "worker-0.stdout") == "try\ntry\n"


def test_a_task_outside_a_gang_is_retried_alone(user, tmp_path):
    def v2_role(line, **fields):
        resources = {"cpu": 1, "memoryMB": 100, "gpu": 0}
        return {"dockerImage": "a", "resourcePerInstance": resources, "commands": [line]} | fields

    job = {
        "protocolVersion": 2,
        "name": "test",
        "prerequisites": [{"name": "a", "type": "dockerimage", "uri": "example/image"}],
        "secrets": {"word": "sesame"},
        "extras": {"gangAllocation": False},
        "taskRoles": {
            "ps": v2_role(FOREVER),
            "worker": v2_role(
                f"echo <% $secrets.word %> $PAI_PORT_LIST_worker_0_http; ! {once(tmp_path, 'x')}",
                taskRetryCount=1,
            ),
        },
    }
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    status = user.launch("job.yaml")
    assert (status["attempt"], by_name(status, "restarts")) == (1, {"ps-0": 0, "worker-0": 1})
    first, second = text_of(user.logs / "worker-0.stdout").splitlines()
    assert first == second
    assert first.startswith("sesame ")
    # Kubernetes waits 10 s before a retry, which is long enough to have measured the other pod.
    assert by_name(status, "usage")["ps-0"] or user.on != "kubernetes"


def test_other_users_cannot_read_a_secret(user, tmp_path):
    secret = os.urandom(8).hex()
    lines = 'echo "$word"', "env | grep -c $word || true", after(tmp_path / "go"), "echo done"
    launcher = user.start(*user.launch_words(write_secret_job(tmp_path, secret, *lines)))
    user.wait_for_line("worker-0", "0")
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            assert secret.encode() not in path.read_bytes()
    (tmp_path / "go").touch()
    user.finish(launcher)
    assert text_of(user.logs / "worker-0.stdout").split() == [secret, "0", "done"]
    holders = {
        user.logs / path.relative_to(user.logs).parts[0]
        for path in user.logs.rglob("*")
        if path.is_file() and secret.encode() in path.read_bytes()
    }
    assert {path.name: path.stat().st_mode & 0o077 for path in holders} == dict.fromkeys(
        [".rowmill", "job.html", "worker-0.stdout"], 0
    )


def test_variables_code_and_awkward_text_reach_the_tasks(user, tmp_path):
    code = tmp_path / "my code"
    (code / ".git").mkdir(parents=True)
    (code / "noise").write_bytes(os.urandom(1 << 20))  # More than one ConfigMap holds.
    (code / "show.py").write_text(
        "#!/usr/bin/env python3\nimport json, os, sys\n"
        "print(json.dumps([sys.argv[1], sorted(os.listdir()), dict(os.environ)]))"
    )
    (code / "show.py").chmod(0o755)
    ports = [{"label": "data", "portNumber": 2}, {"label": "a.b"}]
    job = write_job(
        tmp_path,
        role("PS_server", f"./show.py {shlex.quote(AWKWARD)}", portList=ports),
        role("worker", f"'my code/show.py' {shlex.quote(AWKWARD)}", 2, gpuNumber=1, cpuNumber=2),
        jobEnvs={"TEXT": AWKWARD, "my.key": "kept", "RATE": 0.10, "ON": True, "WORD": "no"},
        codeDir="my code",
    )
    user.logs = tmp_path / "logs %j $(x) 'y'"
    user.launch(job)
    names = ["PS_server-0", "worker-0", "worker-1"]
    outputs = [json.loads(text_of(user.logs / f"{name}.stdout")) for name in names]
    for name, (argument, files, variables) in zip(names, outputs):
        role_name, index = name.split("-")
        assert (argument, files) == (AWKWARD, ["my code", "noise", "show.py"])
        expected = {
            "TEXT": AWKWARD,
            "my.key": "kept",
            "RATE": "0.1",
            "PAI_TASK_ROLE_INSTANCES": "PS_server:0,worker:0,worker:1",
            "ON": "true",
            "WORD": "no",
            "PAI_JOB_NAME": "test",
            "PAI_TASK_ROLE_LIST": "PS_server,worker",
            "PAI_TASK_ROLE_TASK_COUNT_worker": "2",
            "PAI_RESOURCE_worker": "1,2,100,64",
            "PAI_CURRENT_TASK_ROLE_NAME": role_name,
            "PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX": index,
            "PAI_CURRENT_CONTAINER_IP": variables[f"PAI_HOST_IP_{role_name}_{index}"],
            "PAI_CURRENT_CONTAINER_PORT": variables[f"PAI_PORT_LIST_{role_name}_{index}_http"],
            "PAI_HOST_IP_psserver_0": variables["PAI_HOST_IP_PS_server_0"],
            "PAI_TASK_ROLE_worker_HOST_LIST": outputs[0][2]["PAI_TASK_ROLE_worker_HOST_LIST"],
        }
        assert {key: variables.get(key) for key in expected} == expected
        assert re.fullmatch(r"\d+,\d+", variables["PAI_PORT_LIST_PS_server_0_data"])
        assert variables["PAI_PORT_LIST_PS_server_0_a.b"] == variables["PAI_psserver_0_a.b_PORT"]
        assert variables["PAI_WORK_DIR"] == variables["PAI_CODE_DIR"]
        assert len(set(variables["PAI_TASK_ROLE_worker_HOST_LIST"].split(","))) == 2
    assert outputs[0][2]["CUDA_VISIBLE_DEVICES"] == ""
    assert not list(tmp_path.rglob("pwned"))


def test_status_logs_and_stop_of_a_detached_job(user, tmp_path):
    line = f"{SAVES}; echo one; echo two; {IDLES}"
    job = write_job(tmp_path, role("worker", line, 2), retryCount=-1)
    assert user.run(*user.launch_words(job, "--detach")).stdout == f"{user.logs}\n"
    wait_until(lambda: set(by_name(user.job("status")).values()) == {"running"})
    for task in ("worker-0", "worker-1"):
        user.wait_for_line(task, "two")
    assert "[worker-1] one\n" in user.run("job", "logs", user.logs).stdout
    assert user.run("job", "logs", user.logs, "--task", "worker-0", "--tail", 1).stdout == "two\n"
    assert "not over" in user.run(*user.launch_words(job), status=2).stderr

    follower = user.start("job", "logs", user.logs, "--task", "worker-1", "--follow")
    status = user.job("stop")
    assert (status["state"], status["attempt"]) == ("stopped", 1)
    assert user.finish(follower).stdout == "one\ntwo\nsaved\n"
    wait_until(lambda: not processes_with(user.mark))


def test_train_needs_no_job_file(user, clicks, tmp_path):
    (tmp_path / "flags.toml").write_text(f'on = "{user.on}"\nworkers = 2\ndata = "{clicks}"\n')
    line = ["train", "--config", "flags.toml", "--out", tmp_path / "it's a model", *TRAINING]
    line += ["--volume", f"{tmp_path}:{tmp_path}"]
    result = json.loads(user.run(*line, "--worker-resources", "cpu=2,memory=1G", "--json").stdout)
    assert result["digest"] == train(clicks, tmp_path / "alone", *TRAINING)["digest"]
    assert [task["role"] for task in result["tasks"]] == ["worker", "worker", "server"]


def test_a_result_may_outgrow_a_termination_message(kubernetes, monkeypatch, clicks, tmp_path):
    monkeypatch.setattr(kubernetes, "message_bytes", 100)
    with User(tmp_path, kubernetes.prefix, "kubernetes") as user:
        line = ["train", "--data", clicks, "--out", tmp_path / "model", *TRAINING, "--json"]
        result = json.loads(
            user.run(*line, "--on", "kubernetes", "--volume", f"{tmp_path}:{tmp_path}").stdout
        )
    assert result["step"] == saved_step(tmp_path / "model")


def test_a_job_that_slurm_requeues_halfway_gives_the_same_model(slurm, data, tmp_path):
    with User(tmp_path, slurm.prefix, "slurm") as user:
        job = training_job(tmp_path, data, LONG_TRAINING)
        launcher = user.start(*user.launch_words(job, "--json"))
        number = next(line for line in launcher.stderr if line.startswith("on slurm")).split()[-1]
        wait_until(lambda: saved_step(tmp_path / "model") > 0)
        slurm.run("scontrol", "requeuehold", number)
        wait_until(lambda: slurm.run("squeue", "-h", "-j", number, "-o", "%T") == "PENDING\n")
        assert user.job("status")["state"] == "waiting"
        slurm.run("scontrol", "update", f"JobId={number}", "StartTime=now")
        slurm.run("scontrol", "release", number)
        status = json.loads(user.finish(launcher).stdout)
    assert (status["state"], status["attempt"], status["retries"]) == ("succeeded", 2, 0)
    result = chief_result(user.logs)
    assert 0 < result["resumed_from_step"] < result["step"]
    assert result["digest"] == train(data, tmp_path / "alone", *LONG_TRAINING)["digest"]


def test_slurm_gives_each_role_its_own_resources_on_the_right_nodes(clicks, tmp_path):
    nodes = "CPUs=2 RealMemory=2000", "CPUs=8 RealMemory=8000 Gres=gpu:2"
    with slurm_cluster(*nodes) as slurm, User(tmp_path, slurm.prefix, "slurm") as user:
        job = json.loads(training_job(tmp_path, clicks, TRAINING).read_text())
        for each in job["taskRoles"]:
            each["command"] = (
                f"echo $SLURM_CPUS_PER_TASK gpu$CUDA_VISIBLE_DEVICES; {each['command']}"
            )
        job["taskRoles"][0]["cpuNumber"] = 1
        status = user.launch(write_job(tmp_path, *job["taskRoles"]))
    assert by_name(status, "host") == {"ps-0": "node1", "worker1-0": "node2", "worker2-0": "node2"}
    given = [text_of(user.logs / f"{name}.stdout").split("\n")[0] for name in by_name(status)]
    assert sorted(given) == ["1 gpu", "2 gpu0", "2 gpu1"]
    assert re.search(r"listens on 10.77.0.2:\d+ with TLS", text_of(user.logs / "ps-0.stderr"))
    assert (
        chief_result(user.logs)["digest"] == train(clicks, tmp_path / "alone", *TRAINING)["digest"]
    )


def test_a_slurm_that_counts_only_cores(tmp_path):
    node = "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2"
    with (
        slurm_cluster(node, counted="CR_Core") as slurm,
        User(tmp_path, slurm.prefix, "slurm") as user,
    ):
        job = write_job(tmp_path, role("a", "true", 2, gpuNumber=1), role("b", "true", cpuNumber=3))
        warnings = user.run(*user.launch_words(job)).stderr
    assert "does not count memory" in warnings
    assert "has no GPUs" in warnings


def test_slurm_s_own_answers_reach_the_user(slurm, tmp_path):
    with User(tmp_path, slurm.prefix, "slurm") as user:
        job = write_job(tmp_path, role("worker", f"{SAVES}; echo up; {IDLES}"), retryCount=3)
        refused = user.run(*user.launch_words(job, "--scheduler-arg", "--partition=none"), status=1)
        assert "invalid partition specified: none" in refused.stderr

        comment = 'a "b" #c \\d, $(e)'
        flags = (
            "--detach",
            "--scheduler-arg",
            "--hold",
            "--scheduler-arg",
            f"worker:--comment={comment}",
        )
        number = user.launch(job, *flags)["scheduler_id"]
        assert slurm.run("squeue", "-h", "-j", number, "-o", "%k") == comment + "\n"
        assert user.job("status")["reason"] == "Slurm has it as PENDING (JobHeldUser)"
        assert user.job("stop")["state"] == "stopped"

        launcher = user.start(*user.launch_words(job))
        user.wait_for_line("worker-0", "up")
        launcher.terminate()
        assert "the job goes on" in user.finish(launcher, 1).stderr
        slurm.run("scancel", user.job("status")["scheduler_id"])
        user.run("job", "logs", user.logs, "--follow")
        status = user.job("status")
        assert (status["state"], status["reason"]) == ("stopped", "Slurm ended it as CANCELLED")
        assert status["retries"] == 0
        assert text_of(user.logs / "worker-0.stdout") == "up\nsaved\n"


def test_a_user_s_filters_for_squeue_and_scancel_do_not_hide_the_job(slurm, tmp_path):
    with User(tmp_path, slurm.prefix, "slurm") as user:
        user.environment = {"SQUEUE_NAMES": "another", "SCANCEL_NAME": "another"}
        job = write_job(tmp_path, role("worker", "true"))
        user.launch(job, "--detach", "--scheduler-arg", "--hold")
        assert user.job("status")["state"] == "waiting"
        assert user.job("stop")["state"] == "stopped"


def test_the_printed_batch_script_can_be_submitted_by_hand(slurm, tmp_path):
    with User(tmp_path, slurm.prefix, "slurm") as user:
        job = write_job(tmp_path, role("worker", f"printf %s {shlex.quote(AWKWARD)}"))
        script = user.run(*user.launch_words(job, "--dry-run")).stdout
        assert not user.logs.exists()
        for attempt in (1, 2):
            number = slurm.run("sbatch", "--parsable", input=script, cwd=tmp_path).strip()
            wait_until(lambda: not slurm.run("squeue", "--noheader"))
            status = user.job("status")
            assert (status["state"], status["attempt"]) == ("succeeded", attempt)
            assert status["scheduler_id"] == number
    assert text_of(user.logs / "worker-0.stdout") == AWKWARD * 2


def test_the_api_server_accepts_the_printed_manifests(kubernetes, tmp_path):
    (tmp_path / "code").mkdir()
    roles = (
        role("PS_1", AWKWARD, 2, memoryMB=512, shmMB=256, minFailedTaskCount=None),
        role("ps.1", "true", portList=[{"label": "a", "beginAt": 2222}]),
        role(
            "w" * 100,
            "true",
            3,
            cpuNumber=4,
            gpuNumber=2,
            minFailedTaskCount=2,
            minSucceededTaskCount=3,
        ),
    )
    job = write_job(tmp_path, *roles, jobName="9_" + "Long." * 30, codeDir="code")
    with User(tmp_path, on="kubernetes") as user:
        text = user.run(
            *user.launch_words(job, "--dry-run", "--volume", "data:/data,/srv:/srv")
        ).stdout
    answer = kubernetes.kubectl("apply", "--dry-run=server", "-f", "-", "-o", "json", input=text)
    service, code, *jobs = json.loads(answer)["items"]
    assert (service["kind"], code["kind"]) == ("Service", "ConfigMap")
    assert len({job["metadata"]["name"] for job in jobs}) == 3
    server, _, worker = (job["spec"] for job in jobs)
    assert (server["completions"], server.get("maxFailedIndexes")) == (2, None)
    assert (worker["maxFailedIndexes"], worker["successPolicy"]) == (
        1,
        {"rules": [{"succeededCount": 3}]},
    )
    server, worker = (spec["template"]["spec"]["containers"][0] for spec in (server, worker))
    assert server["resources"]["limits"] == {"cpu": "1", "memory": "512Mi"}
    assert worker["resources"]["limits"] == {"cpu": "4", "memory": "100Mi", "nvidia.com/gpu": "2"}
    assert worker["image"] == "example/image:1"
    assert {"/data", "/srv"} < {mount["mountPath"] for mount in worker["volumeMounts"]}


def test_pods_outlive_their_supervisor_and_an_eviction_costs_no_retry(kubernetes, tmp_path):
    with User(tmp_path, kubernetes.prefix, "kubernetes") as user:
        job = write_job(tmp_path, role("worker", f"echo up; {FOREVER}"))
        selector = user.launch(job, "--detach")["scheduler_id"]
        user.wait_for_line("worker-0", "up")
        wait_until(lambda: by_name(user.job("status")) == {"worker-0": "running"})
        user.kill_all()
        (pod,) = kubernetes.call(f"pods?labelSelector={selector}")["items"]
        name = pod["metadata"]["name"]
        assert user.job("status")["state"] == "running"

        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        kubernetes.call(f"pods/{name}/eviction", "POST", eviction)
        wait_until(lambda: text_of(user.logs / "worker-0.stdout") == "up\nup\n")
        status = user.job("status")
        assert (status["attempt"], status["retries"]) == (2, 0)

        kubernetes.kubectl("delete", "jobs", "--selector", status["scheduler_id"])
        user.run("job", "logs", user.logs, "--follow")
        assert user.job("status")["reason"] == "its Jobs were deleted from the cluster"
        assert "test-" not in kubernetes.kubectl("get", "jobs,services", "-o", "name")


def test_pods_that_end_unwatched_are_judged_in_the_order_of_their_ends(kubernetes, tmp_path):
    with User(tmp_path, kubernetes.prefix, "kubernetes") as user:
        server = role("ps", f"{after(tmp_path / 'go')}; sleep 2; exit 1")
        worker = role("worker", f"{after(tmp_path / 'go')}; echo done", minSucceededTaskCount=1)
        selector = user.launch(write_job(tmp_path, server, worker), "--detach")["scheduler_id"]
        user.kill_all()
        (tmp_path / "go").touch()
        failed = "fieldSelector=status.phase=Failed"
        wait_until(lambda: kubernetes.call(f"pods?labelSelector={selector}&{failed}")["items"])
        assert "[worker-0] done" in user.run("job", "logs", user.logs, "--follow").stdout
        assert user.job("status")["state"] == "succeeded"


def test_kubernetes_s_own_answers_reach_the_user(kubernetes, tmp_path):
    with User(tmp_path, kubernetes.prefix, "kubernetes") as user:
        job = write_job(tmp_path, role("worker", "true"))
        refused = user.run(*user.launch_words(job, "--scheduler-arg=--namespace=none"), status=1)
        assert 'namespaces "none" not found' in refused.stderr
        user.launch(job, "--image", "absent", "--detach")
        wait_until(
            lambda: by_name(user.job("status"), "reason")["worker-0"] == "ErrImagePull: not found"
        )
        assert user.job("stop")["state"] == "stopped"
