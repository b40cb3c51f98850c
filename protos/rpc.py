"""How collectors and helpers reach a helper, and what a failed call means."""

from collections.abc import Sequence
from typing import Any

import grpc

from protos.errors import KIND_METADATA_KEY, HelperUnavailable, IpaError, error_of_kind
from protos.network import HelperCard

# Leaves room for a message's other fields under gRPC's 4 MiB limit.
CHUNK_BYTES = 3 << 20
# A helper that is frozen or cut off is noticed within twice this time.
KEEPALIVE_MILLISECONDS = 10_000
KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", KEEPALIVE_MILLISECONDS),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_MILLISECONDS),
    ("grpc.http2.ping_timeout_ms", KEEPALIVE_MILLISECONDS),
    ("grpc.http2.max_pings_without_data", 0),
)
SERVER_OPTIONS = (
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MILLISECONDS // 2),
    ("grpc.keepalive_permit_without_calls", 1),
    # With a fixed, small window, a request stays with its sender until the gate asks for it.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.max_frame_size", 1 << 20),
    *KEEPALIVE_OPTIONS,
)


def open_channel(
    card: HelperCard,
    private_key: bytes,
    certificate: bytes,
    options: Sequence[tuple[str, Any]] = (),
) -> grpc.Channel:
    """A mutually authenticated channel that trusts only this helper's own authority."""
    credentials = grpc.ssl_channel_credentials(
        card.certificate_authority.encode(), private_key, certificate
    )
    defaults = [
        ("grpc.ssl_target_name_override", card.tls_name),
        # A new channel then makes a new connection, and doesn't inherit an old one's back-off.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_http_proxy", int(not card.address.startswith("127."))),
        *KEEPALIVE_OPTIONS,
    ]
    return grpc.secure_channel(card.address, credentials, [*defaults, *options])


def error_from_call(failure: grpc.RpcError, card: HelperCard) -> IpaError:
    for key, kind in failure.trailing_metadata() or ():  # type: ignore[misc]
        if key == KIND_METADATA_KEY:  # type: ignore[has-type]
            return error_of_kind(kind, f"{card.origin}: {failure.details()}")  # type: ignore[has-type]
    return HelperUnavailable(
        f"helper {card.origin} at {card.address} is not answering ({failure.details()}); "
        "check that it is running and that it accepts your certificate"
    )
