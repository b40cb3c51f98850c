"""Finds the sources that each trigger is credited to. Opens nothing.

A run is a person's adjacent events under one constraint. A trigger's touches are the first active
source of its run, or the latest few, less any that have expired. Where sources are clicks or
views, each kind is followed alone, and views count only if no click does.
"""

from typing import NamedTuple

from helper.attribution.arrange import Events
from helper.mpc.circuits import any_bit, equal, greater, mux
from helper.mpc.crossing import row_above
from helper.mpc.scan import carry_down
from helper.mpc.shares import Shares, join
from protos.parameters import QueryParameters


class Touches(NamedTuple):
    credited: Shares  # a bit for each touch; 0 in a source's row
    breakdowns: list[Shares]


def attribute(events: Events, parameters: QueryParameters) -> Touches:
    source, same_run = events.source, events.same_person
    if (constraint := source["constraint"]).width:  # both types keep it in the same bits
        same_run &= equal(constraint, row_above(constraint))

    def among(eligible: Shares) -> Touches:
        sources = join(eligible, source["breakdown"], source["expiry"])
        if parameters.first_touch:
            return _unexpired([_first(sources, same_run)], events)
        return _unexpired(_latest(sources, same_run, parameters.touches), events)

    is_active = ~events.is_trigger & source["active"]
    if not parameters.clicks_first:
        return among(is_active)
    is_click = is_active & source["click"]
    return _either(among(is_click), otherwise=among(is_active ^ is_click))


def _latest(sources: Shares, same_run: Shares, count: int) -> list[Shares]:
    """Bit 0 of `sources`, and of each result, says that there is a source."""
    inherits = same_run & ~sources[0]
    latest = [carry_down(sources, inherits)]
    while len(latest) < count:
        # What was n-th latest just above a source is one further back from there on.
        above = row_above(latest[-1])
        latest.append(carry_down(join(same_run & above[0], above[1:]), inherits))
    return latest


def _first(sources: Shares, same_run: Shares) -> Shares:
    (seen,) = _latest(sources[0], same_run, 1)
    return carry_down(sources, inherits=same_run & row_above(seen))


def _unexpired(sources: list[Shares], events: Events) -> Touches:
    time, key_bits = events.trigger["time"], events.source["breakdown"].width
    found, breakdowns, expiries = zip(
        *(source.split(1, key_bits, time.width) for source in sources), strict=True
    )
    credited = events.is_trigger & join(*found)
    if time.width:
        credited &= ~join(*(greater(time, expiry) for expiry in expiries))
    return Touches(credited, list(breakdowns))


def _either(preferred: Touches, otherwise: Touches) -> Touches:
    wins = any_bit(preferred.credited)
    pairs = zip(preferred.breakdowns, otherwise.breakdowns, strict=True)
    return Touches(
        mux(wins, preferred.credited, otherwise.credited), [mux(wins, *pair) for pair in pairs]
    )
