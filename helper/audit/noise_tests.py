"""Is the noise discrete Laplace, independent, and as wide as the claimed epsilon needs?

Every sample comes out of the three-helper computation. Each test counts events whose chances
follow from the distribution's definition, and uses exact binomial tails with a Bonferroni
correction, so its rate of false alarms is a bound and not an approximation. Nine tests at LEVEL
make under 4 in 10,000. A planted fault shows that each kind of test can fail; those faults are
so gross that the chance of missing one adds next to nothing.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from fractions import Fraction
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta, binom, dlaplace

from helper.attribution import noise, query
from helper.audit.clear_text import ClearQuery, SharedQuery
from helper.audit.finding import Finding
from helper.audit.trio import reconstruct, run_trio
from helper.mpc.planes import words_for
from helper.mpc.session import Session
from helper.mpc.shards import rows_a_shard
from helper.mpc.shares import Shares
from protos.epsilon import UNITS_PER_EPSILON
from protos.keystream import SEED_BYTES, Keystream
from protos.parameters import MAX_AMOUNT, QueryParameters
from protos.payload import PayloadLayout, SharePair, shares_held

Samples = NDArray[np.int64]
# Which independent trials showed an event, and its chance in each.
Event = tuple[NDArray[np.bool_], float]

LEVEL = 4e-5
# From almost no noise to the largest cap at the smallest epsilon.
SCALES = [Fraction(scale) for scale in ("1/3", "1", "100/7", "10000")]
SCALES.append(Fraction(MAX_AMOUNT * UNITS_PER_EPSILON))
CAP, EPSILON = 8, 1


def findings(quick: bool, shards: int = 1) -> Iterator[Finding]:
    # Not multiples of 64, so that the last word of every plane is partly unused.
    buckets, people = (10_001, 4_002) if quick else (200_001, 40_002)
    for scale in SCALES:
        yield _fit(f"fit at scale {float(scale):.3g}", sample(scale, buckets), scale)

    neighbours, scale = Neighbours(people, shards), Fraction(CAP, EPSILON)
    totals = neighbours.run()
    first, second = totals - neighbours.truth, neighbours.run() - neighbours.truth
    yield _fit("fit in a whole query", first, scale)
    yield _between_buckets(sample(scale, buckets) if shards == 1 else first, scale, shards)
    yield _between_queries(first, second, scale)
    yield neighbours.epsilon_bound(totals)

    with _halved_noise():
        totals = neighbours.run()
    yield _control("halved noise", _fit("fit", totals - neighbours.truth, scale))
    yield _control("halved noise", neighbours.epsilon_bound(totals))
    with patch.object(Session, "random", _stale_random):
        first, second = sample(scale, 2_001), sample(scale, 2_001)
    yield _control("reused coins", _between_buckets(first, scale))
    yield _control("reused coins", _between_queries(first, second, scale))


def sample(scale: Fraction, buckets: int) -> Samples:
    """The noise of empty buckets."""

    def job(session: Session) -> SharePair:
        return session.release(noise.add_noise(session.constant(0, 1, buckets), scale, buckets))

    return reconstruct(run_trio(job))[:, 0].view(np.int64)


class Neighbours:
    """Many trials of two neighbouring inputs in one query. Each person has a bucket of their
    own, a source and two triggers. Every second person's triggers are each worth the cap, and
    the others' are worth nothing. The two kinds look the same in public."""

    def __init__(self, people: int, shards: int) -> None:
        parameters = QueryParameters(
            site="audit.example",
            epsilon_units=EPSILON * UNITS_PER_EPSILON,
            cap=CAP,
            breakdowns=people,
            value_bits=CAP.bit_length(),
        )
        person = np.arange(3 * people, dtype=np.uint64) % np.uint64(people)
        is_trigger = np.arange(3 * people) >= people
        payload = PayloadLayout.of(parameters).pack(
            is_trigger,
            source={"breakdown": person, "active": np.ones_like(person)},
            trigger={"value": person % np.uint64(2) * np.uint64(CAP)},
        )
        keys = person[:people]
        self._shared = SharedQuery(
            ClearQuery(parameters, keys, person.astype(np.int32), is_trigger, payload), shards
        )
        self._contributes = np.arange(people) % 2 == 1
        self.truth = CAP * self._contributes

    def run(self) -> Samples:
        return reconstruct(run_trio(self._shared))[:, 0].view(np.int64)

    def epsilon_bound(self, totals: Samples) -> Finding:
        """No epsilon-DP mechanism makes an outcome over e^epsilon times likelier for one input
        than for its neighbour. For this noise, "the total reached the cap" is at that limit."""
        reached = totals >= CAP
        with_person, without = reached[self._contributes], reached[~self._contributes]
        # Clopper-Pearson bounds on the two chances.
        at_least, at_most = _least_chance(with_person), 1 - _least_chance(~without)
        bound = math.log(max(at_least / at_most, 1))
        return Finding(
            "lower bound on epsilon",
            bound <= EPSILON,
            f"at least {bound:.2f} with {1 - LEVEL:.3%} confidence, against a claimed {EPSILON}, "
            f"from {len(without):,} trials of each input",
        )


