"""A recommender on one core: its rate beside PyTorch, its recall against time beside ALS, and its
index beside the exact search. docs/recommending.md has the figures.
"""

import argparse
import http.client
import json
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np

from harness import ROOT, ROWMILL, Harness, Result, rate, run
from report import picture, text

Points = list[tuple[float, float]]


def train(harness: Harness, files: list[Path], epochs: int) -> Result:
    line = [ROWMILL, "recommend", "train", "--data", files[0], "--test", files[1], "--top", 20]
    line += ["--format", "adjacency", "--out", harness.folder / "recommender", "--epochs", epochs]
    return run(*line, "--overwrite" if epochs == 1 else "--resume", "--json", "--quiet")


def beside_pytorch(harness: Harness, files: list[Path]) -> None:
    ours, peer = train(harness, files, 1), harness.peer("two_towers.py", *files)
    rates = ours["examples_per_second"], peer["examples_per_second"]
    print(f"rowmill: {rate(rates[0])} events/s, recall {ours['test']['recall']:.4f}")
    print(f"PyTorch: {rate(rates[1])} events/s, recall {peer['recall']:.4f}")
    print(f"ratio: {rates[0] / rates[1]:.2f}")


def recall_chart(curves: dict[str, Points]) -> str:
    left, top, width, height = 60, 34, 520, 240
    most = 10 * (1 + int(max(seconds for own in curves.values() for seconds, _ in own)) // 10)

    def place(seconds: float, recall: float) -> tuple[float, float]:
        return left + width * seconds / most, top + height * (0.2 - recall) / 0.1

    parts = [text(left, 18, "Recall@20 on Gowalla, by seconds of training on one core")]
    for recall in (0.1, 0.12, 0.14, 0.16, 0.18, 0.2):
        x, y = place(0, recall)
        parts.append(f'<path d="M{x:.0f} {y:.0f}h{width}" stroke="#d1d9e0"/>')
        parts.append(text(x - 8, y + 4, f"{recall:.2f}", "end", "#59636e"))
    for seconds in range(0, most + 1, 10):
        x, y = place(seconds, 0.1)
        parts.append(text(x, y + 18, str(seconds), "middle", "#59636e"))
    for (name, own), colour in zip(curves.items(), ["#2f6fb5", "#d1742c"]):
        places = [place(*point) for point in own]
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" fill="{colour}"/>' for x, y in places]
        parts.append(text(places[-1][0] + 8, places[-1][1] + 4, name, fill=colour))
    return picture(left + width + 70, top + height + 30, parts)


def beside_als(harness: Harness, files: list[Path]) -> None:
    results = [train(harness, files, epochs) for epochs in (1, 2, 4, 8)]
    ours = [(r["examples"] / r["examples_per_second"], r["test"]["recall"]) for r in results]
    theirs = harness.peer("als.py", *files, framework="implicit")["points"]
    curves = {"rowmill": ours, "ALS": theirs}
    for name, own in curves.items():
        print(f"{name}:", ", ".join(f"{recall:.4f} in {seconds:.1f} s" for seconds, recall in own))
    (ROOT / "docs/images/recall.svg").write_text(recall_chart(curves))


def write_large_log(path: Path, items: int, users: int) -> None:
    """Items fall into genres of a thousand. A user keeps to one, and favours its first items. Each
    item also has one event from a user of its genre."""
    rng, size = np.random.default_rng(0), 1000
    genres = items // size
    chances = 1 / np.arange(10, 10 + size)
    who = np.arange(users).repeat(10)
    what = who % genres * size + rng.choice(size, len(who), p=chances / chances.sum())
    once = np.arange(items) // size + genres * rng.integers(users // genres, size=items)
    pairs = np.c_[np.r_[who, once], np.r_[what, np.arange(items)]]
    np.savetxt(path, pairs, "%d", ",", header="user,item", comments="")


def beside_exact_search(harness: Harness, items: int) -> None:
    users, log, model = items // 5, harness.folder / "large-log.csv", harness.folder / "large"
    write_large_log(log, items, users)
    line = [ROWMILL, "recommend", "train", "--data", log, "--out", model, "--epochs", 2]
    run(*line, "--overwrite", "--json", "--quiet", cores=2)
    serve = [str(ROWMILL), "serve", str(model), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            port = int(server.stderr.readline().rsplit(":", 1)[1])

            def ask(count: int, **body: object) -> tuple[list[set[int]], float]:
                link, lists, seconds = http.client.HTTPConnection("127.0.0.1", port), [], []
                for user in range(0, users, users // count + 1):
                    start = time.perf_counter()
                    link.request("POST", "/v1/recommend", json.dumps(body | {"users": [user]}))
                    answer = link.getresponse().read()
                    seconds.append(time.perf_counter() - start)
                    lists.append(set(json.loads(answer)["items"][0]))
                return lists, median(seconds)

            print(f"while the index is built: {1000 * ask(20)[1]:.1f} ms a request")
            print(next(line for line in server.stderr if "index" in line), end="")
            (exact, slow), (found, quick) = ask(300, exact=True), ask(300)
        finally:
            server.terminate()
    share = np.mean([len(a & b) / len(a) for a, b in zip(exact, found)])
    print(f"exact: {1000 * slow:.1f} ms; indexed: {1000 * quick:.2f} ms, or 1/{slow / quick:.0f}")
    print(f"it finds {share:.1%} of the items")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="Of: pytorch, als, index. Default: all")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/interactions")
    parser.add_argument("--items", type=int, default=1_000_000, help="for the index")
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()
    harness = Harness(args.cache, repeats=1)
    files = [args.data / "gowalla" / name for name in ("train.txt.gz", "test.txt.gz")]
    for part in args.parts or ["pytorch", "als", "index"]:
        if part == "index":
            beside_exact_search(harness, args.items)
        elif not files[0].exists():
            parser.error(f"{files[0]} is missing. Give the folder that has gowalla/ in --data")
        else:
            {"pytorch": beside_pytorch, "als": beside_als}[part](harness, files)


if __name__ == "__main__":
    main()
