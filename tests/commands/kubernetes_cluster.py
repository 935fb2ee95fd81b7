"""A real API server and Job controller on loopback, with a stand-in for the nodes.

No container is run. The stand-in runs each pod's commands as processes of this machine, with the
pod's variables and volumes, and reports their state as a kubelet would. A hosts file gives each
pod's name a loopback address of its own. `kubectl logs` and `kubectl exec` need a kubelet, so
they are served from those processes.
"""

import base64
import contextlib
import json
import os
import re
import secrets
import shutil
import ssl
import subprocess
import tempfile
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from support import BINARY, free_port, wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "rowmill")
PROGRAMS = Path(os.environ.get("ROWMILL_CACHE", CACHE), "kubernetes/bin")
HOST_OF_A_GUEST = "10.0.2.2"  # Where a QEMU guest finds this machine's loopback.
AS_FIRST_PROCESS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
WITH_HOSTS = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']

KUBECTL = """#!/bin/bash
all=("$@")
while [[ $1 == -* ]]; do shift; done
pod={folder}/pods/$2
case $1 in
  logs)
    [[ $* == *--since-time=* ]] && from=0 || from=+1
    exec tail --lines=$from --follow --sleep-interval=0.05 --pid="$(<"$pod/pid")" "$pod/log" ;;
  exec) exec env ROWMILL_METRICS_DIR="$pod/tmp/rowmill-metrics" "${{@:6}}" ;;
  *) exec {programs}/kubectl --cache-dir={folder}/cache "${{all[@]}}" ;;
esac
"""


def expand(text, variables):
    """What Kubernetes does to arguments and variables."""
    return re.sub(
        r"\$\$|\$\((.*?)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text
    )


