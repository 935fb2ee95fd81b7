"""These tests run the built command as a user would."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import ROOT, command, rowmill, write_table


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """3,000 generated rows in Criteo's layout."""
    path = tmp_path_factory.mktemp("clicks") / "clicks.tsv"
    rowmill("generate", "clicks", "--rows", 3000, "--out", path)
    return path


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """A CSV file with a header, ids, numbers and missing values."""
    return write_table(tmp_path_factory.mktemp("table") / "table.csv", 1500)


@pytest.fixture(scope="session")
def real():
    """Public click data, which is not ours to ship."""
    folder = ROOT.parent / "shared/data/clicks"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def out(tmp_path) -> Path:
    return tmp_path / "model"


@pytest.fixture
def without_locks():
    """A command prefix under which every flock succeeds, as on a second host of an NFS share."""
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-etrace=flock", "-einject=flock:retval=0"]


@pytest.fixture
def spawn():
    """Starts commands, each in a process group that ends with the test."""
    processes = []

    def one(*words, prefix=(), **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        line = [*map(str, prefix), *command(*words)]
        processes.append(subprocess.Popen(line, start_new_session=True, **pipes | options))
        return processes[-1]

    yield one
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
