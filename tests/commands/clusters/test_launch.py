"""Job files, and jobs on this machine."""

import contextlib
import json
import os
import random
import signal
import socket

import pytest
import yaml

from jobs import (
    AWKWARD,
    FOREVER,
    LONG_TRAINING,
    TRAINING,
    User,
    after,
    by_name,
    fake_program,
    processes_with,
    role,
    text_of,
    write_job,
    write_secret_job,
)
from kubernetes_cluster import expand
from support import ROOT, refusal, rowmill, saved_step, train, wait_until

V2 = """\
protocolVersion: 2
name: two
type: job
prerequisites:
  - {name: image, type: dockerimage, uri: example/image}
  - {name: clicks, type: data, uri: [first, second]}
parameters: {rate: 0.50, nested: {word: no}}
taskRoles:
  ps: &role
    dockerImage: image
    resourcePerInstance: {cpu: 1, memoryMB: 100, gpu: 0, ports: {data: 2}}
    completion: {minSucceededInstances: -1}
    commands: ["true"]
  worker:
    <<: *role
    instances: 2
    data: clicks
    completion: {minSucceededInstances: null}
    commands:
      - echo <% $parameters.rate %> <%$parameters.nested.word%> <% $data.uri[1] %>
deployments:
  - name: prod
    taskRoles: {worker: {preCommands: [echo before], postCommands: [echo after]}}
defaults: {deployment: prod}
"""


@pytest.fixture
def user(tmp_path):
    with User(tmp_path) as user:
        yield user


def test_version_two_with_templates_deployments_and_anchors(user, tmp_path):
    (tmp_path / "job.yaml").write_text(V2)
    status = user.launch("job.yaml")
    assert status["reason"] == "2 of the 2 tasks of role worker succeeded"
    assert text_of(user.logs / "worker-1.stdout") == "before\n0.50 no second\nafter\n"

    (tmp_path / "job.yaml").write_text(V2.replace("echo before", "'false'"))
    assert user.launch("job.yaml", status=1)["state"] == "failed"
    assert text_of(user.logs / "worker-1.stdout") == ""


@pytest.mark.parametrize("line", ["(exit 1) | cat", "echo $NOT_SET/model"])
def test_version_2_commands_fail_as_in_openpai(line, user, tmp_path):
    user.launch(write_secret_job(tmp_path, "a", line, "echo published"), status=1)
    assert text_of(user.logs / "worker-0.stdout") == ""


def test_names_are_filled_into_folders(user, tmp_path):
    line = "echo $PAI_OUTPUT_DIR $PAI_WORK_DIR $PAI_USERNAME $PAI_USER_NAME"
    folder = "$PAI_USER_NAME/$PAI_JOB_NAME/$PAI_USERNAME/$PAI_JOB_NAMES"
    user.launch(write_job(tmp_path, role("a", line), outputDir=folder))
    output, work, name, same = text_of(user.logs / "a-0.stdout").split()
    assert (output, work, name) == (f"{same}/test/{same}/$PAI_JOB_NAMES", str(tmp_path), same)


