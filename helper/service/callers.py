"""Who is calling. TLS proves only that the caller holds the key of some trusted certificate,
and a connection outlives any change of trust, so every call asks again."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import cast

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature

from protos.errors import NotAuthorised
from protos.network import HelperCard, Network


def caller_certificate(context: grpc.ServicerContext) -> x509.Certificate:
    (pem,) = cast(list[bytes], context.auth_context()["x509_pem_cert"])
    certificate = x509.load_pem_x509_certificate(pem)
    if datetime.now(UTC) > certificate.not_valid_after_utc:
        raise NotAuthorised(f"this certificate expired on {certificate.not_valid_after_utc:%F}")
    return certificate


def peer_position(certificate: x509.Certificate, network: Network, own_position: int) -> int:
    others = {p: card for p, card in enumerate(network.helpers) if p != own_position}
    return position_among(certificate, others)


def position_among(certificate: x509.Certificate, peers: Mapping[int, HelperCard]) -> int:
    for position, card in peers.items():
        if _belongs_to(certificate, card):
            return position
    raise NotAuthorised("only the other two helpers may call the peer service")


def _belongs_to(certificate: x509.Certificate, card: HelperCard) -> bool:
    """A name alone is not enough, since another helper's authority can write any name."""
    authority = x509.load_pem_x509_certificate(card.certificate_authority.encode())
    try:
        certificate.verify_directly_issued_by(authority)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return False
    return card.tls_name in names.value.get_values_for_type(x509.DNSName)
