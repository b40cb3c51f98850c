"""Arithmetic on unsigned secret numbers. Opens nothing.

Where a circuit can save rounds by spending gates, the session's costs choose its shape.
"""

from functools import lru_cache

from helper.mpc.costs import Costs
from helper.mpc.shares import Shares, and_each, join


def mux(condition: Shares, if_true: Shares, if_false: Shares) -> Shares:
    return if_false ^ (condition & (if_true ^ if_false))


def all_bits(x: Shares) -> Shares:
    if x.width == 0:
        return x.session.constant(1, 1, x.rows)
    while x.width > 1:
        half = x.width // 2
        x = join(x[:half] & x[half : 2 * half], x[2 * half :])
    return x


def any_bit(x: Shares) -> Shares:
    return ~all_bits(~x)


def equal(a: Shares, b: Shares) -> Shares:
    return all_bits(~(a ^ b))


def greater(a: Shares, b: Shares) -> Shares:
    """a > b. Ripples through blocks of bits side by side, then joins the blocks in a tree."""
    size = _best_block_size(a.width, a.rows, a.session.costs)
    padded = -(-a.width // size) * size
    a, differs = a.resized(padded), (a ^ b).resized(padded)

    # Within a block the highest bit that differs decides. A tie in the lowest block never matters.
    wins, ties = differs[::size] & a[::size], ~differs[size::size]
    for bit in range(1, size):
        change, ties = and_each(
            (differs[bit::size], a[bit::size] ^ wins), (ties, ~differs[size + bit :: size])
        )
        wins ^= change

    while wins.width > 1:
        paired = wins.width // 2 * 2
        upper_ties = ties[0 : paired - 1 : 2]  # ties[i] belongs to block i + 1
        passed_up, both_tie = and_each(
            (upper_ties, wins[0:paired:2]), (upper_ties[1:], ties[1 : paired - 1 : 2])
        )
        wins, ties = (
            join(wins[1:paired:2] ^ passed_up, wins[paired:]),
            join(both_tie, ties[paired - 1 :]),
        )
    return wins


def comparison_cost(width: int, size: int) -> tuple[int, int]:
    """Gates a row, and rounds, of `greater` with blocks of this size."""
    blocks = -(-width // size)
    levels = (blocks - 1).bit_length()
    return blocks * size + (blocks - 1) * (size + 1) - levels, size + levels


@lru_cache(maxsize=256)
def _best_block_size(width: int, rows: int, costs: Costs) -> int:
    def cost(size: int) -> int:
        gates, rounds = comparison_cost(width, size)
        return costs.of(gates * rows, rounds)

    return min(range(1, width + 1), key=cost)


def add(a: Shares, b: Shares, carry: Shares | None = None) -> Shares:
    """a + b + carry, one bit wider than a and b."""
    carry = a.session.constant(0, 1, a.rows) if carry is None else carry
    costs, levels = a.session.costs, a.width.bit_length()
    ripple = costs.of(a.width * a.rows, a.width)
    lookahead = costs.of(a.width * (levels + 1) * a.rows, levels + 1)
    carries = (_ripple_carries if ripple <= lookahead else _lookahead_carries)(a, b, carry)
    return (a ^ b).resized(a.width + 1) ^ carries


def subtract(a: Shares, b: Shares) -> Shares:
    """a - b, modulo 2 ** width."""
    return ~add(~a, b)[:-1]


def carry_save(*terms: Shares) -> tuple[Shares, Shares]:
    """Two numbers with the same sum as the terms, modulo 2 ** width. One round a term."""
    a, b, *others = terms
    zero = a.session.constant(0, 1, a.rows)
    for c in others:
        a, b = a ^ b ^ c, join(zero, _majority(a[:-1], b[:-1], c[:-1]))
    return a, b


def multiply(a: Shares, b: Shares | int) -> Shares:
    """a * b, as wide as both together. A public factor needs no ANDs for its partial products."""
    if isinstance(b, int):
        width = a.width + b.bit_length()
        products = {bit: a for bit in range(b.bit_length()) if b >> bit & 1}
    else:
        width = a.width + b.width
        products = dict(enumerate(and_each(*((b[bit], a) for bit in range(b.width)))))
    zero = a.session.constant(0, width, a.rows)
    terms = [join(zero[:bit], product).resized(width) for bit, product in products.items()]
    return add(*carry_save(*terms))[:-1] if len(terms) > 1 else (terms or [zero])[0]


def divide(a: Shares, b: Shares, width: int) -> Shares:
    """a // b by long division, for a quotient that is known to fit in `width` bits."""
    remainder, digits = a[width:].resized(b.width), []
    for bit in reversed(range(width)):
        remainder = join(a[bit], remainder)
        complement, too_small = add(~remainder, b.resized(b.width + 1)).split(b.width + 1, 1)
        remainder = mux(too_small, remainder[:-1], ~complement[:-1])
        digits.append(~too_small)
    return join(*reversed(digits))


def _majority(a: Shares, b: Shares, c: Shares) -> Shares:
    return c ^ ((a ^ c) & (b ^ c))


def _ripple_carries(a: Shares, b: Shares, carry: Shares) -> Shares:
    carries = [carry]
    for bit in range(a.width):
        carries.append(_majority(a[bit], b[bit], carries[-1]))
    return join(*carries)


def _lookahead_carries(a: Shares, b: Shares, carry: Shares) -> Shares:
    """Sklansky's prefix circuit: at each level, the upper half of a span hears from the lower."""
    makes, passes = join(carry, a & b), join(carry, a ^ b)  # passes[0] is never used
    for level in range((makes.width - 1).bit_length()):
        upper = [bit for bit in range(makes.width) if bit >> level & 1]
        lower = [(bit >> level << level) - 1 for bit in upper]
        made, passed = and_each((passes[upper], makes[lower]), (passes[upper], passes[lower]))
        for spans, update in ((makes, makes[upper] ^ made), (passes, passed)):
            spans.left[upper], spans.right[upper] = update.left, update.right
    return makes
