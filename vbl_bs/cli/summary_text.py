"""A run's summary, for a person or as JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from vbl_bs.cli import printable
from vbl_bs.limits import in_units

Record = dict[str, Any]
Line = tuple[str, str]
_LISTED = 10


def show(record: Record, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(record))
        return
    click.echo(printable(f"{record['algorithm']} on {record['source']}, seed {record['seed']}"))
    for part in (_setting, _accuracy, _radio, _cost, _processes, _events):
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
    pilots = _count(r["pilots"], f"{r['pilot_kind'] or 'given'} pilot")
    if bands:
        where = f" on one subband in {r['comb']}" if (r["comb"] or 1) > 1 else " a subband"
        pilots += f"{where} ({r['subband_pilots']} on each)"
    yield "Pilots", pilots
    parts = [
        f"{r['frames']:,}",
        r["snr_db"] is not None and f"SNR {r['snr_db']:g} dB",
        (_count(r["bits"], "bit") if r["bits"] else "unquantized") + " (auto)" * r["bits_auto"],
        "noise learned" if r["noise_learned"] else "noise given",
        r["clusters"] and f"{_count(r['clusters'], 'cluster')} ({r['grouping']})",
        r["speed_kmh"] is not None and f"{r['speed_kmh']:g} km/h",
        r["track"] and "tracked" + " by their time stamps" * r["time_stamps"],
    ]
    yield "Frames", ", ".join(part for part in parts if part)


def _accuracy(r: Record) -> Iterator[Line]:
    references = {"oracle LS": r["oracle_nmse_db"], "genie LMMSE": r["genie_nmse_db"]}
    beside = ", ".join(f"{name} {db:.2f} dB" for name, db in references.items() if db is not None)
    if r["nmse_db"] is not None:
        yield "NMSE", f"{r['nmse_db']:.2f} dB" + f"  ({beside})" * bool(beside)
    elif r["predicted_nmse_db"] is not None:
        yield "NMSE", f"about {r['predicted_nmse_db']:.1f} dB, by the estimator's own prediction"
    if r["track"] and r["last_nmse_db"] is not None:
        yield "", f"{r['last_nmse_db']:.2f} dB in the last frame"
    columns = [r[key] for key in ("predict", "ahead_nmse_db", "held_nmse_db")]
    for age, ahead, held in (
        zip(*columns, strict=True) if isinstance(columns[0], list) else [columns]
    ):
        if ahead is not None:
            when = f"{age:g} frame{'s' * (age != 1)} on"
            yield "Ahead", f"{ahead:.2f} dB, {when}  (keeping the last estimate {held:.2f} dB)"
    if r["up_to_drift"]:
        yield "", "each up to a phase, a timing and a gain for each user, as soundings drift"
        yield "", "and so is the estimate of a user whose report was lost"
    total = _count(r["users"] * r["frames"], "channel")
    if r["blocked"]:
        yield "Blocked", f"{r['blocked']:,} of {total}: all zeros, and left out of the NMSE"
    if r["not_estimated"]:
        users = _some(r["users_not_estimated"])
        yield "Lost", f"{r['not_estimated']:,} of {total} not estimated, of users {users}"
        if r["estimated_nmse_db"] is not None:
            yield "", f"NMSE without them {r['estimated_nmse_db']:.2f} dB"


def _radio(r: Record) -> Iterator[Line]:
    if ports := r["ports"]:
        delay = f", {ports['delay_ns']:.1f} ns" if ports["delay_ns"] else ""
        dead = f"; dead: {_some(ports['dead'])}" * bool(ports["dead"])
        spread = f"{ports['phase_deg']:.0f} degrees, {ports['gain_db']:.1f} dB{delay}"
        yield "Ports", f"found {spread} apart{dead}"
    if r["missing_share"]:
        yield "Missing", f"{100 * r['missing_share']:.3g}% of the samples were not received"


def _cost(r: Record) -> Iterator[Line]:
    frames = r["frames"]
    yield "Rounds", f"{r['rounds']:.1f} a frame; {r['converged_frames']:,} of {frames:,} converged"
    observations, broadcasts, messages = (
        in_units(r[f"{kind}_bytes"] / frames) for kind in ("observation", "broadcast", "message")
    )
    pilots = f"; {in_units(r['pilot_bytes'])} of pilots in all" * bool(r["pilot_bytes"])
    yield "To PUs", f"{observations} of observations and {broadcasts} of messages a frame{pilots}"
    yield "From PUs", f"{messages} of messages a frame"
    if r["memory_bytes"]:
        yield "Tracking", f"{in_units(r['memory_bytes'] / frames)} of state a frame, both ways"
    if r["prior_bytes"]:
        yield "Priors", f"{in_units(r['prior_bytes'] / frames)} a frame to the PUs"
    yield "Time", f"{r['seconds']:.2f} s, with start-up, input and scoring"


def _processes(r: Record) -> Iterator[Line]:
    absent = "did not finish" if r["pus"] else "none: all ran in this process"
    yield "CCU", f"pid {r['ccu_pid']}" if r["ccu_pid"] else absent
    for pu in r["pus"]:
        clusters = "cluster" + "s" * (len(pu["clusters"]) != 1)
        yield (
            f"PU {pu['pu']}",
            f"pid {pu['pid']}, {clusters} {_some(pu['clusters'])}, "
            f"{1e3 * pu['seconds']:,.0f} ms of compute, sent {in_units(pu['bytes_sent'])}, "
            f"received {in_units(pu['bytes_received'])}",
        )
    busy = Counter[int](pu["pid"] for pu in r["pus"])  # PUs in containers may share a pid
    if idle := Counter[int](r["pu_pids"]) - busy:
        yield "Idle PUs", f"pid {' '.join(map(str, sorted(idle.elements())))}"


def _events(r: Record) -> Iterator[Line]:
    """An event that recurs, whatever its figures, is told once, with the number of times.

    What befell the processes is told in full and in order, unless there is much of it.
    """
    repeats: dict[object, list[Record]] = {}
    few = sum("pid" in event for event in r["events"]) <= _LISTED
    for place, event in enumerate(r["events"]):
        if event["kind"] == "reading":
            yield "Note", event["detail"]
            continue
        wording = re.sub(r"[-\d.,]+", "", event["detail"])
        key = place if few and "pid" in event else (event["kind"], event.get("pu"), wording)
        repeats.setdefault(key, []).append(event)
    for first, *others in repeats.values():
        when = f"frame {first['frame']}" + (f", round {first['round']}" if "round" in first else "")
        when += f" and {len(others)} more" * bool(others)
        yield "Event", f"{when}: {first['kind']}: {first['detail']}"


def _some(numbers: list[int]) -> str:
    more = len(numbers) - _LISTED
    return ", ".join(map(str, numbers[:_LISTED])) + f" and {more:,} more" * (more > 0)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
