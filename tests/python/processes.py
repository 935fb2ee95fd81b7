import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
KEY = "a secret for the tests alone"
BARE, INSTALLED = [ROOT / "build/rowmill"], [sys.executable, "-m", "rowmill"]
TORCHRUN = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node"]

slow = pytest.mark.skipif(
    "ROWMILL_SLOW_TESTS" not in os.environ, reason="set ROWMILL_SLOW_TESTS to run it"
)


def start(*words, **variables):
    """Runs Python with these arguments."""
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@contextlib.contextmanager
def children():
    """Gives a `start` whose processes end with the block."""
    started = []

    def spawn(*words, **variables):
        started.append(start(*words, **variables))
        return started[-1]

    try:
        yield spawn
    finally:
        for child in started:
            child.terminate()
        for child in started:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(20)
            child.kill()


def start_servers(spawn, folder, count):
    """Returns their addresses and their processes."""
    serve = ["-m", "rowmill", "server", "--threads", 2, "--dir"]
    servers = [spawn(*serve, folder / f"server-{i}", ROWMILL_KEY=KEY) for i in range(count)]
    lines = [next(line for line in server.stderr if "listening on" in line) for server in servers]
    return [line.split()[-1] for line in lines], servers


def finish(child, status=0):
    """Its standard output, or its standard error if it is expected to fail."""
    try:
        output, errors = child.communicate(timeout=300)
    finally:
        child.kill()
    assert child.returncode == status, errors
    return errors if status else output


def export(program, folder, form, out, *flags, status=0):
    line = [*program, "export", folder, "--to", form, "--out", out, *flags]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr if status else out
