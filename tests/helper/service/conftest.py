import pytest

from tests.support.wire_query import connected


@pytest.fixture
def helpers(local_network):
    with connected(local_network) as callers:
        yield callers


@pytest.fixture
def network(local_network):
    return local_network.network
