"""The rowmill command. It is the same program as the bare binary."""

import signal
import sys

from rowmill import _core
from rowmill._model import PROGRAM


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # As in `rowmill predict ... | head`.
    _core.set_own_program(PROGRAM)
    return _core.run_program(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
