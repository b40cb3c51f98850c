"""What the helpers compute, written plainly on values in the clear, and the same job in private."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, product

import numpy as np
from numpy.typing import NDArray

from helper.attribution.jobs import link_in_shards, query_in_shards
from helper.audit.trio import crew_of, deal
from helper.mpc.progress import Progress, unwatched
from helper.mpc.session import Session
from helper.mpc.shards import even_parts
from protos.keystream import Words
from protos.parameters import FigureName, QueryParameters
from protos.payload import PayloadLayout, SharePair

Event = dict[str, int]  # by the names of its fields


@dataclass(frozen=True)
class ClearQuery:
    parameters: QueryParameters
    match_keys: Words  # one for each token
    token_indexes: NDArray[np.int32]  # this and the rest have a row for each report
    is_trigger: NDArray[np.bool_]
    payload: Words

    def totals(self) -> list[int]:
        """Each figure's totals in turn, before noise."""
        return [total for totals in self.figures().values() for total in totals]

    def figures(self) -> dict[FigureName, list[int]]:
        asked = self.parameters
        rows = list(product(range(asked.breakdowns), range(asked.trigger_breakdowns)))
        totals: dict[FigureName, Counter[int]] = defaultdict(Counter)
        for events in self._events_by_person():
            attributed = [each for each in self._with_touches(events) if each[1]]
            values, ones = [trigger["value"] for trigger, _ in attributed], [1] * len(attributed)
            capped = _in_proportion if asked.proportional else _in_order
            credits: dict[FigureName, list[int]] = {
                "value": capped(values, asked.cap),
                "conversions": _in_order(ones, asked.conversions_cap),
                "people": _in_order(ones, 1),
            }
            for name, amounts in credits.items():
                for (trigger, touches), amount in zip(attributed, amounts, strict=True):
                    for touch in touches:
                        row = bisect_left(rows, (touch["breakdown"], trigger["breakdown"]))
                        totals[name][row] += amount * asked.denominator // len(touches)
            totals["capped"][0] += sum(values) >= asked.cap
        return {f.name: [totals[f.name][row] for row in range(f.rows)] for f in asked.figures}

    def _events_by_person(self) -> Iterable[list[Event]]:
        layout, events = PayloadLayout.of(self.parameters), defaultdict(list)
        people = self.match_keys[self.token_indexes].tolist()
        for person, is_trigger, limbs in zip(people, self.is_trigger, self.payload, strict=True):
            bits = int.from_bytes(limbs.tobytes(), "little")
            fields = (layout.trigger if is_trigger else layout.source).items()
            event = {name: (bits % (1 << at.stop)) >> at.start for name, at in fields}
            events[person].append(event | {"is_trigger": int(is_trigger)})
        return events.values()

    def _with_touches(self, events: list[Event]) -> Iterator[tuple[Event, list[Event]]]:
        """Each of one person's triggers, with the sources that it is credited to."""
        asked = self.parameters
        chosen = slice(1) if asked.first_touch else slice(-asked.touches, None)
        for _, run in groupby(events, lambda event: event["constraint"]):
            views: list[Event] = []
            clicks: list[Event] = []
            for event in run:
                if event["is_trigger"]:
                    live = (
                        [source for source in kind[chosen] if event["time"] <= source["expiry"]]
                        for kind in (clicks, views)
                    )
                    yield event, next(live) or next(live)
                elif event["active"]:
                    (clicks if event["click"] else views).append(event)


def _in_order(values: list[int], cap: int) -> list[int]:
    credits = []
    for value in values:
        credits.append(min(value, cap))
        cap -= credits[-1]
    return credits


def _in_proportion(values: list[int], cap: int) -> list[int]:
    total = sum(values)
    return values if total <= cap else [value * cap // total for value in values]


class SharedQuery:
    """A clear query dealt out in shares. Call it with each helper's session."""

    def __init__(self, query: ClearQuery, shards: int = 1) -> None:
        self.query, self.shards = query, shards
        self.match_keys = deal(query.match_keys.reshape(-1, 1))
        self.payload = deal(query.payload)

    def __call__(self, session: Session, progress: Progress = unwatched) -> SharePair:
        query, position = self.query, session.position
        parts = even_parts(len(query.payload), self.shards)
        payload = (self.payload[position][rows] for rows in parts)
        with crew_of(session, self.shards) as crew:
            table = link_in_shards(crew, self.match_keys[position], query.token_indexes, progress)
            return query_in_shards(
                crew, query.parameters, table, query.is_trigger, payload, progress
            )
