"""A MinIO server in a network namespace that has only loopback, so that no client can reach out."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import command, wait_until

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "rowmill"
SERVER = Path(os.environ.get("ROWMILL_CACHE", CACHE)) / "minio/bin/minio"
ADDRESS = "127.0.0.1:9000"
USER, PASSWORD = "tester", "not-a-secret"
# `store` is Arrow's client.
CLIENT = f"""
from pyarrow import fs
store = fs.S3FileSystem(access_key="{USER}", secret_key="{PASSWORD}", region="us-east-1",
    endpoint_override="http://{ADDRESS}", allow_bucket_creation=True)
"""


class Minio:
    def __init__(self, folder, namespace):
        self.folder = folder
        self.inside = ["ip", "netns", "exec", namespace] if namespace else []
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "AWS_ENDPOINT_URL": f"http://{ADDRESS}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.server = None

    def start(self):
        settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD}
        settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        line = ["setpriv", "--pdeathsig", "KILL", SERVER, "server", "--address", ADDRESS]
        self.server = subprocess.Popen(
            [*self.inside, *line, self.folder / "disk"],
            env=self.environment | settings,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        probe = f"import urllib.request as r; r.urlopen('http://{ADDRESS}/minio/health/cluster')"
        wait_until(lambda: self.spawn([sys.executable, "-c", probe]).wait() == 0, 60)

    def kill(self):
        self.server.kill()
        self.server.wait()

    def spawn(self, line, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*self.inside, *line], env=self.environment | variables, **pipes)

    def rowmill(self, *words, **variables):
        return self.spawn(command(*words, isolated=True), **variables)

    def python(self, code):
        process = self.spawn([sys.executable, "-c", CLIENT + code])
        output, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
        return output

    def upload(self, folder, key):
        self.python(f"fs.copy_files('{folder}', '{key}', destination_filesystem=store)")

    def download(self, key, folder):
        folder.mkdir()
        self.python(f"fs.copy_files('{key}', '{folder}', source_filesystem=store)")
        return folder

    def names(self, key):
        """Straight from the server's disk, which is quick and works while it is down."""
        return {path.parent.name for path in (self.folder / "disk" / key).glob("*/xl.meta")}


@contextlib.contextmanager
def running(folder):
    """Yields a server that has the bucket `lake`."""
    if not SERVER.exists():
        pytest.skip("MinIO is not installed. See scripts/setup")
    namespace = f"rowmill-s3-{os.getpid()}"
    if subprocess.run(["ip", "netns", "add", namespace], capture_output=True).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
        subprocess.run(["ip", "-n", namespace, "link", "set", "lo", "up"], check=True)
        minio = Minio(folder, namespace)
        stack.callback(minio.kill)
        minio.start()
        minio.python("store.create_dir('lake')")
        yield minio
