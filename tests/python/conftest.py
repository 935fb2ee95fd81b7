import os
import subprocess
import sys

import pytest

from processes import ENVIRONMENT, start

os.environ.update(OMP_NUM_THREADS="1", JAX_PLATFORMS="cpu")


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """No test sees the user's key, or another test's job or `embedding` tables."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    yield
    if (job := sys.modules["rowmill._job"].current()) is not None:
        job.close()
    if paddle := sys.modules.get("rowmill.torch._paddle"):
        paddle.declared.clear()


@pytest.fixture
def spawn():
    """Starts Python with these arguments, and sees to it that the process ends with the test."""
    children = []

    def spawn(*words, **variables):
        children.append(start(*words, **variables))
        return children[-1]

    yield spawn
    for child in children:
        child.terminate()
        try:
            child.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            child.kill()


@pytest.fixture
def serve(spawn, tmp_path, monkeypatch):
    """Starts `rowmill server`s that share a key. Returns their addresses and processes."""
    monkeypatch.setenv("ROWMILL_KEY", "a secret for the tests alone")

    def serve(count=1):
        folders = [tmp_path / f"server-{i}" for i in range(count)]
        servers = [spawn("-m", "rowmill", "server", "--dir", folder) for folder in folders]
        lines = [next(line for line in s.stderr if "listening on" in line) for s in servers]
        return [line.split()[-1] for line in lines], servers

    return serve


@pytest.fixture(params=["local", "on servers"])
def anywhere(request, serve):
    """Runs a test with local tables, and again with tables on two servers."""
    import rowmill

    if request.param == "local":
        yield
    else:
        with rowmill.init(servers=serve(2)[0]):
            yield
