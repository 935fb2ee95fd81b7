"""One table, written in any form, gives one model."""

import csv
import gzip
import json
import shutil
import subprocess

import numpy as np
import pytest

import forms
from support import MODELS, SMALL, digest, predictions, refusal, result_of, train

WORDS = ["Oslo", "São Paulo", "Paris, TX", 'The "Hub"', "a;b", "x\ty", "two\nlines", "\\", "€"]


def random_table(seed, count=300):
    """Ids, words, numbers, gaps and lists. The names are sorted, as a TFRecord's are."""
    rng = np.random.default_rng(seed)
    makers = [
        lambda: int(rng.integers(20)) + 2**62,
        lambda: str(rng.choice(WORDS)),
        lambda: round(float(rng.normal(0, 900)), 2),
        lambda: None if rng.random() < 0.2 else int(rng.integers(-3, 50)),
        lambda: [int(x) for x in rng.integers(30, size=rng.integers(4))],
        lambda: [f"t{x}" for x in rng.integers(9, size=rng.integers(1, 4))],
    ]
    chosen = [makers[i] for i in [2, *rng.integers(len(makers), size=rng.integers(2, 8))]]
    return [
        {f"c{i}": make() for i, make in enumerate(chosen)} | {"label": int(rng.integers(2))}
        for _ in range(count)
    ]


def with_commas(value):
    swapped = str.maketrans(",.", ".,")
    return f"{value:,}".translate(swapped) if isinstance(value, float) else str(value)


def without_gaps(rows):
    return [{k: v for k, v in row.items() if v is not None} for row in rows]


TABLE_FORMS = {
    "tsv": lambda rows: forms.delimited(rows, delimiter="\t"),
    "quoted": lambda rows: forms.delimited(rows, quoting=csv.QUOTE_ALL),
    "utf-16": lambda rows: forms.delimited(rows, encoding="utf-16", delimiter="\t"),
    "utf-16-be": lambda rows: b"\xfe\xff" + forms.delimited(rows, encoding="utf-16-be"),
    "german": lambda rows: forms.delimited(rows, with_commas, delimiter=";"),
    "thousands": lambda rows: forms.delimited(
        rows, lambda v: f"{v:,}" if isinstance(v, float) else str(v)
    ),
    "notes": lambda rows: b"Report\nMade by,Ann\n\n" + forms.delimited(rows),
    "last separator": lambda rows: forms.delimited(rows, lineterminator=",\n"),
    "jsonl": forms.jsonl,
    "jsonl, compact": lambda rows: forms.jsonl(rows, ensure_ascii=False, separators=",:"),
    "jsonl, keys left out": lambda rows: forms.jsonl(rows[:1] + without_gaps(rows[1:])),
    "tfrecord": forms.tfrecord,
    "tfrecord, unpacked": lambda rows: gzip.compress(forms.tfrecord(rows, packed=False)),
}


def written(tmp_path, data, name="data"):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return tmp_path / name


@pytest.mark.parametrize("seed", range(6))
def test_any_table_reads_back_the_same(seed, tmp_path, out):
    rows = random_table(seed)
    clean = written(tmp_path, forms.delimited(rows), "clean")
    expected = digest(clean, out / "clean")
    scores = predictions(out / "clean", clean)
    for name, form in TABLE_FORMS.items():
        path = written(tmp_path, form(rows))
        assert digest(path, out) == expected, name
        np.testing.assert_array_equal(predictions(out / "clean", path), scores, name)


def slots(seed, count=300):
    rng = np.random.default_rng(seed)
    return [
        {"1": int(rng.integers(2))}
        | {k: [int(x) + 10**9 for x in rng.integers(30, size=rng.integers(1, 4))] for k in "234"}
        for _ in range(count)
    ]


def fields(row, form):
    return " ".join(form.format(k, x) for k in "234" for x in row[k])


SLOT_FORMS = {
    "paddle": forms.paddle,
    "paddle-reversed": lambda rows: forms.paddle(rows, "{1}:{0}"),
    "multislot": forms.multislot,
    "libffm": lambda rows: forms.lines(rows, lambda r: f"{r['1']}\t{fields(r, '{}:{}:1')} "),
    "vw": lambda rows: forms.lines(rows, lambda r: f"{2 * r['1'] - 1} {fields(r, '|{} {}')}"),
}


