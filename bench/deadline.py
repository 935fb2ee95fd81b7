"""Child processes that share a fixed time, so that a slow one cannot starve the others."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence

from harness import Result

GRACE_SECONDS = 3  # Between SIGTERM, on which rowmill saves what it has, and SIGKILL.


class StepFailed(Exception):
    pass


class OutOfTime(StepFailed):
    pass


class Budget:
    """Shares the time until `end`, on the monotonic clock, among steps that run one by one."""

    def __init__(self, end: float, expected_seconds: float) -> None:
        self._end, self._expected = end, expected_seconds

    def take(self, expected_seconds: float) -> float:
        """The limit of the next step. It may overrun, but the later ones keep their shares."""
        left = self._end - time.monotonic()
        share = left * expected_seconds / self._expected
        self._expected -= expected_seconds
        return max(share, min(3 * expected_seconds, left - self._expected)) - GRACE_SECONDS


def results_of(command: Sequence[object], seconds: float) -> Iterator[Result]:
    """Yields each line of JSON as the command prints it, and ends the command after `seconds`."""
    if seconds <= 0:
        raise OutOfTime("no time was left")
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            process_group=0,
        ) as child,
    ):
        expired = threading.Event()

        def stop(how: signal.Signals) -> None:
            expired.set()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, how)

        timers = [
            threading.Timer(seconds, stop, [signal.SIGTERM]),
            threading.Timer(seconds + GRACE_SECONDS, stop, [signal.SIGKILL]),
        ]
        for timer in timers:
            timer.start()
        try:
            assert child.stdout is not None
            yield from (json.loads(line) for line in child.stdout if line.startswith("{"))
            child.wait()
        finally:
            for timer in timers:
                timer.cancel()
            if child.poll() is None:
                stop(signal.SIGKILL)
        if child.returncode != 0 and expired.is_set():
            raise OutOfTime(f"stopped after {seconds:.0f} s")
        if child.returncode != 0:
            errors.seek(0)
            last_line = errors.read().strip().rpartition("\n")[2]
            raise StepFailed(f"exit status {child.returncode}: {last_line}")
