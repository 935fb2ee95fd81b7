"""The graph benchmarks: sampling, GraphSAGE and DeepWalk beside their peers, and memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import ROOT, Harness, Result, Row, against_fastest, run

ROWMILL = ROOT / "build/rowmill"
TRAINED_NODES = 200_000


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
    out = ["--out", harness.folder / "model", "--overwrite", "--json", "--quiet"]
    return run(ROWMILL, "graph", "train", *out, *flags, cores=cores)


def sampling(harness: Harness) -> Iterator[Row]:
    folder = power_law(harness)
    peers = {
        name: harness.peer("sampling.py", folder / "graph.npz", peer, framework=peer)
        for name, peer in (("PyG", "pyg"), ("DGL", "dgl"))
    }
    ours = run(ROOT / "build/bench_fan_out", folder / "edges.tsv")
    note = f"{ours['edges_per_batch']:,} edges a batch; PyG has {peers['PyG']['edges_per_batch']:,}"
    yield against_fastest("fan-out, edges/s", ours["edges_per_s"], peers, "edges_per_s", note)


def sage(harness: Harness) -> Iterator[Row]:
    folder = power_law(harness)
    peers = {
        name: harness.peer("sage.py", folder / "graph.npz", peer, framework=peer)
        for name, peer in (("PyG", "pyg"), ("DGL", "dgl"))
    }
    files = ["--edges", folder / "edges.tsv", "--nodes", folder / "nodes.tsv"]
    files += ["--split", folder / "train.ids"]
    runs = [train(harness, *files, "--dim", 256, "--epochs", 1) for _ in range(harness.repeats)]
    rate = max(result["examples_per_second"] for result in runs)
    yield against_fastest("GraphSAGE, seeds/s", rate, peers, "seeds_per_s")


def generate(harness: Harness, nodes: int, edges: int, features: int) -> Path:
    folder = harness.folder / f"graph-{nodes}-{edges}"
    if not (folder / "edges.tsv").exists():
        sizes = ["--nodes", nodes, "--edges", edges, "--features", features]
        run(ROWMILL, "generate", "graph", *sizes, "--out", folder, "--json")
    return folder


def deepwalk(harness: Harness) -> Iterator[Row]:
    folder = power_law(harness)
    peer = harness.peer("walks.py", folder / "graph.npz", framework="pyg")
    ours = train(harness, "--edges", folder / "edges.tsv", "--epochs", 1)

    small, vectors, walks = generate(harness, 10_000, 40_000, 0), harness.folder / "vectors.tsv", 5
    train(harness, "--edges", small, "--model", "deepwalk", "--epochs", walks)
    run(ROWMILL, "export", harness.folder / "model", "--to", "tsv", "--out", vectors, "--json")
    quality = harness.peer("walk_quality.py", small, vectors, "--walks", walks, framework="pyg")
    note = f"accuracy {quality['rowmill']:.3f} against {quality['gensim']:.3f}"
    rate = ours["examples_per_second"] * 40
    yield against_fastest("DeepWalk, tokens/s", rate, {"gensim": peer}, "tokens_per_s", note)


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
