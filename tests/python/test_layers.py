"""The layers against PyTorch's own."""

import copy
import io
import itertools
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rowmill
from rowmill.torch import Embedding, EmbeddingBag, EmbeddingCollection, Optimizer

ROWS, DIM = 60, 6
RULES = {
    "sgd": (rowmill.SGD(0.05), lambda p: torch.optim.SGD(p, 0.05)),
    "adagrad": (rowmill.Adagrad(0.05), lambda p: torch.optim.Adagrad(p, 0.05)),
    "adam": (rowmill.Adam(0.01), lambda p: torch.optim.SparseAdam(p, 0.01)),
}
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def close(ours, theirs):
    assert_close(ours, theirs, atol=1e-5, rtol=0)


def pair(name, **options):
    start = torch.randn(ROWS, DIM, dtype=options.pop("dtype", None))
    return [
        getattr(module, name).from_pretrained(start.clone(), freeze=False, **options)
        for module in (rowmill.torch, nn)
    ]


def ragged(last=False, weighted=False):
    """Bags of which the first, the last and some others are empty."""
    ids = torch.randint(ROWS, (25,))
    offsets = [0, 0, *sorted(torch.randint(26, (6,)).tolist()), 25, *[25] * last]
    return ids, torch.tensor(offsets), *([torch.rand(25)] if weighted else [])


CASES = {
    "ids": ("Embedding", {}, lambda: [torch.randint(ROWS, (4, 3, 2))]),
    "padding": ("Embedding", {"padding_idx": -1}, lambda: [torch.randint(40, ROWS, (30,))]),
    "sum": ("EmbeddingBag", {"mode": "sum"}, ragged),
    "mean": ("EmbeddingBag", {"mode": "mean", "padding_idx": 3}, ragged),
    "matrix": ("EmbeddingBag", {"padding_idx": 0}, lambda: [torch.randint(6, (5, 2))]),
    "weights": (
        "EmbeddingBag",
        {"mode": "sum", "include_last_offset": True, "padding_idx": 3},
        lambda: ragged(last=True, weighted=True),
    ),
}


def run_both(ours, theirs, optimizers, inputs, steps):
    for _ in range(steps):
        arguments = inputs()
        outputs = [layer(*arguments) for layer in (ours, theirs)]
        close(*outputs)
        direction = torch.randn_like(outputs[0])
        for output, optimizer in zip(outputs, optimizers):
            optimizer.zero_grad()
            (output * direction).sum().backward()
            optimizer.step()
    close(ours.to_dense().to(theirs.weight), theirs.weight.detach())


@pytest.mark.parametrize("rule", RULES)
def test_100_steps_match_pytorch(rule, anywhere):
    for name, options, inputs in CASES.values():
        ours, theirs = pair(name, sparse=True, **options)
        optimizers = Optimizer(ours, RULES[rule][0]), RULES[rule][1](theirs.parameters())
        run_both(ours, theirs, optimizers, inputs, 100)


@pytest.mark.parametrize(
    ("name", "options", "inputs"),
    [
        ("EmbeddingBag", {"mode": "max", "padding_idx": 3}, ragged),
        ("EmbeddingBag", {"mode": "mean", "dtype": torch.float64, "padding_idx": 3}, ragged),
        ("Embedding", {"dtype": torch.float64}, CASES["ids"][2]),
        ("Embedding", {"max_norm": 2.0}, CASES["ids"][2]),
        ("Embedding", {"scale_grad_by_freq": True}, CASES["padding"][2]),
        ("Embedding", {}, lambda: [torch.zeros(0, 3, dtype=torch.int32)]),
        ("Embedding", {}, lambda: [torch.tensor(5)]),
    ],
)
def test_the_rarer_options_match_pytorch(name, options, inputs):
    ours, theirs = pair(name, **options)
    optimizers = Optimizer(ours, RULES["sgd"][0]), RULES["sgd"][1](theirs.parameters())
    run_both(ours, theirs, optimizers, inputs, 20)


