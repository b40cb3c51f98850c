"""Where a peer says that its lanes are. It can't send this helper to just any machine."""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address

from google.protobuf.message import DecodeError

from protos.errors import NotAuthorised, VerificationFailed
from protos.network import HelperCard
from protos.v1.peer_pb2 import LaneAddresses

Networks = Sequence[IPv4Network | IPv6Network]


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def lane_addresses(message: bytes, lanes: int, card: HelperCard, allowed: Networks) -> list[str]:
    try:
        addresses = [_address(at, card, allowed) for at in LaneAddresses.FromString(message).lanes]
    except (DecodeError, ValueError):
        addresses = []
    if len(addresses) != lanes:
        raise VerificationFailed(f"helper {card.origin} sent malformed addresses for its lanes")
    return addresses


def _address(at: LaneAddresses.Address, card: HelperCard, allowed: Networks) -> str:
    if not at.port:
        return card.address
    if at.host in ("", own_host := host_of(card.address)):
        return address_of(own_host, at.port)
    host = ip_address(ip_address(at.host).packed)  # without any scope, which is free text
    if not any(host in network for network in allowed):
        raise NotAuthorised(
            f"helper {card.origin} has a worker at {host}, which is not in `peer_worker_networks`"
        )
    return address_of(str(host), at.port)
