"""Gives each of a trigger's touches a row, with an equal part of its credits. Opens nothing.

Parts are counted in units of 1 / denominator, which every number of touches divides. So a
trigger's parts add up to exactly denominator * credit.
"""

from helper.mpc.circuits import multiply, mux
from helper.mpc.crossing import stack
from helper.mpc.shares import Shares, join, widths


def apportion(
    credited: Shares, keys: list[Shares], credits: list[Shares], denominator: int
) -> tuple[Shares, list[Shares]]:
    if len(keys) == 1:
        return keys[0], credits
    weight = _weight(credited, denominator)
    parts = [multiply(credit, weight) for credit in credits]
    rows = stack(*(join(key, credited[touch] & join(*parts)) for touch, key in enumerate(keys)))
    all_keys, *all_parts = rows.split(keys[0].width, *widths(parts))
    return all_keys, all_parts


def _weight(credited: Shares, denominator: int) -> Shares:
    """denominator / the number of bits that are 1. Each of them moves a list of weights on."""
    session, bits = credited.session, denominator.bit_length()
    quotients = [denominator // count for count in range(1, credited.width + 1)]
    weights = join(*(session.constant(weight, bits, credited.rows) for weight in [0, *quotients]))
    for touch in range(credited.width):
        weights = mux(credited[touch], weights[bits:], weights[:-bits])
    return weights
