"""Starts commands, and looks at them from outside while they run."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

slow = pytest.mark.skipif(
    "ROWMILL_SLOW_TESTS" not in os.environ, reason="set ROWMILL_SLOW_TESTS to run it"
)


def require(*line):
    """Skips the test unless this helper program works here."""
    if not shutil.which(line[0]):
        pytest.skip(f"{line[0]} is not installed")
    if subprocess.run(line, capture_output=True).returncode:
        pytest.skip(f"{line[0]} is not allowed here")


def listeners(pid):
    """The host and port of each TCP socket on which the process listens."""
    held = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            held.add(os.readlink(link))
    lines = "".join(
        Path(f"/proc/{pid}/net", name).read_text() for name in ("tcp", "tcp6")
    ).splitlines()
    found = [c[1] for c in map(str.split, lines) if c[3] == "0A" and f"socket:[{c[9]}]" in held]
    return [(address[:-5], int(address[-4:], 16)) for address in found]


def has_ended(pid):
    with contextlib.suppress(OSError):
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text() and (
            len(os.listdir(f"/proc/{pid}/task")) == 1
        )
    return True
