"""A run's summary, for a person or as JSON."""

import json
from collections.abc import Iterator
from typing import Any

import click

from vbl_bs.cli import printable

Record = dict[str, Any]
Line = tuple[str, str]


def show(record: Record, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(record))
        return
    click.echo(printable(f"{record['algorithm']} on {record['source']}, seed {record['seed']}"))
    for part in (_setting, _accuracy, _cost, _processes, _events):
        for label, text in part(record):
            click.echo(printable(f"  {label:<10}{text}"))
    if record["output"]:
        click.echo(printable(f"Wrote {record['output']}"))
    else:
        click.echo("Add -o FILE to keep the estimates.")


def _setting(r: Record) -> Iterator[Line]:
    bands = f", {r['subbands']} subbands" * (r["subbands"] > 1)
    users = f"{_count(r['users'], 'user')} with {_count(r['user_antennas'], 'antenna')}"
    yield "Cell", f"{_count(r['antennas'], 'antenna')} ({r['array']}), {users}{bands}"
    parts = [
        f"{r['frames']:,} of {_count(r['pilots'], 'pilot')}",
        r["snr_db"] is not None and f"SNR {r['snr_db']:g} dB",
        _count(r["bits"], "bit") if r["bits"] else "unquantized",
        "noise learned" if r["noise_learned"] else "noise given",
        r["clusters"] and f"{_count(r['clusters'], 'cluster')} ({r['grouping']})",
        r["track"] and "tracked",
    ]
    yield "Frames", ", ".join(part for part in parts if part)


def _accuracy(r: Record) -> Iterator[Line]:
    references = {"oracle LS": r["oracle_nmse_db"], "genie LMMSE": r["genie_nmse_db"]}
    beside = ", ".join(f"{name} {db:.2f} dB" for name, db in references.items() if db is not None)
    if r["nmse_db"] is not None:
        yield "NMSE", f"{r['nmse_db']:.2f} dB" + f"  ({beside})" * bool(beside)
    elif r["predicted_nmse_db"] is not None:
        yield "NMSE", f"about {r['predicted_nmse_db']:.1f} dB, by the estimator's own prediction"
    total = _count(r["users"] * r["frames"], "channel")
    if r["blocked"]:
        yield "Blocked", f"{r['blocked']:,} of {total}: all zeros, and left out of the NMSE"
    if r["not_estimated"]:
        users = ", ".join(map(str, r["users_not_estimated"]))
        yield "Lost", f"{r['not_estimated']:,} of {total} not estimated, of users {users}"
        if r["estimated_nmse_db"] is not None:
            yield "", f"NMSE without them {r['estimated_nmse_db']:.2f} dB"


def _cost(r: Record) -> Iterator[Line]:
    frames = r["frames"]
    yield "Rounds", f"{r['rounds']:.1f} a frame; {r['converged_frames']:,} of {frames:,} converged"
    observations, broadcasts, messages = (
        _size(r[f"{kind}_bytes"] / frames) for kind in ("observation", "broadcast", "message")
    )
    pilots = f"; {_size(r['pilot_bytes'])} of pilots in all" * bool(r["pilot_bytes"])
    yield "To PUs", f"{observations} of observations and {broadcasts} of messages a frame{pilots}"
    yield "From PUs", f"{messages} of messages a frame"
    yield "Time", f"{r['seconds']:.2f} s, with start-up, input and scoring"


def _processes(r: Record) -> Iterator[Line]:
    absent = "did not finish" if r["pus"] else "none: all ran in this process"
    yield "CCU", f"pid {r['ccu_pid']}" if r["ccu_pid"] else absent
    for pu in r["pus"]:
        clusters = "cluster" + "s" * (len(pu["clusters"]) != 1)
        yield (
            f"PU {pu['pu']}",
            f"pid {pu['pid']}, {clusters} {' '.join(map(str, pu['clusters']))}, "
            f"{1e3 * pu['seconds']:,.0f} ms of compute, sent {_size(pu['bytes_sent'])}, "
            f"received {_size(pu['bytes_received'])}",
        )
    if idle := set(r["pu_pids"]) - {pu["pid"] for pu in r["pus"]}:
        yield "Idle PUs", f"pid {' '.join(map(str, sorted(idle)))}"


def _events(r: Record) -> Iterator[Line]:
    """An event that recurs is told once, with the number of times."""
    repeats: dict[str, list[int]] = {}
    for event in r["events"]:
        when = f", round {event['round']}" if "round" in event else ""
        repeats.setdefault(f"{when}: {event['kind']}: {event['detail']}", []).append(event["frame"])
    for text, (first, *others) in repeats.items():
        yield "Event", f"frame {first}" + f" and {len(others)} more" * bool(others) + text


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _size(size: float) -> str:
    unit, name = next(u for u in ((1e6, "MB"), (1e3, "kB"), (0, "B")) if size >= u[0])
    return f"{size / unit:,.1f} {name}" if unit else f"{size:.0f} B"