@pytest.mark.parametrize("name", SLOT_FORMS)
def test_slots_of_ids_read_back_the_same(name, tmp_path, out):
    rows = slots(1)
    expected = digest(written(tmp_path, forms.jsonl(rows)), out)
    path = written(tmp_path, SLOT_FORMS[name](rows))
    assert result_of("inspect", path)["format"] == name
    assert digest(path, out) == expected
    assert digest(path, out, "--format", name, "--threads", 3) == expected

    parts = tmp_path / "parts"
    parts.mkdir()
    for i in range(3):
        written(parts, SLOT_FORMS[name](rows[i::3]), f"part-{i}")
    written(parts, "", "_SUCCESS")
    result = train(parts, out / "files", *SMALL, "--shard", "files", "--epochs", 1)
    assert result["examples"] == len(rows)


@pytest.mark.parametrize(
    ("labelled", "bare"),
    [
        ("1 3:1 7:0.5\n0 qid:4 2:1 # note\n", "3:1 7:0.5\n2:1\n"),
        ("1 0:3:1 1:7:0.5\n0 0:2:1\n", "0:3:1 1:7:0.5\n0:2:1\n"),
        ("1 2 'a|u x y:2 |v z\n-1 |u:2 y k\n", "'a|u x y:2 |v z\n|u y:2 k:2\n"),
        ("click:1 a:5 a:6 b:0.5\nclick:0 a:6 b:2.5\n", "a:5 a:6 b:0.5\nb:2.5 c:9 a:6\n"),
        ("1 1 2 5 6 2 0.5 1\n1 0 1 6 2 2.5 3\n", "2 5 6 2 0.5 1\n1 6 2 2.5 3\n"),
        ('{"label":1,"u":{"a":"x"}}\n{"label":0,"u":{"a":"y"}}\n', '{"u.a":"x"}\n{"U":{"A":"y"}}'),
    ],
)
def test_prediction_files_may_lack_the_label(labelled, bare, tmp_path, out):
    train(written(tmp_path, labelled * 20), out, *SMALL)
    expected = predictions(out, written(tmp_path, labelled))
    assert expected[0] > expected[1]
    np.testing.assert_array_equal(predictions(out, written(tmp_path, bare)), expected)
    assert "label" in refusal("evaluate", out, "--data", written(tmp_path, bare))


@pytest.mark.parametrize("model", MODELS)
def test_a_format_without_fields(model, tmp_path, out):
    """The label is the parity of two ids, which only a model with pairs or a tower can learn."""
    pairs = np.random.default_rng(0).integers(6, size=(3000, 2))
    path = written(tmp_path, "".join(f"{(a + b) % 2} {a}:1 {b + 6}:1\n" for a, b in pairs))
    if model == "dlrm":
        assert "has only one" in refusal("train", "--data", path, "--out", out, "--model", model)
        return
    auc = train(path, out, "--model", model, "--hidden", "32,16", "--test", path)["test"]["auc"]
    assert auc < 0.6 if model == "lr" else auc > 0.99


def test_quantities_in_a_sparse_format_are_read_as_in_a_table(tmp_path, out):
    rng = np.random.default_rng(0)
    rows = [(rng.integers(2), rng.normal(5e4, 1e4), rng.poisson(2) / 4) for _ in range(400)]
    text = "".join(f"{y} 1:{a} {f'2:{b}' if b else ''} 9:1\n" for y, a, b in rows)
    columns = result_of("inspect", written(tmp_path, text))["columns"]
    assert [c["name"] for c in columns] == ["label", "features", "features:1", "features:2"]
    assert [c["missing"] for c in columns] == [0, 0, 0, 0]
    assert ["numeric" in c["kind"] for c in columns] == [False, False, True, True]


def test_a_missing_feature_column_is_named(tmp_path, out):
    rows = random_table(0)
    train(written(tmp_path, forms.jsonl(rows)), out, *SMALL, "--epochs", 1)
    fewer = [{k: v for k, v in row.items() if k != "c0"} for row in rows]
    for form in (forms.jsonl, forms.delimited, forms.tfrecord):
        assert "'c0' is missing" in refusal(
            "predict", out, "--data", written(tmp_path, form(fewer))
        )


@pytest.mark.skipif(not shutil.which("zstd"), reason="needs the zstd command")
def test_zstd(clicks, tmp_path, out):
    text = clicks.read_bytes()
    halves = [subprocess.check_output("zstd", input=part) for part in (text[:9999], text[9999:])]
    data = b"".join(halves)
    assert digest(written(tmp_path, data), out) == digest(clicks, out)
    for damaged, cause in [(data[:-3], "truncated"), (data[:-1] + bytes([~data[-1] & 255]), "dam")]:
        assert cause in refusal("train", "--data", written(tmp_path, damaged), "--out", out / "x")


