import numpy as np

from helper.attribution.screen import screen_tokens
from helper.audit.trio import deal, run_trio
from protos.payload import SharePair
from protos.v1.collector_pb2 import DROP_REASON_INCONSISTENT_SHARES as INCONSISTENT
from protos.v1.collector_pb2 import DROP_REASON_NOT_DECRYPTABLE as NOT_DECRYPTABLE
from tests.support.shares import as_table


def test_a_token_that_fails_anywhere_is_dropped_everywhere():
    shares = deal(as_table([10, 11, 12, 13], 64))
    spoiled = shares[1].left.copy()
    spoiled[[1, 3]] ^= np.uint64(1 << 63)
    shares[1] = SharePair(spoiled, shares[1].right)
    own = np.zeros((3, 4), np.uint8)
    own[1, 3] = NOT_DECRYPTABLE
    for claims in run_trio(lambda s: screen_tokens(s, shares[s.position], own[s.position])):
        assert claims.tolist() == [
            [0, INCONSISTENT, 0, 0],
            [0, INCONSISTENT, 0, NOT_DECRYPTABLE],
            [0, 0, 0, 0],
        ]


def test_no_tokens():
    shares = deal(as_table([], 64))
    claims = run_trio(lambda s: screen_tokens(s, shares[s.position], np.zeros(0, np.uint8)))
    assert claims[0].shape == (3, 0)
