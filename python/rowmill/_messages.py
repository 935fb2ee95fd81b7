"""Shows the engine's messages as Python programs do: on `sys.stderr`, or as warnings."""

import contextlib
import os
import sys
import warnings
from collections.abc import Sequence


class InputWarning(UserWarning):
    """Something about the data or the run is probably not as it was meant."""


def shows_status() -> bool:
    """Whether a line can be written over: in a terminal, or in a notebook."""
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    return is_terminal and os.environ.get("TERM") != "dumb"


def show(messages: Sequence[tuple[bool, str]], old_status: str, status: str) -> None:
    """Each message says whether it is a warning. The status line stays below them."""
    _write(f"\r{' ' * len(old_status)}\r" if old_status else "")
    for is_warning, text in messages:
        if is_warning:
            warnings.warn(text, InputWarning, stacklevel=_frames_to_the_caller())
        else:
            _write(f"{text}\n")
    _write(status)


def _write(text: str) -> None:
    # Whatever reads the messages may have gone, and that must not end a run.
    if text and sys.stderr is not None:
        with contextlib.suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()


def _frames_to_the_caller() -> int:
    frame, count = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("rowmill."):
        frame, count = frame.f_back, count + 1
    return count
