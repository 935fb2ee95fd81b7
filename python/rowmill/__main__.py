"""The rowmill command. It is the same program as the bare binary."""

import signal
import sys

from rowmill import _core


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # As in `rowmill predict ... | head`.
    return _core.run_program(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
