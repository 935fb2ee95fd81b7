"""A real Slurm, in network namespaces of its own, that ends with the test."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import namespaces, wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=head(10.77.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters={counted}
SlurmdParameters=config_overrides
SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0
GresTypes=gpu
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    def __init__(self, folder, host):
        self.prefix = [*host, "env", f"SLURM_CONF={folder}/slurm.conf"]

    def run(self, *words, **options):
        line = [*self.prefix, *map(str, words)]
        result = subprocess.run(line, capture_output=True, text=True, timeout=120, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


@contextlib.contextmanager
def slurm_cluster(*nodes, counted="CR_CPU_Memory", settings=""):
    """Each node is its line of slurm.conf. A GPU is a device that stands for one."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    programs = {name: shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd")}
    if not all(programs.values()):
        pytest.skip("Slurm is not installed")
    with contextlib.ExitStack() as stack:
        *hosts, _ = stack.enter_context(namespaces(1 + len(nodes)))
        if subprocess.run(
            ["unshare", "--uts", "--pid", "--fork", "--mount-proc", "true"]
        ).returncode:
            pytest.skip("process namespaces are not allowed here")
        # A socket's path must be short, and pytest's are not.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(64))
        text, devices = CONFIGURATION.format(folder=folder, counted=counted), ""
        for number, node in enumerate(nodes, 1):
            (folder / f"spool-node{number}").mkdir()
            text += f"NodeName=node{number} NodeAddr=10.77.0.{number + 1} {node}\n"
            kind, _, count = node.partition("Gres=gpu:")[2].rpartition(":")
            for device in ("null", "zero")[: int(count or 0)]:
                devices += f"NodeName=node{number} Name=gpu File=/dev/{device}"
                devices += f" Type={kind}\n" if kind else "\n"
        (folder / "slurm.conf").write_text(text + settings)
        (folder / "gres.conf").write_text(devices)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # It loads with no cgroups.

        def start(host, name, program, *arguments):
            # All that a daemon starts dies with the first process of its namespace.
            alone = ["unshare", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
            script = f'echo {name} >/proc/sys/kernel/hostname; "$@" & wait'
            log = stack.enter_context((folder / f"{program}-{name}.log").open("w"))
            line = [
                *Slurm(folder, host).prefix,
                *alone,
                "bash",
                "-c",
                script,
                "-",
                programs[program],
            ]
            daemon = subprocess.Popen([*line, *arguments], stdout=log, stderr=log)
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start(hosts[0], "head", "munged", "-F", "-f", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start(hosts[0], "head", "slurmctld", "-D")
        for number, host in enumerate(hosts[1:], 1):
            start(host, f"node{number}", "slurmd", "-D")
        slurm = Slurm(folder, hosts[0])
        wait_until(lambda: set(slurm.run("sinfo", "-h", "-N", "-o", "%t").split()) == {"idle"})
        yield slurm
