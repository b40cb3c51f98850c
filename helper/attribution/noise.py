"""Discrete Laplace noise, drawn inside the computation so that no helper knows any of it.

With q = exp(-1 / scale), the noise is 0 with probability (1 - q) / (1 + q), and otherwise
1 + G or its negative, for a geometric G. The binary digits of G are independent, and digit j is 1
with probability 1 / (1 + q^-(2^j)). So each is one biased coin: a secret random number compared
with a public threshold. Opens nothing.

Two approximations each move the noise of all B buckets by at most 2^-65 in statistical distance.
G is cut to J digits, where B q^(2^J) <= 2^-66. Each of the B (J + 1) <= 2BJ coins is off by less
than one part in 2^t, where t = 65 + ceil(log2(2BJ)).
"""

from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import Self

import numpy as np

from helper.mpc.circuits import add, greater
from helper.mpc.planes import ALL_LANES, words_for
from helper.mpc.session import Session
from helper.mpc.shares import Shares, join

RESULT_BITS = 64
_SECURITY_BITS = 65
_EXACT_ENOUGH = Context(prec=80)  # exp and ln round correctly, so all helpers get the same bits


@dataclass(frozen=True)
class Coins:
    """The chances, in units of 2^-precision, that the noise isn't 0 and that G's digits are 1."""

    precision: int
    thresholds: tuple[int, ...]

    @classmethod
    def for_noise(cls, scale: Fraction, buckets: int) -> Self:
        with localcontext(_EXACT_ENOUGH):
            rate = Decimal(scale.denominator) / scale.numerator
            negligible = (Decimal(2) ** _SECURITY_BITS * 2 * buckets).ln()
            digits = 0
            while 2**digits * rate < negligible:
                digits += 1
            if digits == 0:  # then any noise at all is less likely than 2^-65
                return cls(0, ())
            precision = _SECURITY_BITS + (2 * buckets * digits - 1).bit_length()
            ones = [1 / (1 + (2**digit * rate).exp()) for digit in range(digits)]
            nonzero = 2 * ones[0]
            return cls(precision, tuple(int(p * 2**precision) for p in (nonzero, *ones)))


def add_noise(totals: Shares, scale: Fraction, buckets_in_query: int) -> Shares:
    """The noised totals in two's complement. The limits on queries keep them from wrapping."""
    session, buckets = totals.session, totals.rows
    coins = Coins.for_noise(scale, max(buckets_in_query, 1))
    # Other thresholds would make inconsistent shares, which the proof doesn't keep private.
    session.agree("the noise", repr(coins).encode())
    if not coins.thresholds:
        return totals.resized(RESULT_BITS)
    flips = _flip(session, coins, buckets)
    nonzero = flips[0]
    signed = nonzero & join(session.random(1, buckets), flips[1:])
    negative, geometric = signed[0], signed[1:]
    width = min(max(totals.width, geometric.width) + 2, RESULT_BITS)
    # -(1 + G) is the complement of G, and +(1 + G) is G with a carry.
    noise = geometric.resized(width) ^ negative
    noised = add(totals.resized(width), noise, carry=nonzero ^ negative)
    return noised[[min(bit, width - 1) for bit in range(RESULT_BITS)]]


def _flip(session: Session, coins: Coins, buckets: int) -> Shares:
    """One bit for each threshold. With few buckets, many coins share one comparison."""
    words = words_for(buckets)
    together = max(1, session.costs.circuit_rows // max(64 * words, 1))
    flips = []
    for first in range(0, len(coins.thresholds), together):
        thresholds = coins.thresholds[first : first + together]
        bits = [[t >> bit & 1 for t in thresholds] for bit in range(coins.precision)]
        planes = np.repeat(np.array(bits, np.uint64) * ALL_LANES, words, axis=1)
        lanes = 64 * planes.shape[1]
        heads = greater(
            Shares(session, planes, planes, lanes), session.random(coins.precision, lanes)
        )
        left, right = (share.reshape(len(thresholds), words) for share in (heads.left, heads.right))
        flips.append(Shares(session, left, right, buckets))
    return join(*flips)
