"""Each tutorial's commands, run in one shell. They print what it shows, but for the figures."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support import BINARY, ROOT


def without_figures(line):
    return re.sub(r"\b[0-9a-f]{16}\b|-?\d[\d.,]*", "#", line.strip())


def run(commands, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = "\n".join(commands).replace(":8080", f":{free.getsockname()[1]}")
    path = f"{Path(BINARY).parent}:{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-e", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path, "ROWMILL": str(ROOT), "no_proxy": "*"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output = shell.communicate(timeout=120)[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output
    return output


@pytest.mark.parametrize("page", ["clicks", "recommendations", "graph"])
def test_a_tutorial(page, tmp_path):
    text = (ROOT / f"docs/tutorials/{page}.md").read_text()
    lines = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL)).splitlines()
    output = run([f"{line[2:]}\necho" for line in lines if line.startswith("$ ")], tmp_path)
    printed = map(without_figures, output.splitlines())
    for line in lines:
        assert line.startswith("$ ") or without_figures(line) in printed, f"{line}\n\n{output}"
    if page == "graph":
        alone, together = re.findall(r"digest (\w+)", output)
        assert alone == together
