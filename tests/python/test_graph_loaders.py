"""A graph in a PyTorch DataLoader with workers."""

import functools
import gc
import pickle

import pytest

import rowmill

torch = pytest.importorskip("torch")


@pytest.fixture
def graph(anywhere, tmp_path):
    lines = (f"n{i},n{(i * step + 1) % 50}\n" for i in range(50) for step in (3, 7, 11))
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(lines))
    return rowmill.Graph.load(tmp_path / "edges.csv")


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_sample_as_their_parent_does(graph, start):
    if start == "spawn" and not graph.distributed:
        with pytest.raises(TypeError, match="Load it in each process"):
            pickle.dumps(graph)
        return
    sample = functools.partial(graph.sample_subgraph, fanout=[3, 2], seed=5)
    if not graph.distributed:
        sample = lambda nodes, whole=sample: whole(nodes).nodes  # noqa: E731
    nodes = [f"n{i}" for i in range(48)]
    workers = {"num_workers": 2, "multiprocessing_context": start, "timeout": 120}
    loader = torch.utils.data.DataLoader(nodes, 8, collate_fn=sample, **workers)
    for i, found in enumerate(loader):
        expected = graph.sample_subgraph(nodes[8 * i : 8 * i + 8], [3, 2], seed=5).nodes
        assert list(found.nodes if graph.distributed else found) == list(expected)
    assert i == 5


def test_a_copy_says_when_its_graph_is_gone(anywhere, tmp_path):
    (tmp_path / "edges.csv").write_text("1,2\n")
    graph = rowmill.Graph.load(tmp_path / "edges.csv")
    if not graph.distributed:
        pytest.skip("only a graph on servers can be copied")
    copy = pickle.loads(pickle.dumps(graph))
    assert copy.degrees([1]).tolist() == [1]
    del graph
    gc.collect()
    with pytest.raises(rowmill.Error, match="has deleted it"):
        copy.degrees([1])