class Kubernetes:
    programs = PROGRAMS

    def __init__(self, folder, port, token):
        self.folder, self.url, self.token = folder, f"https://127.0.0.1:{port}", token
        self.message_bytes = 4096  # What a kubelet keeps of a termination message.
        self.pending = set()  # The ends of the names of tasks that no node has room for.
        self.sidecars = []  # The statuses of containers that a mesh has added.
        path = os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])
        self.prefix = [
            "env",
            f"KUBECONFIG={folder}/config",
            f"PATH={path}",
            "no_proxy=*",
            "NO_PROXY=*",
        ]
        context = ssl.create_default_context(cafile=folder / "certificate")
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )

    def call(self, path, method="GET", body=None, api="api/v1"):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        data = None if body is None else json.dumps(body).encode()
        url = f"{self.url}/{api}/namespaces/default/{path}"
        with self.opener.open(
            urllib.request.Request(url, data, headers, method=method), timeout=60
        ) as reply:
            return json.load(reply)

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.call("serviceaccounts/default")
        time.sleep(0.2)
        return False

    def kubectl(self, *words, **options):
        line = [*self.prefix, "kubectl", *words]
        result = subprocess.run(line, capture_output=True, text=True, timeout=120, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout


class Node(threading.Thread):
    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.is_done = cluster, threading.Event()
        self.processes, self.addresses, self.terminated = {}, {}, set()
        self.hosts = cluster.folder / "hosts"
        self.hosts.write_text("127.0.0.1 localhost\n")
        self.container = [*AS_FIRST_PROCESS, *WITH_HOSTS, self.hosts]

    def run(self):
        while not self.is_done.wait(0.1):
            pods = self.cluster.call("pods")["items"]
            for job in self.cluster.call("jobs", api="apis/batch/v1")["items"]:
                self.name_pods_of(job)
            for pod in pods:
                with contextlib.suppress(urllib.error.HTTPError):  # It was deleted meanwhile.
                    self.attend(pod)
        for process in self.processes.values():
            process.kill()
            process.wait()

    def attend(self, pod):
        name, is_deleted = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
        path, process = f"pods/{name}", self.processes.get(name)
        if pod["status"]["phase"] in ("Succeeded", "Failed") or (is_deleted and not process):
            if is_deleted:
                self.cluster.call(f"{path}?gracePeriodSeconds=0", "DELETE")
        elif process is None and pod["spec"]["hostname"].endswith(tuple(self.cluster.pending)):
            unfit = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self.cluster.call(f"{path}/status", "PATCH", {"status": {"conditions": [unfit]}})
        elif pod["spec"]["containers"][0]["image"] == "absent":
            self.report(pod, "Pending", waiting={"reason": "ErrImagePull", "message": "not found"})
        elif process is None:
            binding = {"metadata": {"name": name}, "target": {"name": "stand-in"}}
            self.cluster.call(f"{path}/binding", "POST", binding)
            self.processes[name] = self.start_pod(pod)
            self.report(pod, "Running", running={})
        elif (code := process.poll()) is not None:
            code = code if code >= 0 else 128 - code
            end = {"exitCode": code, "finishedAt": time.strftime("%FT%TZ", time.gmtime())}
            message = self.cluster.folder / "pods" / name / "dev/termination-log"
            end["message"] = message.read_text()[-self.cluster.message_bytes :]
            self.report(pod, "Failed" if code else "Succeeded", terminated=end)
        elif is_deleted and name not in self.terminated:
            self.terminated.add(name)
            # Only a container's first process is told.
            subprocess.run(["pkill", "-TERM", "--parent", str(process.pid)])

    def report(self, pod, phase, **state):
        (container,) = pod["spec"]["containers"]
        status = {
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "state": state,
        }
        status |= {"ready": phase == "Running", "restartCount": 0}
        body = {"status": {"phase": phase, "containerStatuses": [*self.cluster.sidecars, status]}}
        self.cluster.call(f"pods/{pod['metadata']['name']}/status", "PATCH", body)

    def start_pod(self, pod):
        spec, root = pod["spec"], self.cluster.folder / "pods" / pod["metadata"]["name"]
        for folder in ("rowmill/code", "rowmill/packed", "dev"):
            (root / folder).mkdir(parents=True)
        (root / "dev/termination-log").touch()
        for volume in spec["volumes"]:
            for source in volume["projected"]["sources"] if volume["name"] == "packed" else []:
                data = self.cluster.call(f"configmaps/{source['configMap']['name']}")["binaryData"]
                for key, text in data.items():
                    (root / "rowmill/packed" / key).write_bytes(base64.b64decode(text))
        service = self.cluster.call(f"services/{spec['subdomain']}")["spec"]
        assert service["clusterIP"] == "None"
        assert service["selector"].items() <= pod["metadata"]["labels"].items()

        def here(text):
            own = "rowmill/|tmp/rowmill-metrics|dev/termination-log"
            return re.sub(rf"(?<![\w/-])/({own})", rf"{root}/\1", text)

        with (root / "log").open("w") as log:
            for container in [*spec.get("initContainers", []), *spec["containers"]]:
                variables = self.variables_of(pod, container)
                if own := variables.get("PAI_CURRENT_CONTAINER_IP"):
                    assert own == f"{spec['hostname']}.{spec['subdomain']}"
                words = [
                    here(expand(word, variables))
                    for word in container["command"] + container.get("args", [])
                ]
                path = f"{os.environ['PATH']}{os.pathsep}{Path(BINARY).parent}"
                process = subprocess.Popen(
                    [*self.container, *words],
                    env={"PATH": path} | {name: here(value) for name, value in variables.items()},
                    cwd=here(container.get("workingDir", str(root))),
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                assert container in spec["containers"] or process.wait() == 0
        (root / "pid").write_text(str(process.pid))
        return process

    def name_pods_of(self, job):
        domain = job["spec"]["template"]["spec"]["subdomain"]
        for index in range(job["spec"]["completions"]):
            name, number = f"{job['metadata']['name']}-{index}.{domain}", len(self.addresses)
            if name not in self.addresses:
                address = f"127.{os.getpid() % 200 + 1}.{number // 200}.{number % 200 + 2}"
                self.addresses[name] = address
                with self.hosts.open("a") as hosts:
                    hosts.write(f"{address} {name}\n")

    def variables_of(self, pod, container):
        variables = {}
        for entry in container.get("env", []):
            source = entry.get("valueFrom", {})
            if field := source.get("fieldRef"):
                kind, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", field["fieldPath"]).groups()
                value = pod["metadata"][kind].get(key, "")
            elif secret := source.get("secretKeyRef"):
                data = self.cluster.call(f"secrets/{secret['name']}")["data"]
                value = base64.b64decode(data[secret["key"]]).decode()
            else:
                value = expand(entry.get("value", ""), variables)
            variables[entry["name"]] = value
        return variables


@contextlib.contextmanager
def kubernetes_cluster():
    if subprocess.run([*AS_FIRST_PROCESS, "true"], capture_output=True).returncode:
        pytest.skip("process namespaces are not allowed here")
    with control_plane("job,garbagecollector,serviceaccount,ttl-after-finished") as cluster:
        node = Node(cluster)
        node.start()
        try:
            yield cluster
        finally:
            node.is_done.set()
            node.join()


@contextlib.contextmanager
def control_plane(controllers):
    """`cluster.start` runs another of Kubernetes's programs for as long as these run."""
    if not (PROGRAMS / "kube-apiserver").exists() or not shutil.which("openssl"):
        pytest.skip("there is no Kubernetes API server: run scripts/setup test")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubernetes-")))
        port, token = free_port(), secrets.token_hex()
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        key, certificate = folder / "key", folder / "certificate"
        subprocess.run(
            f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {key} -out {certificate} "
            f"-subj /CN=test -addext subjectAltName=IP:127.0.0.1,IP:{HOST_OF_A_GUEST}".split(),
            check=True,
            capture_output=True,
        )
        cluster = Kubernetes(folder, port, token)
        (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
        server = {"server": cluster.url, "certificate-authority": str(certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))
        (folder / "bin").mkdir()
        (folder / "bin/kubectl").write_text(KUBECTL.format(folder=folder, programs=PROGRAMS))
        (folder / "bin/kubectl").chmod(0o755)

        def start(program, flags):
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            line = ["setpriv", "--pdeathsig", "KILL", PROGRAMS / program, *flags.split()]
            daemon = subprocess.Popen(line, stdout=log, stderr=log, env={"PATH": os.defpath})
            stack.callback(daemon.wait)
            stack.callback(daemon.kill)

        start(
            "etcd",
            f"--data-dir {folder}/etcd --unsafe-no-fsync --listen-client-urls {store} "
            f"--advertise-client-urls {store} --listen-peer-urls {peer}",
        )
        start(
            "kube-apiserver",
            f"--etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 "
            f"--secure-port {port} --endpoint-reconciler-type none "
            "--kubelet-preferred-address-types Hostname "
            f"--token-auth-file {folder}/tokens "
            f"--tls-cert-file {certificate} --tls-private-key-file {key} "
            f"--service-account-key-file {key} --service-account-signing-key-file {key} "
            f"--service-account-issuer {cluster.url} --service-cluster-ip-range 10.77.0.0/24",
        )
        start(
            "kube-controller-manager",
            f"--kubeconfig {folder}/config --secure-port 0 --leader-elect=false "
            f"--controllers {controllers}",
        )
        wait_until(cluster.is_ready)
        cluster.start = start
        yield cluster
