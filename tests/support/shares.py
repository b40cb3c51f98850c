"""Run a function of secret columns on three in-memory helpers, from and to plain integers."""

import numpy as np
from hypothesis import strategies as st

from helper.audit.trio import NEARBY, deal, reconstruct, run_trio
from helper.mpc.costs import Costs
from helper.mpc.planes import words_for

# Between them these take every circuit shape, and proofs that span batches.
FEWEST_GATES = Costs(round_gates=0, batch_words=256)
FAR_APART = Costs.for_round_trip(100)
any_costs = st.sampled_from(
    [FEWEST_GATES, Costs(round_gates=500, batch_words=1 << 12), NEARBY, FAR_APART]
)
row_counts = st.sampled_from([0, 1, 63, 64, 65]) | st.integers(2, 200)
EDGE_ROWS = [0, 1, 63, 64, 65]


def numbers(width):
    top = 2**width - 1
    return st.sampled_from([0, 1, top - 1, top]) | st.integers(0, top)


def column(width, rows):
    return st.lists(numbers(width), min_size=rows, max_size=rows)


def as_table(values, width):
    limbs = words_for(width)
    packed = b"".join(int(value).to_bytes(8 * limbs, "little") for value in values)
    return np.frombuffer(packed, np.uint64).reshape(len(values), limbs)


def as_job(function, *columns):
    """Each column is (values, width)."""
    dealt = [(deal(as_table(values, width)), width) for values, width in columns]

    def job(session):
        inputs = [session.load("input", shares[session.position], w) for shares, w in dealt]
        return session.release(function(*inputs))

    return job


def as_integers(pairs):
    return [int.from_bytes(row.tobytes(), "little") for row in reconstruct(pairs)]


def compute(function, *columns, costs=NEARBY):
    return as_integers(run_trio(as_job(function, *columns), costs))
