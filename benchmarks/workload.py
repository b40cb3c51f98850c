"""Made-up logs of a chosen shape, with their clear-text answer.

Events fall evenly over 28 days and unevenly over people. Each person has one token on the
publisher's site and one on the shop's. The window is 7 days.
"""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import duckdb
import numpy as np

from client_sdk.bulk_sealing import seal_all
from client_sdk.sealing import random_match_key
from protos.epochs import epoch_at
from protos.epsilon import epsilon_units
from protos.network import Network
from protos.parameters import QueryParameters
from report_collector import Query
from report_collector.cost_model import Job

PUBLISHER, SHOP = "news.example", "shop.example"
DAY = 86_400
WINDOW = 7 * DAY
START = 1_700_000_000


@dataclass(frozen=True)
class Shape:
    events: int
    events_per_person: int = 10
    trigger_share: float = 0.1
    breakdowns: int = 256
    cap: int = 5000

    def __str__(self) -> str:
        return (
            f"{self.events:,} events, {self.events_per_person:,} a person, "
            f"{self.trigger_share:.0%} triggers, {self.breakdowns:,} breakdowns, cap {self.cap:,}"
        )


class Population:
    """People and their tokens. Sealing is slow, so workloads share them."""

    def __init__(self, network: Network) -> None:
        self._network, self._epoch = network, epoch_at(time.time())
        self._match_keys: dict[int, int] = {}
        self._tokens: dict[int, str] = {}

    def tokens(self, visits: list[int]) -> list[str]:
        """A visit is twice a person's number, plus 1 at the shop."""
        new = [visit for visit in visits if visit not in self._tokens]
        requests = [
            (
                SHOP if visit & 1 else PUBLISHER,
                self._epoch,
                self._match_keys.setdefault(visit >> 1, random_match_key()),
            )
            for visit in new
        ]
        self._tokens.update(zip(new, seal_all(self._network, requests), strict=True))
        self.newly_sealed = len(new)
        return [self._tokens[visit] for visit in visits]


class Workload:
    def __init__(self, shape: Shape, population: Population, directory: Path, seed: int) -> None:
        self.shape = shape
        self.sources, self.triggers = directory / "sources.csv", directory / "triggers.csv"
        random, count = np.random.default_rng(seed), shape.events
        people = max(count // shape.events_per_person, 1)
        is_trigger = random.random(count) < shape.trigger_share
        campaigns = np.zeros(count, np.int64)
        campaigns[~is_trigger] = random.permutation(count - is_trigger.sum()) % shape.breakdowns
        self.events = {
            "person": (random.random(count) ** 2 * people).astype(np.int64),
            "second": START + random.integers(0, 28 * DAY, count),
            "is_trigger": is_trigger,
            "campaign": campaigns,
            "value": random.integers(1, max(shape.cap * 3 // 5, 2), count) * is_trigger,
        }
        self._write(population)
        self.new_tokens = population.newly_sealed

    def options(self) -> list[str]:
        return [
            *("--site", SHOP, "--sources", str(self.sources), "--triggers", str(self.triggers)),
            *("--by", "campaign", "--cap", str(self.shape.cap), "--resolution", "1"),
            *("--window", f"{WINDOW}s"),
        ]

    def query(self) -> Query:
        """The same as `options`, for the API, at an epsilon that leaves no noise."""
        return Query(
            site=SHOP,
            sources=self.sources,
            triggers=self.triggers,
            by="campaign",
            cap=self.shape.cap,
            resolution=1,
            window=f"{WINDOW}s",
            epsilon=100 * self.shape.cap,
        )

    def job(self, epsilon: Decimal) -> Job:
        shape = self.shape
        triggers = int(self.events["is_trigger"].sum())
        parameters = QueryParameters(
            site=SHOP,
            epsilon_units=epsilon_units(epsilon),
            cap=shape.cap,
            breakdowns=shape.breakdowns,
            value_bits=shape.cap.bit_length(),
            time_bits=(28 * DAY + WINDOW).bit_length(),
        )
        return Job(shape.events, self.tokens, triggers, parameters)

    def check(self, totals: Mapping[str, Decimal | int], within: int = 0) -> None:
        truth = self._true_totals
        if totals.keys() != truth.keys() or any(abs(totals[k] - truth[k]) > within for k in truth):
            raise SystemExit("the result differs from the clear-text answer")

    @cached_property
    def _true_totals(self) -> dict[str, int]:
        order = np.lexsort(
            [self.events[name] for name in ("value", "campaign", "is_trigger", "second", "person")]
        )
        totals: Counter[int] = Counter()
        current, touch, left = None, None, 0
        for part in np.array_split(order, len(order) // 100_000 + 1):
            rows = zip(*(column[part].tolist() for column in self.events.values()), strict=True)
            for person, second, is_trigger, campaign, value in rows:
                if person != current:
                    current, touch, left = person, None, self.shape.cap
                if not is_trigger:
                    touch = second, campaign
                    totals[campaign] += 0
                elif touch is not None and second - touch[0] <= WINDOW:
                    totals[touch[1]] += min(value, left)
                    left -= min(value, left)
        return {f"c{campaign:07}": total for campaign, total in totals.items()}

    def _write(self, population: Population) -> None:
        visits = np.unique(2 * self.events["person"] + self.events["is_trigger"])
        self.tokens = len(visits)
        tokens = np.array(population.tokens(visits.tolist()), object)
        with duckdb.connect() as database:
            database.register("events", self.events)
            database.register("tokens", {"visit": visits, "token": tokens})
            for path, is_trigger, last_column in (
                (self.sources, False, "printf('c%07d', campaign) AS campaign"),
                (self.triggers, True, "value"),
            ):
                database.sql(f"""
                    SELECT token AS encrypted_match_key, second AS timestamp, {last_column}
                    FROM events JOIN tokens ON visit = 2 * person + is_trigger::INTEGER
                    WHERE is_trigger = {is_trigger}""").write_csv(str(path))
