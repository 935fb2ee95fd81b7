"""--trace, and the model of many cores that reads it."""

import json
import sys

import pytest

from support import ROOT, digest, refusal, result_of

sys.path.append(str(ROOT / "bench"))
from replay import Costs, Replay, Trace

FREE = Costs(task_seconds=0, barrier_seconds=0)


def events_in(path):
    return [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]


def end(event):
    return event["ts"] + event["dur"]


def test_each_task_lies_within_its_loop_and_each_job_before_the_end_of_its_wait(clicks, tmp_path):
    path = tmp_path / "trace.json"
    plain = digest(clicks, tmp_path / "model", "--threads", 1)
    assert digest(clicks, tmp_path / "model", "--threads", 3, "--trace", path) == plain
    events = events_in(path)
    by_kind = {(event["cat"], event["args"]["id"]): event for event in events}
    assert {"plan", "make batch", "examples", "step table", "save"} <= {e["name"] for e in events}
    assert len({event["tid"] for event in events}) > 1
    for event in events:
        if event["cat"] == "task":
            loop = by_kind["loop", event["args"]["id"]]
            assert loop["ts"] <= event["ts"]
            assert end(event) <= end(loop) + 0.01
        if event["cat"] == "wait":
            start, job = (by_kind[kind, event["args"]["id"]] for kind in ("start", "job"))
            assert start["ts"] <= job["ts"]
            assert end(job) <= end(event) + 0.01


def test_each_task_of_a_cluster_writes_its_own_trace(clicks, tmp_path):
    digest(clicks, tmp_path / "model", "--workers", 2, "--trace", tmp_path / "t.json")
    names = sorted(path.name for path in tmp_path.glob("t.*"))
    assert names == ["t.server-0.json", "t.worker-0.json", "t.worker-1.json"]
    assert "sum workers" in {event["name"] for event in events_in(tmp_path / names[0])}


def test_a_trace_replaces_no_input(clicks, tmp_path):
    assert "input" in refusal("train", "--data", clicks, "--out", tmp_path, "--trace", clicks)


@pytest.mark.parametrize("model", ["lr", "deepfm"])
def test_the_work_of_many_threads_gives_one_digest_and_replays(clicks, tmp_path, model):
    path = tmp_path / "trace.json"
    line = ["train", "--data", clicks, "--model", model, "--hidden", "32,16", "--epochs", 1]
    line += ["--batch", 3000, "--lanes", 13, "--threads", 1, "--out", tmp_path / "m", "--overwrite"]
    traced = result_of(*line, "--trace", path, "--trace-threads", 64)
    assert traced["digest"] == result_of(*line)["digest"]
    trace = Trace.read(path)
    assert Replay(trace, 1, FREE).seconds == pytest.approx(trace.seconds, rel=0.01)
    assert trace.seconds / 64 < Replay(trace, 64, FREE).seconds < trace.seconds


def test_the_replay_of_a_small_trace_is_what_one_works_out_by_hand(tmp_path):
    # A second alone, a job of 6 that is queued, a loop of four tasks of 2, and a wait for the job.
    times = [("start", 1, 1, 1), *(("task", 2, at, at + 2) for at in (1.001, 3.001, 5.001, 7.001))]
    times += [("loop", 2, 1.001, 9.001), ("job", 1, 9.001, 15), ("wait", 1, 9.001, 15)]
    times += [("span", 0, 0, 15)]
    common = {"ph": "X", "name": "", "tid": 1}
    events = [
        common | {"cat": kind, "args": {"id": number}, "ts": begin * 1e6, "dur": (to - begin) * 1e6}
        for kind, number, begin, to in times
    ]
    path = tmp_path / "trace.json"
    path.write_text(json.dumps({"traceEvents": events, "dropped_events": 0}))
    seconds = [Replay(Trace.read(path), cores, FREE).seconds for cores in (1, 2, 3, 9)]
    assert seconds == pytest.approx([15, 9, 7, 7], abs=0.01)
