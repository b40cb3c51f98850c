"""Queries whose answers are known, for rehearsals."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from helper.audit.clear_text import ClearQuery
from helper.audit.rehearsal import SITE, Rehearsal, require
from helper.audit.submission import Submission, forge_token
from protos.answers import agreed_totals
from protos.epsilon import epsilon_units
from protos.keystream import Words
from protos.parameters import QueryParameters
from protos.payload import PayloadLayout
from protos.token import Token
from protos.v1 import collector_pb2 as pb

PUBLISHER = "news.example"
NOISELESS = epsilon_units(10**7)  # for sensitivities up to 100,000


def parameters(**changes: Any) -> QueryParameters:
    usual = {"site": SITE, "epsilon_units": NOISELESS, "cap": 10, "breakdowns": 3, "value_bits": 4}
    return QueryParameters.checked(usual | changes, "a rehearsal")


@dataclass(frozen=True)
class Report:
    person: int
    token: Token
    is_trigger: bool


@dataclass(frozen=True)
class Script:
    parameters: QueryParameters
    reports: Sequence[Report]
    payload: Words

    def submission(self, helpers: Rehearsal) -> Submission:
        listed = [(report.token, report.is_trigger) for report in self.reports]
        return Submission(helpers.network, self.parameters, listed, self.payload)

    def check(self, query: Submission, answers: Sequence[pb.QueryResult | None]) -> set[Token]:
        """The answers must give the clear-text totals of the reports that they say were kept,
        within the limit on drops. Returns the dropped tokens."""
        given = [answer for answer in answers if answer is not None]
        require(len(given) == 3, "the query gave no result")
        totals = agreed_totals(given, "012", self.parameters.result_size).tolist()
        dropped = {query.tokens[index] for drop in given[0].drops for index in drop.token_indexes}
        kept = np.array([report.token not in dropped for report in self.reports], np.bool_)
        is_trigger = np.array([report.is_trigger for report in self.reports], np.bool_)
        require(
            (~kept & ~is_trigger).sum() <= self.parameters.max_dropped_sources
            and (~kept & is_trigger).sum() <= self.parameters.max_dropped_triggers,
            "more reports were dropped than the query allows",
        )
        people = np.array([report.person for report in self.reports], np.uint64)
        rows = np.flatnonzero(kept).astype(np.int32)
        clear = ClearQuery(self.parameters, people, rows, is_trigger[kept], self.payload[kept])
        require(totals == clear.totals(), f"the result was {totals}, not {clear.totals()}")
        return dropped


def report(helpers: Rehearsal, person: int, is_trigger: bool, epochs_ago: int = 0) -> Report:
    site, epoch = SITE if is_trigger else PUBLISHER, helpers.epoch - epochs_ago
    return Report(person, forge_token(helpers.network, person, site, epoch), is_trigger)


def last_touch(helpers: Rehearsal, more: Sequence[Report] = (), **changes: Any) -> Script:
    """One person passes the cap, one buys after the window, and one saw no ad. Each of `more`
    is worth 1, or is an ad for breakdown 1."""
    first, second, third = (secrets.randbits(64) for _ in range(3))
    events = [  # person, is a trigger, time, breakdown or value
        (first, False, 0, 0),
        (second, False, 1, 1),
        (first, True, 2, 7),
        (third, True, 2, 3),
        (first, False, 3, 2),
        (second, True, 3, 5),
        (first, True, 4, 6),
        (second, True, 7, 2),
    ]
    reports = [report(helpers, person, is_trigger) for person, is_trigger, _, _ in events]
    reports += more
    times, amounts = np.array([event[2:] for event in events] + [(7, 1)] * len(more), np.uint64).T
    asked = parameters(time_bits=4, constraint_bits=1, **changes)
    shared = {"constraint": np.zeros_like(times), "active": np.ones_like(times)}
    payload = PayloadLayout.of(asked).pack(
        np.array([each.is_trigger for each in reports]),
        shared | {"expiry": times + 3, "breakdown": amounts, "click": ~times & 1},
        shared | {"time": times, "value": amounts, "breakdown": times & 1},
    )
    return Script(asked, reports, payload)


def every_option(helpers: Rehearsal, **changes: Any) -> Script:
    """The same events, through every stage that a plain query leaves out."""
    return last_touch(
        helpers,
        touches=2,
        clicks_first=True,
        trigger_breakdowns=2,
        proportional=True,
        conversions_epsilon_units=NOISELESS // 4,
        capped_epsilon_units=NOISELESS // 4,
        **changes,
    )