def test_fields_without_effect_are_named_once(user, tmp_path):
    roles = (role(name, "true", storageGB=1, shmMB=10, taskNumbr=2) for name in "ab")
    extras = {"hivedScheduler": "g"}
    job = write_job(
        tmp_path, *roles, extras=extras, gpuType="", authFile=None, codeDir="hdfs://x/y"
    )
    rest = "taskRoles.storageGB, taskRoles.taskNumbr, extras.hivedScheduler, codeDir (only a local"
    for target, first in ("local", "image, shmMB, "), ("kubernetes", ""):
        warnings = user.run("launch", job, "--on", target, "--dry-run").stderr
        assert f"no effect on {target}: {first}{rest}" in warnings
        assert warnings.count("storageGB") == 1
    assert not (tmp_path / "rowmill-logs").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '"taskNumber": 2',
            '"taskNumber": 0',
            "7: taskRoles[0].taskNumber is '0', but must be a whole",
        ),
        ('"taskNumber": 2', '"taskNumber": 1.5', "7: taskRoles[0].taskNumber is '1.5'"),
        ('"taskNumber": 2', '"taskNumber": [2]', "7: taskRoles[0].taskNumber is a list"),
        ('"taskNumber": 2', '"taskNumber": 8192', "10: taskRoles[1] brings the job to 8193 tasks"),
        (
            '"taskNumber": 2',
            '"minFailedTaskCount": 2',
            "minFailedTaskCount is '2', but must be a whole number from 1 to 1",
        ),
        (
            '"taskNumber": 2',
            '"shmMB": 101',
            "shmMB is '101', but must be a whole number from 1 to 100",
        ),
        (
            '"taskNumber": 2',
            '"portList": [{"label": "a"}, {"label": "a"}]',
            "portList[1] is a second port",
        ),
        (
            '"taskNumber": 2',
            '"portList": [{"label": "a", "beginAt": 65536}]',
            "portList[0].beginAt is",
        ),
        ('"taskNumber": 2', '"name": "c"', "7: 'name' is given twice"),
        ('"taskNumber": 2,', '"taskNumber": 2', "8: not valid JSON: unexpected string literal"),
        ('"name": "b"', '"name": "a"', "10: taskRoles[1] is a second role named 'a'"),
        ('"name": "b"', '"name": "../b"', "11: taskRoles[1].name is '../b', but a name must be"),
        ('"command": "echo b"', '"cmd": "echo b"', "10: taskRoles[1] has no 'command'"),
        ("echo b", " ", "10: taskRoles[1] has an empty command"),
        ("echo b", "\\u0000", "13: taskRoles[1].command holds a NUL"),
        ('"jobName": "test"', '"jobName": "x", "retryCount": -3', "2: retryCount is '-3'"),
        ('"jobName": "test"', '"jobName": "x", "codeDir": "no"', "2: codeDir is"),
        ('"jobName": "test"', '"jobName": "x", "jobEnvs": {"A=B": 1}', "2: jobEnvs.A=B is 'A=B'"),
        ('"jobName": "test"', '"x": ' + "[" * 99, "2: it is nested too deeply"),
    ],
)
def test_a_wrong_json_value_is_named_with_its_line(old, new, message, tmp_path):
    job = write_job(tmp_path, role("a", "echo a", 2), role("b", "echo b"))
    job.write_text(job.read_text().replace(old, new))
    error = refusal("launch", job, "--dry-run")
    assert error.startswith(f"{job}:")
    assert message in error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Version: 2", "Version: 3", "1: protocolVersion is '3'"),
        ("instances: 2", "instances: two", "16: taskRoles.worker.instances is 'two'"),
        ("instances: 2", "instances: 2: 3", "16: not valid YAML"),
        ("cpu: 1", "cpu: 0", "11: taskRoles.ps.resourcePerInstance.cpu is '0'"),
        (
            "Image: image",
            "Image: other",
            "10: taskRoles.ps.dockerImage is 'other', but prerequisites has no",
        ),
        (
            "$parameters.rate",
            "$parameters.rat",
            "20: taskRoles.worker.commands[0] uses $parameters.rat",
        ),
        (
            "- echo <%",
            "- echo a: <%",
            "20: taskRoles.worker.commands[0] is a map, but must be text. In YAML",
        ),
        ("deployment: prod", "deployment: dev", "24: defaults.deployment is 'dev'"),
        ("defaults:", "---\ndefaults:", "25: a second document starts here"),
        (V2, "", " the file is empty"),
        (V2, "label,city\n1,Oslo\n", "1: the job is 'label,city 1,Oslo', but must be a map"),
        (V2, "a: &a [*a]", "1: an alias must name a value that has ended"),
        (
            V2,
            "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "too large",
        ),
    ],
    ids=range(13),
)
def test_a_wrong_yaml_value_is_named_with_its_line(old, new, message, tmp_path):
    (tmp_path / "job.yaml").write_text(V2.replace(old, new))
    assert message in refusal("launch", tmp_path / "job.yaml", "--dry-run")


