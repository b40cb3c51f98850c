import pytest

from client_sdk.bulk_sealing import MIN_TOKENS_PER_PROCESS, seal_all
from protos.errors import InvalidInput
from protos.token import Token
from tests.support.paper_network import NETWORK, match_key_in

ENOUGH_FOR_PROCESSES = 2 * MIN_TOKENS_PER_PROCESS + 1


@pytest.mark.parametrize("count", [0, 5, ENOUGH_FOR_PROCESSES])
def test_tokens_come_back_in_order(count):
    requests = [(f"site{n % 3}.example", 2800 + n % 2, 2**64 - 1 - n) for n in range(count)]
    tokens = map(Token.parse, seal_all(NETWORK, requests))
    assert [(t.labels.site, t.labels.epoch, match_key_in(t)) for t in tokens] == requests


def test_a_bad_site_is_refused_as_bad_input():
    with pytest.raises(InvalidInput, match="not a site"):
        seal_all(NETWORK, [("co.uk", 2800, 1)] * ENOUGH_FOR_PROCESSES)
