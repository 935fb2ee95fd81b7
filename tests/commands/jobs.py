"""Job files, and ways to watch the jobs that they make."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

from support import SMALL, command, wait_until

TRAINING = [*SMALL, "--epochs", "2"]
LONG_TRAINING = [*SMALL, "--epochs", "20", "--checkpoint-every", "100"]
FOREVER = "sleep 300"
# What a shell, a YAML or JSON reader, Slurm or Kubernetes would each make something of.
AWKWARD = (
    "a'b\" $(touch pwned) `id` $$ $(HOME) \\n é😀\u2028 %j\nJOB\n#SBATCH --hold\n---\nx: y # z"
)


def once(folder, name):
    """A shell test that holds only the first time that it is made."""
    return f"mkdir {folder}/{name} 2>/dev/null"


def after(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def role(name, line, tasks=1, **fields):
    return {"name": name, "taskNumber": tasks, "command": line} | fields


def write_job(folder, *roles, **fields):
    path = folder / "job.json"
    job = {"jobName": "test", "image": "example/image:1", "taskRoles": roles} | fields
    path.write_text(json.dumps(job, indent=2))
    return path


def write_secret_job(folder, secret, *commands):
    """One task, whose commands have the secret as $word."""
    worker = {
        "dockerImage": "a",
        "resourcePerInstance": {"cpu": 1, "memoryMB": 100},
        "commands": ["word=<% $secrets.word %>", *commands],
    }
    job = {
        "protocolVersion": 2,
        "name": "test",
        "prerequisites": [{"name": "a", "type": "dockerimage", "uri": "example/image"}],
        "secrets": {"word": secret},
        "taskRoles": {"worker": worker},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def training_job(folder, data, flags):
    """As a vendor's guide has it: three roles of one task, and no rule for success."""

    def address(name):
        return f"$PAI_HOST_IP_{name}_0:$PAI_PORT_LIST_{name}_0_{name}"

    def one(name, job_name, index, gpus):
        line = shlex.join(
            ["rowmill", "train", "--data", str(data), "--out", f"{folder}/model", *flags]
        )
        line += f" --json --resume --ps_hosts={address('ps')}"
        line += f" --worker_hosts={address('worker1')},{address('worker2')}"
        return role(
            name,
            f"{line} --job_name={job_name} --task_index={index}",
            cpuNumber=2,
            memoryMB=1024,
            gpuNumber=gpus,
            storageGB=8,
            portList=[{"label": name, "beginAt": 0, "portNumber": 1}],
            minFailedTaskCount=None,
            minSucceededTaskCount=None,
        )

    roles = one("ps", "ps", 0, 0), one("worker1", "worker", 0, 1), one("worker2", "worker", 1, 1)
    return write_job(folder, *roles, codeDir="", dataDir="", extras={"virtualGroup": "default"})


def chief_result(logs, task="worker1-0"):
    lines = (logs / f"{task}.stdout").read_text().splitlines()
    return json.loads([line for line in lines if line.startswith("{")][-1])


def by_name(status, key="state"):
    return {task["name"]: task[key] for task in status["tasks"]}


def text_of(path):
    return path.read_text() if path.exists() else ""


def fake_program(folder, name, script):
    """Returns a PATH on which it comes first."""
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / "bin" / name).chmod(0o755)
    return f"{folder}/bin{os.pathsep}{os.environ['PATH']}"


def processes_with(variable):
    """Every live process that has NAME=VALUE in its environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if variable.encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found


class User:
    """Runs rowmill in a folder, with one job's logs in it. `prefix` leads to a cluster."""

    def __init__(self, folder, prefix=(), on="local"):
        self.folder, self.prefix, self.on = folder, list(prefix), on
        self.logs = folder / "logs"
        self.mark = f"TEST_FOLDER={folder}"
        self.environment = {}
        self.started = []

    def start(self, *words, **options):
        variables = [self.mark, *(f"{name}={value}" for name, value in self.environment.items())]
        line = [*self.prefix, "env", *variables, *command(*words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(line, cwd=self.folder, **pipes, **options))
        return self.started[-1]

    def finish(self, process, status=0):
        stdout, stderr = process.communicate(timeout=300)
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run(self, *words, status=0):
        return self.finish(self.start(*words), status)

    def launch_words(self, job, *flags):
        return ["launch", job, "--on", self.on, "--logs", self.logs, *flags]

    def launch(self, job, *flags, status=0):
        """The job's last status."""
        return json.loads(self.run(*self.launch_words(job, "--json", *flags), status=status).stdout)

    def job(self, verb, *flags):
        return json.loads(self.run("job", verb, self.logs, "--json", *flags).stdout)

    def wait_for_line(self, task, line):
        wait_until(lambda: line in text_of(self.logs / f"{task}.stdout").splitlines())

    def kill_all(self):
        """All that this user's commands have started on this machine."""
        while found := processes_with(self.mark):
            for pid in found:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_all()
        for process in self.started:
            process.communicate()
