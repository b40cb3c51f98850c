"""What is known about the noise: discrete Laplace, P(x) proportional to q^|x|."""

from decimal import Context, Decimal, localcontext
from functools import lru_cache

from protos.epsilon import UNITS_PER_EPSILON

_MISS = Decimal("0.05")


@lru_cache(256)
def noise_margin(cap: int, epsilon_units: int) -> int:
    """The least t for which the noise is within ±t at least 95% of the time.

    With q = exp(-epsilon / cap), it falls outside with probability 2 q^(t + 1) / (1 + q).
    """
    with localcontext(Context(prec=60)):
        rate = Decimal(epsilon_units) / (cap * UNITS_PER_EPSILON)
        q = (-rate).exp()
        return int((2 / (_MISS * (1 + q))).ln() / rate)
