"""The examples, alone and as jobs."""

import runpy
import sys

import torch
from torch.testing import assert_close

import rowmill
from processes import ROOT, TORCHRUN, finish
from support import free_port
from test_jobs import tasks

HISTORY = ROOT / "examples/click_history.py"


def run(name, monkeypatch, capsys, *words):
    """Returns the score that it prints."""
    monkeypatch.setattr(sys, "argv", [name, *map(str, words)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return float(capsys.readouterr().out.splitlines()[-1].split()[1])


def weights_in(folder):
    model = runpy.run_path(str(HISTORY))["Attention"]()
    rowmill.torch.load(model, None, folder)
    assert model.items.table.steps == 101
    return [model.items(torch.arange(200)), model.positions, model.query.weight, model.bias]


def test_two_towers(monkeypatch, capsys):
    assert run("two_tower.py", monkeypatch, capsys) > 0.8


def test_two_ranks_on_uneven_data_end_with_one_ranks_weights(monkeypatch, capsys, spawn, tmp_path):
    port = free_port()
    ranks = spawn(*TORCHRUN, 2, "--master-port", port, HISTORY, "--out", tmp_path / "two")
    assert run(HISTORY.name, monkeypatch, capsys, "--out", tmp_path / "one") > 0.95
    finish(ranks)
    assert len(list((tmp_path / "two").glob("*.safetensors"))) == 3, (
        "two servers and the dense part"
    )
    assert_close(weights_in(tmp_path / "two"), weights_in(tmp_path / "one"), atol=1e-5, rtol=0)


def test_the_same_script_keeps_a_ps_launch_line_in_async(spawn):
    children = [spawn(HISTORY, *words, ROWMILL_MODE="async") for words, _ in tasks("flags", 2, 1)]
    assert float(finish(children[0]).split()[1]) > 0.95
    assert [finish(child) for child in children[1:]] == ["", ""]


CLIPPED = """
import torch, rowmill.torch
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
model = torch.nn.Sequential(rowmill.torch.Embedding(None, 4), torch.nn.Linear(4, 1))
shared = torch.nn.parallel.DistributedDataParallel(model)
optimizer, scaler = rowmill.torch.Optimizer(shared, rowmill.SGD(1)), torch.amp.GradScaler("cpu")
weights = lambda: torch.cat([model[0]([0, 1, 2]).flatten(), model[1].weight[0], model[1].bias])
for overflows in (False, True, False):
    before = weights()
    optimizer.zero_grad()
    with shared.no_sync():
        scaler.scale(shared([2]).sum()).backward()
    loss = shared([rank] * (1 + 3 * rank)).sum() * (torch.inf if overflows and rank else 1)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    scaler.step(optimizer)
    scaler.update()
    moved = (weights() - before).norm()
    assert moved == 0 if overflows else 0.09 < moved <= 0.1, moved
    # In the ratio of the examples, so both ranks' gradients were scaled alike.
    rows = (weights() - before)[:12].view(3, 4)
    torch.testing.assert_close(rows, rows[:1] * torch.tensor([[1], [4], [2]]))
print(weights().tolist())
torch.distributed.destroy_process_group()  # Gloo's threads may otherwise abort the exit.
"""


def test_ranks_join_by_themselves_and_clip_and_skip_alike(spawn):
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}
    children = [spawn("-c", CLIPPED, RANK=rank, **job) for rank in range(2)]
    assert finish(children[0]) == finish(children[1])


def test_graph_sage(monkeypatch, capsys):
    assert run("graph_sage.py", monkeypatch, capsys) > 0.85
