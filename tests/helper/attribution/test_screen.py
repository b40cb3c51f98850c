import numpy as np
import pytest

from helper.attribution.screen import screen_tokens
from helper.audit.trio import deal, run_trio, trio_outcomes
from helper.audit.wiretap import tapped
from helper.mpc.link import Frame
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


@pytest.mark.parametrize(
    ("told", "reason", "error"),
    [({1}, NOT_DECRYPTABLE, "differs on all tokens that failed"), ({1, 2}, 99, "unknown reason")],
)
def test_a_false_list_of_drops_is_refused(told, reason, error):
    def tap(sender, receiver, frame):
        lies = frame.step == "tokens that failed" and sender == 0 and receiver in told
        return [Frame(frame.step, bytes([reason])) if lies else frame]

    shares, own = deal(as_table([10], 64)), np.zeros(1, np.uint8)
    outcomes = trio_outcomes(lambda s: screen_tokens(s, shares[s.position], own), wrap=tapped(tap))
    assert all(error in str(outcome) for outcome in outcomes[1:])
