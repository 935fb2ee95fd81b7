"""Runs as two ranks. Each prints what the scenarios give, or the errors that end them, as JSON."""

import json
import os
import sys
import time

import torch
from torch import distributed, nn
from torch.distributed.algorithms.join import Join
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_

import rowmill.torch

RANK = int(os.fork() == 0)  # So PyTorch is imported only once.
os.environ.update(RANK=str(RANK), WORLD_SIZE="2")
distributed.init_process_group("gloo")
job = rowmill.init()
IDS = torch.tensor([[1, 2, 2], [2, 5, 6]][RANK])


def make(module=rowmill.torch):
    torch.manual_seed(0)
    rows, head = torch.randn(8, 4), nn.Linear(4, 1)
    return nn.Sequential(module.Embedding.from_pretrained(rows, freeze=False), head)


def optimizer_of(model, module=rowmill.torch):
    if module is nn:
        return torch.optim.Adagrad(model.parameters(), 0.1, eps=0.1)
    return rowmill.torch.Optimizer(model, rowmill.Adagrad(0.1, eps=0.1))


def train(model, optimizer, before_step=lambda: None, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(IDS).square().sum().backward()
        before_step()
        optimizer.step()


def beside_pytorch(script):
    def run(module):
        model = make(module)
        script(model, module)
        return [value.tolist() for value in model.state_dict().values()]

    return [run(rowmill.torch), run(nn)]


def clipping():
    def script(model, module):
        def clip():
            clip_grad_norm_(model.parameters(), 1, norm_type=1)
            clip_grad_norm_(model.parameters(), 0.1)

        shared = DistributedDataParallel(model)
        train(shared, optimizer_of(shared, module), clip)

    return beside_pytorch(script)


def averaging_by_hand():
    def script(model, module):
        def average():
            for p in (model if module is nn else model[1]).parameters():
                distributed.all_reduce(p.grad)
                p.grad /= 2

        train(model, optimizer_of(model, module), average)

    return beside_pytorch(script)


def unlike_pretrained_vectors():
    def run(module):
        time.sleep(0.2 * RANK)  # Rank 1 comes last.
        layer = module.Embedding.from_pretrained(torch.full((8, 4), 1.0 + RANK), freeze=False)
        return DistributedDataParallel(layer)(torch.arange(8)).tolist()

    return [run(rowmill.torch), run(nn)]


def pretrained_vectors_in_shares():
    rows = torch.full((2, 1), 1.0 + RANK)
    return rowmill.torch.Embedding.from_pretrained(rows, ids=["both", RANK])(
        ["both", 0, 1]
    ).tolist()


def two_uneven_epochs():
    """The ranks' optimizers then differ in their state, and so their dense weights do too."""

    def script(model, module):
        shared = DistributedDataParallel(model)
        dense = torch.optim.Adam(model[1].parameters(), 0.1)
        optimizer = (
            dense if module is nn else rowmill.torch.Optimizer(shared, rowmill.SGD(0), dense)
        )
        for steps in (1 + RANK, 3):
            with Join([shared] if module is nn else [shared, optimizer]):
                train(shared, optimizer, steps=steps)

    return beside_pytorch(script)


def no_wrapper():
    model = make()
    train(model, optimizer_of(model))


def around_the_wrapper():
    shared = DistributedDataParallel(make())
    train(shared.module, optimizer_of(shared))


def tables_in_another_order():
    names = ["user", "item"] if RANK else ["item", "user"]
    model = nn.ModuleDict({name: rowmill.torch.Embedding(None, 4) for name in names})
    train(model["user"], optimizer_of(model))


def sharding():
    fully_shard(make())


def init_loop():
    for p in make().parameters():
        nn.init.normal_(p)


def norm_by_hand():
    shared = DistributedDataParallel(make())
    train(shared, optimizer_of(shared), lambda: [p.grad.norm() for p in shared.parameters()])


def clipping_under_join():
    shared = DistributedDataParallel(make())
    optimizer = optimizer_of(shared)
    with Join([shared, optimizer]):
        train(shared, optimizer, lambda: clip_grad_norm_(shared.parameters(), 1))


def outcome(scenario):
    try:
        return scenario() or "no error"
    except Exception as error:
        return repr(error)


SCENARIOS = [
    no_wrapper,
    around_the_wrapper,
    tables_in_another_order,
    clipping,
    averaging_by_hand,
    unlike_pretrained_vectors,
    pretrained_vectors_in_shares,
    sharding,
    init_loop,
    norm_by_hand,
    clipping_under_join,
    two_uneven_epochs,  # The workers are not compared after it.
]
results = {scenario.__name__: outcome(scenario) for scenario in SCENARIOS}
os.write(1, f"{json.dumps(results)}\n".encode())
job.close()
distributed.destroy_process_group()
if RANK == 0:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
