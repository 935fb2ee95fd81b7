"""The model depends on the data, the options and the seed, and on nothing else."""

import gzip
import signal
from pathlib import Path

import pytest

from support import (
    MODELS,
    SMALL,
    contents,
    digest,
    refusal,
    result_of,
    rowmill,
    saved_step,
    start,
    train,
    wait_until,
)


@pytest.mark.parametrize("model", MODELS)
def test_threads_do_not_matter(model, clicks, out):
    assert len({digest(clicks, out, "--model", model, "--threads", n) for n in (1, 2, 3)}) == 1


@pytest.mark.parametrize("batch", [64, 50])
def test_bf16_is_one_result_too(batch, clicks, out):
    flags = ["--hidden", "96,33", "--batch", batch]
    ways = [["--threads", 1], ["--threads", 3], ["--workers", 3]]
    narrow = {digest(clicks, out, *flags, "--precision", "bf16", *way) for way in ways}
    assert len(narrow) == 1
    assert digest(clicks, out, *flags) not in narrow


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", MODELS)
def test_avx2_and_avx512_agree(model, precision, clicks, out):
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no AVX-512")
    flags = ["--model", model, "--dim", 16, "--hidden", "130,33", "--precision", precision]
    assert len({digest(clicks, out, *flags, "--isa", isa) for isa in ("avx2", "avx512")}) == 1


def test_options_do_matter(clicks, out):
    changes = [
        [],
        ["--seed", 1],
        ["--lanes", 3],
        ["--batch", 50],
        ["--lr", 0.3],
        ["--clip", 1e-4],
        ["--weight-decay", 0.1],
        ["--warmup-steps", 9],
        ["--dense-lr", 0.1],
        ["--epochs", 1],
    ]
    assert len({digest(clicks, out, *flags) for flags in changes}) == len(changes)


def test_storage_does_not_matter(clicks, tmp_path, out):
    text = clicks.read_bytes()
    lines = text.splitlines(keepends=True)
    header = b",".join(b"c%d" % i for i in range(1, 40))
    copies = {
        "plain.gz": gzip.compress(text),
        "members.gz": gzip.compress(text[:1001]) + gzip.compress(text[1001:]),
        "crlf.tsv": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").rstrip(b"\r\n"),
        "header.csv": b"Label," + header + b"\n" + text.replace(b"\t", b", "),
        "parts/a/0": b"".join(lines[:700]),
        "parts/a/1": b"",
        "parts/b.gz": gzip.compress(b"".join(lines[700:])),
        "parts/_SUCCESS": b"not data",
    }
    for name, data in copies.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    expected = digest(clicks, out)
    for name in [*list(copies)[:4], "parts", "parts/[ab]*"]:
        assert digest(tmp_path / name, out) == expected, name


def test_a_pipe_gets_one_pass(clicks, out):
    piped = train("-", out, *SMALL, input=clicks.read_text())
    streamed = ["--epochs", 1, "--stream"]
    assert (piped["examples"], piped["digest"]) == (3000, digest(clicks, out, *streamed))
    assert "only once" in refusal(
        "train", "--data", "-", "--out", out / "x", "--epochs", 2, input=""
    )


def test_a_config_file_holds_any_flags(clicks, tmp_path, out):
    config = tmp_path / "job.toml"
    config.write_text(
        f'data = ["{clicks}"]\nhidden = [12, 6]\ndim = 4\nepochs = 5\ndense_lr = 0.01\n'
    )
    configured = result_of("train", "--config", config, "--out", out, "--epochs", 2)
    assert configured["digest"] == digest(clicks, out, "--dense-lr", 0.01)
    config.write_text("epoch = 5\n")
    assert "epoch" in refusal("train", "--config", config)


def test_fixed_epochs_train_on_every_row(table, out):
    result = train(table, out, "--epochs", 3, "--batch", 77, "--model", "lr")
    assert (result["examples"], result["epochs"], result["tasks"][0]["examples"]) == (4500, 3, 4500)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_resumes_to_the_same_model(how, clicks, tmp_path, out):
    flags = ["--epochs", 40, "--hidden", "64,64"]
    line = ["train", "--data", clicks, "--out", out, *flags, "--resume", "--checkpoint-every", 100]
    with start(*line) as process:
        wait_until(lambda: saved_step(out) > 0)
        assert result_of("inspect", out)["step"] > 0
        assert "another rowmill process" in refusal(*line)
        process.send_signal(how)
        assert process.wait() == (-how if how == signal.SIGKILL else 1)
        assert how == signal.SIGKILL or f"Step {saved_step(out)} is saved" in process.stderr.read()
    step = saved_step(out)
    resumed = result_of(*line, "--threads", 3)
    assert (resumed["resumed_from_step"], resumed["examples"]) == (step, 40 * 3000)
    assert resumed["digest"] == digest(clicks, tmp_path / "whole", *flags)

    before = contents(out)
    assert result_of(*line)["digest"] == resumed["digest"]
    assert contents(out) == before
    assert sum(name.startswith("weights") for name in before) == 1


def test_resuming_takes_more_epochs_but_no_other_change(clicks, tmp_path, out):
    data = tmp_path / "data.tsv"
    lines = clicks.read_text().splitlines(keepends=True)
    data.write_text("".join(lines))
    train(data, out, *SMALL, "--epochs", 1)
    line = ["train", "--data", data, "--out", out, "--resume"]
    assert "with --dim 4, but --dim is now 8" in refusal(*line, "--dim", 8)
    for changed in (lines + lines[:1], lines[:1500] + lines[1501:1499:-1] + lines[1502:]):
        data.write_text("".join(changed))
        assert "the input has changed" in refusal(*line, "--epochs", 2)
    data.write_text("".join(lines))
    assert result_of(*line, "--epochs", 2)["digest"] == digest(clicks, tmp_path / "whole")


def test_init_from_goes_on_with_the_same_columns_and_state(table, tmp_path, out):
    # With one batch for the whole file and one lane, only the order of the sums is left to differ.
    flags = [*SMALL, "--model", "deepfm", "--batch", 1500]
    train(table, tmp_path / "first", *flags, "--epochs", 2)
    before = contents(tmp_path / "first")
    second = train(table, out, "--init-from", tmp_path / "first", "--epochs", 2, "--test", table)
    whole = train(table, tmp_path / "whole", *flags, "--epochs", 4, "--test", table)
    assert second["test"]["logloss"] == pytest.approx(whole["test"]["logloss"], abs=1e-6)
    assert (second["step"], second["resumed_from_step"]) == (4, 0)
    assert "São Paulo" in rowmill("export", out, "--to", "tsv", "--out", "-").stdout
    assert contents(tmp_path / "first") == before
    assert "--dim" in refusal(
        "train", "--data", table, "--out", out / "x", "--init-from", out, "--dim", 9
    )
