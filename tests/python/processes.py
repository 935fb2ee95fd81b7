import os
import socket
import subprocess
import sys
from pathlib import Path

import rowmill

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {"PYTHONPATH": str(Path(rowmill.__file__).parent.parent)}
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"]


def start(*words, **variables):
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(child, status=0):
    """Its standard output, or its standard error if it is expected to fail."""
    try:
        output, errors = child.communicate(timeout=300)
    finally:
        child.kill()
    assert child.returncode == status, errors
    return errors if status else output


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
