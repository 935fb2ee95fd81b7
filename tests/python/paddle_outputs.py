"""For an interpreter that has Paddle: reads the cases in one .npz file, and writes its outputs."""

import os
import sys

os.environ.update(FLAGS_enable_pir_api="0")  # Only the older programs have sequences.

import numpy as np
import paddle

paddle.enable_static()
given = np.load(sys.argv[1])
weights, ids = given["weights"], given["ids"]
words = paddle.static.data("words", [-1, 1], "int64", lod_level=1)
outputs = {}
for padding in (None, 0, -1):
    first = paddle.ParamAttr(initializer=paddle.nn.initializer.Assign(weights))
    rows = paddle.static.nn.embedding(words, weights.shape, True, False, padding, first)
    outputs[f"{padding} rows"] = rows
    for how in ("sum", "average", "sqrt", "max", "first", "last"):
        outputs[f"{padding} {how}"] = paddle.static.nn.sequence_pool(rows, how, pad_value=0.5)

place = paddle.CPUPlace()
executor = paddle.static.Executor(place)
executor.run(paddle.static.default_startup_program())
feed = {"words": paddle.base.create_lod_tensor(ids, [given["lengths"].tolist()], place)}
values = executor.run(feed=feed, fetch_list=list(outputs.values()), return_numpy=False)
np.savez(sys.argv[2], **{name: np.array(value) for name, value in zip(outputs, values)})