def test_sample_weights_get_their_gradient():
    ids, offsets, weights = ragged(weighted=True)
    gradients = [
        torch.autograd.grad(layer(ids, offsets, weights.requires_grad_()).square().sum(), weights)
        for layer in pair("EmbeddingBag", mode="sum")
    ]
    close(*gradients)


def test_without_a_size_any_id_learns_and_evaluation_makes_no_rows(anywhere):
    layer = Embedding(None, 4, padding_idx=-1)
    ids = [[0, -1, 2**62], ["a", -2, 0]]
    before = layer(ids)
    assert len(layer.table) == 0
    before.sum().backward()
    assert layer.grad.rows.tolist() == [0, -2, 2**62, "a"]
    Optimizer(layer, rowmill.SGD(1)).step()
    close(layer(ids), before.detach() - torch.tensor([[2, 0, 1], [1, 1, 2]])[..., None])
    assert not before[0, 1].any()
    assert not layer.eval()(["never seen"]).any()
    assert len(layer.table) == 4


def test_a_frozen_table_stays_as_it_is_and_holds_no_state():
    frozen = Embedding.from_pretrained(np.ones((2, 3)), ids=["a", "b"])
    model = EmbeddingCollection({"frozen": frozen, "free": Embedding(None, 3)})
    optimizer = Optimizer(model, rowmill.SGD(0.1, momentum=0.9, weight_decay=0.1))
    outputs = model({"frozen": ["a", "b"], "free": [1, 2]})
    assert not outputs["frozen"].requires_grad
    (outputs["frozen"] * outputs["free"]).sum().backward()
    optimizer.step()
    assert (frozen(["a", "b"]) == 1).all()
    assert list(optimizer.state_dict()["tables"]) == ["free"]
    frozen.requires_grad_(True)
    frozen(["a"]).sum().backward()
    optimizer.step()
    close(frozen(["a", "b"])[:, 0].detach(), torch.tensor([0.89, 1]))


@pytest.mark.parametrize("prefetches", [False, True])
def test_a_collection_with_shared_tables_matches_tied_weights(prefetches, anywhere):
    item, their_item = pair("Embedding")
    user, their_user = pair("Embedding")
    their_seen = nn.EmbeddingBag(ROWS, DIM)
    their_seen.weight = their_item.weight
    seen = EmbeddingBag(ROWS, DIM, table=item.table)
    ours = EmbeddingCollection({"item": item, "user": user, "seen": seen})
    optimizers = (
        Optimizer(ours, rowmill.Adagrad(0.05)),
        torch.optim.Adagrad([their_item.weight, their_user.weight], 0.05),
    )
    batches = [
        {"item": torch.randint(ROWS, (9,)), "user": torch.randint(ROWS, (9,)), "seen": ragged()}
        for _ in range(21)
    ]
    for batch, upcoming in itertools.pairwise(batches):
        if prefetches:
            ours.prefetch(upcoming)
        rows = list(ours(batch).values())
        theirs = [their_item(batch["item"]), their_user(batch["user"]), their_seen(*batch["seen"])]
        for (a, b, c), optimizer in zip([rows, theirs], optimizers):
            optimizer.zero_grad()
            (a * b + a * c + c).sum().backward()
            optimizer.step()
    close(seen.to_dense(), their_item.weight.detach())
    close(user.to_dense(), their_user.weight.detach())


def test_prefetched_rows_are_never_out_of_date():
    layer = Embedding(None, 2).eval()
    layer.prefetch([1, 2])
    time.sleep(0.2)  # For the prefetch to read the old rows.
    layer.table.assign([2], [[5, 6]])
    assert layer([1, 2]).tolist() == [[0, 0], [5, 6]]


def test_state_dicts_go_both_ways_between_us_and_pytorch(anywhere):
    ours, theirs = (
        nn.Sequential(m.Embedding(ROWS, DIM, 2), nn.Linear(DIM, 1)) for m in (rowmill.torch, nn)
    )
    ids = torch.arange(ROWS)
    theirs.load_state_dict(ours.state_dict())
    close(ours.eval()(ids), theirs(ids))
    nn.init.normal_(theirs[0].weight)
    ours.load_state_dict(theirs.state_dict())
    close(ours(ids), theirs(ids))
    with pytest.raises(RuntimeError, match=r"0\.weight: it has 60 rows, not 7"):
        nn.Sequential(Embedding(7, DIM), nn.Linear(DIM, 1)).load_state_dict(theirs.state_dict())


