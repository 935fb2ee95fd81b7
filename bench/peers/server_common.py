"""The workload of the parameter server peers, and a network to run it in."""

import argparse
import contextlib
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterator

import numpy as np

from common import make_parser, peak_mib, use_cores

ROWS, DIM, IDS_PER_STEP = 10_000_000, 16, 20_000
LEARNING_RATE = 0.05


def make_batches() -> list[np.ndarray]:
    """Distinct, sorted, uniform ids."""
    rng = np.random.default_rng(0)
    return [np.sort(rng.choice(ROWS, IDS_PER_STEP, replace=False)) for _ in range(128)]


def make_gradients() -> np.ndarray:
    return np.random.default_rng(1).standard_normal((IDS_PER_STEP, DIM), dtype=np.float32)


def enter_private_network() -> None:
    """Starts this script again in a network namespace that has loopback and nothing else.

    TensorFlow's and Paddle's servers listen on every interface, whatever address they are given.
    Their workers wait for a server for ever, so all the script's processes also get a deadline.
    """
    if "PEER_HAS_PRIVATE_NETWORK" not in os.environ:
        command = ["timeout", "--foreground", "--signal=KILL", "180", "unshare", "--map-root-user"]
        command += ["--net", "--pid", "--kill-child", "--mount-proc", sys.executable, *sys.argv]
        os.execvpe(command[0], command, os.environ | {"PEER_HAS_PRIVATE_NETWORK": "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


@contextlib.contextmanager
def in_background(serve: Callable[[], None]) -> Iterator[Callable[[], int]]:
    """Runs `serve` in another process, and yields a function for that one's peak memory in MiB."""
    server = multiprocessing.get_context("fork").Process(target=serve)
    server.start()
    try:
        yield lambda: peak_mib(server.pid)
    finally:
        server.kill()
        server.join()


def run_in_private(
    description: str | None,
    serve: Callable[[], None],
    work: Callable[[argparse.Namespace, Callable[[], int]], None],
) -> None:
    """A whole script: its server and its worker, on a network of their own."""
    args = make_parser(description).parse_args()
    enter_private_network()
    use_cores(args.threads)
    with in_background(serve) as server_mib:
        work(args, server_mib)
