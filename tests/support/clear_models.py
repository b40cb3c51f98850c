"""docs/models.md applied to plain events. It shares no code with the collector or the helpers."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple


class Event(NamedTuple):
    person: int
    second: int
    is_trigger: bool
    label: str  # a source's campaign or a trigger's category
    value: int = 0
    click: bool = False
    product: str = ""


@dataclass(frozen=True)
class Rules:
    cap: int
    conversions_cap: int = 1
    first_touch: bool = False
    touches: int = 1
    click_window: int | None = None
    view_window: int | None = None
    proportional: bool = False

    def credited(self, trigger, clicks, views):
        for earlier, window in (clicks, self.click_window), (views, self.view_window):
            chosen = earlier[:1] if self.first_touch else earlier[-self.touches :]
            inside = [s for s in chosen if window is None or trigger.second - s.second <= window]
            if inside:
                return inside
        return []

    def capped(self, values):
        total = sum(values)
        if self.proportional and total > self.cap:
            return [value * self.cap // total for value in values]
        credits, left = [], self.cap
        for value in values:
            credits.append(min(value, left))
            left -= credits[-1]
        return credits


def in_the_clear(events, rules):
    """Each figure's totals by (campaign, category), for events that are in the query's order."""
    sources, conversions = defaultdict(list), defaultdict(list)
    for event in events:
        place = event.person, event.product
        if not event.is_trigger:
            sources[place, event.click].append(event)
        elif touches := rules.credited(event, sources[place, True], sources[place, False]):
            conversions[event.person].append((event, touches))

    totals = {name: Counter() for name in ("value", "conversions", "people", "capped")}
    for own in conversions.values():
        values = [trigger.value for trigger, _ in own]
        totals["capped"][()] += sum(values) >= rules.cap
        for number, credit in enumerate(rules.capped(values)):
            trigger, touches = own[number]
            part = Fraction(1, len(touches))
            for touch in touches:
                row = touch.label, trigger.label
                totals["value"][row] += credit * part
                totals["conversions"][row] += (number < rules.conversions_cap) * part
                totals["people"][row] += (number == 0) * part
    return totals


def exact_totals(result):
    """A result in the same form, each figure with all its rows."""
    rows = [
        (row.breakdown.get("campaign", row.breakdown.get("arm")), row.breakdown.get("category", ""))
        for row in result.rows
    ]
    return {
        measure.name: {
            row: total * measure.step
            for row, total in zip(
                [()] if measure is result.capped else rows, measure.totals.tolist(), strict=True
            )
        }
        for measure in result.released
    }
