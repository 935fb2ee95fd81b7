"""The cluster benchmarks: pull and push beside its peers, a crowd of workers, and slow networks."""

import json
import shlex
from collections.abc import Iterator

from graphs import generate
from harness import ROOT, ROWMILL, Harness, Race, Result, Row, against_fastest, rate, run

SERVER_PEERS = {
    "PyTorch RPC": ("torch", "server.py", "rpc"),
    "PyTorch Gloo": ("torch", "server.py", "gloo"),
    "PyTorch Gloo, 2 threads": ("torch", "server.py", "gloo", "--server-threads=2"),
    "TensorFlow": ("tensorflow", "server_tensorflow.py"),
    "Paddle": ("paddle-server", "server_paddle.py"),
}
BATCH = 4096
ROUND_TRIPS_MS = (0, 2, 20)


def server(harness: Harness) -> Iterator[Race]:
    """Each pull sees the push before it, on two cores."""
    peers = {
        name: harness.peer(*line, "--threads", 2, framework=framework, cores=2)
        for name, (framework, *line) in SERVER_PEERS.items()
    }
    plain, tls, bare = (
        run(ROOT / "build/bench_pull_push", how, cores=2) for how in ("plain", "tls", "bare")
    )
    yield against_fastest(
        "pull and push, rows/s",
        plain["rows_per_s"],
        peers,
        "rows_per_s",
        f"{rate(tls['rows_per_s'])} with TLS",
        limit=bare["rows_per_s"],
        peak=plain["server_peak_memory_bytes"],
    )


def whole_job(harness: Harness) -> Iterator[Race]:
    """Two workers on two cores. Ours is the whole command, and the peers' only their steps."""
    data = harness.generated(10_000_000)
    harness.peer("job.py", data, "encode", cores=2)
    peers = {
        name: harness.peer("job.py", data, name.lower(), "--threads=2", framework=env, cores=2)
        for name, env in (("TorchRec", "fbgemm"), ("Paddle", "paddle-server"))
    }
    ours = harness.once().train(
        data, "--model", "deepfm", "--hidden", "64,32", "--workers", 2, cores=2
    )
    whole = ours["examples"] / ours["wall_seconds"]
    race = against_fastest("DeepFM 64-32 on two workers, rows/s", whole, peers, "rows_per_s")
    race.note = f"loss {ours['loss']:.4f} against {peers[race.rival]['progressive_log_loss']:.4f}"
    yield race


def crowd(harness: Harness, mode: str = "async") -> Iterator[Row]:
    """600 workers against 6. Their steps take a hundred times as long, so they get more time."""
    edges = generate(harness, 500_000, 2_500_000, 0) / "edges.tsv"
    few, many = (
        run(ROOT / "build/bench_crowd", edges, workers, mode, seconds, cores=2)
        for workers, seconds in ((6, 3), (600, 15))
    )
    name = f"600 workers in {mode}"
    yield Row(
        f"{name}, requests answered",
        f"{many['answered']:,}",
        f"{many['asked']:,} made",
        f"{many['answered'] / many['asked']:.0%}",
        f"{many['resent']} sent again; {many['fewest_steps']} to {many['most_steps']} steps a "
        f"worker; the longest wait {many['longest_wait_seconds']:.1f} s",
    )
    for kind in ("server", "graph_server"):
        after, before = (result[kind]["cpu_seconds_a_request"] * 1e6 for result in (many, few))
        mib, base_mib = (result[kind]["peak_memory_bytes"] / 2**20 for result in (many, few))
        each = (mib - base_mib) * 1024 / (many["workers"] - few["workers"])
        yield Row(
            f"{name}, a {kind.replace('_', ' ')}'s CPU µs a request",
            f"{after:.0f}",
            f"{before:.0f} with 6",
            f"{after / before:.2f}x",
            f"peak {mib:.0f} MiB against {base_mib:.0f}, or {each:.0f} KiB a worker; "
            f"{many[kind]['threads']} threads against {few[kind]['threads']}",
        )


def train_over_network(harness: Harness, mode: str, workers: int, round_trip_ms: int) -> Result:
    """The chief's result, with the CPU time of every host. The server is the first."""
    folder = harness.folder / "slow-network"
    folder.mkdir(exist_ok=True)
    line = [ROWMILL, "train", "--data", harness.generated(400_000), "--epochs", 1]
    line += ["--out", folder / "model", "--overwrite", "--json", "--quiet", "--threads", 1]
    line += ["--batch", BATCH, "--mode", mode, "--workers", workers, "--ps_hosts", "10.77.0.1:2222"]
    line += ["--model", "deepfm", "--hidden", "64,32", "--timeout", 20]
    task = shlex.join(map(str, line))
    hosts = [f"{task} --job_name ps"]
    hosts += [f"{task} --job_name worker --task_index {index}" for index in range(workers)]
    hosts[1] += f" > {shlex.quote(str(folder / 'result.json'))}"
    network = ["unshare", "--map-root-user", ROOT / "build/bench_slow_network", round_trip_ms / 1e3]
    return run(*network, *hosts, cores=2) | json.loads((folder / "result.json").read_text())


def slow_network(harness: Harness, mode: str = "sync") -> Iterator[Row]:
    """Delay's cost is read against the same workers without it, who share the cores alike."""
    digests = set()
    for workers in (1, 2, 4, 8):
        results = [train_over_network(harness, mode, workers, ms) for ms in ROUND_TRIPS_MS]
        digests |= {result["digest"] for result in results}
        none, short, long = (1e3 * BATCH / result["examples_per_second"] for result in results)
        steps = results[0]["examples"] / BATCH
        server_ms, *worker_ms = (1e3 * each / steps for each in results[0]["host_cpu_seconds"])
        served = results[0]["tasks"][-1]
        yield Row(
            f"{workers} in {mode}, ms a step at a round trip of {ROUND_TRIPS_MS[2]} ms",
            f"{long:.0f}",
            f"{none:.0f} without delay",
            f"{(long - none) / ROUND_TRIPS_MS[2]:.1f} round trips",
            f"{short:.0f} at {ROUND_TRIPS_MS[1]} ms. CPU ms: a worker {max(worker_ms):.1f}, the "
            f"server {server_ms:.1f}, the relay {1e3 * results[0]['relay_cpu_seconds'] / steps:.1f}"
            f"; {(served['bytes_sent'] + served['bytes_received']) / steps / 1e6:.1f} MB",
        )
    if mode == "sync" and len(digests) != 1:
        raise RuntimeError("the network or the number of workers has changed the model")
