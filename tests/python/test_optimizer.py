"""PyTorch's training tools, on a model with our table and on the same with a dense one."""

import pickle
import weakref

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import rowmill
from rowmill.torch import Embedding, Optimizer

RULE = rowmill.Adagrad(0.1, eps=1e-3)


def make(module=rowmill.torch, seed=0):
    torch.manual_seed(seed)
    table = module.Embedding.from_pretrained(torch.randn(40, 4), freeze=False)
    torch.manual_seed(seed)
    return nn.Sequential(table, nn.Linear(4, 1))


def loss_of(model, seed, part=slice(None)):
    ids = torch.randint(40, (16,), generator=torch.Generator().manual_seed(seed))
    return model(ids[part]).square().sum()


def same_after(script, optimizers=lambda model: [Optimizer(model, RULE)]):
    ours, theirs = make(), make(nn)
    script(ours, optimizers(ours))
    script(theirs, [torch.optim.Adagrad(theirs.parameters(), 0.1, eps=1e-3)])
    assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-5, rtol=0)
    assert not torch.equal(ours[0].to_dense(), make()[0].to_dense())


def everything(model, optimizers):
    """Accumulation, clipping, a schedule, and loss scaling that skips a step."""
    scaler = torch.amp.GradScaler("cpu")
    schedules = [torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5) for optimizer in optimizers]
    for step in range(10):
        for optimizer in optimizers:
            optimizer.zero_grad(set_to_none=step % 2 == 0)
        for part in range(4):
            loss = loss_of(model, step, slice(part, None, 4))
            scaler.scale(loss * (torch.inf if (step, part) == (4, 1) else 1)).backward()
        for optimizer in optimizers:
            scaler.unscale_(optimizer)
        assert not nn.utils.clip_grad_norm_(model.parameters(), 0.5) < 0.5
        for optimizer, schedule in zip(optimizers, schedules):
            scaler.step(optimizer)
            schedule.step()
        scaler.update()
    assert scaler.get_scale() == 2**15


def adagrad(model):
    return torch.optim.Adagrad(model.parameters(), 0.1, eps=1e-3)


@pytest.mark.parametrize(
    "optimizers",
    [
        lambda model: [Optimizer(model, RULE)],
        lambda model: [Optimizer(model, RULE, adagrad(model))],
        lambda model: [Optimizer(model, RULE), adagrad(model)],
        lambda model: [adagrad(model), Optimizer(model, RULE)],
        lambda model: [Optimizer(model, RULE, dense=False), adagrad(model[1])],
    ],
    ids=["alone", "holding another", "before another", "after another", "tables only"],
)
def test_the_usual_tools_work(optimizers):
    same_after(everything, optimizers)


def test_only_gradients_that_reach_the_parameters_count():
    def script(model, optimizers):
        loss_of(model, 0).backward()
        model.zero_grad()
        torch.autograd.grad(loss_of(model, 1), list(model.parameters()))
        loss = loss_of(model, 2)
        loss.backward(retain_graph=True)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        torch.autograd.grad(loss_of(model, 3), list(model.parameters()))
        loss.backward()
        loss_of(model, 4)
        optimizers[0].step()

    same_after(script)


def test_a_gradient_that_is_not_finite_never_enters_the_table():
    model = make()
    (loss_of(model, 0) * torch.nan).backward()
    with pytest.raises(rowmill.Error, match="the gradient of '0' is not finite"):
        Optimizer(model, RULE).step()
    assert_close(model.state_dict(), make().state_dict())


def test_a_model_that_is_let_go_frees_its_rows():
    model = make()
    optimizer = Optimizer(model, RULE)
    loss_of(model, 0).backward()
    optimizer.step()
    table = weakref.ref(model[0].table)
    del model, optimizer
    assert table() is None


