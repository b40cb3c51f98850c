"""Three real helpers, each behind a proxy that stands at its published address."""

import socket
from contextlib import ExitStack, closing, contextmanager

from helper.service import local_setup
from helper.service.local import helper_process, wait_until_ready
from helper.service.settings import SETTINGS_FILE
from protos.epsilon import MAX_EPSILON_UNITS
from protos.network import Network
from tests.support.local_network import SITES
from tests.support.proxy import HOST, Proxy


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def proxied_network(directory):
    """Yields the network, its proxies and its helpers' processes, by position."""
    local_setup.set_up(directory, SITES, MAX_EPSILON_UNITS)
    network = Network.load(directory / local_setup.NETWORK_FILE)
    folders = local_setup.helper_directories(directory)
    with ExitStack() as stack:
        proxies, processes = [], []
        for card, folder in zip(network.helpers, folders, strict=True):
            port, settings = free_port(), folder / SETTINGS_FILE
            settings.write_text(f'listen = "{HOST}:{port}"\n{settings.read_text()}')
            proxy = Proxy(int(card.address.rpartition(":")[2]), port)
            proxies.append(stack.enter_context(closing(proxy)))
            processes.append(stack.enter_context(helper_process(folder)))
        for process, folder in zip(processes, folders, strict=True):
            wait_until_ready(process, folder)
        yield network, proxies, processes
