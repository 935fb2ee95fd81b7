"""A cluster of one node, which is a QEMU guest. scripts/test-kubernetes prepares and runs this."""

import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from kubernetes_cluster import HOST_OF_A_GUEST, control_plane
from minio import Minio
from support import wait_until

CONTROLLERS = "job,garbagecollector,serviceaccount,ttl-after-finished,endpoint,endpointslice"
CONTROLLERS += ",nodelifecycle,root-ca-cert-publisher"


def boot(cluster, prepared):
    files = cluster.folder / "guest"
    shutil.copytree(prepared / "images", files)
    shutil.copy(Path(__file__).with_name("boot"), files)
    shutil.copy(cluster.folder / "certificate", files)
    config = (cluster.folder / "config").read_text().replace(str(cluster.folder), "/mnt")
    (files / "config").write_text(config.replace("127.0.0.1", HOST_OF_A_GUEST))
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", files, f"{files}.ext4", "1G"], check=True)
    kernel = "root=/dev/vda rw console=ttyS0 net.ifnames=0 panic=-1 init=/bin/sh"
    # The guest is emulated, since KVM may hang within another virtual machine. It has more cores
    # than it gets, so that pods of one CPU each fit on it.
    line = f"""setpriv --pdeathsig KILL qemu-system-x86_64 -accel tcg -cpu max -smp 6
        -m 6G -nodefaults -display none -no-reboot -serial file:{prepared}/console.log
        -kernel {prepared}/vmlinuz -initrd {prepared}/initrd.img
        -drive file={prepared}/guest.ext4,format=raw,if=virtio,snapshot=on
        -drive file={files}.ext4,format=raw,if=virtio
        -nic user,model=virtio-net-pci,hostfwd=tcp:127.0.0.1:10250-10.0.2.15:10250"""
    start = "mount /dev/vdb /mnt && exec /mnt/boot"
    return subprocess.Popen([*line.split(), "-append", f'{kernel} -- -c "{start}"'])


def is_ready(cluster, guest):
    assert guest.poll() is None, "the guest has stopped. See its console.log"
    nodes = json.loads(cluster.kubectl("get", "nodes", "--output=json"))["items"]
    return nodes and not nodes[0]["spec"].get("taints")


@pytest.fixture(scope="session")
def cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run scripts/test kubernetes"
    with control_plane(CONTROLLERS) as cluster:
        (cluster.folder / "bin/kubectl").unlink()
        (cluster.folder / "bin/kubectl").symlink_to(cluster.programs / "kubectl")
        flags = f"--kubeconfig {cluster.folder}/config --secure-port 0 --leader-elect=false"
        cluster.start("kube-scheduler", flags)
        level = "pod-security.kubernetes.io/enforce=restricted"
        cluster.kubectl("label", "namespace", "default", level)
        with boot(cluster, Path(os.environ["ROWMILL_PODS"])) as guest:
            try:
                wait_until(lambda: is_ready(cluster, guest), 900)
                yield cluster
            finally:
                guest.kill()


@pytest.fixture(scope="session")
def store(cluster, tmp_path_factory):
    """On the loopback that the cluster has checked to be all there is."""
    minio = Minio(tmp_path_factory.mktemp("minio"), namespace=None)
    minio.start()
    minio.python("store.create_dir('lake')")
    yield minio
    minio.kill()
