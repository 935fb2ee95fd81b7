"""A script gives PyTorch's result with our layers, or an error that names the cure."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_, parameters_to_vector
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import rowmill
from processes import children, finish
from rowmill.torch import Embedding, Optimizer
from support import free_port

ROWS, DIM = 12, 4
IDS = torch.tensor([0, 3, 3, 7, 11])
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


class Model(nn.Module):
    def __init__(self, module, size=ROWS, **options):
        super().__init__()
        torch.manual_seed(0)
        first = torch.randn(2, ROWS, DIM)
        self.head = nn.Linear(DIM, 1)
        self.a = module.Embedding(size, DIM, padding_idx=0, **options)
        self.b = module.Embedding(size, DIM, **options)
        self.a.load_state_dict({"weight": first[0].index_fill(0, torch.tensor(0), 0)})
        self.b.load_state_dict({"weight": first[1]})

    def forward(self, ids):
        return self.head(self.a(ids) * self.b(ids)).square().sum()


def optimizer_of(model):
    if isinstance(model.a, Embedding):
        return Optimizer(model, rowmill.Adagrad(0.1, eps=1e-3))
    return torch.optim.Adagrad(model.parameters(), 0.1, eps=1e-3)


def train(model, loss=lambda model: model(IDS), before_step=lambda model: None, steps=2):
    optimizer, results = optimizer_of(model), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model).backward()
        results.append(before_step(model))
        optimizer.step()
    return results


def outcome(model):
    with torch.no_grad():
        return [model.a(torch.arange(ROWS)), model.b(torch.arange(ROWS)), model.head.weight]


def require_same(script, size=ROWS, **options):
    ours, theirs = Model(rowmill.torch, size, **options), Model(nn, **options)
    results = []
    for model in (ours, theirs):
        torch.manual_seed(1)
        results.append([script(model), outcome(model)])
    assert_close(*results, atol=2e-5, rtol=1e-5)


def test_a_step_clears_the_tables_gradients():
    cleared, forgetful = Model(rowmill.torch), Model(rowmill.torch)
    train(cleared)
    optimizer = optimizer_of(forgetful)
    for _ in range(2):
        forgetful.head.zero_grad()
        forgetful(IDS).backward()
        optimizer.step()
    assert_close(outcome(forgetful), outcome(cleared))


def each(*scripts):
    return pytest.mark.parametrize("script", scripts, ids=lambda script: script.__name__)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [(True, True), (True, False), (False, True), (False, False)])
def test_checkpoints_keep_every_gradient(reentrant):
    def loss(model):
        def inner(x):
            return x * model.b(IDS) + model.a(IDS.flip(0))

        def outer(x):
            return checkpoint(inner, x.tanh(), use_reentrant=reentrant[1]) * model.b(IDS // 2)

        middle = checkpoint(outer, model.a(IDS), use_reentrant=reentrant[0])
        return model.head(middle * model.a(IDS // 3)).square().sum()

    require_same(lambda model: train(model, loss), size=None)


def averaged_model(model):
    averages = [AveragedModel(model), AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.7))]
    train(model, before_step=lambda m: [a.update_parameters(m) for a in averages], steps=3)
    return [outcome(average.module) for average in averages]


def moving_average(model):
    average = copy.deepcopy(model)
    train(model)
    for mean, now in zip(average.parameters(), model.parameters()):
        mean.data.mul_(0.9).add_(now.data, alpha=0.1)
        mean.data = 0.5 * mean.data + 0.5 * now.data
        mean.detach().lerp_(now.detach(), 0.25)
    with torch.no_grad():
        torch._foreach_add_(list(average.parameters()), list(model.parameters()), alpha=0.1)
    return outcome(average)


def swap_weights_and_back(model):
    kept = [p.data for p in model.parameters()]
    for p in model.parameters():
        p.data = torch.ones_like(p)
    swapped = outcome(copy.deepcopy(model))
    for p, former in zip(model.parameters(), kept):
        p.data = former.clone()
    return swapped


def l2_term(model):
    train(model, lambda m: m(IDS) + sum(p.square().sum() for p in m.parameters()))


def l1_term_by_name(model):
    def weights():
        return [p for name, p in model.named_parameters() if name.endswith("weight")]

    train(model, lambda m: m(IDS) + sum(p.abs().sum() + p.norm() for p in weights()))


def init_loop(model):
    for p in model.parameters():
        if p.dim() > 1:
            nn.init.xavier_uniform_(p)


def init_by_type(model):
    def init(module):
        if isinstance(module, nn.Embedding):
            module.weight.data.normal_(std=0.02)
            module.weight.data[3].zero_()
            nn.init.orthogonal_(module.weight[4:8])

    model.apply(init)
    model.b.reset_parameters()


def through_a_vector(model):
    vector = parameters_to_vector(model.parameters()).detach()
    nn.utils.vector_to_parameters(vector * 2, model.parameters())
    return vector, sum(p.numel() for p in model.parameters())


def matrix_in_a_reentrant_checkpoint(model):
    def loss(model):
        scores = checkpoint(lambda x: x @ model.b.weight.T, model.a(IDS), use_reentrant=True)
        return model(IDS) + scores.square().sum()

    train(model, loss)


def tied_output(model):
    model.out = nn.Linear(DIM, ROWS, bias=False)
    model.out.weight = model.b.weight
    train(model, lambda m: nn.functional.cross_entropy(m.out(m.a(IDS)), IDS))
    return (model.a.weight @ model.b.weight.T).detach()


def gradients_as_values(model):
    return torch.autograd.grad(model(IDS) + model.a.weight.sum(), list(model.parameters()))


def descent_by_hand(model):
    model(IDS).backward()
    kept = [p.grad for p in model.parameters()]
    model.zero_grad()
    for p, gradient in zip(model.parameters(), kept):
        p.data -= 0.1 * gradient


def gradient_noise(model):
    def add_noise(model):
        for p in model.parameters():
            p.grad.add_(torch.randn_like(p.grad))
            p.grad = p.grad / 2

    train(model, before_step=add_noise)


def backward_from_a_view(model):
    torch.autograd.backward([model.a.weight[3, 1], model.b.weight], [None, torch.ones(ROWS, DIM)])
    [gradient] = torch.autograd.grad(model.a.weight[2, 0], model.a.weight)
    return gradient, model.a.weight.grad.clone(), model.b.weight.grad.clone()


def recomputed_for_some_inputs(model):
    def scores(x):
        return (x @ model.b.weight.T).square().sum()

    checkpoint(scores, model.a(IDS), use_reentrant=False).backward(inputs=[model.a.weight])
    return model.a.weight.grad.clone()


ON_THE_MATRIX = each(
    averaged_model,
    moving_average,
    swap_weights_and_back,
    l2_term,
    l1_term_by_name,
    init_loop,
    init_by_type,
    through_a_vector,
    matrix_in_a_reentrant_checkpoint,
    tied_output,
    gradients_as_values,
    descent_by_hand,
    gradient_noise,
    backward_from_a_view,
    recomputed_for_some_inputs,
)


@ON_THE_MATRIX
def test_a_table_with_a_size_acts_as_its_matrix(script):
    require_same(script)


@ON_THE_MATRIX
def test_a_table_without_a_size_refuses_what_needs_its_matrix(script):
    with pytest.raises(rowmill.InputError, match=r"has no size.*dense_parameters\(model\)"):
        script(Model(rowmill.torch, None))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"num_embeddings": 2**40}, "more than 268,435,456 values"),
        ({"num_embeddings": 9, "storage": rowmill.Storage(min_count=2)}, "admits or evicts"),
    ],
)
def test_other_tables_that_have_no_matrix(options, reason):
    model = nn.Sequential(Embedding(embedding_dim=2, **options), nn.Linear(2, 1))
    with pytest.raises(rowmill.InputError, match=reason):
        init_loop(model)
    assert list(rowmill.torch.dense_parameters(model)) == list(model[1].parameters())


TENSORS = {
    "weight": lambda weight: weight,
    "data": lambda weight: weight.data,
    "grad": lambda weight: weight.grad,
    "view": lambda weight: weight[2:5].T,
}
READERS = {
    "as_tensor": torch.as_tensor,
    "asarray": torch.asarray,
    "to": lambda x: x.to(torch.float64),
    "clone": lambda x: x.detach().clone(),
    "new_ones": lambda x: x.new_ones(x.shape),
    "NumPy": lambda x: np.asarray(x.detach()),
    "list for NumPy": lambda x: np.array([x.detach(), x.detach()]),
    "list of elements": lambda x: torch.tensor([x[1, 0].detach(), x[2, 1].detach()]),
    "stack": lambda x: torch.stack([x, x]),
}
REFUSED_READERS = {
    "tensor": torch.tensor,
    "as_tensor": lambda x: torch.as_tensor(x, dtype=torch.float64),
    "asarray": lambda x: torch.asarray(x, copy=True),
    "new_tensor": torch.zeros(1).new_tensor,
    "its own new_tensor": lambda x: x.new_tensor(x),
    "new": torch.zeros(1).new,
    "Tensor": torch.Tensor,
    "Variable": torch.autograd.Variable,
    "as_subclass": lambda x: x.as_subclass(torch.Tensor),
    "set_": lambda x: torch.zeros(0).set_(x.detach()),
    "data": lambda x: setattr(other := torch.zeros(0), "data", x.detach()) or other,
    "nested_tensor": lambda x: torch.nested.nested_tensor([x, x]),
    "from_dlpack": lambda x: torch.from_dlpack(x.detach()),
    "NumPy's from_dlpack": lambda x: np.from_dlpack(x.detach()),
    "safetensors": lambda x: safetensors.torch.load(safetensors.torch.save({"x": x[:1, :1]})),
}


def tensor_of(model, which):
    model(IDS).backward()
    return TENSORS[which](model.a.weight)


@pytest.mark.filterwarnings("ignore:torch.asarray")
@pytest.mark.parametrize("which", TENSORS)
@pytest.mark.parametrize("reader", READERS)
def test_reading_a_table_gives_pytorchs_values(reader, which):
    require_same(lambda model: torch.tensor(READERS[reader](tensor_of(model, which)).tolist()))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("which", TENSORS)
@pytest.mark.parametrize("reader", REFUSED_READERS)
def test_what_reads_a_tensors_memory_is_refused_and_takes_a_copy(reader, which):
    read = REFUSED_READERS[reader]
    ours, theirs = (tensor_of(Model(module), which) for module in (rowmill.torch, nn))
    with pytest.raises(rowmill.InputError, match=r"weight\.detach\(\)\.clone\(\)"):
        read(ours)
    results = read(ours.detach().clone()), read(theirs)
    if reader == "nested_tensor":
        results = [each.unbind() for each in results]
    assert_close(*results)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


@pytest.mark.parametrize("which", ["weight", "view"])
def test_a_custom_function_is_refused_and_takes_a_copy(which):
    def loss(model):
        return model(IDS) + Doubled.apply(TENSORS[which](model.b.weight).clone()).square().sum()

    with pytest.raises(rowmill.InputError, match=r"weight\.clone\(\)"):
        Doubled.apply(TENSORS[which](Model(rowmill.torch).b.weight)).sum().backward()
    require_same(lambda model: train(model, loss))


def test_a_penalty_leaves_a_padding_id_without_a_row_at_zero():
    layer = Embedding(3, 2, padding_idx=1)
    before, optimizer = layer.to_dense(), Optimizer(layer, rowmill.SGD(0.25))
    layer.weight.square().sum().backward()
    optimizer.step()
    assert_close(layer.to_dense(), before / 2)


def clip_by_value(model):
    train(model, before_step=lambda m: clip_grad_value_(m.parameters(), 0.01))


def clip_by_other_norms(model):
    def clip(model):
        limits = [(0.5, 1, None), (0.1, 2, True), (0.01, torch.inf, False)]
        return [clip_grad_norm_(model.parameters(), m, p, foreach=f) for m, p, f in limits]

    return train(model, before_step=clip)


def scale_by_hand(model):
    def scale(model):
        for p in model.parameters():
            p.grad /= 4
            p.grad.data *= -0.5
        assert all(p.grad.isfinite().all() for p in model.parameters())
        return [p.grad.data.norm(2) for p in model.parameters()]

    return train(model, before_step=scale)


def backward_into_some(model):
    optimizer = optimizer_of(model)
    model(IDS).backward(inputs=[model.a.weight])
    model(IDS // 2).backward(inputs=[model.head.weight, model.b.weight])
    optimizer.step()


def copies_of_the_optimizer(model):
    optimizer = optimizer_of(model)
    model(IDS).backward()
    optimizer.step()
    copies = [copy.deepcopy((model, optimizer)), pickle.loads(pickle.dumps((model, optimizer)))]
    for other, its_optimizer in copies:
        its_optimizer.zero_grad()
        other(IDS // 2).backward()
        its_optimizer.step()
    copy.deepcopy(optimizer).step()
    return [outcome(other) for other, _ in copies]


def a_wrapper_around_the_optimizer(model):
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            self.param_groups, self.step = inner.param_groups, inner.step

    wrapper = Wrapper(optimizer_of(model))
    model(IDS).backward()
    wrapper.step()


def own_parameters_as_arguments(model):
    train(model, lambda m: torch.func.functional_call(m, dict(m.named_parameters()), IDS))


def changes_of_type(model):
    optimizer = optimizer_of(model.double())
    model(IDS).backward()
    clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    return [p.dtype == torch.float64 for p in model.parameters()]


@each(
    clip_by_value,
    clip_by_other_norms,
    scale_by_hand,
    backward_into_some,
    copies_of_the_optimizer,
    a_wrapper_around_the_optimizer,
    own_parameters_as_arguments,
    changes_of_type,
)
def test_any_table_gives_pytorchs_result(script):
    require_same(script, size=None)


def test_in_half_precision_a_large_norm_is_no_overflow():
    layer = Embedding.from_pretrained(torch.zeros(4, 4), freeze=False).half()
    optimizer = Optimizer(layer, rowmill.SGD(2**-15))
    layer(torch.arange(4)).backward(torch.full((4, 4), 2**15, dtype=torch.float16))
    optimizer.step()
    assert_close(layer.state_dict()["weight"], torch.full((4, 4), -1, dtype=torch.float16))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_layer_trains_as_float32_weights_whose_output_is_converted(dtype):
    ours, theirs = Model(rowmill.torch).a.to(dtype), Model(nn).a
    optimizers = Optimizer(ours, rowmill.SGD(1e-4)), torch.optim.SGD(theirs.parameters(), 1e-4)
    for _ in range(3):
        for output, optimizer in zip([ours(IDS), theirs(IDS).to(dtype)], optimizers):
            optimizer.zero_grad()
            output.square().sum().backward()
            optimizer.step()
    assert_close(ours(IDS), theirs(IDS).to(dtype))
    assert_close(ours.to_dense(), theirs.weight.detach())


def test_without_sparse_every_row_takes_every_step():
    def script(model):
        settings = {"lr": 0.01, "momentum": 0.9, "weight_decay": 0.1}
        optimizer = (
            Optimizer(model, rowmill.SGD(**settings))
            if isinstance(model.a, Embedding)
            else torch.optim.SGD(model.parameters(), **settings)
        )
        for ids in (IDS, IDS // 2, IDS // 4):
            optimizer.zero_grad()
            model(ids).backward()
            optimizer.step()

    require_same(script, sparse=False)


@pytest.mark.parametrize("size", [ROWS, None])
def test_a_layer_made_on_meta_loads_with_assign(size):
    trained = Model(rowmill.torch, size)
    train(trained)
    with torch.device("meta"):
        layers = {
            "a": Embedding(size, DIM, 0),
            "b": Embedding(size, DIM),
            "head": nn.Linear(DIM, 1),
        }
    model = nn.ModuleDict(layers)
    model.load_state_dict(trained.state_dict(), assign=True)
    assert not any(p.is_meta for p in model.parameters())
    assert_close(outcome(model), outcome(trained))


def test_a_compiled_loss_may_use_the_matrix():
    def loss(model):
        return model(IDS) + model.b.weight.square().sum()

    require_same(lambda model: train(model, torch.compile(loss, backend="eager")))


def test_one_graph_is_refused_with_the_cure():
    layer = Embedding(ROWS, DIM)
    with pytest.raises(RuntimeError, match="to_dense"):
        torch.compile(lambda ids: layer(ids) + 1, backend="eager", fullgraph=True)(IDS)


def step_with_pytorchs_optimizer(model):
    model(IDS).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()


def change_the_state_dict(model):
    for value in model.state_dict().values():
        value *= 2
    model(IDS)


def change_the_state_dicts_data(model):
    for value in model.state_dict().values():
        value.data.mul_(2)
    model.state_dict()


def call_with_other_weights(model):
    torch.func.functional_call(model, {"a.weight": torch.ones(ROWS, DIM)}, IDS)


def differentiate_twice(model):
    torch.autograd.grad(model(IDS), list(model.parameters()), create_graph=True)


def get_state_dict(model):
    from torch.distributed.checkpoint.state_dict import get_state_dict

    optimizer = optimizer_of(model)
    try:
        get_state_dict(model, optimizer)
    finally:
        assert optimizer.param_groups[0]["lr"] == 0.1


REFUSED = {
    "optimizer": (step_with_pytorchs_optimizer, "rowmill.torch.Optimizer"),
    "get_state_dict": (get_state_dict, "rowmill.torch.save"),
    "export": (lambda m: torch.export.export(m, (IDS,)), "to_dense"),
    "trace": (lambda m: torch.jit.trace(m, IDS), "to_dense"),
    "script": (torch.jit.script, "to_dense"),
    "fx": (torch.fx.symbolic_trace, "to_dense"),
    "vmap": (lambda m: torch.vmap(m)(IDS[None]), "Call the layer first"),
    "func.grad": (
        lambda m: torch.func.grad(torch.func.functional_call, 1)(
            m, dict(m.named_parameters()), IDS
        ),
        "Call the layer first",
    ),
    "functional_call": (call_with_other_weights, "load_state_dict"),
    "state_dict": (change_the_state_dict, "load_state_dict"),
    "state_dict data": (change_the_state_dicts_data, "load_state_dict"),
    "new parameter": (lambda m: nn.Embedding.from_pretrained(m.a.weight), "to_dense"),
    "tying": (lambda m: setattr(m.a, "weight", m.b.weight), "table=layer.table"),
    "hook": (lambda m: m.a.weight.register_hook(torch.sign), "after the backward pass"),
    "second derivative": (differentiate_twice, "without create_graph"),
    "share_memory": (nn.Module.share_memory, "torchrun"),
}


@pytest.mark.parametrize("size", [ROWS, None])
@pytest.mark.parametrize("tool", REFUSED)
def test_a_tool_that_cannot_work_names_the_cure(tool, size):
    script, cure = REFUSED[tool]
    with pytest.raises(rowmill.InputError, match=cure):
        script(Model(rowmill.torch, size))


def test_a_table_is_cleared_with_the_other_optimizer_that_was_given_it():
    ours, theirs = Model(rowmill.torch, None), Model(nn)
    dense = torch.optim.Adagrad(ours.parameters(), 0.1, eps=1e-3)
    tables = Optimizer(ours, rowmill.Adagrad(0.1, eps=1e-3))
    for _ in range(2):
        dense.zero_grad()
        ours(IDS).backward()
        dense.step()
        tables.step()
    train(theirs)
    assert_close(outcome(ours), outcome(theirs))


@pytest.fixture(scope="module")
def on_two_ranks():
    """What each scenario of two_ranks.py has given on each rank."""
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with children() as spawn:
        lines = finish(spawn(Path(__file__).with_name("two_ranks.py"), **job)).splitlines()
    results = [json.loads(line) for line in lines[-2:]]
    return {name: [each[name] for each in results] for name in results[0]}


@pytest.mark.parametrize(
    "scenario", ["clipping", "averaging_by_hand", "unlike_pretrained_vectors", "two_uneven_epochs"]
)
def test_two_ranks_give_pytorchs_weights(scenario, on_two_ranks):
    for ours, theirs in on_two_ranks[scenario]:
        assert_close(ours, theirs, atol=1e-5, rtol=0)


def test_ranks_may_each_bring_a_share_of_the_pretrained_ids(on_two_ranks):
    assert on_two_ranks["pretrained_vectors_in_shares"] == [[[1], [1], [2]]] * 2


@pytest.mark.parametrize(
    ("scenario", "cure"),
    [
        ("no_wrapper", "Wrap the model in DistributedDataParallel"),
        ("around_the_wrapper", "call it through that"),
        ("tables_in_another_order", "give each a name="),
        ("sharding", "or use DistributedDataParallel"),
        ("init_loop", "initializer="),
        ("norm_by_hand", "only clip_grad_norm_"),
        ("clipping_under_join", "give the rule a clip"),
    ],
)
def test_two_ranks_are_refused_with_the_cure(scenario, cure, on_two_ranks):
    for message in on_two_ranks[scenario]:
        assert cure in message