def test_a_checkpoint_goes_on_bit_for_bit(anywhere, forget_embeddings, tmp_path):
    def begin(seed, **placement):
        torch.manual_seed(seed)
        layers = Embedding(None, 4, **placement), nn.BatchNorm1d(4), nn.Linear(4, 1)
        model = nn.Sequential(*layers)
        model.local = Embedding(None, 4, distributed=False)
        optimizer = Optimizer(model, rowmill.Adam(0.1))
        return model, [optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 5])]

    def run(model, parts, steps):
        for step in steps:
            parts[0].zero_grad()
            ids = [step, -step, f"word {step % 3}"]
            more = rowmill.torch.embedding(ids, [None, 4], True, True, param_attr="more")
            loss = (model[1:3](model[0](ids) * model.local(ids) * more) - step).square().sum()
            loss.backward()
            for part in parts:
                part.step()
        return loss

    first = begin(0)
    run(*first, range(4))
    rowmill.torch.save(*first, tmp_path / "saved", extra={"step": 4})
    expected = run(*first, range(4, 8))
    for placement in ({}, {"distributed": False}):
        forget_embeddings()
        second = begin(1, **placement)
        assert rowmill.torch.load(*second, tmp_path / "saved") == {"step": 4}
        assert run(*second, range(4, 8)) == expected

    files = sorted((tmp_path / "saved").glob("*.safetensors"))
    assert load_file(files[-1])["model/2.weight"].shape == (1, 4)
    assert len(rowmill.Table.load(tmp_path / "saved", "0")) == 10
    with pytest.raises(rowmill.InputError, match="no table '0' with rows of width 4"):
        rowmill.torch.load(nn.Sequential(Embedding(None, 5)), None, tmp_path / "saved")
    files[-1].write_bytes(files[-1].read_bytes()[:-1] + b"?")
    with pytest.raises(rowmill.InputError, match=f"{files[-1]}: the model is damaged"):
        rowmill.torch.load(*first, tmp_path / "saved")


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_forked_loaders_work_or_say_why_not(anywhere):
    table = rowmill.Table(3)

    def pull(ids):
        try:
            return table.pull(ids).tolist()
        except rowmill.Error as error:
            return str(error)

    expected = pull([0, 1])
    forked = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    results = list(torch.utils.data.DataLoader([0, 1, 0, 1], 2, collate_fn=pull, **forked))
    if table.distributed:
        assert all("a forked process cannot use its parent's" in result for result in results)
    else:
        assert results == [expected] * 2
    assert pull([0, 1]) == expected


def test_nothing_that_is_loaded_or_received_is_unpickled(anywhere, tmp_path, monkeypatch):
    layer = Embedding(None, 2)
    optimizer = Optimizer(layer, rowmill.Adam(0.1))
    layer(["a", -1]).sum().backward()
    optimizer.step()
    extra = {"step": 1, "seen": torch.ones(2)}
    for name in ("load", "loads", "Unpickler", "_Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    monkeypatch.setattr(torch, "load", None)
    rowmill.torch.save(layer, optimizer, tmp_path / "saved", extra)
    other = Embedding(None, 2)
    loaded = rowmill.torch.load(other, Optimizer(other, rowmill.Adam(0.1)), tmp_path / "saved")
    assert_close(loaded, extra)
    assert torch.equal(other(["a", -1]), layer(["a", -1]))
    assert set(rowmill.Table.load(tmp_path / "saved").items()[0]) == {"a", -1}


def test_four_micro_batches_equal_one_large_batch(anywhere):
    ids, targets = torch.arange(32) % 5, torch.linspace(-1, 1, 32)[:, None]
    rows = []
    for parts in (1, 4):
        layer = Embedding.from_pretrained(torch.ones(5, 3), freeze=False)
        optimizer = Optimizer(layer, rowmill.Adagrad(0.1))
        for _ in range(3):
            optimizer.zero_grad()
            for some, wanted in zip(ids.chunk(parts), targets.chunk(parts)):
                (layer(some) - wanted).square().sum().backward()
            optimizer.step()
        rows.append(layer.to_dense())
    assert_close(*rows, atol=1e-6, rtol=1e-7)
    assert (rows[0] < 0.9).all()
