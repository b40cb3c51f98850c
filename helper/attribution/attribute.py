"""Last-touch attribution: a trigger goes to the latest active source of the same person and
constraint, unless that source has expired. Opens nothing."""

from dataclasses import dataclass

from helper.attribution.arrange import Events
from helper.mpc.circuits import equal, greater
from helper.mpc.scan import carry_down
from helper.mpc.shares import Shares, join


@dataclass(frozen=True)
class Attributed:
    breakdown: Shares
    value: Shares  # 0 except for an attributed trigger


def attribute(events: Events) -> Attributed:
    source, trigger = events.source, events.trigger
    same_run = events.same_person
    if (constraint := source["constraint"]).width:  # both types keep it in the same bits
        same_run &= equal(constraint, constraint.row_above())

    is_touch = ~events.is_trigger & source["active"]
    touch = join(is_touch, source["breakdown"], source["expiry"])
    last_touch = carry_down(touch, inherits=same_run & ~is_touch)
    found, breakdown, expiry = last_touch.split(
        1, source["breakdown"].width, source["expiry"].width
    )

    attributed = events.is_trigger & found
    if expiry.width:
        attributed &= ~greater(trigger["time"], expiry)
    return Attributed(breakdown, attributed & trigger["value"])
