"""The manual's `rowmill` commands, run as they stand on files of the names that they use."""

import itertools
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import BINARY, ROOT, rowmill, write_table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FLAGS = (ROOT / "tests/interface/flags.txt").read_text()
# Other tests run these with what they need: a scheduler, a device, a free port or an object store.
# A store's client must never run here, where it could reach the network.
NOT_RUN = re.compile(r"--on (slurm|kubernetes)|--device|--listen|--ps_hosts|tflite|://|\$|FLAGS")


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = [line.split(" # ")[0] for line in "".join(blocks).replace("\\\n", "").splitlines()]
    return [line for line in lines if re.search(r"(^|[|/] ?|^ +)rowmill [a-z]", line)]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    table = write_table(folder / "new.csv", 250).read_text().replace("city", "item")
    (folder / "tuesday").mkdir()
    for name in ["test.csv", "new.csv", "new.tsv", "logs/a.csv", "monday/a.csv", "clicks.tsv"]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(table)
    (folder / "clicks.csv").write_text(table)
    tuesday = write_table(folder / "tuesday/a.csv", 250, seed=1)
    tuesday.write_text(tuesday.read_text().replace("city", "item"))
    pairs = [(a, (a * 3 + b) % 20) for a in range(20) for b in (1, 2)]
    for name in ("friends.txt", "edges.tsv"):
        (folder / name).write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
    for name, part in (("bought.csv", pairs[1:]), ("bought-later.csv", pairs[:1])):
        (folder / name).write_text("buyer,sku\n" + "".join(f"{a},{b}\n" for a, b in part))
    events = [
        f"u{i % 9},i{i % 7},i{i % 5}|i{i % 3},{i % 2},{i % 4 // 3},{i / 7}" for i in range(99)
    ]
    for name in ("events.csv", "views.csv"):
        (folder / name).write_text("\n".join(["user,item,seen,click,buy,seconds", *events]))
    for name, part in (("plays.csv", pairs[1:]), ("plays-later.csv", pairs[:1])):
        lines = [f"{a},{b},{a + b}\n" for a, b in part]
        (folder / name).write_text("user_id,item_id,ts\n" + "".join(lines))
    (folder / "songs.csv").write_text("item_id,genre\n1,folk\n2,folk\n")
    (folder / "pairs.tsv").write_text("0\t7\n")
    (folder / "items.txt").write_text("item:3\n")
    (folder / "bin").mkdir()
    (folder / "bin/consume-clicks").write_text("#!/bin/sh\ncat clicks.csv\n")
    (folder / "bin/consume-clicks").chmod(0o755)
    (folder / "build").symlink_to(Path(BINARY).parent)
    rowmill("train", "--data", "clicks.csv", "--out", "model", "--epochs", 1, cwd=folder)
    rowmill("graph", "train", "--edges", "edges.tsv", "--out", "walks", "--epochs", 1, cwd=folder)
    rowmill("export", "walks", "--to", "npy", "--out", "nodes.npy", cwd=folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.stem)
def test_commands_run(page, files, tmp_path):
    folder = shutil.copytree(files, tmp_path / "here", symlinks=True)
    if page.stem == "README":
        table = folder / "clicks.csv"
        table.write_text(table.read_text().replace(",click\n", ",clicked\n"))
    for line in commands(page):
        words = shlex.split(line[line.index("rowmill ") :])[1:]
        name = (
            " ".join(words[:2])
            if words[0] in ("graph", "generate", "job", "recommend")
            else words[0]
        )
        for before, word in itertools.pairwise(words):
            if word.startswith("--") and before != "--scheduler-arg":
                assert re.search(rf"^{name} {word}\b", FLAGS, re.MULTILINE), line
        if NOT_RUN.search(line):
            continue
        # Each example starts afresh, unless it says otherwise.
        if "train" in name and "--init-from" not in words:
            shutil.rmtree(folder / words[words.index("--out") + 1], ignore_errors=True)
        if kept := re.search(r"model/checkpoint-\d+.json", line):
            shutil.copy(folder / "model/manifest.json", folder / kept[0])
        line = line.replace("--nodes 100000 --edges 1000000", "--nodes 100 --edges 500")
        script = f'set -o pipefail; PATH="$PWD/bin:$PWD/build:$PATH"; {line}'
        done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, timeout=600)
        assert done.returncode == 0, (line, done.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
