"""A helper's certificate authority and TLS certificate, whether made here or by its operator."""

from datetime import UTC, datetime
from itertools import pairwise

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from protos.certificates import issue, unique_name
from protos.errors import InvalidInput
from protos.network import HelperCard

# A helper answers calls and makes them with one certificate.
_USES = (ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH)


def authority_certificate(name: str, key: bytes) -> bytes:
    subject = unique_name(name)
    return issue(subject, key, subject, key, x509.BasicConstraints(ca=True, path_length=0))


def helper_certificate(tls_name: str, key: bytes, authority: bytes, authority_key: bytes) -> bytes:
    return issue(
        unique_name(tls_name),
        key,
        x509.load_pem_x509_certificate(authority).subject,
        authority_key,
        x509.BasicConstraints(ca=False, path_length=None),
        x509.SubjectAlternativeName([x509.DNSName(tls_name)]),
        x509.ExtendedKeyUsage(_USES),
    )


def authority_chain(pem: bytes) -> str:
    """The issuer and its parents up to a root, without any key that the file also held."""
    chain = _certificates_in(pem, "the authority")
    if not all(_is_issued_by(*link) for link in pairwise([*chain, chain[-1]])):
        raise InvalidInput(
            "the authority must hold the issuing certificate, then each parent up to its root"
        )
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in chain)


def check_pair(key: bytes, certificate: bytes) -> x509.Certificate:
    own = _certificates_in(certificate, "the certificate")[0]
    try:
        private_key = load_pem_private_key(key, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InvalidInput("the private key is not in PEM, or has a password") from None
    if not isinstance(private_key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise InvalidInput("gRPC needs an ECDSA or RSA key")
    if private_key.public_key() != own.public_key():
        raise InvalidInput("the private key is not the certificate's")
    return own


def check_tls(key: bytes, certificate: bytes, card: HelperCard) -> None:
    """Refuse, with the cause, a pair that those who trust `card` would refuse without one."""
    own = check_pair(key, certificate)
    chain = _certificates_in(card.certificate_authority.encode(), "the authority")
    if not _is_issued_by(own, chain[0]):
        raise InvalidInput(f"the certificate was not issued by the authority of {card.origin}")
    extensions = {type(extension.value): extension.value for extension in own.extensions}
    if x509.DNSName(card.tls_name) not in extensions.get(x509.SubjectAlternativeName, ()):
        raise InvalidInput(f"the certificate lacks the alternative name DNS:{card.tls_name}")
    if not set(_USES) <= set(extensions.get(x509.ExtendedKeyUsage, _USES)):
        raise InvalidInput("the certificate must allow both serverAuth and clientAuth")
    for link in own, *chain:
        start, end = link.not_valid_before_utc, link.not_valid_after_utc
        if not start <= datetime.now(UTC) <= end:
            name = link.subject.rfc4514_string()
            raise InvalidInput(f"the certificate {name} is valid only from {start:%F} to {end:%F}")


def _certificates_in(pem: bytes, what: str) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise InvalidInput(f"{what} is not a certificate in PEM") from None


def _is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
