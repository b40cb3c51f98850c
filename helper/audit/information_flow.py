"""Does one helper's view depend on anything secret?

Each experiment runs two inputs that look the same in public and differ as much as they can in
secret, and asks a classifier to tell them apart from each helper's view. The same is then done
with leaks planted, which it must find. Passing shows that these classifiers found nothing in
these runs; it is evidence for the protocol's argument, and no proof.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from helper.attribution import link
from helper.audit.clear_text import ClearQuery
from helper.audit.distinguisher import FEATURES_USED, Score, assign, scores
from helper.audit.finding import Finding
from helper.audit.planted_leaks import LEAKS
from helper.audit.views import views_of
from protos.epsilon import UNITS_PER_EPSILON
from protos.parameters import QueryParameters
from protos.payload import PayloadLayout

# At most this often does a build with no leak fail any experiment.
FALSE_ALARMS = 4.9e-4
_PARAMETERS = QueryParameters(
    site="shop.example",
    epsilon_units=UNITS_PER_EPSILON,
    cap=3,
    breakdowns=4,
    value_bits=2,
    time_bits=1,
    constraint_bits=1,
)
_EVERY_OPTION = _PARAMETERS.model_copy(
    update={
        "touches": 2,
        "clicks_first": True,
        "trigger_breakdowns": 2,
        "proportional": True,
        "conversions_epsilon_units": UNITS_PER_EPSILON // 4,
        "capped_epsilon_units": UNITS_PER_EPSILON // 4,
    }
)


@dataclass(frozen=True)
class World:
    """The secrets of an input. In public, sources and triggers always take turns."""

    tokens_a_person: int = 2
    expired: bool = False
    breakdowns_used: int = _PARAMETERS.breakdowns
    parameters: QueryParameters = _PARAMETERS

    def query(self, events: int, events_a_token: int) -> ClearQuery:
        reports = np.arange(events)
        tokens, is_trigger = reports // events_a_token, reports % 2 == 1
        people = np.arange(tokens[-1] + 1) // self.tokens_a_person

        def column(values: NDArray[np.int64] | int) -> NDArray[np.uint64]:
            return np.broadcast_to(values, events).astype(np.uint64)

        payload = PayloadLayout.of(self.parameters).pack(
            is_trigger,
            source={
                "constraint": column(0),
                "expiry": column(not self.expired),
                "breakdown": column(reports // 2 % self.breakdowns_used),
                "active": column(1),
                "click": column(not self.expired),
            },
            trigger={
                "constraint": column(0),
                "time": column(1),
                "value": column(2),
                "breakdown": column(self.expired),
            },
        )
        # Distinct, and in no order. They stand for secrets that the audit itself knows.
        match_keys = (people + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        return ClearQuery(self.parameters, match_keys, tokens.astype(np.int32), is_trigger, payload)


@dataclass(frozen=True)
class Experiment:
    name: str
    worlds: tuple[World, World]
    full_events: int
    # With more than one, the link numbers the tokens first, as it does when that pays.
    events_a_token: int = 1

    def best_scores(
        self, events: int, shards: int, training_blocks: int, test_blocks: int
    ) -> list[Score]:
        """For each helper, the score of the classifier that did best on its view."""
        queries = [world.query(events, self.events_a_token) for world in self.worlds]
        sides = assign(training_blocks + test_blocks)
        with patch.object(link, "_numbering_pays", return_value=self.events_a_token > 1):
            runs = [views_of(queries[side], shards) for side in sides.tolist()]
        return [
            min(scores(views, sides, training_blocks), key=lambda score: score.p_value)
            for views in zip(*runs, strict=True)
        ]


_ONE_AND_MANY = World(tokens_a_person=2**31), World(tokens_a_person=1)
PEOPLE = Experiment("one person or many", _ONE_AND_MANY, 10_000)
EXPERIMENTS = (
    PEOPLE,
    Experiment("one person or many, with repeated tokens", _ONE_AND_MANY, 300, events_a_token=4),
    Experiment("everything attributed or nothing", (World(), World(expired=True)), 300),
    Experiment("one breakdown or all", (World(breakdowns_used=1), World()), 300),
    Experiment(
        "one capped person or none attributed, under every option",
        (World(2**31, parameters=_EVERY_OPTION), World(expired=True, parameters=_EVERY_OPTION)),
        300,
    ),
)
# Bonferroni's correction, over experiments, helpers and classifiers.
LEVEL = FALSE_ALARMS / (len(EXPERIMENTS) * 3 * len(FEATURES_USED))
# Not a multiple of 64, so that there are unused lanes.
QUICK_EVENTS = 24
# Blocks to learn on and to guess. With four, a leak is found despite two wrong guesses.
FEW_BLOCKS, MANY_BLOCKS = (2, 4), (5, 8)


def findings(quick: bool, shards: int = 1) -> Iterator[Finding]:
    for experiment in EXPERIMENTS:
        yield find_nothing(experiment, quick, shards)
    for leak in LEAKS:
        yield find_planted(leak, shards)


def find_nothing(experiment: Experiment, quick: bool, shards: int = 1) -> Finding:
    events = QUICK_EVENTS if quick else experiment.full_events
    blocks = FEW_BLOCKS if quick or events > 1000 else MANY_BLOCKS
    results = experiment.best_scores(events, shards, *blocks)
    passed = all(score.p_value > LEVEL for score in results)
    return Finding(f"{experiment.name} ({events:,} events)", passed, _described(results))


def find_planted(leak: str, shards: int = 1) -> Finding:
    """By the same test as the quick experiments, and in every helper's view."""
    with LEAKS[leak]():
        results = PEOPLE.best_scores(QUICK_EVENTS, shards, *FEW_BLOCKS)
    found = all(score.p_value <= LEVEL for score in results)
    verdict = "found" if found else "missed"
    return Finding(f"planted leak, {leak}", found, f"{verdict}; {_described(results)}")


def _described(results: list[Score]) -> str:
    right = ", ".join(str(score.right) for score in results)
    least = min(score.p_value for score in results)
    return (
        f"the helpers guessed {right} of {results[0].guesses} runs; "
        f"least p = {least:.2g}, and a leak is p <= {LEVEL:.2g}"
    )