GOOD = {
    "libsvm": "1 3:1\n0 2:1\n",
    "libffm": "1 0:3:1\n0 0:2:1\n",
    "vw": "1 |a x\n-1 |a y\n",
    "paddle": "click:1 a:5\nclick:0 a:6\n",
    "multislot": "1 1 1 5\n1 0 1 6\n",
    "jsonl": '{"label":1,"a":"x"}\n{"label":0,"a":"y"}\n',
}


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("libsvm", "1 3", "'3' is not index:value"),
        ("libsvm", "1 3:x", "'x' is not a finite number"),
        ("libsvm", "1 3:inf", "'inf' is not a finite number"),
        ("libsvm", "1,2 3:1", "one label"),
        ("libsvm", "1 3:1\0", "zero byte"),
        ("libsvm", "1" + " 3:1" * 2**20, "more than 1,048,576 values"),
        ("libffm", "1 3:1", "field:index:value"),
        ("vw", "1 x", "no '|'"),
        ("vw", "1 1 1 |a x", "is not a label, an importance or a tag"),
        ("paddle", "click:1 a", "slot:value"),
        ("multislot", "1 1 99999999 5", "ends inside slot 2"),
        ("multislot", "1 1", "found 1 slots, expected 2"),
        ("jsonl", '{"label":1,"a":"x"', "JSON"),
        ("jsonl", '{"label":1,"a":"x",}', "JSON"),
        ("jsonl", '{"label":1 "a":"x"}', "JSON"),
        ("jsonl", '{"label":1,"a":"x"} {"label":1}', "more after"),
        ("jsonl", '{"label":1,"a":oops}', "'oops' is not a JSON value"),
        ("jsonl", '{"label":1,"a":"\\u0000"}', "zero byte"),
        ("jsonl", '{"a":' + "[" * 10**5 + "]" * 10**5 + "}", "nested more than 32 deep"),
        ("jsonl", '{"a":"x"}', "the label is missing"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_line_is_named_or_skipped(name, line, cause, tmp_path, out):
    path = written(tmp_path, GOOD[name] * 80 + line + "\n" + GOOD[name])
    message = refusal("train", "--data", path, "--out", out, "--model", "lr")
    assert message.startswith(f"{path}:161: ")
    assert cause in message
    assert train(path, out, "--model", "lr", "--skip-bad-lines")["skipped_lines"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps([{"label": 1}], indent=1), "one JSON array"),
        (b"PAR1\x15\x04", "Parquet"),
        ('label,a\n1,"1,234"\n0,"2,345"\n', "--decimal"),
        (forms.tfrecord(slots(0, 9))[:-1], ":9: the TFRecord file is truncated"),
        (forms.tfrecord(slots(0, 9))[:-1] + b"?", ":9: the record fails its checksum"),
        (forms.tfrecord(slots(0, 9)) + b"?" * 20, ":10: the TFRecord's length fails"),
        (forms.jsonl({"label": i % 2, f"k{i}": 1} for i in range(100_001)), "100,000 columns"),
    ],
    ids=range(7),
)
def test_files_that_are_refused(text, cause, tmp_path, out):
    assert cause in refusal("train", "--data", written(tmp_path, text), "--out", out)


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_line_is_learnt_or_counted_and_never_lost(seed, tmp_path, out):
    rng = np.random.default_rng(seed)
    rows = slots(seed, 200)
    for name, form in {"jsonl": forms.jsonl, **SLOT_FORMS}.items():
        lines = [bytearray(line) for line in form(rows).splitlines(keepends=True)]
        for damaged in rng.choice(len(lines), 10, replace=False):
            line = lines[damaged]
            line[rng.integers(len(line) // 2, len(line) - 1)] = rng.choice(list(b' :|,"[]{}-.'))
        flags = ["--format", name, "--skip-bad-lines", "--model", "fm", "--epochs", 1]
        flags += ["--overwrite", *(["--label", 1] if name.startswith(("jsonl", "paddle")) else [])]
        result = train(written(tmp_path, b"".join(lines)), out, *flags)
        assert result["examples"] + result["skipped_lines"] == len(rows), name
        assert result["skipped_lines"] <= 10, name


@pytest.mark.parametrize("text", ["{}\n{}\n", '{"a": {}}\n'])
def test_records_without_any_value_are_refused(text, tmp_path, out):
    path = tmp_path / "empty.jsonl"
    path.write_text(text)
    message = refusal("train", "--data", path, "--out", out, "--format", "jsonl")
    assert message.startswith(f"{path}:1: neither")
