"""The job page, in Chromium."""

import json
import os
import re
import shlex
import signal
import socket
import sys
import urllib.error

import pytest

from browser import DIRECT, chromium
from jobs import User, after, by_name, fake_program, role, write_job
from support import wait_until

MARKUP = "</script><img src=x onerror=\"document.title='run'\"><b>bold</b> &amp; <!-- é"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def user(tmp_path):
    with User(tmp_path) as user:
        yield user


def url_of(launcher):
    return next(line for line in launcher.stderr if line.startswith("page: ")).split()[1]


def row(browser, task):
    return dict(zip(browser.texts("#tasks th"), browser.texts(f'tr[data-task="{task}"] td')))


def test_logs_are_live_and_stay_text_also_when_the_job_is_over(browser, user, tmp_path):
    say = f"printf '%s\\n' {shlex.quote(MARKUP)}"
    progress = r"printf '\e[31m10%%\rdone\n' >&2"
    flaky = f"! mkdir tried && {say} && {after('go')} && {progress}"
    job = write_job(
        tmp_path,
        role("idle", "sleep 300"),
        role("worker", flaky, minSucceededTaskCount=1),
        retryCount=1,
    )
    launcher = user.start(*user.launch_words(job))
    browser.open(url_of(launcher))
    wait_until(lambda: browser.texts("pre")[:1] == [MARKUP + "\n"])
    wait_until(lambda: row(browser, "worker-0")["state"] == "running")
    assert row(browser, "worker-0")["restarts"] == "1"
    (tmp_path / "go").touch()
    user.finish(launcher)

    def check_the_end():
        wait_until(lambda: browser.texts("#state") == ["succeeded"])
        output, errors = browser.texts("pre")
        assert output == MARKUP + "\n"
        assert errors.endswith("\ndone\n")
        assert browser.texts("img, pre *") == []
        assert browser.evaluate("document.title") == "test: succeeded"
        assert row(browser, "idle-0")["state"] == "stopped"
        browser.click("option[value=events]")
        assert "worker-0 exited with status 1; running the job again" in browser.texts("pre")[0]
        assert browser.errors() == []

    check_the_end()  # The page that was open, whose server has gone.
    browser.open((user.logs / "job.html").as_uri())
    check_the_end()
    browser.open(user.start("job", "page", user.logs).stdout.readline())
    check_the_end()


def test_the_page_shows_joins_and_leaves(browser, user, clicks):
    line = ["train", "--data", clicks, "--out", "model", "--epochs", 99999, "--workers", "1:2"]
    launcher = user.start(*line, "--on", "local", "--logs", user.logs, "--max-restarts", 0)
    browser.open(url_of(launcher))
    wait_until(lambda: (user.job("status")["tasks"][-1]["usage"] or {}).get("step", 0) > 1)
    os.kill(by_name(user.job("status"), "pid")["worker-0"], signal.SIGTERM)
    wait_until(lambda: "left: it exited with status 143" in browser.texts("#history td"))
    assert browser.texts("#history td").count(f"joined, on {socket.gethostname()}") == 3
    assert row(browser, "worker-0")["state"].startswith("stopped")
    assert row(browser, "worker-1")["state"] == "running"


def test_the_page_shows_training_and_names_the_slow_task(browser, user, clicks, tmp_path):
    train = shlex.join(["rowmill", "train", "--data", str(clicks), "--out", "model", "--dim", "4"])
    # With one lane, one of the two workers computes everything.
    train += " --model deepfm --hidden 300,300 --batch 3000 --lanes 1 --epochs 99999 --threads 1"
    job = write_job(tmp_path, role("ps", train), role("worker", train, 2))
    launcher = user.start(*user.launch_words(job))
    browser.open(url_of(launcher))
    wait_until(lambda: user.job("status")["tasks"][0]["usage"].get("step", 0) > 20)
    wait_until(lambda: row(browser, "ps-0").get("rows", "0") != "0")
    _, *workers = user.job("status")["tasks"]
    (busy,) = (task for task in workers if "loss" in task["usage"])
    wait_until(lambda: f"{busy['name']}is the bottleneck" in browser.texts("#figures div"))
    assert 0 < float(row(browser, busy["name"])["loss"]) < 1
    assert {"Examples a second", "Loss", "Table rows"} <= set(browser.texts("#charts h2"))

    launcher.terminate()
    user.finish(launcher, 1)
    rows = json.loads(user.run("inspect", "model", "--json").stdout)["rows"]
    wait_until(lambda: browser.texts("#state") == ["stopped"])
    assert row(browser, "ps-0")["rows"] == f"{rows / 1000:.3g}K"
    assert browser.errors() == []


def test_any_program_s_use_of_the_machine_is_charted(browser, user, tmp_path):
    (tmp_path / "load.py").write_text(
        "import socket, time\n"
        "held = b'x' * (200 << 20)\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "client, peer = socket.create_connection(server.getsockname()), server.accept()[0]\n"
        "for _ in range(30000):\n"
        "    client.sendall(held[:10000]), peer.recv(10000), time.sleep(0.01)\n"
    )
    listing = "0, GPU-aa, 12, 100\n1, GPU-bb, 87, 2048"
    user.environment["PATH"] = fake_program(tmp_path, "nvidia-smi", f"echo '{listing}'")
    roles = (
        role("idle", "sleep 300", gpuNumber=1),
        role("load", f"{sys.executable} load.py; true", gpuNumber=1),
    )
    browser.open(url_of(user.start(*user.launch_words(write_job(tmp_path, *roles)))))
    wait_until(lambda: re.fullmatch(r"[\d.]+ KiB/s", row(browser, "load-0").get("sent", "")))
    load, idle = row(browser, "load-0"), row(browser, "idle-0")
    assert re.fullmatch(r"2[0-4]\d MiB", load["memory"])
    assert (load["GPU"], load["GPU memory"], idle["GPU"], idle["sent"]) == (
        "87%",
        "2 GiB",
        "12%",
        "0 B/s",
    )
    assert len(browser.texts("#charts h2")) == 6
    assert len(browser.texts("#charts path")) == 12
    points = map(json.loads, (user.logs / ".rowmill/usage.jsonl").read_text().splitlines())
    assert max(point["cpus"] for point in points if point["task"] == 1) > 0
    browser.open("about:blank")


def test_the_server_wants_its_token_and_serves_only_the_job(user, tmp_path):
    user.launch(write_job(tmp_path, role("worker", "echo hello")))
    base, token = user.start("job", "page", user.logs).stdout.readline().strip().split("?")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/", base)

    def status_of(path):
        try:
            return DIRECT.open(base + path).status
        except urllib.error.HTTPError as error:
            return error.code

    for path in ("?", "status?", "snapshot?", "file?name=worker-0.stdout&"):
        assert [status_of(path + given) for given in (token, "", token[:-1])] == [200, 403, 403]
    assert status_of(f"file?name=../job.json&{token}") == 404
    assert DIRECT.open(f"{base}file?name=worker-0.stdout&from=2&{token}").read() == b"llo\n"
    taken = user.run("job", "page", user.logs, "--page-port", base.split(":")[2][:-1], status=2)
    assert "the port is in use" in taken.stderr
