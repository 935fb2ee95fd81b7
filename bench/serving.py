"""The rate and latency of `rowmill serve`: the server on one core, its clients on another.

As a script, it compares builds of rowmill, which take turns so that they meet the same noise.
"""

import argparse
import os
import re
import selectors
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from harness import ROWMILL, Harness, Row, rate, run
from readers import jsonl

SECONDS = 3
# Rows in a request, and connections that each send the next as soon as they have an answer.
LOADS = [(1, 1), (1, 16), (100, 1)]


def requests(data: Path, size: int) -> list[bytes]:
    with data.open() as clicks:
        rows = [jsonl(line.rstrip("\n").split("\t")) for line in islice(clicks, 50_000)]
    bodies = (f'{{"rows": [{",".join(rows[i : i + size])}]}}' for i in range(0, len(rows), size))
    head = "POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n"
    return [(head.format(len(body)) + body).encode() for body in bodies]


@contextmanager
def served(model: Path, program: Path = ROWMILL, pinned: bool = True) -> Iterator[tuple[int, int]]:
    """Yields the port and the process id."""
    cores = sorted(os.sched_getaffinity(0))
    with subprocess.Popen(
        [program, "serve", model, "--listen", "127.0.0.1:0"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: os.sched_setaffinity(0, cores[-1:] if pinned else cores),
    ) as server:
        try:
            os.sched_setaffinity(0, cores[:1] if pinned else cores)
            assert server.stderr is not None
            yield int(server.stderr.readline().rsplit(b":", 1)[1]), server.pid
        finally:
            os.sched_setaffinity(0, cores)
            server.terminate()


def latencies(port: int, messages: list[bytes], connections: int, seconds: float) -> list[float]:
    """Of each request that was answered in that time. Any failure is an error."""
    upcoming, taken = cycle(messages), []
    waiting = selectors.DefaultSelector()

    def send(link: socket.socket | None) -> None:
        start = time.perf_counter()
        link = link or socket.create_connection(("127.0.0.1", port))
        link.sendall(next(upcoming))
        waiting.register(link, selectors.EVENT_READ, (link, start, bytearray()))

    for _ in range(connections):
        send(None)
    end = time.perf_counter() + seconds
    while waiting.get_map():
        for key, _ in waiting.select():
            link, start, reply = key.data
            piece = link.recv(1 << 16)
            assert piece, "the server hung up"
            reply += piece
            if not reply.endswith(b"}\n"):
                continue
            assert reply.startswith(b"HTTP/1.1 200"), reply
            taken.append(time.perf_counter() - start)
            waiting.unregister(link)
            if b"Connection: close" in reply or start > end:
                link.close()
                link = None
            if start <= end:
                send(link)
    return taken


def row(workload: str, taken: list[float], size: int, seconds: float, note: str = "") -> Row:
    median, tail = np.percentile(taken, [50, 99]) * 1e3
    rows = f"{rate(len(taken) * size / seconds)} rows/s, median {median:.2f} ms"
    return Row(
        f"{workload}, requests/s", rate(len(taken) / seconds), "", f"p99 {tail:.2f} ms", rows + note
    )


def reloads(port: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        found = re.search(rb"\nrowmill_reloads_total (\d+)", link.makefile("rb").read())
    assert found is not None
    return int(found[1])


def under_reloads(model: Path, port: int, messages: list[bytes], manifests: list[str]) -> Row:
    """Each second the model goes forward by a delta or back, which loads all of it again."""
    seconds, done = 10, threading.Event()

    def rewrite() -> None:
        for text in cycle(manifests):
            (model / "next").write_text(text)
            (model / "next").replace(model / "manifest.json")
            if done.wait(1):
                return

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        taken = latencies(port, messages, 1, seconds)
    finally:
        done.set()
        writer.join()
    note = f"; {reloads(port)} reloads, slowest {max(taken) * 1e3:.0f} ms"
    return row("1 x 1 while reloading", taken, 1, seconds, note)


def serving(harness: Harness) -> Iterator[Row]:
    model, day = harness.folder / "model", harness.folder / "day.tsv"
    with harness.clicks().open() as clicks:
        day.write_text("".join(islice(clicks, 10_000)))
    for name in ("fm", "deepfm"):
        Harness(harness.cache, repeats=1).train(harness.clicks(), "--model", name)
        manifests = [(model / "manifest.json").read_text()]
        flags = ["--data", day, "--init-from", model, "--out", model, "--epochs", 1]
        run(ROWMILL, "train", *flags, "--json", "--quiet")
        manifests.append((model / "manifest.json").read_text())
        with served(model) as (port, _):
            for size, connections in LOADS:
                taken = latencies(port, requests(harness.clicks(), size), connections, SECONDS)
                yield row(f"serving {name}, {size} x {connections}", taken, size, SECONDS)
            yield under_reloads(model, port, requests(harness.clicks(), 1), manifests)


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def compare(programs: list[Path], rounds: int, folder: Path) -> None:
    """Prints medians over rounds of a second. The first program trains the model for all."""
    data, model = folder / "clicks.tsv", folder / "model"
    run(programs[0], "generate", "clicks", "--rows", 20_000, "--out", data, "--json")
    flags = ["--data", data, "--out", model, "--model", "fm", "--epochs", 1, "--json", "--quiet"]
    run(programs[0], "train", *flags)
    messages = requests(data, 1)

    def measure(program: Path, connections: int, pinned: bool) -> tuple[float, float]:
        with served(model, program, pinned) as (port, process):
            before = cpu_seconds(process)
            answered = len(latencies(port, messages, connections, 1))
            return answered, (cpu_seconds(process) - before) / answered

    print("| connections | cores | program | requests/s | server CPU, µs a request |")
    print("|---|---|---|---|---|")
    for connections, pinned in ((1, True), (1, False), (16, True)):
        results = [[measure(each, connections, pinned) for each in programs] for _ in range(rounds)]
        load = f"{connections} | {'one each' if pinned else 'shared'}"
        for program, (answered, seconds) in zip(programs, np.median(results, axis=0)):
            print(f"| {load} | {program} | {rate(answered)} | {seconds * 1e6:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=Path, help="builds of rowmill, oldest first")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare([path.absolute() for path in args.programs], args.rounds, Path(folder))


if __name__ == "__main__":
    main()
