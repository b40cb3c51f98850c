"""Works out what each trigger adds to each figure, and leaves the sources behind.

Opens: how many triggers there are, which is public, in a uniformly random order.
"""

from dataclasses import dataclass

from helper.attribution.arrange import Events
from helper.attribution.attribute import Touches
from helper.attribution.cap import cap_each_person, in_proportion, reaches_cap, total_of_person
from helper.mpc.circuits import any_bit
from helper.mpc.shares import Shares, join, widths
from helper.mpc.shuffle import keep
from protos.parameters import FigureName, QueryParameters


@dataclass(frozen=True)
class Triggers:
    credited: Shares  # a bit for each touch, where there are several
    keys: list[Shares]  # for each touch, the source's key above the trigger's
    credits: dict[FigureName, Shares]


def measure(events: Events, touches: Touches, parameters: QueryParameters) -> Triggers:
    same_person, cap = events.same_person, parameters.cap
    attributed = any_bit(touches.credited)
    values = attributed & events.trigger["value"]

    credits: dict[FigureName, Shares] = {}
    if parameters.proportional:
        # The division waits until the rows are fewer.
        credits["value"] = join(values, total_of_person(values, same_person, cap))
    else:
        credits["value"] = cap_each_person(values, same_person, cap)
    if parameters.conversions_epsilon_units:
        most = parameters.conversions_cap
        credits["conversions"] = cap_each_person(attributed, same_person, most)
    if parameters.people_epsilon_units:
        credits["people"] = cap_each_person(attributed, same_person, 1)
    if parameters.capped_epsilon_units:
        credits["capped"] = reaches_cap(values, same_person, cap)

    triggers = _triggers_alone(events, touches, credits)
    if parameters.proportional:
        both = triggers.credits["value"]
        triggers.credits["value"] = in_proportion(both[: values.width], both[values.width :], cap)
    return triggers


def _triggers_alone(
    events: Events, touches: Touches, credits: dict[FigureName, Shares]
) -> Triggers:
    count = len(touches.breakdowns)
    credited = touches.credited if count > 1 else touches.credited[:0]
    fields = [credited, events.trigger["breakdown"], *touches.breakdowns, *credits.values()]
    credited, own_key, *others = keep(join(*fields), events.is_trigger).split(*widths(fields))
    keys = [join(own_key, source_key) for source_key in others[:count]]
    return Triggers(credited, keys, dict(zip(credits, others[count:], strict=True)))
