"""Queries in the clear with any payload bits, and their result on in-memory helpers."""

import numpy as np
from hypothesis import strategies as st

from helper.audit.clear_text import ClearQuery, SharedQuery
from helper.audit.trio import NEARBY, reconstruct, run_trio
from protos.epsilon import MAX_EPSILON_UNITS
from protos.parameters import MAX_AMOUNT, QueryParameters
from protos.payload import PayloadLayout
from tests.support.shares import numbers

PART = MAX_EPSILON_UNITS // 1000  # leaves no noise at a sensitivity of 10^7


def exact(**fields):
    return QueryParameters(site="shop.example", epsilon_units=MAX_EPSILON_UNITS, **fields)


def private_totals(query, costs=NEARBY, shards=1):
    return reconstruct(run_trio(SharedQuery(query, shards), costs))[:, 0].view(np.int64).tolist()


@st.composite
def queries(draw, rows, most_people=8, **options):
    """Any payload bits in any order, as a careless or cheating collector might send."""
    # A larger cap, counted in sixtieths, would leave some noise.
    largest_cap = MAX_AMOUNT // (60 if options.get("touches", 1) > 1 else 1)
    parameters = exact(
        **options,
        cap=draw(st.sampled_from([1, largest_cap]) | st.integers(1, 500)),
        breakdowns=draw(st.integers(0, 70)),
        value_bits=draw(st.sampled_from([1, 8, 32])),
        time_bits=draw(st.sampled_from([0, 2, 23, 32])),
        constraint_bits=draw(st.sampled_from([0, 1, 16])),
    )
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    people = np.array(draw(st.lists(numbers(64), min_size=1, max_size=most_people)), np.uint64)
    tokens = draw(st.integers(1, rows + 1))
    payload = random.integers(0, 2**64, (rows, PayloadLayout.of(parameters).limbs), np.uint64)
    # Mostly one constraint, the largest, so that sources and triggers meet.
    payload[random.random(rows) < 0.9, 0] |= np.uint64(2**parameters.constraint_bits - 1)
    return ClearQuery(
        parameters,
        random.choice(people, tokens),
        random.integers(0, tokens, rows, np.int32),
        random.random(rows) < draw(st.sampled_from([0.5, 0.1, 0.9, 0, 1])),
        payload,
    )


@st.composite
def any_options(draw):
    touches, part = draw(st.sampled_from([1, 1, 1, 2, 3, 4, 5])), st.sampled_from([0, PART])
    return {
        "touches": touches,
        "first_touch": touches == 1 and draw(st.booleans()),
        "clicks_first": draw(st.booleans()),
        "trigger_breakdowns": draw(st.sampled_from([1, 2, 3, 8, 0])),
        "proportional": draw(st.booleans()),
        "conversions_cap": draw(st.integers(1, 9)),
        "conversions_epsilon_units": draw(part),
        "people_epsilon_units": draw(part) if touches == 1 else 0,
        "capped_epsilon_units": draw(part),
    }