def test_any_spelling_of_a_file_gives_the_same_job(tmp_path):
    """Random commands, through an independent writer of each format and an independent reader."""
    rng = random.Random(0)
    pieces = [*AWKWARD, *"\t\r\x1b\x7f\x85\xa0$$(()|>-?:", "null", "yes", "1e3", "\n"]
    texts = ["x" + "".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(100)]
    texts += [
        "null",
        "yes",
        "010",
        "1e3",
        "~",
        "a\n",
        " a\n",
        "a\n\n",
        "a\n\nb \n",
        "-",
        "=",
        "<<",
        "1:20",
    ]
    job = {"jobName": "x", "image": "i", "taskRoles": [role("a", "true")]}
    job["jobEnvs"] = {f"V{i}": text for i, text in enumerate(texts)}
    for text, encoding in [
        (json.dumps(job), "utf-8"),
        ("// A note\r\n" + json.dumps(job, ensure_ascii=False, indent="\t"), "utf-8-sig"),
        (json.dumps(job, ensure_ascii=False), "utf-16"),
        (yaml.safe_dump(job).replace("\n", "\r\n"), "utf-8"),
        (yaml.safe_dump(job, default_style="|") + "---\n", "utf-8-sig"),
    ]:
        (tmp_path / "job").write_bytes(text.encode(encoding))
        printed = rowmill("launch", tmp_path / "job", "--on", "kubernetes", "--dry-run").stdout
        _, manifest = yaml.safe_load_all(printed)
        variables = manifest["spec"]["template"]["spec"]["containers"][0]["env"]
        values = {each["name"]: each.get("value") for each in variables}
        assert [expand(values[name], {"HOME": "/"}) for name in job["jobEnvs"]] == texts


@pytest.mark.parametrize(
    ("retries", "attempts", "state"), [(0, 1, "failed"), (2, 3, "failed"), (-1, 4, "succeeded")]
)
def test_retries_run_out_unless_there_is_no_limit(retries, attempts, state, user, tmp_path):
    job = write_job(
        tmp_path, role("a", "echo >>tries; [ $(wc -l <tries) = 4 ]"), retryCount=retries
    )
    status = user.launch(job, status=int(state == "failed"))
    assert (status["state"], status["attempt"]) == (state, attempts)
    assert text_of(tmp_path / "tries") == "\n" * attempts


def test_a_job_can_rerun_after_success_until_it_is_stopped(user, tmp_path):
    launcher = user.start(*user.launch_words(write_job(tmp_path, role("a", "echo"), retryCount=-2)))
    wait_until(lambda: len(text_of(user.logs / "a-0.stdout")) >= 3)
    assert user.job("stop")["state"] == "stopped"
    assert "error: job test was stopped" in user.finish(launcher, 1).stderr


def test_a_task_that_is_killed_is_named_with_its_signal(user, tmp_path):
    status = user.launch(write_job(tmp_path, role("a", "kill -KILL 0")), status=1)
    assert status["reason"] == "a-0 was killed by signal 9 (Killed)"


def parent_of(pid):
    with open(f"/proc/{pid}/stat") as file:
        return int(file.read().rpartition(")")[2].split()[1])


@pytest.mark.parametrize(
    "how", ["success", "failure", "Ctrl-C", "launcher", "group", "supervisor", "agent"]
)
def test_nothing_outlives_the_job(how, user, tmp_path):
    stubborn = f"trap '' TERM INT HUP; (setsid {FOREVER} &); {FOREVER} & echo up; {after('end')}"
    job = write_job(
        tmp_path,
        role("a", f"{stubborn}; [ {how} = success ]"),
        role("b", f"{stubborn}; [ {how} = success ]"),
    )
    launcher = user.start(*user.launch_words(job, "--grace", 0.2), start_new_session=True)
    for task in ("a-0", "b-0"):
        user.wait_for_line(task, "up")
    wait_until(lambda: by_name(user.job("status"), "pid")["a-0"])
    agent = parent_of(by_name(user.job("status"), "pid")["a-0"])
    assert len(processes_with(user.mark)) >= 10
    if how in ("success", "failure"):
        (tmp_path / "end").touch()
    elif how in ("Ctrl-C", "group"):
        os.killpg(launcher.pid, signal.SIGINT if how == "Ctrl-C" else signal.SIGKILL)
    else:
        victims = {"launcher": launcher.pid, "supervisor": parent_of(agent), "agent": agent}
        os.kill(victims[how], signal.SIGKILL)
    user.finish(launcher, {"success": 0, "launcher": -9, "group": -9}.get(how, 1))
    wait_until(lambda: not processes_with(user.mark), seconds=30)
    states = {"success": "succeeded", "failure": "failed", "agent": "failed"}
    assert user.job("status")["state"] == states.get(how, "stopped")
    assert (user.logs / "job.html").exists()


