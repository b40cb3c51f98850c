"""Whole queries through the API, against the rules applied in the clear."""

import random
from collections import Counter
from decimal import Decimal
from math import exp, floor
from typing import NamedTuple

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

MAX = 2**32 - 1
DAYS_90 = 90 * 86_400
START = 1_790_000_000


class Event(NamedTuple):
    person: int
    product: str
    time: Decimal
    is_trigger: bool
    publisher: str = "news.example"
    weeks_ago: int = 0  # of the token
    campaign: str = "a"
    cents: int = 0


def in_the_clear(events, tokens, cap, window):
    def order(event):
        site = "" if event.is_trigger else event.publisher
        last = event.cents if event.is_trigger else event.campaign
        return event.product, event.time, event.is_trigger, site, tokens[event], last

    totals = {event.campaign: 0 for event in events if not event.is_trigger}
    last_source, used = {}, Counter()
    for event in sorted(events, key=order):
        if not event.is_trigger:
            last_source[event.person, event.product] = event
        elif source := last_source.get((event.person, event.product)):
            late = window is not None and floor(event.time) - floor(source.time) > window
            credit = 0 if late else min(event.cents, cap - used[event.person])
            used[event.person] += credit
            totals[source.campaign] += credit
    return {campaign: Decimal(cents) / 100 for campaign, cents in totals.items()}


def check(shop, events, cap, window):
    tokens = {
        e: shop.token(e.person, None if e.is_trigger else e.publisher, shop.epoch - e.weeks_ago)
        for e in events
    }
    query = shop.query(
        [(tokens[e], e.time, e.campaign, e.product) for e in events if not e.is_trigger],
        [(tokens[e], e.time, Decimal(e.cents) / 100, e.product) for e in events if e.is_trigger],
        cap=Decimal(cap) / 100,
        epsilon=50 * cap,
        window=None if window is None else f"{window}s",
        constraint="product" if any(event.product for event in events) else None,
    )
    result = shop.collector.run(query)
    totals = {row.breakdown["campaign"]: row.value for row in result.rows}
    assert totals == in_the_clear(events, tokens, cap, window)
    assert result.used == len(events)


amounts = st.integers(1, 20) | st.sampled_from([2**31, MAX - 1, MAX]) | st.integers(1, MAX)
# Few distinct times, so that ties and the edges of windows are common.
offsets = st.sampled_from(["0", "0.000000001", "0.9", "1", "2", "2.5", DAYS_90 - 1, DAYS_90])
events = st.builds(
    Event,
    person=st.integers(0, 2),
    product=st.sampled_from(["", "", "10", "9"]),
    time=offsets.map(lambda offset: START + Decimal(offset)),
    is_trigger=st.booleans(),
    publisher=st.sampled_from(["news.example", "blog.example"]),
    weeks_ago=st.integers(0, 1),
    campaign=st.sampled_from(["007", "7", "B", "a", "é", 'x,"y"', ""]),
    cents=st.just(0) | amounts,
)


@given(
    st.lists(events, min_size=8, max_size=70),
    amounts,
    st.sampled_from([None, 0, 1, 2, DAYS_90 - 1, DAYS_90, MAX]),
)
@example([Event(1, "", START, False), Event(1, "", START + DAYS_90, True, cents=MAX)], MAX, DAYS_90)
@example([Event(1, "", 0, False), Event(1, "", MAX, True, cents=MAX + 5)], MAX, MAX)
@example([Event(1, "", 0, True, cents=5)], 1, None)
def test_query_equals_the_clear_text_answer(new_shop, events, cap, window):
    check(new_shop(sweep=True), events, cap, window)


@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65])
def test_one_person_with_all_the_events(new_shop, rows):
    events = [Event(1, "", n, n % 3 > 0, campaign=str(n % 7), cents=n) for n in range(rows)]
    check(new_shop(sweep=True), events, cap=1000, window=1)


def test_the_most_constraints(new_shop):
    chance = random.Random(1)
    products = [f"{number:05}" for number in range(2**16)]
    events = [Event(chance.randrange(50), product, 0, False) for product in products]
    # Ids that differ in one bit, the highest included, must not match.
    for product in (products[-1], *(products[-1 - 2**bit] for bit in range(16))):
        events.append(Event(99, product, 2, True, cents=chance.randrange(1, 1000)))
    events.append(Event(99, products[-1], 1, False, campaign="last"))
    check(new_shop(sweep=True), events, cap=10**6, window=None)


def test_empty_buckets_get_noise_of_either_sign_and_the_interval_covers_it(shop):
    sources = [(shop.ad(1), 0, campaign) for campaign in range(4000)]
    result = shop.collector.run(shop.query(sources, [], cap=5, epsilon="0.5"))
    noise = [row.value for row in result.rows]
    assert result.margin == Decimal("29.96")
    # Each bound is six standard deviations wide.
    assert sum(value < 0 for value in noise) == pytest.approx(2000, abs=190)
    assert sum(abs(value) > 10 for value in noise) == pytest.approx(4000 * exp(-1), abs=185)
    assert sum(row.low <= 0 <= row.high for row in result.rows) == pytest.approx(3800, abs=83)
