"""Run a function of secret columns on three in-memory helpers, from and to plain integers."""

from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

from helper.audit.trio import NEARBY, crew_of, deal, reconstruct, run_trio
from helper.mpc.costs import Costs
from helper.mpc.crossing import end_to_end
from helper.mpc.planes import words_for
from helper.mpc.progress import unwatched
from protos.payload import SharePair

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


def cuts_in(rows):
    """Into 2, 3 or 7 shards of any sizes, empty ones too."""
    places = st.sampled_from([0, rows]) | st.integers(0, rows)
    return st.sampled_from([1, 2, 6]).flatmap(lambda n: st.tuples(*[places] * n).map(sorted))


def as_table(values, width):
    limbs = words_for(width)
    packed = b"".join(int(value).to_bytes(8 * limbs, "little") for value in values)
    return np.frombuffer(packed, np.uint64).reshape(len(values), limbs)


def as_job(function, *columns, cuts=()):
    """Each column is (values, width). A new shard starts at each of the ascending `cuts`."""
    dealt = [deal(as_table(values, width)) for values, width in columns]

    def shard(session, inputs, progress):
        pairs = zip(map(SharePair, inputs[::2], inputs[1::2]), columns, strict=True)
        loaded = [session.load("input", pair, width) for pair, (_, width) in pairs]
        result = session.release(function(*loaded))
        return [result.left, result.right]

    def job(session):
        own = [shares[session.position] for shares in dealt]
        parts = [slice(*ends) for ends in pairwise([0, *cuts, None])]
        inputs = ([s[rows] for pair in own for s in (pair.left, pair.right)] for rows in parts)
        with crew_of(session, len(parts)) as crew:
            return SharePair(*end_to_end(list(crew.run(shard, inputs, unwatched))))

    return job


def as_integers(pairs):
    return [int.from_bytes(row.tobytes(), "little") for row in reconstruct(pairs)]


def compute(function, *columns, costs=NEARBY, cuts=()):
    return as_integers(run_trio(as_job(function, *columns, cuts=cuts), costs))