def test_state_dicts_and_copies_go_on_bit_for_bit(anywhere):
    def make():
        model = nn.Sequential(Embedding(None, 4), nn.Linear(4, 1))
        return model, Optimizer(model, rowmill.Adam(0.1))

    def step(model, optimizer, ids):
        optimizer.zero_grad()
        model(ids).square().sum().backward()
        optimizer.step()

    first, second = make(), make()
    step(*first, ["a", -5, 3])
    step(*second, ["only here"])
    file = io.BytesIO()
    torch.save([part.state_dict() for part in first], file)
    file.seek(0)
    for part, state in reversed(list(zip(second, torch.load(file, weights_only=True)))):
        part.load_state_dict(state)
    snapshot, ids = copy.deepcopy(first[0]), ["a", -5, 3, "new"]
    before = first[0](ids)
    step(*first, ids[1:])
    step(*second, ids[1:])
    assert torch.equal(first[0](ids), second[0](ids))
    assert set(second[0][0].table.items()[0]) == set(ids)
    assert torch.equal(snapshot(ids), before)


def test_torch_compile_works_around_the_layers():
    ours, theirs = pair("EmbeddingBag", mode="sum")
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda ids, offsets: ours(ids % 50, offsets).tanh(), backend=backend)
    optimizers = Optimizer(ours, rowmill.SGD(0.05)), torch.optim.SGD(theirs.parameters(), 0.05)
    for _ in range(5):
        ids, offsets = ragged()
        for output, optimizer in zip(
            [compiled(ids, offsets), theirs(ids % 50, offsets).tanh()], optimizers
        ):
            optimizer.zero_grad()
            output.sum().backward()
            optimizer.step()
    close(ours.to_dense(), theirs.weight.detach())
    assert len(graphs) == 2, "one before the layer and one after, each compiled once"


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda: Embedding(5, 2)(torch.tensor([5])), IndexError, "id '5' is out of range"),
        (lambda: Embedding(5, 2)(torch.tensor([-1])), IndexError, "id '-1' is out of range"),
        (lambda: Embedding(None, 2)(torch.tensor([1.0])), TypeError, "not torch.float32"),
        (lambda: Embedding(5, 2, padding_idx=5), ValueError, "from -5 to 4"),
        (lambda: Embedding(None, 2, sparse=False), ValueError, "no dense gradient"),
        (lambda: Embedding(5, 2, table=rowmill.Table(3)), ValueError, "width 3, not 2"),
        (lambda: EmbeddingBag(5, 2)([1, 2]), ValueError, "two dimensions"),
        (lambda: EmbeddingBag(5, 2)([1, 2], [1]), ValueError, "start with 0"),
        (lambda: EmbeddingBag(5, 2)([1, 2], [0, 3]), ValueError, "3 is followed by 2"),
        (lambda: EmbeddingBag(5, 2, mode="max")([1, 2], [0, 2, 1]), ValueError, "must not fall"),
        (lambda: EmbeddingBag(5, 2)([1], [0], torch.ones(1)), ValueError, "need the mode 'sum'"),
        (lambda: EmbeddingCollection({"a": Embedding(5, 2)})({}), ValueError, "'a' is missing"),
        (lambda: Optimizer(Embedding(5, 2).parameters(), rowmill.SGD()), TypeError, "model itself"),
    ],
)
def test_mistakes_are_named(call, kind, cause):
    with pytest.raises(kind, match=cause):
        call()


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_batch_of_one_empty_bag_pools_to_zeros(mode, anywhere):
    layer = EmbeddingBag(None, 3, mode=mode)
    pooled = layer(torch.zeros(0, dtype=torch.int64), torch.tensor([0]))
    assert pooled.tolist() == [[0, 0, 0]]
    pooled.sum().backward()
    Optimizer(layer, rowmill.Adam(0.1)).step()
    assert len(layer.table) == 0
