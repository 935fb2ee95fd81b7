import os
import sys

import pytest

import rowmill
from processes import KEY, ROOT, children, start_servers

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_PLATFORMS="cpu")
sys.path.append(str(ROOT / "bench"))  # For `agreement`, which scripts/gpu-check uses too.
sys.path.append(str(ROOT / "tests/commands"))  # For `support`.


def leave_job():
    rowmill.init().close()  # Within a job, `init` returns that job.


@pytest.fixture
def forget_embeddings():
    """Drops the tables of `embedding`, as a new process would. No program has a use for that."""

    def forget():
        if paddle := sys.modules.get("rowmill.torch._paddle"):
            paddle.declared.clear()

    return forget


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch, forget_embeddings):
    """No test sees the user's key, or another test's job or `embedding` tables."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield
    leave_job()
    forget_embeddings()


@pytest.fixture
def adult():
    """The training file and the test file of a public data set, which is not ours to ship."""
    folder = ROOT.parent / "shared/data/clicks/adult"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder / "adult.data", folder / "adult.test"


@pytest.fixture
def spawn():
    with children() as spawn:
        yield spawn
        leave_job()


@pytest.fixture
def serve(spawn, tmp_path, monkeypatch):
    """Starts `rowmill server`s, in the same folders each time."""
    monkeypatch.setenv("ROWMILL_KEY", KEY)
    return lambda count=1: start_servers(spawn, tmp_path, count)


@pytest.fixture(scope="session")
def standing_servers(tmp_path_factory):
    with children() as spawn:
        yield start_servers(spawn, tmp_path_factory.mktemp("standing"), 2)[0]


@pytest.fixture(params=["local", "on servers"])
def anywhere(request, monkeypatch):
    """Runs a test with local tables, and again with tables on two servers."""
    if request.param != "local":
        monkeypatch.setenv("ROWMILL_KEY", KEY)
        rowmill.init(servers=request.getfixturevalue("standing_servers"))
