"""Helpers with a delaying proxy on loopback between each pair."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import patch

from helper.service import local_setup
from protos.network import Network
from tests.support.local_network import SITES, LocalNetwork
from tests.support.proxy import HOST, Proxy


@contextmanager
def distant_network(directory: Path, round_trip_seconds: float) -> Iterator[LocalNetwork]:
    directory.mkdir(exist_ok=True)
    local_setup.set_up(directory, SITES, None)  # fixes the ports, which `local` then keeps
    with ExitStack() as stack:
        addresses = {}
        for card in Network.load(directory / local_setup.NETWORK_FILE).helpers:
            proxy = Proxy(0, int(card.address.rpartition(":")[2]), delay=round_trip_seconds / 2)
            addresses[card.origin] = f"{HOST}:{stack.enter_context(closing(proxy)).port}"
        with patch.dict(os.environ, IPA_HELPER_PEER_ADDRESSES=json.dumps(addresses)):
            network = stack.enter_context(LocalNetwork(directory))
        yield network
