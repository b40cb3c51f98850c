"""Bounds what each person contributes, for any values and any number of rows. Opens nothing."""

from helper.mpc.circuits import divide, greater, multiply, mux, subtract
from helper.mpc.crossing import row_above
from helper.mpc.scan import last_in_run, running_sum_in_runs
from helper.mpc.shares import Shares, join


def cap_each_person(values: Shares, same_person: Shares, cap: int) -> Shares:
    """A row's credit is how much it raises min(the person's running total, cap). Those steps are
    never negative, and add up to at most the cap."""
    total = _running_total(values, same_person, cap.bit_length())
    limit = values.session.constant(cap, cap.bit_length(), values.rows)
    return _steps(mux(_reaches(total, cap), limit, total[: limit.width]), same_person)


def reaches_cap(values: Shares, same_person: Shares, cap: int) -> Shares:
    """1 in the one row, if any, that brings a person's total to the cap."""
    total = _running_total(values, same_person, cap.bit_length())
    return _steps(_reaches(total, cap), same_person)


def total_of_person(values: Shares, same_person: Shares, cap: int) -> Shares:
    """In each of the person's rows. Exact unless it is above every value * cap."""
    total = _running_total(values, same_person, values.width + cap.bit_length())
    return last_in_run(total, same_person)


def in_proportion(values: Shares, totals: Shares, cap: int) -> Shares:
    """value * cap // max(total, cap). A person's values add up to their total, so these add up
    to at most the cap."""
    limit = values.session.constant(cap, totals.width, values.rows)
    divisors = mux(_reaches(totals, cap), totals, limit)
    return divide(multiply(values, cap), divisors, cap.bit_length())


def _running_total(values: Shares, same_person: Shares, width: int) -> Shares:
    """Exact below 2 ** width. From there on it stays at least that large."""
    total, overflowed = running_sum_in_runs(values.resized(max(width, values.width)), same_person)
    return join(total, overflowed)


def _reaches(totals: Shares, cap: int) -> Shares:
    return greater(totals, totals.session.constant(cap - 1, totals.width, totals.rows))


def _steps(running: Shares, same_person: Shares) -> Shares:
    return subtract(running, same_person & row_above(running))
