"""Making X.509 certificates, for helpers and collectors alike."""

import secrets
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from protos.errors import InvalidInput

LIFETIME = timedelta(days=3650)
_CLOCK_SKEW = timedelta(days=1)


def private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def new_tls_key() -> bytes:
    return private_pem(ec.generate_private_key(ec.SECP256R1()))


def collector_certificate(name: str, key: bytes) -> bytes:
    """Self-signed, since each helper registers the certificate itself."""
    subject = unique_name(name)
    return issue(
        subject,
        key,
        subject,
        key,
        x509.BasicConstraints(ca=False, path_length=None),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]),
    )


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def unique_name(name: str) -> x509.Name:
    # TLS looks an issuer up by its name, so two trusted certificates must not share one.
    common_name = f"{name[:47]} {secrets.token_hex(8)}"
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def issue(
    subject: x509.Name,
    key: bytes,
    issuer: x509.Name,
    issuer_key: bytes,
    *extensions: x509.ExtensionType,
) -> bytes:
    now = datetime.now(UTC)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(_load_key(key).public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    certificate = builder.sign(_load_key(issuer_key), hashes.SHA256())
    return certificate.public_bytes(serialization.Encoding.PEM)


def _load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InvalidInput("a certificate made here needs an elliptic-curve key")
    return key
