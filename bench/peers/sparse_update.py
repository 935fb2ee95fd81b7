"""The time and the bytes of one step through `rowmill.torch.embedding`, with its table on a server.

The server is a second process on loopback.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from common import make_parser, measure, report, use_cores
from table_step import LEARNING_RATE, make_ids


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("gradient", choices=["sparse", "dense"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    args = parser.parse_args()
    use_cores(args.threads)

    import torch

    import rowmill.torch

    ids = torch.from_numpy(make_ids(args.rows, "zipf"))
    batches, upstream = itertools.cycle(ids), torch.randn(ids.shape[1], 16)
    optimizer = rowmill.torch.Optimizer(None, rowmill.Adagrad(LEARNING_RATE))
    steps = 0

    def step() -> int:
        nonlocal steps
        steps += 1
        size, is_sparse = [args.rows, 16], args.gradient == "sparse"
        rowmill.torch.embedding(next(batches), size, is_sparse, True).backward(upstream)
        optimizer.step()
        return 1

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rowmill", "server", "--dir", folder]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr is not None
                address = server.stderr.readline().split()[-1]
                with rowmill.init(servers=address, key_file=Path(folder, "job.key")) as job:
                    rates = [1000 * rate for rate in measure(step, args, warmup=1)]
                    sent, received = job.bytes_sent / steps, job.bytes_received / steps
            finally:
                server.terminate()
    report(args, "steps_per_1000_s", rates, bytes_sent=sent, bytes_received=received)


if __name__ == "__main__":
    main()
