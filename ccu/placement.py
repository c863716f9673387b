"""Which PU takes which clusters."""

from ccu.members import Member
from ccu.run import Run


def place(run: Run, loads: dict[Member, int]) -> dict[Member, list[int]]:
    """Deal a run's orphans, largest first, each to the member with the fewest of its users.

    ``loads`` counts every run's users on each member, and breaks ties. A member on which the
    run has raised an exception comes last.
    """
    units = [run.orphans] if run.job.centralized else [[cluster] for cluster in run.orphans]
    held = dict.fromkeys(loads, 0)
    for seat in run.seats:
        held[seat.member] += seat.users
    places: dict[Member, list[int]] = {}
    for unit in sorted(units, key=run.users, reverse=True):
        member = min(held, key=lambda m: (m in run.failed_on, held[m], loads[m], m.number))
        held[member] += run.users(unit)
        places[member] = sorted(places.get(member, []) + unit)
    return places
