"""The folder of a network whose three helpers, and one collector, all live on this machine."""

import socket
from collections.abc import Sequence
from contextlib import ExitStack, closing
from hashlib import sha256
from pathlib import Path

from helper.service import settings
from helper.service.collectors import Collector, Collectors
from helper.service.database import open_state
from helper.service.keyring import Keyring
from protos import certificates
from protos.epsilon import format_epsilon
from protos.errors import InvalidInput
from protos.network import Network
from protos.private_files import create_private_once, private_directory, write_private, write_public
from protos.toml_files import toml_text

NETWORK_FILE = "network.toml"
COLLECTOR_FILE = "collector.toml"
COLLECTOR_NAME = "local"
DEFAULT_SITE = "shop.example"
_HOST = "127.0.0.1"


def helper_directories(directory: Path) -> list[Path]:
    return [directory / f"helper-{position}" for position in range(3)]


def set_up(directory: Path, sites: Sequence[str], budget_units: int | None) -> list[str]:
    """Make what is missing and keep what is there. Returns all the collector's sites."""
    helpers = helper_directories(directory)
    for name in (NETWORK_FILE, COLLECTOR_FILE):
        if (directory / name).exists() and not all(helper.is_dir() for helper in helpers):
            raise InvalidInput(
                f"{directory} has a {name} but not its three helpers; choose another folder"
            )
    for helper in helpers:
        private_directory(helper)
        fields = {"network": f"../{NETWORK_FILE}", "metrics_listen": f"{_HOST}:0"}
        text = toml_text(fields, settings.FORMAT_VERSION)
        create_private_once(helper / settings.SETTINGS_FILE, text.encode())
    _write_network(directory, budget_units)
    return _register_collector(directory, sites)


def _write_network(directory: Path, budget_units: int | None) -> None:
    path = directory / NETWORK_FILE
    keyrings = [Keyring(helper) for helper in helper_directories(directory)]
    published = Network.load(path) if path.exists() else None
    network = published or _new_network(keyrings)
    addresses = _free_addresses([card.address for card in network.helpers])
    changes: dict[str, object] = {
        "helpers": tuple(
            card.model_copy(update={"address": address})
            for card, address in zip(network.helpers, addresses, strict=True)
        )
    }
    if budget_units is not None:
        changes["site_budget"] = format_epsilon(budget_units)
    network = network.model_copy(update=changes)
    if network == published:
        return
    if published:
        network = network.model_copy(update={"serial": published.serial + 1})
    for keyring in keyrings:
        network = network.signed_by(keyring.position_in(network), keyring.identity())
    write_public(path, network.to_toml())


def _new_network(keyrings: Sequence[Keyring]) -> Network:
    first, second, third = cards = [
        keyring.create(f"https://helper-{position}.localhost", f"{_HOST}:0")
        for position, keyring in enumerate(keyrings)
    ]
    # Named after its keys, so that a lost network file is made again as it was.
    name = sha256("".join(card.identity_key for card in cards).encode()).hexdigest()[:16]
    return Network(id=f"local-{name}", serial=1, helpers=(first, second, third))


def _free_addresses(preferred: Sequence[str]) -> list[str]:
    """The same ports as last time where they are free, so that copies of the file stay good."""
    addresses = []
    with ExitStack() as held:
        for address in preferred:
            try:
                listener = socket.create_server((_HOST, int(address.rpartition(":")[2])))
            except OSError:
                listener = socket.create_server((_HOST, 0))
            addresses.append(f"{_HOST}:{held.enter_context(listener).getsockname()[1]}")
    return addresses


def _register_collector(directory: Path, new_sites: Sequence[str]) -> list[str]:
    key = create_private_once(directory / "collector.key", certificates.new_tls_key())
    certificate = create_private_once(
        directory / "collector.pem", certificates.collector_certificate(COLLECTOR_NAME, key)
    )
    for helper in helper_directories(directory):
        with closing(open_state(helper)) as database:
            collectors = Collectors(database)
            parts = dict.fromkeys(new_sites) | dict(collectors.named(COLLECTOR_NAME).parts)
            parts = parts or {DEFAULT_SITE: None}
            collectors.register(Collector(COLLECTOR_NAME, parts), certificate)
    credentials = {
        "network": NETWORK_FILE,
        "certificate": "collector.pem",
        "private_key": "collector.key",
        "sites": sorted(parts),
    }
    write_private(directory / COLLECTOR_FILE, toml_text(credentials, 1).encode())
    return sorted(parts)
