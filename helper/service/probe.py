"""What a helper tells a peer's `ipa-helper doctor` about itself."""

from importlib.metadata import version

from helper.service.peer_links import PROTOCOL_VERSION
from helper.service.state import HelperState
from protos.parameters import check_limit
from protos.rpc import CHUNK_BYTES
from protos.v1 import peer_pb2 as pb

RELEASE = version("ipa-attribution")


def answer_probe(state: HelperState, request: pb.ProbeRequest) -> pb.ProbeResponse:
    check_limit("probe size", request.padding_bytes, CHUNK_BYTES)
    return pb.ProbeResponse(
        protocol_version=PROTOCOL_VERSION,
        release=RELEASE,
        unix_seconds=state.clock(),
        network_fingerprint=state.network.fingerprint,
        network_serial=state.network.serial,
        padding=bytes(request.padding_bytes),
    )
