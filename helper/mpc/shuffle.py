"""A shuffle that no helper can follow or tamper with.

Each pair of helpers in turn permutes the rows, so each helper misses one of three permutations.
In a pass, every row travels with a tag, K * row, for a secret random bit matrix K. Whoever alters
a row must alter its tag to match without knowing K, and fails except with probability 2^-48.
Every pass is checked, or a cheater could add an error before the permutation that it doesn't
know, take it off afterwards, and learn from the verdict where the row went.

Opens: each K, once its pass is over. `keep` and `place` then open one field of shuffled rows.
"""

import numpy as np

from helper.mpc.bit_kernels import add_matrix_product
from helper.mpc.planes import in_order, to_planes, to_table
from helper.mpc.prss import draw_permutation
from helper.mpc.session import digest
from helper.mpc.shares import Shares, join
from protos.errors import VerificationFailed
from protos.keystream import Keystream, Words

TAG_BITS = 48


def shuffle(table: Shares) -> Shares:
    table.session.gates.verify()
    for first_of_pair in range(3):
        key = table.session.random(TAG_BITS, table.width)
        table, tags = _permute_with_tags(table, key, first_of_pair).split(table.width, TAG_BITS)
        _check_tags(table, tags, key)
    return table


def keep(table: Shares, wanted: Shares) -> Shares:
    """The wanted rows, in a random order. Reveals how many there are, and nothing else."""
    table, wanted = shuffle(join(table, wanted)).split(table.width, 1)
    flags = table.session.open_flags("rows to keep", wanted)
    return table.take(np.flatnonzero(flags).astype(np.int32))


def place(table: Shares, positions: Shares) -> Shares:
    """Move each row to its secret position. What is opened is a uniformly random permutation."""
    table, positions = shuffle(join(table, positions)).split(table.width, positions.width)
    opened = table.session.open_numbers("positions", positions).view(np.int64)
    sources = np.full(1 << positions.width, -1, np.int32)
    sources[opened] = in_order(table.rows)
    if (sources[: table.rows] < 0).any():
        raise VerificationFailed("the rows' positions are not a permutation")
    return table.take(sources[: table.rows])


def _permute_with_tags(table: Shares, key: Shares, first_of_pair: int) -> Shares:
    session, rows = table.session, table.rows
    order, masks = session.prss["permutation"], session.prss["shuffle mask"]
    shape = table.width + TAG_BITS, table.left.shape[1]

    # This helper's third of the products in K * row, as in an AND gate.
    half = np.zeros(shape, np.uint64)
    own_rows, own_tags = half[: table.width], half[table.width :]
    np.bitwise_xor(table.left, table.right, out=own_rows)
    add_matrix_product(key.left, own_rows, own_tags)
    add_matrix_product(key.right, table.left, own_tags)

    # The pair comes to hold the tagged rows in two halves. Each permutes its half, and masks it
    # with the new share that it has in common with the third helper.
    role = (session.position - first_of_pair) % 3
    if role == 0:
        own_tags ^= session.left.receive_like("shuffle tags", own_tags)
        left = masks.left.words(*shape)
        right = _permuted(half, rows, order.right, left)
        session.right.send("shuffle rows", right)
        right ^= session.right.receive_like("shuffle rows", right)
    elif role == 1:
        own_rows[:] = table.right
        own_tags ^= masks.right.words(*own_tags.shape)
        right = masks.right.words(*shape)
        left = _permuted(half, rows, order.left, right)
        session.left.send("shuffle rows", left)
        left ^= session.left.receive_like("shuffle rows", left)
    else:
        own_tags ^= masks.left.words(*own_tags.shape)
        session.right.send("shuffle tags", own_tags)
        left, right = masks.left.words(*shape), masks.right.words(*shape)
    return Shares(session, left, right, rows)


def _permuted(planes: Words, rows: int, order: Keystream, mask: Words) -> Words:
    permuted = to_planes(to_table(planes, rows), len(planes), draw_permutation(order, rows))
    permuted ^= mask
    return permuted


def _check_tags(table: Shares, tags: Shares, key: Shares) -> None:
    session = table.session
    # No one may see K while it could still choose a message of this pass.
    session.barrier("shuffle barrier")
    matrix = session.open("shuffle key", key)
    add_matrix_product(matrix, table.left, tags.left)
    add_matrix_product(matrix, table.right, tags.right)
    # The tags should now be shares of zero, so that any two shares XOR to the third.
    got = session.exchange("shuffle check", digest(tags.left ^ tags.right))
    due = digest(tags.right), digest(tags.left)
    session.expect("has rows that were altered in a shuffle", got, due)
