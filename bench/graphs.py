"""The graph benchmarks: sampling, GraphSAGE and DeepWalk beside their peers, and memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import ROOT, ROWMILL, Harness, Race, Result, Row, against_fastest, peak_memory, run

TRAINED_NODES = 200_000
FEATURES, HIDDEN, CLASSES, FIRST_FAN_OUT, WALK_LENGTH = 50, 256, 16, 25, 40
# Each peer's environment, and what the scripts call it.
SAMPLERS = {
    "PyG": ("pyg", "pyg"),
    "pyg-lib": ("pyg", "pyg-lib"),
    "DGL": ("dgl", "dgl"),
    "GraphBolt": ("dgl", "graphbolt"),
}


def power_law(harness: Harness) -> Path:
    """The peers' graph, in a folder that also has it as text."""
    folder = harness.folder / "graph"
    if (folder / "done").exists():
        return folder
    folder.mkdir(exist_ok=True)
    harness.peer("make_graph.py", folder / "graph.npz")
    graph = dict(np.load(folder / "graph.npz"))
    nodes = np.arange(len(graph["labels"]))
    sources = np.repeat(nodes, np.diff(graph["indptr"]))
    once = sources < graph["indices"]
    pairs = zip(sources[once].tolist(), graph["indices"][once].tolist(), strict=True)
    (folder / "edges.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
    width = graph["features"].shape[1]
    header = "\t".join(["id", "label", *(f"x{i}" for i in range(width))])
    table = np.c_[nodes, graph["labels"], graph["features"]]
    formats = ["%d", "%d", *["%.4f"] * width]
    np.savetxt(folder / "nodes.tsv", table, formats, "\t", header=header, comments="")
    np.savetxt(folder / "train.ids", nodes[:TRAINED_NODES], "%d")
    (folder / "done").touch()
    return folder


def train(harness: Harness, *flags: object, cores: int = 1) -> Result:
    out = ["--out", harness.folder / "graph-model", "--overwrite", "--json", "--quiet"]
    return run(ROWMILL, "graph", "train", *out, *flags, cores=cores)


def sample_peer(harness: Harness, script: str, name: str, *flags: object) -> Result:
    framework, peer = SAMPLERS[name]
    return harness.peer(script, power_law(harness) / "graph.npz", peer, *flags, framework=framework)


def sampling(harness: Harness) -> Iterator[Race]:
    peers = {name: sample_peer(harness, "sampling.py", name) for name in SAMPLERS}
    ours = run(ROOT / "build/bench_fan_out", power_law(harness) / "edges.tsv")
    note = f"{ours['edges_per_batch']:,} edges a batch; PyG has {peers['PyG']['edges_per_batch']:,}"
    yield against_fastest(
        "fan-out, edges/s",
        ours["edges_per_s"],
        peers,
        "edges_per_s",
        note,
        limit=ours["limit"],
        peak=ours["peak_memory_bytes"],
    )


def sage_flags(harness: Harness) -> list[object]:
    folder = power_law(harness)
    files = ["--edges", folder / "edges.tsv", "--nodes", folder / "nodes.tsv"]
    return [*files, "--split", folder / "train.ids", "--dim", HIDDEN, "--epochs", 1]


def sage_limit(harness: Harness) -> float:
    """Seeds a second for the matrix products alone, at the core's peak."""
    degrees = np.diff(np.load(power_law(harness) / "graph.npz")["indptr"])
    hidden_rows = 1 + np.minimum(degrees, FIRST_FAN_OUT).mean()
    # The features need no gradient, so the first layer has two products and the second three.
    multiplies = 2 * hidden_rows * (2 * FEATURES * HIDDEN) + 3 * (2 * HIDDEN * CLASSES)
    return float(run(ROWMILL, "doctor", "--json")["peak_gflops"] * 1e9 / (2 * multiplies))


def sage(harness: Harness) -> Iterator[Race]:
    # The peers compute the same thing, so one shows the quality of all.
    judged = "pyg-lib"
    peers = {
        name: sample_peer(harness, "sage.py", name, "--seeds", TRAINED_NODES * (name == judged))
        for name in SAMPLERS
    }
    limit = sage_limit(harness)
    for name, precision in (("GraphSAGE", "fp32"), ("GraphSAGE in int16", "int16")):
        flags = [*sage_flags(harness), "--precision", precision]
        runs = [train(harness, *flags) for _ in range(harness.repeats)]
        ours = max(runs, key=lambda result: result["examples_per_second"])
        yield against_fastest(
            f"{name}, seeds/s",
            ours["examples_per_second"],
            peers,
            "seeds_per_s",
            f"loss {ours['loss']:.4f} against {peers[judged]['progressive_loss']:.4f}",
            limit=limit,
            peak=peak_memory(ours),
        )


def generate(harness: Harness, nodes: int, edges: int, features: int) -> Path:
    folder = harness.folder / f"graph-{nodes}-{edges}"
    if not (folder / "edges.tsv").exists():
        sizes = ["--nodes", nodes, "--edges", edges, "--features", features]
        run(ROWMILL, "generate", "graph", *sizes, "--out", folder, "--json")
    return folder


def deepwalk_flags(harness: Harness) -> list[object]:
    return ["--edges", power_law(harness) / "edges.tsv", "--epochs", 1]


def deepwalk(harness: Harness) -> Iterator[Race]:
    graph = power_law(harness) / "graph.npz"
    peers = {
        "gensim": harness.peer("walks.py", graph, "gensim", framework="pyg"),
        "PecanPy": harness.peer("walks.py", graph, "pecanpy", framework="pecanpy"),
    }
    ours = train(harness, *deepwalk_flags(harness))

    small, vectors, walks = generate(harness, 10_000, 40_000, 0), harness.folder / "vectors.tsv", 5
    train(harness, "--edges", small, "--model", "deepwalk", "--epochs", walks)
    run(
        ROWMILL, "export", harness.folder / "graph-model", "--to", "tsv", "--out", vectors, "--json"
    )
    quality = harness.peer("walk_quality.py", small, vectors, "--walks", walks, framework="pyg")
    note = f"accuracy {quality['rowmill']:.3f} against {quality['gensim']:.3f}"
    rate, peak = ours["examples_per_second"] * WALK_LENGTH, peak_memory(ours)
    yield against_fastest("DeepWalk, tokens/s", rate, peers, "tokens_per_s", note, peak=peak)


def graph_memory(harness: Harness) -> Iterator[Row]:
    folder = generate(harness, 5_000_000, 100_000_000, 16)
    info = run(ROWMILL, "graph", "info", "--edges", folder / "edges.tsv", "--json")
    note = f"{info['edges']:,} edges, read in {info['wall_seconds']:.0f} s"
    for what, total, count, limit in (
        ("stored edge", info["edge_bytes"], info["stored_edges"], 10),
        ("node", info["node_bytes"], info["nodes"], 48),
    ):
        each = total / count
        yield Row(f"graph, bytes a {what}", f"{each:.1f}", f"{limit}", f"{each / limit:.2f}x", note)

    split = harness.folder / "train.ids"
    np.savetxt(split, np.arange(TRAINED_NODES), "%d")
    flags = ["--edges", folder, "--split", split, "--epochs", 1, "--dim", 16, "--graph-servers"]
    results = [train(harness, *flags, servers, cores=2) for servers in (4, 1)]
    assert results[0]["digest"] == results[1]["digest"]
    four, one = (
        max(task["peak_memory_bytes"] for task in result["tasks"] if task["role"] == "graph-server")
        for result in results
    )
    worker = results[0]["tasks"][0]["peak_memory_bytes"]
    yield Row(
        "one of 4 graph servers, peak MiB",
        f"{four / 2**20:.0f}",
        f"{one / 2**20:.0f} alone",
        f"{four / one:.0%}",
        f"the worker: {worker / 2**20:.0f}",
    )
