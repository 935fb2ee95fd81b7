"""Replays a one-thread trace on any number of cores, by the rules of src/base/thread_pool.cc.

It is a model. Each stretch of work takes as long as it did on the one thread, so it knows nothing
of caches, memory bandwidth, clock rates or locks in the kernel.
"""

import argparse
import heapq
import itertools
import json
from collections import defaultdict, deque
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(eq=False)
class Work:
    """One event of the trace, with the events that its thread recorded within it."""

    kind: str
    name: str
    id: int
    begin: float
    end: float
    parts: list["Work"] = field(default_factory=list)


@dataclass
class Trace:
    whole: Work
    jobs: dict[int, Work]

    @classmethod
    def read(cls, path: Path) -> "Trace":
        with path.open() as file:
            recorded = json.load(file)
        events = [event for event in recorded["traceEvents"] if event["ph"] == "X"]
        if recorded["dropped_events"] or len({event["tid"] for event in events}) != 1:
            raise ValueError(f"{path} is not the whole trace of one thread")
        # An event is recorded when it ends, so those within it come just before it.
        waiting: list[Work] = []
        jobs = {}
        for event in events:
            begin, end = event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6
            work = Work(event["cat"], event["name"], event["args"]["id"], begin, end)
            while waiting and waiting[-1].begin >= begin:
                work.parts.append(waiting.pop())
            work.parts.reverse()
            waiting.append(work)
            if work.kind == "job":
                jobs[work.id] = work
        (whole,) = waiting
        return cls(whole, jobs)

    @property
    def seconds(self) -> float:
        return self.whole.end - self.whole.begin


@dataclass
class Costs:
    task_seconds: float  # To take a task. Threads take those of one loop one at a time.
    barrier_seconds: float  # To call a helper, and to hear that it is done.


# A thread yields the seconds for which it is busy, or None to sleep until it is woken.
Thread = Generator[float | None, None, None]


@dataclass(eq=False)
class Loop:
    tasks: deque[Work]
    running: int
    owner: int
    path: tuple["Loop", ...]  # The loops around it.
    free_at: float = 0.0  # When the next task can be taken.


class Replay:
    def __init__(self, trace: Trace, cores: int, costs: Costs) -> None:
        self._trace, self._costs = trace, costs
        self._now = 0.0
        self._offered: list[Loop] = []
        self._queued: dict[int, Work] = {}
        self._done: set[int] = set()
        # For each, the loop within which it may help, if it is waiting for one.
        self._sleepers: dict[int, Loop | None] = {}
        self._agenda: list[tuple[float, int, int]] = []
        self._order = itertools.count()
        # The first thread's seconds, by the innermost span and the loop or job that it was in.
        self.profile: defaultdict[str, float] = defaultdict(float)

        threads = [self._perform(0, trace.whole, (), "")]
        threads += [self._work_until(thread, job=None) for thread in range(1, cores)]
        for thread in range(cores):
            self._resume(thread, 0)
        while True:
            self._now, _, thread = heapq.heappop(self._agenda)
            try:
                if (seconds := next(threads[thread])) is not None:
                    self._resume(thread, seconds)
            except StopIteration:
                self.seconds = self._now
                return

    def largest(self, count: int) -> list[tuple[str, float]]:
        """The parts of the profile that take longest."""
        return sorted(self.profile.items(), key=lambda part: -part[1])[:count]

    def _resume(self, thread: int, after: float) -> None:
        heapq.heappush(self._agenda, (self._now + after, next(self._order), thread))

    def _wake(self, thread: int) -> None:
        if thread in self._sleepers:
            del self._sleepers[thread]
            self._resume(thread, self._costs.barrier_seconds / 2)

    def _wake_helpers(self, count: int, path: tuple[Loop, ...]) -> None:
        able = (each for each, within in self._sleepers.items() if within in (None, *path))
        for thread in list(itertools.islice(able, count)):
            self._wake(thread)

    def _sleep(self, thread: int, within: Loop | None) -> Thread:
        self._sleepers[thread] = within
        yield None

    def _perform(self, thread: int, work: Work, path: tuple[Loop, ...], span: str | None) -> Thread:
        """`span` is None except for the first thread's own work."""
        if span is not None:
            span = work.name
        at = work.begin
        for part in [*work.parts, None]:
            alone = max((work.end if part is None else part.begin) - at, 0)
            yield alone
            if span is not None:
                self.profile[f"{span}, alone"] += alone
            if part is None:
                return
            at, began = part.end, self._now
            if part.kind == "span":
                yield from self._perform(thread, part, path, span)
                continue
            if part.kind == "loop":
                yield from self._run_loop(thread, part, path)
            elif part.kind == "start" and part.id in self._trace.jobs:
                self._queued[part.id] = self._trace.jobs[part.id]
                self._wake_helpers(1, ())
            elif part.kind == "wait":
                if part.id in self._queued:
                    yield from self._run_job(thread, part.id)
                yield from self._work_until(thread, part.id)
            if span is not None:
                self.profile[f"{part.kind} {part.name}"] += self._now - began

    def _run_loop(self, thread: int, work: Work, path: tuple[Loop, ...]) -> Thread:
        if len(work.parts) < 2:
            for task in work.parts:
                yield from self._perform(thread, task, path, None)
            return
        loop = Loop(deque(work.parts), len(work.parts), thread, path)
        self._offered.append(loop)
        self._wake_helpers(len(work.parts) - 1, path)
        yield from self._help(thread, loop)
        while loop.running:
            inner = next((each for each in self._offered if loop in each.path), None)
            yield from self._sleep(thread, loop) if inner is None else self._help(thread, inner)

    def _help(self, thread: int, loop: Loop) -> Thread:
        while loop.tasks:
            task = loop.tasks.popleft()
            if not loop.tasks:
                self._offered.remove(loop)
            loop.free_at = max(loop.free_at, self._now) + self._costs.task_seconds
            yield loop.free_at - self._now
            yield from self._perform(thread, task, (*loop.path, loop), None)
            loop.running -= 1
        if not loop.running:
            self._wake(loop.owner)

    def _run_job(self, thread: int, job: int) -> Thread:
        yield from self._perform(thread, self._queued.pop(job), (), None)
        self._done.add(job)
        self._wake(0)

    def _work_until(self, thread: int, job: int | None) -> Thread:
        while job not in self._done:
            if self._queued:
                yield from self._run_job(thread, next(iter(self._queued)))
            elif self._offered:
                yield from self._help(thread, self._offered[0])
            else:
                yield from self._sleep(thread, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="from --threads 1 --trace-threads N --trace FILE")
    parser.add_argument("cores", type=int, help="that N")
    parser.add_argument("--task", type=float, default=1e-7, help="seconds to take a task")
    parser.add_argument("--barrier", type=float, default=2e-6, help="seconds to share a loop")
    arguments = parser.parse_args()
    trace = Trace.read(arguments.trace)
    replay = Replay(trace, arguments.cores, Costs(arguments.task, arguments.barrier))
    print(f"{trace.seconds:.2f} s on one thread, and modelled {replay.seconds:.3f} s:", end=" ")
    print(f"{trace.seconds / replay.seconds:.1f}x. The first thread's time:")
    for name, seconds in replay.largest(14):
        print(f"  {seconds:8.3f} s  {name}")


if __name__ == "__main__":
    main()
