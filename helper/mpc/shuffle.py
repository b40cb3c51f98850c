"""A shuffle that no helper can follow or tamper with.

Each pair of helpers in turn permutes the rows, so each helper misses one of three permutations.
In a pass, every row travels with a tag, K * row, for a secret random bit matrix K. Whoever alters
a row must alter its tag to match without knowing K, and fails except with probability 2^-48.
Every pass is checked, or a cheater could add an error before the permutation that it doesn't
know, take it off afterwards, and learn from the verdict where the row went.

Across shards, the pair deals each row to a random shard and then permutes each shard, which makes
a uniform permutation of the whole table. The third helper is told only the shards' new sizes,
which are independent of that permutation. A pass has one K, one barrier and one verdict.

Opens: each K, once its pass is over. `keep` and `place` then open one field of shuffled rows.
"""

from enum import IntEnum

import numpy as np

from helper.mpc.bit_kernels import add_matrix_product
from helper.mpc.crossing import arrived, deal, dealt, meet, send_to, total_rows
from helper.mpc.planes import index_bits, to_planes, to_table, words_for
from helper.mpc.prss import draw_choices, draw_permutation
from helper.mpc.session import Session, digest
from helper.mpc.shares import Shares, join
from protos.errors import VerificationFailed
from protos.keystream import Keystream, Words

TAG_BITS = 48
_SIZE_BYTES = 4


class _Role(IntEnum):
    FIRST = 0  # of the pair; the second is its right neighbour
    SECOND = 1
    THIRD = 2


def shuffle(table: Shares) -> Shares:
    session, width = table.session, table.width
    session.gates.verify()
    for first_of_pair in range(3):
        role, rows = _Role((session.position - first_of_pair) % 3), table.rows
        key = session.random_in_all_shards(TAG_BITS, width)
        _deal_with_tags(table, key, role)
        del table
        table = _checked(_permute(session, width + TAG_BITS, rows, role), key)
    return table


def keep(table: Shares, wanted: Shares) -> Shares:
    """The wanted rows, in a random order. Reveals how many there are, and nothing else."""
    table, wanted = shuffle(join(table, wanted)).split(table.width, 1)
    flags = table.session.open_flags("rows to keep", wanted)
    return table.take(np.flatnonzero(flags).astype(np.int32))


def place(table: Shares, positions: Shares) -> Shares:
    """Move each row to its secret position. What is opened is a uniformly random permutation."""
    session, width, total = table.session, table.width, total_rows(table)
    table = shuffle(join(table, positions[: index_bits(total)]))
    opened = session.open_numbers("positions", table[width:]).astype(np.int32)
    send_to(session, table[:width].to_table(), opened, total)
    del table, opened
    return arrived(session, width, total)


def _deal_with_tags(table: Shares, key: Shares, role: _Role) -> None:
    """The pair comes to hold the tagged rows in two halves, and deals both alike."""
    session, masks = table.session, table.session.prss["shuffle mask"]

    # This helper's third of the products in K * row, as in an AND gate.
    half = np.zeros((table.width + TAG_BITS, words_for(table.rows)), np.uint64)
    own_rows, own_tags = half[: table.width], half[table.width :]
    np.bitwise_xor(table.left, table.right, out=own_rows)
    add_matrix_product(key.left, own_rows, own_tags)
    add_matrix_product(key.right, table.left, own_tags)

    if role == _Role.THIRD:
        own_tags ^= masks.left.words(*own_tags.shape)
        session.right.send("shuffle tags", own_tags)
        deal(session, np.empty(0, np.uint16))
        return
    if role == _Role.FIRST:
        own_tags ^= session.left.receive_like("shuffle tags", own_tags)
    else:
        own_rows[:] = table.right
        own_tags ^= masks.right.words(*own_tags.shape)
    shards = draw_choices(_order_of_pair(session, role), table.rows, session.shards.count)
    deal(session, shards, to_table(half, table.rows))


def _permute(session: Session, width: int, rows_before: int, role: _Role) -> Shares:
    """Each of the pair permutes its half, and masks it with the new share that it has in common
    with the third helper. Together the masked halves are the pair's own new share."""
    halves, masks = dealt(session), session.prss["shuffle mask"]
    if role == _Role.THIRD:
        rows = rows_before if session.shards.count == 1 else _size_from_pair(session)
        left, right = (stream.words(width, words_for(rows)) for stream in masks)
        return Shares(session, left, right, rows)

    rows, is_first = len(halves[0]), role == _Role.FIRST
    third, partner = (session.left, session.right) if is_first else (session.right, session.left)
    if session.shards.count > 1:
        third.send("shuffle size", rows.to_bytes(_SIZE_BYTES))
    outer = (masks.left if is_first else masks.right).words(width, words_for(rows))
    inner = _permuted(halves.pop(), _order_of_pair(session, role), outer)
    partner.send("shuffle rows", inner)
    inner ^= partner.receive_like("shuffle rows", inner)
    return Shares(session, outer, inner, rows) if is_first else Shares(session, inner, outer, rows)


def _order_of_pair(session: Session, role: _Role) -> Keystream:
    order = session.prss["permutation"]
    return order.right if role == _Role.FIRST else order.left


def _size_from_pair(session: Session) -> int:
    size = session.left.receive("shuffle size", _SIZE_BYTES)
    if session.right.receive("shuffle size", _SIZE_BYTES) != size:
        raise VerificationFailed(f"{session.left.name} and {session.right.name} differ on a size")
    return int.from_bytes(size)


def _permuted(half: Words, order: Keystream, mask: Words) -> Words:
    permuted = to_planes(half, len(mask), draw_permutation(order, len(half)))
    permuted ^= mask
    return permuted


def _checked(tagged: Shares, key: Shares) -> Shares:
    session = tagged.session
    table, tags = tagged.split(tagged.width - TAG_BITS, TAG_BITS)
    del tagged
    # No one may see K while it could still choose a message of this pass, in any shard.
    session.barrier("shuffle barrier")
    meet(session)
    _check_tags(table, tags, session.open("shuffle key", key))
    meet(session)  # the verdict
    return table


def _check_tags(table: Shares, tags: Shares, matrix: Words) -> None:
    left, right = (np.require(share, requirements="W") for share in (tags.left, tags.right))
    add_matrix_product(matrix, table.left, left)
    add_matrix_product(matrix, table.right, right)
    # The tags should now be shares of zero, so that any two shares XOR to the third.
    session, due = table.session, (digest(right), digest(left))
    got = session.exchange("shuffle check", digest(left ^ right))
    session.expect("has rows that were altered in a shuffle", got, due)
