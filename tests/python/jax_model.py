"""A user's model on `rowmill.jax`, the same with dense tables, and a script that trains the first.

Two hosts have shares of unlike lengths. One process takes their batches side by side.
"""

import itertools
import json
import os
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

import rowmill
import rowmill.jax
from rowmill.jax import Bag

IDS, DIM, BATCH, RATE = 3000, 4, 32, 0.5
LISTS = {"list": "seen,tags,words", "pool": "seen=mean,tags=max", "share": "item+seen"}
EXAMPLES = [12 * BATCH + 5, 7 * BATCH + 20]


def share(host):
    """Bags grow through the epoch."""
    rng = np.random.default_rng(host)
    for first in range(0, EXAMPLES[host], BATCH):
        count = min(BATCH, EXAMPLES[host] - first)
        yield {
            "user": rng.integers(50, size=count).tolist(),
            "last": rng.integers(IDS, size=(count, 2)).tolist(),
            "seen": [rng.integers(IDS, size=rng.integers(2 + first // 2)) for _ in range(count)],
            "label": rng.normal(size=count).tolist(),
        }


def both_shares():
    for pair in itertools.zip_longest(share(0), share(1), fillvalue={}):
        yield {name: values + pair[1].get(name, []) for name, values in pair[0].items()}


def squared_errors(head, user, last, seen, labels):
    return (
        jnp.tanh(jnp.concatenate([user * seen, last[:, 0], last[:, 1]], 1)) @ head - labels
    ) ** 2


def first_weights():
    rule, spread = rowmill.SGD(RATE), rowmill.Normal(std=0.5)
    tables = [rowmill.Table(DIM, rule, seed, initializer=spread) for seed in (1, 2)]
    return jnp.linspace(-1, 1, 3 * DIM), *tables


def make_feeder(users, items, batch_size, mesh):
    return rowmill.jax.Feeder({"user": users, "last": items, "seen": Bag(items)}, batch_size, mesh)


traces = []


@jax.jit
def step(head, rows, batch):
    def loss(head, rows):
        errors = squared_errors(head, **batch.embed(rows), labels=batch["label"])
        return (errors * batch.mask).sum() / batch.mask.sum()

    traces.append(None)
    head_gradient, row_gradients = jax.grad(loss, (0, 1))(head, rows)
    return head - RATE * head_gradient, row_gradients


def train(data, batch_size, mesh=None):
    head, users, items = first_weights()
    feeder, steps = make_feeder(users, items, batch_size, mesh), 0
    head = jax.device_put(np.asarray(head), jax.NamedSharding(feeder.mesh, jax.P()))
    traces.clear()
    for rows, batch in feeder.batches(data):
        head, gradients = step(head, rows, batch)
        feeder.push(gradients)
        steps += 1
    weights = [np.asarray(head), users.pull(np.arange(50)), items.pull(np.arange(IDS))]
    flat = np.concatenate([each.ravel() for each in weights]).tolist()
    return {"weights": flat, "steps": steps, "compilations": len(traces), "rows": len(items)}


def train_dense():
    """In PyTorch, with its own bags, and no padding."""
    import torch

    head, users, items = first_weights()
    arrays = np.asarray(head), users.pull(np.arange(50)), items.pull(np.arange(IDS))
    head, users, items = weights = [torch.tensor(each, requires_grad=True) for each in arrays]
    optimizer = torch.optim.SGD(weights, RATE)
    for batch in both_shares():
        offsets = torch.tensor(np.cumsum([0, *map(len, batch["seen"][:-1])]))
        ids = torch.tensor(np.concatenate(batch["seen"]))
        seen = torch.nn.functional.embedding_bag(ids, items, offsets, mode="mean")
        x = torch.cat(
            [users[batch["user"]] * seen, items[torch.tensor(batch["last"])].flatten(1)], 1
        )
        optimizer.zero_grad()
        (x.tanh() @ head - torch.tensor(batch["label"])).square().mean().backward()
        optimizer.step()
    return np.concatenate([each.detach().numpy().ravel() for each in weights])


def for_tpu(function, *arguments):
    return jax.export.export(function, platforms=["tpu"])(*arguments)


def built_in_step_for_tpu(devices):
    """Trains a built-in model on these devices, and exports its gradient and its update."""
    jit, programs = jax.jit, []

    def exporting_jit(function, **options):
        jitted = jit(function, **options)
        if "static_argnums" not in options and "donate_argnums" not in options:
            return jitted

        def export(*arguments):
            programs.append(for_tpu(jitted, *arguments))
            return jitted(*arguments)

        return export

    settings = {"hidden": [24, 6], "precision": "bf16", "batch": 1024, "epochs": 1, "quiet": True}
    with (
        mock.patch.dict(os.environ, ROWMILL_STAND_IN="1"),
        mock.patch.multiple(jax, jit=exporting_jit, local_devices=lambda backend: devices),
    ):
        rowmill.train(sys.argv[2], model="deepfm", device="tpu", **settings, **LISTS)
    return programs[:2]


def lower_for_tpu(mesh):
    """For the user's step and a built-in model's: the platform, the devices, and any int64."""
    head, users, items = first_weights()
    rows, batch = next(make_feeder(users, items, 2 * BATCH, mesh).batches(both_shares()))
    programs = [for_tpu(step, head, rows, batch), *built_in_step_for_tpu(list(mesh.devices.flat))]
    return [[each.platforms[0], each.nr_devices, "i64" in str(each.in_avals)] for each in programs]


def main():
    """Takes `meshes` and a click log, or this host's number and host 0's address; then a file."""
    if sys.argv[1] == "meshes":
        devices = np.array(jax.devices())
        explicit = jax.make_mesh((2, 4), ("a", "b"), devices=devices[:8])
        meshes = [Mesh(devices[:1], ("x",)), Mesh(devices[:8], ("x",)), explicit]
        result = {
            "runs": [train(both_shares(), 2 * BATCH, mesh) for mesh in meshes],
            "lowered": [lower_for_tpu(Mesh(devices[:count], ("x",))) for count in (8, 32)],
        }
    else:
        host = int(sys.argv[1])
        jax.distributed.initialize(
            sys.argv[2],
            2,
            host,
            cluster_detection_method="deactivate",
            coordinator_bind_address=sys.argv[2],
        )
        with rowmill.init():
            result = train(share(host), BATCH)
    Path(sys.argv[3]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