def _least_chance(hits: NDArray[np.bool_]) -> float:
    count = int(hits.sum())
    return float(beta.ppf(LEVEL / 2, count, len(hits) - count + 1)) if count else 0


def _fit(name: str, samples: Samples, scale: Fraction) -> Finding:
    rate = float(1 / scale)
    events: list[Event] = [(samples == 0, math.tanh(rate / 2))]
    for edge in {int(scale * n / 4) for n in (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)}:
        beyond = _chance_above(edge, scale)
        events += [(samples > edge, beyond), (samples < -edge, beyond)]
        events.append((abs(samples) > edge, 2 * beyond))
    # A stuck low digit would hardly move those, yet it would give a total's low digits away.
    rest = abs(samples[samples != 0]) - 1
    for digit in range(int(scale).bit_length() + 2):
        # Of each run of 2 * 2^digit values, the second half weighs `decay` times the first.
        decay = math.exp(-rate * 2**digit)
        events.append((rest >> digit & 1 == 1, decay / (1 + decay)))
    return _verdict(name, events, f"{len(samples):,} samples")


def _between_buckets(samples: Samples, scale: Fraction, shards: int = 1) -> Finding:
    events, a_shard_apart = [], min(rows_a_shard(len(samples), shards), len(samples) // 2)
    for distance in {1, 2, 3, 8, 32, 63, 64, 128, 512, a_shard_apart}:
        # Disjoint pairs, so that the trials are independent if the buckets are.
        pairs = samples[: len(samples) // (2 * distance) * 2 * distance].reshape(-1, 2, distance)
        events += _joint_events(pairs[:, 0].ravel(), pairs[:, 1].ravel(), scale)
    return _verdict("independence between buckets", events, f"{len(samples):,} samples")


def _between_queries(first: Samples, second: Samples, scale: Fraction) -> Finding:
    events = _joint_events(first, second, scale)
    return _verdict("independence between queries", events, f"{len(first):,} pairs")


def _joint_events(first: Samples, second: Samples, scale: Fraction) -> list[Event]:
    positive, large = _chance_above(0, scale), 2 * _chance_above(int(scale), scale)
    rate = float(1 / scale)
    coincide = math.tanh(rate / 2) ** 2 / math.tanh(rate)  # the sum of P(x)^2
    return [
        (first == second, coincide),
        (first == -second, coincide),
        (np.sign(first) * np.sign(second) > 0, 2 * positive**2),
        ((abs(first) > int(scale)) & (abs(second) > int(scale)), large**2),
    ]


def _chance_above(edge: int, scale: Fraction) -> float:
    return float(dlaplace.sf(edge, float(1 / scale)))


def _verdict(name: str, events: list[Event], size: str) -> Finding:
    least = 1.0
    for hits, chance in events:
        count, trials = int(hits.sum()), len(hits)
        tails = binom.cdf(count, trials, chance), binom.sf(count - 1, trials, chance)
        least = min(least, *map(float, tails))
    p_value = min(1.0, 2 * len(events) * least)
    return Finding(name, p_value > LEVEL, f"p = {p_value:.2g} over {len(events)} events, {size}")


def _control(fault: str, finding: Finding) -> Finding:
    outcome = "missed" if finding.passed else "found"
    name = f"planted: {fault}, by the {finding.name}"
    return Finding(name, not finding.passed, f"{outcome}; {finding.detail}")


def _halved_noise() -> AbstractContextManager[object]:
    return patch.object(
        query, "add_noise", lambda totals, scale, size: noise.add_noise(totals, scale / 2, size)
    )


def _stale_random(session: Session, width: int, rows: int) -> Shares:
    """The same coins in every run, and for every 64 buckets."""
    left, right = (
        np.tile(Keystream(bytes([share]) * SEED_BYTES).words(width, 1), words_for(rows))
        for share in shares_held(session.position)
    )
    return Shares(session, left, right, rows)
