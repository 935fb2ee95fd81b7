"""The call into the engine's training, for a script or for one of its `ps` tasks."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rowmill import _core
from rowmill._options import Keywords, checked


class Command(NamedTuple):
    """One of the engine's kinds of training."""

    train: Callable[[dict[str, Any]], str | None]
    keywords: Keywords


CLICKS = Command(_core.train, _core.training_keywords())


def run(options: Mapping[str, Any], command: Command = CLICKS) -> str:
    """Returns the result as JSON. A server exits instead, when its job has ended."""
    with _exit_on(signal.SIGTERM), _exit_on(signal.SIGHUP):
        result = command.train(checked(options, command.keywords))
    if result is None:
        sys.exit(0)
    return result


@contextlib.contextmanager
def _exit_on(number: signal.Signals) -> Iterator[None]:
    """Lets training save a checkpoint when it is told to stop, unless the script handles that."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(number) != signal.SIG_DFL:
        yield
        return
    signal.signal(number, lambda *_: sys.exit(1))
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL)
