"""Flags that are given twice, and config files that are not what they should be."""

import resource
import subprocess

import pytest

from support import BINARY, SMALL, refusal, result_of, rowmill, train


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("train --weight click --weight=stars", "--weight"),
        ("train --epochs 1 --epochs 2", "--epochs"),
        ("graph train --lr 0.1 --dim 4 --lr 0.1", "--lr"),
        ("predict model --out a --out b", "--out"),
        ("train --config a.toml --config b.toml", "--config"),
    ],
)
def test_a_flag_of_one_value_is_refused_twice(line, flag, tmp_path):
    for name in ("a.toml", "b.toml"):
        (tmp_path / name).write_text("dim = 4\n")
    done = subprocess.run([BINARY, *line.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{flag} takes one value, but is given more than once" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('weight = ["click", "stars"]', "--weight takes one value"),
        ("dim = 4\ndim = 8", "--dim takes one value"),
        ("dense_lr = 0.1\ndim = 4\ndense-lr = 0.2", "dense-lr is given more than once"),
        (f"dim = 4\n[{'b.' * 9000}b]", "flags.toml:2: a config file has no tables"),
        (f"[{'b' * 500_000}]\n" + "".join(f"k{i}=1\n" for i in range(9000)), "has no tables"),
        (f"{'b.' * 300}dim = 4", "is not a flag of this command"),
        (f"hidden = [{'1,' * 20_000}1]", "20,000 words and commas"),
        ("#" * (2 << 20), "may have 1.0 MiB"),
    ],
    ids=["list", "twice", "apart", "dotted table", "long table", "dotted key", "values", "bytes"],
)
def test_a_wrong_config_file_is_refused_in_little_memory(text, message, tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))

    (config := tmp_path / "flags.toml").write_text(text)
    assert message in refusal("train", "--config", config, preexec_fn=limit_memory)


def test_the_local_launcher_gives_its_tasks_each_flag_once(table, tmp_path, out):
    (config := tmp_path / "flags.toml").write_text("servers = 2\nworkers = 3\n")
    line = ["--data", table, "--out", out, "--epochs", 1, *SMALL, "--config", config]
    tasks = result_of("train", *line, "--workers=1")["tasks"]
    assert [task["role"] for task in tasks] == ["worker", "server", "server"]
    flags = ["--epochs", 1, *SMALL, "--mode", "async", "--threads", 2]
    tasks = train(table, tmp_path / "async", *flags)["tasks"]
    assert [task["role"] for task in tasks] == ["worker", "worker", "server"]


def test_a_flag_that_the_model_ignores_is_named(clicks, tmp_path):
    flags = ["--model", "fm", "--dim", 4, "--hidden", 8, "--cross-layers", 1, "--epochs", 1]
    result = rowmill("train", "--data", clicks, "--out", tmp_path / "m", *flags)
    assert "fm has no use for --hidden or --cross-layers\n" in result.stderr


def test_the_help_of_a_family_lists_its_own_commands():
    listed = rowmill("job", "--help").stdout
    assert "job status" in listed
    assert "graph train" not in listed


def test_a_range_with_a_dash_is_told_how_to_write_it(table, out):
    assert "MIN:MAX" in refusal("train", "--data", table, "--out", out, "--workers", "2-4")
