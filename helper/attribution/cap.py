"""Bounds what each person contributes. Opens nothing.

A row's credit is how much it raises min(the person's running total, cap). Those steps are never
negative and add up to at most the cap, for any values and any number of rows.
"""

from helper.mpc.circuits import greater, mux, subtract
from helper.mpc.scan import running_sum_in_runs
from helper.mpc.shares import Shares


def cap_each_person(values: Shares, same_person: Shares, cap: int) -> Shares:
    width = max(values.width, cap.bit_length())
    limit = values.session.constant(cap, width, values.rows)
    total, overflowed = running_sum_in_runs(values.resized(width), same_person)
    over_cap = overflowed | greater(total, limit)
    capped = mux(over_cap, limit, total)[: cap.bit_length()]
    return subtract(capped, same_person & capped.row_above())
