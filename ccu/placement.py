"""Which PU takes which clusters."""

from ccu.members import Member
from ccu.run import Run

Places = list[tuple[Member, list[int]]]


def place(run: Run, loads: dict[Member, int]) -> Places:
    """Seats for a run's orphans. ``loads`` counts every run's users on each member."""
    if run.teams:
        # Clusters that began in one node stay in one, so that a replay even rounds alike.
        return _deal([team for team in run.teams if team[0] in run.orphans], run, loads)
    if run.job.centralized:
        return _deal([run.orphans], run, loads)
    apart = _deal([[cluster] for cluster in run.orphans], run, loads)
    if run.job.track:  # a stream would carry on the rounding of a frame that had fewer PUs
        return apart
    teams: dict[Member, list[int]] = {}
    for member, clusters in apart:
        teams[member] = sorted(teams.get(member, []) + clusters)
    return list(teams.items())


def _deal(units: list[list[int]], run: Run, loads: dict[Member, int]) -> Places:
    """Largest first, each to the member with the fewest of the run's users.

    Among equals it is the one that holds the users' states, and then the least loaded. A member on
    which the run has raised an exception comes last.
    """
    held = dict.fromkeys(loads, 0)
    for seat in run.seats:
        held[seat.member] += seat.users
    places = []
    for unit in sorted(units, key=run.users, reverse=True):
        ranks = {
            m: (m in run.failed_on, held[m], -run.states_on(m, unit), loads[m], m.number)
            for m in held
        }
        member = min(ranks, key=ranks.__getitem__)
        held[member] += run.users(unit)
        places.append((member, unit))
    return places
