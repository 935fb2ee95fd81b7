"""The package as users get it, outside the checkout. `scripts/test wheel` runs these."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from processes import KEY, ROOT

CACHE = Path(sys.prefix).parent

pytestmark = pytest.mark.skipif(
    "ROWMILL_WHEEL" not in os.environ, reason="opt-in: scripts/test wheel"
)

TRAIN = """
import rowmill
model = rowmill.train("clicks.tsv", model="fm", epochs=1, quiet=True)
print(model.digest, len(model.predict("clicks.tsv")))
"""
WITH_FRAMEWORKS = """
import pyarrow.parquet, rowmill.torch, subprocess, sys, torch
server = subprocess.Popen([sys.executable, "-m", "rowmill", "server", "--dir", "tables"], stderr=-1)
try:
    with rowmill.init(servers=server.stderr.readline().split()[-1].decode()):
        layer = rowmill.torch.Embedding(None, 2)
        layer([1, 2, 3]).sum().backward()
        rowmill.torch.Optimizer(layer, rowmill.SGD()).step()
        assert len(layer.table) == 3 and layer.table.distributed
finally:
    server.terminate()
    server.wait()
pyarrow.parquet.write_table(pyarrow.table({"label": [0, 1] * 50, "x": [*"ab"] * 50}), "x.parquet")
print(rowmill.train("x.parquet", test="x.parquet", quiet=True).result["test"]["auc"])
"""


def run(folder, program, *words, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    command = [folder / "env/bin" / program, *words]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True, timeout=3000)


def install(folder, source, python=sys.executable):
    subprocess.check_call([python, "-m", "venv", folder / "env"])
    run(folder, "pip", "install", "--quiet", source)


@pytest.mark.parametrize(
    ("source", "python"),
    [
        (os.environ.get("ROWMILL_WHEEL"), sys.executable),
        (os.environ.get("ROWMILL_WHEEL"), CACHE / "wheel/bin/python"),
        (f"git+file://{ROOT}", sys.executable),
    ],
    ids=["wheel", "wheel_with_the_stable_abi", "git"],
)
def test_a_fresh_environment_trains_and_predicts(source, python, tmp_path):
    install(tmp_path, source, python)
    installed = run(tmp_path, "pip", "freeze").lower().splitlines()
    assert [line[:5] for line in installed] == ["numpy", "rowmi"]
    run(tmp_path, "rowmill", "generate", "clicks", "--rows", "2000", "--out", "clicks.tsv")
    line = "train --data clicks.tsv --out model --model fm --epochs 1 --workers 2 --json"
    digest = json.loads(run(tmp_path, "rowmill", *line.split()))["digest"]
    assert run(tmp_path, "python", "-c", TRAIN).split() == [digest, "2000"]
    assert len(run(tmp_path, "rowmill", "predict", "model", "--data", "clicks.tsv").split()) == 2000
    package = next(tmp_path.glob("env/lib/*/site-packages/rowmill"))
    assert {"py.typed", "_core.pyi"} <= {path.name for path in package.iterdir()}


def test_the_wheel_has_the_digests_of_a_build_with_other_libraries(tmp_path):
    install(tmp_path, os.environ["ROWMILL_WHEEL"])
    run(tmp_path, "rowmill", "generate", "clicks", "--rows", "2000", "--out", "clicks.tsv")
    run(
        tmp_path,
        "rowmill",
        "generate",
        "graph",
        "--nodes",
        "300",
        "--edges",
        "2000",
        "--out",
        "toy",
    )
    lines = [f"train --data clicks.tsv --model {name}" for name in ("deep-counts", "dcn", "dlrm")]
    lines += [f"train --data clicks.tsv --model fm --isa {name}" for name in ("sse4", "scalar")]
    lines += ["train --data clicks.tsv --row-type fp16 --precision bf16 --dropout 0.1 --layer-norm"]
    lines += [f"graph train --edges toy --model {name}" for name in ("graphsage", "gat", "line")]
    lines += ["graph train --edges toy --precision int16"]
    lines += ["graph train --edges toy/edges.tsv --model deepwalk"]
    log = "recommend train --data toy/edges.tsv --user 1 --item 2"
    for line in [*lines, log, f"{log} --time position"]:
        words = f"{line} --epochs 2 --out model --overwrite --quiet --json".split()
        wheel, built = (
            json.loads(run(tmp_path, program, *words))["digest"]
            for program in ("rowmill", ROOT / "build/rowmill")
        )
        assert wheel == built, line


def test_the_wheel_trains_under_the_loader_of_glibc_2_28(tmp_path):
    install(tmp_path, os.environ["ROWMILL_WHEEL"], CACHE / "wheel-3.11/bin/python")
    run(tmp_path, "rowmill", "generate", "clicks", "--rows", "2000", "--out", "clicks.tsv")
    pyarrow.parquet.write_table(
        pyarrow.table({"label": [0, 1] * 50, "x": [*"ab"] * 50}), tmp_path / "x.parquet"
    )
    [glibc] = CACHE.glob("wheel/*/sysroot/lib64")
    loader = [glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path"]
    loader += [f"{glibc}:{CACHE}/wheel/lib", tmp_path / "env/bin/python"]
    script = f"""{TRAIN}
import os
print(rowmill.train("x.parquet", test="x.parquet", quiet=True).result["test"]["auc"])
print(os.confstr("CS_GNU_LIBC_VERSION"))"""
    expected = run(tmp_path, "python", "-c", TRAIN).split()
    assert run(tmp_path, *loader, "-c", script).split() == [*expected, "1.0", "glibc", "2.28"]


def test_the_wheel_indexes_a_large_catalogue(tmp_path):
    install(tmp_path, os.environ["ROWMILL_WHEEL"])
    events = "".join(f"{item // 20},{item}\n" for item in range(100_000))
    (tmp_path / "log.csv").write_text("user,item\n" + events)
    line = "recommend train --data log.csv --out model --dim 8 --negatives 63 --epochs 1 --quiet"
    run(tmp_path, "rowmill", *line.split())
    serve = [tmp_path / "env/bin/python", "-I", "-m", "rowmill", "serve", tmp_path / "model"]
    serve += ["--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "indexed 100,000 items" in next(
                line for line in server.stderr if "index" in line
            )
        finally:
            server.terminate()


def test_the_wheel_carries_its_libraries_and_lives_with_frameworks(tmp_path):
    install(tmp_path, os.environ["ROWMILL_WHEEL"])
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    linked = subprocess.check_output(["ldd", *packages.glob("rowmill/*.so*")], text=True)
    outside = {
        line.split()[0].split(".")[0]
        for line in linked.splitlines()
        if "=>" in line and str(packages) not in line
    }
    assert outside <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "libresolv", "librt"}
    assert len(list(packages.glob("rowmill/*blas*"))) == 1

    # PyTorch is several gigabytes, so it is borrowed from this environment.
    (packages / "frameworks.pth").write_text(
        str(next(Path(sys.prefix).glob("lib/*/site-packages")))
    )
    for first in ("rowmill, torch, pyarrow", "torch, pyarrow.flight, rowmill", "pyarrow, rowmill"):
        script = f"import {first}\nassert {str(packages)!r} in rowmill.__file__{WITH_FRAMEWORKS}"
        assert run(tmp_path, "python", "-c", script, ROWMILL_KEY=KEY).split()[-1] == "1.0"
