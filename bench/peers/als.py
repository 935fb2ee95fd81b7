"""The recall of implicit's ALS against its training time, with settings that suit Gowalla."""

import json
import time

import numpy as np

from common import make_parser, use_cores
from interactions import read_lists, recall


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    args = parser.parse_args()
    use_cores(args.threads)
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix

    had, later = read_lists(args.train), read_lists(args.test)
    users = np.concatenate([np.full(len(items), user) for user, items in had.items()])
    matrix = csr_matrix((np.ones(len(users), np.float32), (users, np.concatenate([*had.values()]))))
    points = []
    for iterations in (2, 5, 15):
        model = AlternatingLeastSquares(64, 30, 30, iterations=iterations, random_state=0)
        start = time.process_time()
        model.fit(matrix, show_progress=False)
        seconds = time.process_time() - start
        points.append((seconds, recall(model.user_factors, model.item_factors, had, later)))
    print(json.dumps({"points": points}))


if __name__ == "__main__":
    main()
