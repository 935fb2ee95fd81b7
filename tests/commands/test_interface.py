"""No flag, JSON key, route or metric that the manual shows disappears."""

import json
import re
import shutil
import sys
import urllib.request

from support import ROOT, result_of, rowmill, start

sys.path.append(str(ROOT / "tests/interface"))
from names import require_listed

STORED = ROOT / "tests/stored/format-1"


def test_flags():
    found = []
    for name in re.findall(r"^  (\w+(?: \w+)?) ", rowmill("--help").stdout, re.MULTILINE):
        text = rowmill(*name.split(), "--help").stdout
        found += [f"{name} {flag}" for flag in re.findall(r"^  (--\S+(?: \S+)?)", text, re.M)]
    require_listed("flags", found, lambda line: re.search(r"--\S+", line)[0])


def keys(value, path):
    if isinstance(value, list):
        for each in value:
            yield from keys(each, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(".options"):  # Those are the flags.
        for key, each in value.items():
            yield f"{path}.{key}"
            yield from keys(each, f"{path}.{key}")


LINES = {
    "train": "train --data clicks.csv --valid clicks.csv --test clicks.csv --group user --out a",
    "train, once": "train --data clicks.csv --model lr --epochs 1 --workers 1 --out b",
    "predict": "predict multiclass --data clicks.csv --keep user",
    "evaluate": "evaluate fm --data clicks.csv",
    "explain": "explain fm --data clicks.csv",
    "evaluate, classes": "evaluate multiclass --data clicks.csv",
    "evaluate, numbers": "evaluate regression --data clicks.csv",
    "inspect DIR": "inspect multiclass",
    "inspect DIR, graph": "inspect gcn",
    "inspect FILE": "inspect clicks.csv",
    "export": "export fm --to tsv --out rows.tsv",
    "export, layers": "export fm --to onnx --out fm.onnx",
    "export, serving": "export fm --to serving --out small",
    "train, in place": "train --data clicks.csv --init-from lr --out lr --epochs 1",
    "rollback": "rollback lr",
    "compact": "compact deltas",
    "doctor": "doctor",
    "generate clicks": "generate clicks --rows 10 --out generated.tsv",
    "generate graph": "generate graph --nodes 50 --edges 200 --out toy",
    "graph info": "graph info --edges toy",
    "graph train": "graph train --edges toy --epochs 1 --out c",
    "graph train, links": "graph train --edges edges.tsv --test link.tsv --epochs 1 --out d",
    "graph predict": "graph predict gcn --edges edges.tsv --nodes nodes.tsv",
    "graph predict, vectors": "graph predict line --edges edges.tsv",
    "graph predict, chances": "graph predict c --edges toy --probabilities",
    "graph predict, links": "graph predict line --edges edges.tsv --links",
    "graph predict, pairs": "graph predict line --edges edges.tsv --pairs link.tsv",
    "graph evaluate": "graph evaluate c --edges toy",
    "graph evaluate, links": "graph evaluate d --edges edges.tsv --test link.tsv",
    "recommend train": "recommend train --data plays.csv --test pair.csv --epochs 1 --out e",
    "recommend predict": "recommend predict e",
    "similar": "similar line --ids ids --top 2",
    "launch": "launch job.json --logs logs",
    "job status": "job status logs",
}


def test_json_keys(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "copy")
    (folder / "ids").write_text("1\n")
    (folder / "link.tsv").write_text("0\t2\n")
    (folder / "plays.csv").write_text("user,item\n1,5\n1,6\n2,6\n2,7\n")
    (folder / "pair.csv").write_text("user,item\n1,7\n")
    job = {"jobName": "a", "taskRoles": [{"name": "b", "command": "true"}]}
    (folder / "job.json").write_text(json.dumps(job))
    found = [
        key
        for name, line in LINES.items()
        for key in keys(result_of(*line.split(), cwd=folder), name.split(",")[0] + " ")
    ]
    require_listed("json", found, lambda line: line.split()[-1])


def test_routes_and_metrics():
    server = start("serve", STORED / "multiclass", "--listen", "127.0.0.1:0")
    requests = {
        "/v1/predict": {"rows": [{"user": "u1"}]},
        "/v1/embeddings": {"column": "user", "ids": ["u1"]},
        "/healthz": None,
        "/metrics": None,
    }
    found = []
    try:
        port = int(server.stderr.readline().rsplit(":", 1)[1])
        for route, body in requests.items():
            data = body and json.dumps(body).encode()
            with urllib.request.urlopen(f"http://127.0.0.1:{port}{route}", data, 30) as reply:
                text = reply.read().decode()
            name = f"{'POST' if body else 'GET'} {route} "
            found += [name.strip(), *(f"{name}request .{key}" for key in body or [])]
            found += keys(json.loads(text), f"{name}reply ") if text.startswith("{") else []
            found += [name + metric for metric in re.findall(r"^# TYPE (\S+)", text, re.M)]
    finally:
        server.terminate()
        server.communicate()
    require_listed("http", found, lambda line: line.split()[-1].removeprefix("rowmill_"))
