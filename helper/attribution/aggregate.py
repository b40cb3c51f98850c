"""Adds up the credits of each breakdown, without opening any row's breakdown key.

One marker row for each key follows the triggers, so a stable sort puts it right after its own.
A running sum then leaves in each marker the total of its key and of all the keys before it.
Keys past the last marker count nowhere.

Opens: how many triggers there are, which is public, and uniformly random permutations.
"""

from collections.abc import Callable

from helper.mpc.circuits import subtract
from helper.mpc.planes import in_order
from helper.mpc.scan import running_sum
from helper.mpc.shares import Shares, join
from helper.mpc.shuffle import keep
from helper.mpc.sort import stable_sort


def aggregate(
    keys: Shares,
    credits: Shares,
    is_trigger: Shares,
    breakdowns: int,
    progress: Callable[[float], None] | None = None,
) -> Shares:
    triggers = keep(join(keys, credits), is_trigger)
    markers = keys.session.public(in_order(breakdowns), keys.width).resized(triggers.width)
    keys, credits = triggers.followed_by(markers).split(keys.width, credits.width)
    by_key = stable_sort(keys, credits, progress)
    sums = running_sum(by_key.values.resized(credits.width + triggers.rows.bit_length()))
    up_to_key = by_key.put_back(sums).last_rows(breakdowns)
    return subtract(up_to_key, up_to_key.row_above())
