"""Adds up the credits of each breakdown, without opening any row's breakdown key.

One marker row for each key follows the credits, so a stable sort puts it right after its own.
A running sum then leaves in each marker the total of its key and of all the keys before it.
A key that has no marker counts with the next that has, or else nowhere.

Opens: uniformly random permutations.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from helper.mpc.circuits import subtract
from helper.mpc.crossing import last_rows, public_column, row_above, stack, total_rows
from helper.mpc.scan import running_sum
from helper.mpc.shares import Shares, join, widths
from helper.mpc.sort import stable_sort
from protos.parameters import QueryParameters


@lru_cache(maxsize=1)  # one copy serves all of a worker's shards
def marker_keys(parameters: QueryParameters) -> NDArray[np.int64]:
    """The key of each row of the result: every pair of a source's key and a trigger's."""
    of_sources = np.arange(parameters.breakdowns) << parameters.trigger_breakdown_bits
    return np.ravel(of_sources[:, None] + np.arange(parameters.trigger_breakdowns))


def aggregate(
    keys: Shares,
    credits: list[Shares],
    markers: NDArray[np.int64],
    progress: Callable[[float], None] | None = None,
) -> list[Shares]:
    """For each column of credits, a total for each of the ascending `markers`."""
    rows = join(keys, *credits)
    rows = stack(rows, public_column(keys.session, markers, keys.width).resized(rows.width))
    by_key = stable_sort(rows[: keys.width], rows[keys.width :], progress)
    # With room for its largest sum, no column carries into the next, and one adder serves all.
    room = total_rows(keys).bit_length()
    columns = [each.resized(each.width + room) for each in by_key.values.split(*widths(credits))]
    up_to_key = last_rows(by_key.put_back(running_sum(join(*columns))), len(markers))
    return subtract(up_to_key, row_above(up_to_key)).split(*widths(columns))


def grand_total(credits: Shares) -> Shares:
    """One row, even for no credits."""
    rows = stack(credits, public_column(credits.session, np.zeros(1, np.int64), credits.width))
    return last_rows(running_sum(rows.resized(rows.width + total_rows(rows).bit_length())), 1)