@pytest.mark.parametrize(
    ("visible", "listed", "given", "warning"),
    [
        (None, 4, ["", "0,1", "2,3"], None),
        ("5,GPU-ab,7", 8, ["", "5,GPU-ab", "7,5"], "4 GPUs and this machine has 3"),
        (None, 1, ["", "0", "0"], "4 GPUs and this machine has 1"),
        (None, 0, ["", "", ""], "4 GPUs and this machine has 0"),
    ],
)
def test_gpus_are_shared_out(visible, listed, given, warning, user, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    script = f"for ((i = 0; i < {listed}; i++)); do echo $i, GPU-$i, 0, 0; done; (({listed}))"
    user.environment["PATH"] = fake_program(tmp_path, "nvidia-smi", script)
    user.environment |= {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    show = 'printf %s "${CUDA_VISIBLE_DEVICES-unset}"'
    job = write_job(tmp_path, role("ps", show, cpuNumber=9999), role("w", show, 2, gpuNumber=2))
    warnings = user.run(*user.launch_words(job)).stderr
    assert [text_of(user.logs / f"{task}.stdout") for task in ("ps-0", "w-0", "w-1")] == given
    assert "asks for 10001 CPUs" in warnings
    assert warning in warnings if warning else "GPU" not in warnings


def test_ports_are_free_and_distinct_and_fixed_ones_are_kept_if_they_can_be(user, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        fixed = probe.getsockname()[1]
    (tmp_path / "bind.py").write_text(
        "import os, socket\n"
        "for label in 'any', 'fixed', 'http', 'ssh':\n"
        "    for port in os.environ[f'PAI_CONTAINER_HOST_{label}_PORT_LIST'].split(','):\n"
        "        socket.socket().bind(('127.0.0.1', int(port))), print(port)\n"
    )
    ports = [{"label": "any", "portNumber": 50}, {"label": "fixed", "beginAt": fixed}]
    result = user.run(
        *user.launch_words(write_job(tmp_path, role("a", "python3 bind.py", 4, portList=ports)))
    )
    bound = [port for i in range(4) for port in text_of(user.logs / f"a-{i}.stdout").split()]
    assert len(set(bound)) == len(bound) == 4 * 53
    assert str(fixed) in bound
    assert result.stderr.count(f"cannot have port {fixed} for 'fixed'") == 3


def leave_in_time_wait(port):
    """Does what a server of an earlier job would: closes a connection before its client does."""
    with (
        socket.create_server(("127.0.0.1", port)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        server.accept()[0].close()
        client.recv(1)
        return server.getsockname()[1]


def test_a_port_that_an_earlier_job_has_closed_is_given_only_if_it_is_asked_for(user, tmp_path):
    closed = set()
    for port in range(15000, 30000, 100):  # Any 200 in a row hold two of these.
        with contextlib.suppress(OSError):
            closed.add(leave_in_time_wait(port))
    fixed = leave_in_time_wait(0)
    ports = [{"label": "any", "portNumber": 200}, {"label": "fixed", "beginAt": fixed}]
    command = "echo $PAI_CONTAINER_HOST_any_PORT_LIST $PAI_CONTAINER_HOST_fixed_PORT_LIST"
    user.run(*user.launch_words(write_job(tmp_path, role("a", command, portList=ports))))
    picked, kept = text_of(user.logs / "a-0.stdout").split()
    assert len(closed) > 100
    assert not closed & set(map(int, picked.split(",")))
    assert int(kept) == fixed


def test_output_reaches_files_whole_and_the_terminal_by_lines(user, tmp_path):
    job = write_job(tmp_path, role("a", r"seq 200000; printf '1%%\r2%%\r\nend'; echo note >&2", 2))
    result = user.run("launch", job)
    (logs,) = (tmp_path / "rowmill-logs").iterdir()
    numbers = [str(i) for i in range(1, 200001)]
    assert (logs / "a-1.stdout").read_bytes() == "\n".join([*numbers, "1%\r2%\r\nend"]).encode()
    shown = [line[6:] for line in result.stdout.splitlines() if line.startswith("[a-1] ")]
    assert shown == [*numbers, "2%", "end"]
    assert "[a-0] note\n" in result.stderr
    lines = json.loads(user.run("job", "logs", logs, "--task", "a", "--tail", 1, "--json").stdout)[
        "lines"
    ]
    assert lines[1] == {"task": "a-0", "stream": "stderr", "text": "note"}
    assert "no such task" in refusal("job", "logs", logs, "--task", "b")
    assert "holds no job" in refusal("job", "status", tmp_path)


def test_a_logs_folder_is_reused_without_harm_to_other_files(user, tmp_path):
    user.logs = tmp_path
    (tmp_path / "code").mkdir()
    (tmp_path / "code/run").write_text("first")
    user.launch(write_job(tmp_path, role("old", "cat run; echo kept >result"), codeDir="code"))
    (tmp_path / "code/run").write_text("second ")
    user.launch(write_job(tmp_path, role("new", "cat run result"), codeDir="code"))
    assert text_of(tmp_path / "new-0.stdout") == "second kept\n"
    assert not (tmp_path / "old-0.stdout").exists()
    assert os.listdir(tmp_path / "code") == ["run"]


def test_train_goes_on_from_its_own_checkpoint_and_not_an_older_model(user, clicks, tmp_path, out):
    expected = train(clicks, tmp_path / "alone", *LONG_TRAINING)["digest"]
    train(clicks, out, *TRAINING, "--seed", 5)
    older = saved_step(out)
    line = ["train", "--data", clicks, "--out", out, *LONG_TRAINING, "--overwrite", "--json"]
    launcher = user.start(*line, "--on", "local", "--logs", user.logs, "--grace", 0.5)
    wait_until(lambda: saved_step(out) not in (0, older))
    workers = processes_with("PAI_CURRENT_TASK_ROLE_NAME=worker")
    (worker,) = set(workers) & set(processes_with(user.mark))
    os.kill(worker, signal.SIGKILL)
    result = json.loads(user.finish(launcher).stdout)
    assert (result["digest"], user.job("status")["attempt"]) == (expected, 2)
    assert result["resumed_from_step"] > 0


def test_the_documented_job_file_runs(user, clicks, tmp_path):
    manual = (ROOT / "docs/jobs.md").read_text()
    (tmp_path / "job.json").write_text(manual.split("```json")[1].split("```")[0])
    (tmp_path / "clicks.tsv").write_text("".join(clicks.read_text().splitlines(True)[:300]))
    status = user.launch("job.json")
    assert saved_step(tmp_path / "model") > 0
    assert [key for key in status | status["tasks"][0] if f"`{key}`" not in manual] == []


def test_training_in_one_process_reports_its_figures_too(user, clicks, tmp_path):
    line = f"rowmill train --data {clicks} --out model --json {' '.join(TRAINING)}"
    (task,) = user.launch(write_job(tmp_path, role("alone", line)))["tasks"]
    result = json.loads(text_of(user.logs / "alone-0.stdout"))
    assert (task["usage"]["rows"], task["usage"]["step"]) == (result["rows"], result["step"])


def test_train_does_not_retry_bad_input(user, clicks, out):
    line = ["train", "--data", clicks, "--out", out, "--on", "local", "--logs", user.logs]
    assert (
        "nothing" in user.run(*line, "--label", "nothing", status=2).stderr.split("last lines")[-1]
    )
    assert user.job("status")["attempt"] == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--on mars", "--on is 'mars', but must be one of"),
        ("--logs x", "--logs needs --on"),
        ("--on local --test absent", "absent: no such file"),
        ("--on local --job_name ps", "--job_name is for a task"),
        ("--on local --worker-resources memory=8", "--worker-resources has 'memory=8'"),
        ("--on local --server-resources cpu=0.5", "--server-resources has 'cpu=0.5'"),
        ("--on kubernetes --dry-run --volume data", "--volume is 'data'"),
    ],
)
def test_train_refuses_wrong_job_flags(flags, message, clicks, tmp_path, out):
    assert message in refusal("train", "--data", clicks, "--out", out, *flags.split(), cwd=tmp_path)
    assert os.listdir(tmp_path) == []


def test_train_prints_a_job_file_that_launch_runs(user, clicks, tmp_path):
    out = tmp_path / "<% 'model' %>"
    line = ["train", "--data", clicks, "--out", out, *TRAINING, "--workers", 2, "--print-job"]
    text = user.run(*line, "--worker-resources", "gpu=1,memory=1.5G", "--image", "mine:2").stdout
    job = yaml.safe_load(text)
    assert job["prerequisites"][0]["uri"] == "mine:2"
    assert {name: each["instances"] for name, each in job["taskRoles"].items()} == {
        "worker": 2,
        "server": 1,
    }
    assert (
        job["taskRoles"]["worker"]["resourcePerInstance"].items()
        >= {"gpu": 1, "memoryMB": 1536}.items()
    )
    (tmp_path / "job.yaml").write_text(text)
    user.launch("job.yaml")
    digest = json.loads(user.run("inspect", out, "--json").stdout)["digest"]
    assert digest == train(clicks, tmp_path / "alone", *TRAINING)["digest"]


@pytest.mark.parametrize("target", ["local", "slurm", "kubernetes"])
def test_a_dry_run_shows_no_secret(target, tmp_path):
    job = write_secret_job(tmp_path, "sesame", "true")
    result = rowmill("launch", job, "--on", target, "--dry-run", cwd=tmp_path)
    assert "word=<% $secrets.word %>" in result.stdout
    assert "sesame" not in result.stdout + result.stderr


def test_a_command_with_a_secret_stops_at_its_first_failure(user, tmp_path):
    status = user.launch(write_secret_job(tmp_path, "x", "(exit 7)", "echo on"), status=1)
    assert by_name(status, "exit_status") == {"worker-0": 7}
    assert text_of(user.logs / "worker-0.stdout") == ""


@pytest.mark.parametrize("name", ["job.html", "a-0.stdout", "staged-code/run.py"])
def test_logs_do_not_replace_a_user_s_files(name, user, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/run.py").write_text("")
    (user.logs / name).parent.mkdir(parents=True)
    (user.logs / name).write_text("mine")
    job = write_job(tmp_path, role("a", "echo out"), codeDir="code")
    assert "is not from a job" in user.run(*user.launch_words(job), status=2).stderr
    assert text_of(user.logs / name) == "mine"


def test_staged_code_is_as_private_as_its_folder_was(user, tmp_path):
    (tmp_path / "code").mkdir(0o700)
    (tmp_path / "code/settings").write_text("private")
    user.launch(write_job(tmp_path, role("a", "cat settings"), codeDir="code"))
    assert text_of(user.logs / "a-0.stdout") == "private"
    assert (user.logs / "staged-code").stat().st_mode & 0o077 == 0


def test_a_server_asks_for_the_memory_that_its_limit_needs(clicks, out):
    line = ["train", "--data", clicks, "--out", out, "--memory-limit", "9G", "--print-job"]
    assert "10240" in rowmill(*line).stdout
    assert "--server-resources" in refusal(*line, "--server-resources", "memory=8G")
