"""Mistakes that leak, made on purpose to show that the experiments would find them.

Each lasts for one `with` block in the audit's own process. Every check of the protocol still
passes under each of them: only the views give them away.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch

import numpy as np

from helper.mpc import prss, session, shuffle, sort
from helper.mpc.circuits import greater
from helper.mpc.crossing import total_rows
from helper.mpc.link import Neighbour
from helper.mpc.planes import index_bits, without_unused_lanes
from helper.mpc.shares import Shares
from protos.keystream import Words

_real_shuffle = shuffle.shuffle


@contextmanager
def _shuffling_by(replacement: Callable[[Shares], Shares]) -> Iterator[None]:
    with patch.object(shuffle, "shuffle", replacement), patch.object(sort, "shuffle", replacement):
        yield


def no_shuffle() -> AbstractContextManager[None]:
    return _shuffling_by(lambda table: table)


@contextmanager
def no_tie_breaking() -> Iterator[None]:
    """The sort compares keys without the row numbers below them."""
    number_bits: dict[int, int] = {}

    def shuffle_and_note(table: Shares) -> Shares:
        number_bits[table.session.position] = index_bits(total_rows(table))
        return _real_shuffle(table)

    def greater_key(a: Shares, b: Shares) -> Shares:
        low = number_bits[a.session.position]
        return greater(a[low:], b[low:])

    with (
        patch.object(sort, "shuffle", shuffle_and_note),
        patch.object(sort, "greater", greater_key),
    ):
        yield


def rows_in_unused_lanes() -> AbstractContextManager[None]:
    """As if a transpose padded with the first rows again, and the shuffle left the padding be.
    This alone is harmless, since an opening clears those lanes."""

    def shuffle_but_the_padding(table: Shares) -> Shares:
        shuffled = _real_shuffle(table)
        used = shuffled.rows % 64

        def padded(after: Words, before: Words) -> Words:
            planes = without_unused_lanes(after, shuffled.rows)
            if used and before.size:
                planes[:, -1] |= before[:, 0] << np.uint64(max(used, 32))
            return planes

        left, right = padded(shuffled.left, table.left), padded(shuffled.right, table.right)
        return Shares(table.session, left, right, shuffled.rows)

    return _shuffling_by(shuffle_but_the_padding)


@contextmanager
def unmasked_unused_lanes() -> Iterator[None]:
    unmasked = patch.object(session, "without_unused_lanes", lambda planes, rows: planes.copy())
    with rows_in_unused_lanes(), unmasked:
        yield


@contextmanager
def reused_prss_keys() -> Iterator[None]:
    """Each pair keeps the key of its first run."""
    first_keys: dict[str, prss.Prss] = {}
    agree = prss.Prss.agree

    def agree_once(left: Neighbour, right: Neighbour, run_id: bytes) -> prss.Prss:
        return prss.Prss(*first_keys.setdefault(left.name, agree(left, right, run_id))._keys)

    with patch.object(prss.Prss, "agree", agree_once):
        yield


LEAKS: dict[str, Callable[[], AbstractContextManager[None]]] = {
    "no shuffle": no_shuffle,
    "no tie-breaking index": no_tie_breaking,
    "unmasked unused lanes": unmasked_unused_lanes,
    "reused PRSS keys": reused_prss_keys,
}
