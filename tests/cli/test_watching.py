"""``--watch`` and ``--timeline``, on real processes."""

import json
import os
import re
import signal
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest
from matplotlib.image import imread

import vbl_bs
from tests.support.common import VBL_BS, inputs, small_frames
from vbl_bs.wire import messages as m
from vbl_bs.wire.connection import Connection

KILL = "run small.toml --pus 4 --algorithm dvbl --set max_rounds=8 --fault kill:1@5"


def trace_of(path):
    """Each process's events, by its name."""
    events = json.loads(Path(path).read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
    return {n: [e for e in events if e["pid"] == p and e["ph"] != "M"] for p, n in names.items()}


def named(events, kind, frame=0):
    spans = [e for e in events if e["ph"] == "X" and e["cat"] == kind]
    return [e["name"] for e in spans if e["args"]["frame"] == frame]


def test_the_trace_has_every_round_the_loss_and_the_replay(cli):
    summary = cli.json(f"{KILL} --timeline t.json")
    trace, rounds = trace_of("t.json"), [f"round {n}" for n in range(1, 9)]
    lost, replay = (
        next(f"PU {e['pu']} (pid {e['pid']})" for e in summary["events"] if e["kind"] == kind)
        for kind in ("pu-lost", "replay")
    )
    assert named(trace["CCU"], "round") == named(trace["CCU"], "round", frame=1) == rounds
    assert named(trace[lost], "round") == rounds[:4]
    assert named(trace[replay], "replay") == [f"replay {n}" for n in range(1, 5)]
    assert sorted(named(trace[replay], "round")) == sorted(rounds + rounds[4:])
    (death,) = (e for e in trace[lost] if e["name"] == "pu-lost")
    assert all(death["ts"] <= e["ts"] for e in trace[replay] if e["cat"] == "replay")
    for pu in summary["pus"]:
        if (name := f"PU {pu['pu']} (pid {pu['pid']})") != lost:
            for key in ("bytes_sent", "bytes_received"):
                assert sum(e["args"].get(key, 0) for e in trace[name]) == pu[key]


@pytest.mark.parametrize("pus", [0, 2])
def test_spans_of_one_thread_never_overlap_though_jobs_do(cli, pus):
    cli.text(f"run small.toml --pus {pus} --frames 5 --set fresh_pilots=true --timeline t.json")
    spans = [e for events in trace_of("t.json").values() for e in events if e["ph"] == "X"]
    assert {e["args"]["frame"] for e in spans} == set(range(5))
    for a, b in pairwise(sorted(spans, key=lambda e: (e["tid"], e["ts"], e["dur"]))):
        assert a["tid"] != b["tid"] or 0 <= a["ts"] <= a["ts"] + a["dur"] <= b["ts"]


def test_off_a_terminal_events_are_lines_and_the_picture_shows_the_loss(cli):
    status, out, err = cli(f"{KILL} --bits 1 --watch --json --timeline t.png")
    assert (status, json.loads(out)["frames"]) == (0, 2)
    lines = [line for line in err.splitlines() if "pu-joined" not in line]
    assert lines[0] == "frame 0, round 5: pu-lost: PU 1 died, froze or was cut off"
    assert [line.split(": ")[1] for line in lines] == ["pu-lost", "replay", "bits-limit"]
    assert (abs(255 * imread("t.png")[100:, :, :3] - [0xD5, 0x5E, 0]).max(axis=2) < 2).any()


def while_it_runs(line, columns, lines):
    """What a terminal of that size shows before the only frame is done."""
    screen, terminal = os.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": str(columns), "LINES": str(lines)}
    streams = {"stdout": subprocess.DEVNULL, "stderr": terminal}
    with subprocess.Popen([*VBL_BS, *line.split()], env=env, **streams) as run:
        os.close(terminal)
        shown = b""
        while b"1 of 1 frames done" not in shown:
            shown += os.read(screen, 1 << 16)
    os.close(screen)
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert run.returncode == 0
    return text.partition("1 of 1 frames done")[0]


WATCHED = f"{KILL} --frames 1 --fault slow:2@7,seconds=0.6 --watch"


def test_a_terminal_shows_the_table_while_the_frame_runs(cli):
    during = while_it_runs(WATCHED, 120, 40)
    assert re.search(r" 1 +\d+ +lost +1 +0 +4 ", during)
    assert re.search(r" 2 +\d+ +computing .* 6 .*\n 3 +\d+ +waiting .* 7 ", during)
    assert re.search(r"\d +\d+ +\w+ +(0, 1|1, \d) ", during)
    assert "replayed 4 rounds" in during


def test_a_small_terminal_keeps_the_events_in_view(cli):
    during = while_it_runs(f"{WATCHED} --pus 8 --clusters 8", 64, 9)
    assert re.search(r" 2 +\d+ +computing .* 6 .*B *\r\nand \d more PUs\r\n.*(replay|pu-)", during)


def test_the_summary_tells_each_failure_in_order(cli):
    text = cli.text(f"{KILL} --fault kill:1@3,frame=1")
    told = re.findall(r"Event +frame (\d), round (\d): (pu-lost|replay)", text)
    assert told == [(*when, kind) for when in ("05", "13") for kind in ("pu-lost", "replay")]


def test_a_run_that_loses_its_users_has_a_timeline_and_a_bad_name_is_refused_first(cli):
    cli("run small.toml --pus 1 --policy drop --fault kill:0@2 --timeline t.json")
    assert any(e["name"] == "drop" for events in trace_of("t.json").values() for e in events)
    assert ".json" in cli.refusal("run small.toml --timeline t.txt")
    assert "two names" in cli.refusal("run small.toml --timeline t.png --plot t.png")


def test_nothing_is_sent_unless_watched_and_a_lost_ccu_is_told(monkeypatch):
    heard, receive, spans = [], Connection.receive, []
    monkeypatch.setattr(Connection, "receive", lambda *a: heard.append(receive(*a)) or heard[-1])
    (frame,) = small_frames()
    with vbl_bs.BaseStation(pus=2) as station:
        station.estimate(*inputs(frame))
        assert m.Activity not in map(type, heard)
        station.on_activity = spans.extend
        station.estimate(*inputs(frame))
        os.kill(station.ccu_pid, signal.SIGKILL)
        station.estimate(*inputs(frame))
    kinds = [span.kind for span in spans]
    assert "finish" in kinds[kinds.index("ccu-lost") :]
