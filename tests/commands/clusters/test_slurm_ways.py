"""What a real Slurm does to jobs of its own accord, and what it reads beside a batch script."""

import json
import shutil

import pytest

from jobs import LONG_TRAINING, TRAINING, User, after, by_name, once, role, text_of, write_job
from slurm_cluster import slurm_cluster
from support import BINARY, saved_step, train, wait_until

PREEMPTION = """
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=spot Nodes=ALL PriorityTier=0 GraceTime=3
"""


def test_a_task_that_saves_and_exits_when_preempted_is_requeued(tmp_path):
    saves = "trap 'echo saved; exit 0' TERM; echo up; while :; do sleep 300 & wait; done"
    job = write_job(tmp_path, role("worker", f"if {once(tmp_path, 'x')}; then {saves}; fi"))
    with (
        slurm_cluster("CPUs=1 RealMemory=1000", settings=PREEMPTION) as slurm,
        User(tmp_path, slurm.prefix, "slurm") as user,
    ):
        number = user.launch(job, "--detach", "--scheduler-arg=--partition=spot")["scheduler_id"]
        user.wait_for_line("worker-0", "up")
        slurm.run("sbatch", "--wrap=true", "--output=/dev/null")
        user.wait_for_line("worker-0", "saved")
        # Slurm looks at the end of a grace time only every 30 seconds, unless it is scheduling.
        wait_until(lambda: slurm.run("squeue", "-h", "-j", number, "-o", "%T") != "RUNNING\n")
        wait_until(lambda: slurm.run("squeue", "-h", "-j", number, "-o", "%T") != "COMPLETING\n")
        assert user.job("status")["state"] == "waiting"
        slurm.run("scontrol", "update", f"JobId={number}", "StartTime=now")
        user.run("job", "logs", user.logs, "--follow")
        status = user.job("status")
    assert (status["state"], status["attempt"], status["retries"]) == ("succeeded", 2, 0)


def test_a_warning_signal_reaches_the_task_and_ends_nothing(tmp_path):
    line = f"trap 'echo warned; touch {tmp_path}/go' USR1; echo up; {after(tmp_path / 'go')}; :"
    with (
        slurm_cluster("CPUs=1 RealMemory=1000") as slurm,
        User(tmp_path, slurm.prefix, "slurm") as user,
    ):
        number = user.launch(write_job(tmp_path, role("worker", line)), "--detach")["scheduler_id"]
        user.wait_for_line("worker-0", "up")
        slurm.run("scancel", "--signal=USR1", number)  # As --signal does before a time limit.
        user.run("job", "logs", user.logs, "--follow")
        assert user.job("status")["state"] == "succeeded"
    assert text_of(user.logs / "worker-0.stdout") == "up\nwarned\n"


def test_partitions_variables_and_gpu_types(tmp_path):
    nodes = "CPUs=4 RealMemory=4000 Gres=gpu:k80:1", "CPUs=4 RealMemory=4000 Gres=gpu:a100:1"
    settings = "PartitionName=small Nodes=node2\n"
    show = "echo $SLURM_JOB_PARTITION $SLURMD_NODENAME ${SLURM_CPU_BIND_LIST-unbound}"
    with (
        slurm_cluster(*nodes, settings=settings) as slurm,
        User(tmp_path, slurm.prefix, "slurm") as user,
    ):
        # As when the job is submitted from a bound step, by a user with a usual partition.
        user.environment = {"SBATCH_PARTITION": "all", "SLURM_CPU_BIND": "mask_cpu:0x80000"}
        user.environment |= {"SLURM_CPU_BIND_LIST": "0x80000", "SLURM_MEM_PER_NODE": "9000"}
        roles = role("ps", show), role("worker", show, cpuNumber=2)
        user.launch(write_job(tmp_path, *roles), "--scheduler-arg=--partition=small")
        assert text_of(user.logs / "ps-0.stdout") == "small node2 unbound\n"

        user.launch(write_job(tmp_path, role("worker", show), extras={"virtualGroup": "small"}))
        assert text_of(user.logs / "worker-0.stdout") == "small node2 unbound\n"
        status = user.launch(write_job(tmp_path, role("a", "true", gpuNumber=1), gpuType="A100"))
        assert by_name(status, "host") == {"a-0": "node2"}


def test_mpich_within_a_slurm_job(clicks, tmp_path):
    if not shutil.which("mpiexec.hydra"):
        pytest.skip("MPICH is not installed")
    line = [BINARY, "train", "--data", clicks, "--out", tmp_path / "model", *TRAINING, "--json"]
    with slurm_cluster("CPUs=3 RealMemory=4000") as slurm:
        printed = slurm.run(
            "salloc", "--ntasks=3", "mpiexec.hydra", "-iface", "eth0", "-n", 3, *line
        )
    assert [task["role"] for task in json.loads(printed)["tasks"]] == ["worker", "worker", "server"]


def test_workers_are_jobs_that_start_when_there_is_room(clicks, tmp_path):
    flags = [*LONG_TRAINING, "--batch", 8]
    line = ["train", "--data", clicks, "--out", tmp_path / "model", *flags, "--workers", "1:3"]
    with (
        slurm_cluster("CPUs=3 RealMemory=16000") as slurm,
        User(tmp_path, slurm.prefix, "slurm") as user,
    ):
        launcher = user.start(*line, "--on", "slurm", "--logs", user.logs, "--json")
        wait_until(lambda: saved_step(tmp_path / "model") > 0)
        wait_until(lambda: "(Resources)" in by_name(user.job("status"), "reason")["worker-2"])
        wait_until(lambda: by_name(user.job("status"))["worker-0"] == "running")
        first = next(
            job for job in slurm.run("squeue", "-h", "-o", "%i").split() if job[-2:] == "_0"
        )
        slurm.run("scontrol", "requeue", first)
        result = json.loads(user.finish(launcher).stdout)
        history = [(change["task"], change["what"]) for change in user.job("status")["history"]]
        wait_until(lambda: not slurm.run("squeue", "--noheader"))
    assert result["digest"] == train(clicks, tmp_path / "alone", *flags)["digest"]
    assert result["resumed_from_step"] == 0
    assert {("worker-0", "left: it was requeued by Slurm"), ("worker-2", "joined, on node1")} <= {
        *history
    }
