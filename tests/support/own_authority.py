"""An operator's own certificate authority: an RSA root, an issuing certificate and a leaf."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding

from protos.certificates import private_pem, unique_name

KEYS = [rsa.generate_private_key(65537, 2048) for _ in range(3)]


def own_authority(host, days_left=30, uses=None):
    """The leaf's key, the leaf, and the chain above it, in PEM."""
    names, now = [unique_name(name) for name in ("root", "issuing", host)], datetime.now(UTC)
    pems = []
    for level, parent in enumerate([0, 0, 1]):
        builder = x509.CertificateBuilder(
            issuer_name=names[parent],
            subject_name=names[level],
            public_key=KEYS[level].public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(9),
            not_valid_after=now + timedelta(days_left),
        ).add_extension(x509.BasicConstraints(level < 2, None), True)
        if level == 2:
            builder = builder.add_extension(
                x509.SubjectAlternativeName([x509.DNSName(host)]), False
            )
            if uses:
                builder = builder.add_extension(x509.ExtendedKeyUsage(uses), False)
        pems.append(builder.sign(KEYS[parent], hashes.SHA256()).public_bytes(Encoding.PEM))
    root, issuing, leaf = pems
    return private_pem(KEYS[2]), leaf, issuing + root
