"""A signed network with no servers behind it, whose private keys the tests know."""

import struct
from datetime import datetime
from hashlib import sha256

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from protos.network import HelperCard, Network, SealingKey
from protos.token import SEALED_BYTES, SUITE, Token

PROVIDER = "https://login.social.example"
ROTATION_EPOCH = 2900


def known_bytes(name):
    return sha256(f"ipa test vector: {name}".encode()).digest()


def identity(position, operators="first"):
    return Ed25519PrivateKey.from_private_bytes(known_bytes(f"{operators} identity {position}"))


def private_key(position, key_id):
    return X25519PrivateKey.from_private_bytes(known_bytes(f"sealing {position} {key_id}"))


def sealing_key(position, key_id, first_epoch):
    public_key = private_key(position, key_id).public_key().public_bytes_raw().hex()
    return SealingKey(id=key_id, first_epoch=first_epoch, public_key=public_key)


def authority(position):
    """Ed25519 signs without randomness, so this is the same every time."""
    key = Ed25519PrivateKey.from_private_bytes(known_bytes(f"authority {position}"))
    name = x509.Name.from_rfc4514_string(f"CN=authority {position}")
    start, end = datetime(2020, 1, 1), datetime(2049, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    return builder.sign(key, None).public_bytes(Encoding.PEM).decode()


def paper_network(operators="first", **changes):
    """Helper p has key p + 1, and helper 1 moves to key 200 at ROTATION_EPOCH."""
    cards = [
        HelperCard(
            origin=f"https://helper-{name}.example",
            address=f"helper-{name}.example:7000",
            identity_key=identity(position, operators).public_key().public_bytes_raw().hex(),
            certificate_authority=authority(position),
            keys=[sealing_key(position, position + 1, 0)]
            + [sealing_key(1, 200, ROTATION_EPOCH)] * (position == 1),
        )
        for position, name in enumerate("abc")
    ]
    fields = {"id": "paper", "serial": 1, "providers": [PROVIDER], "helpers": cards}
    network = Network(**fields | changes)
    for position in range(3):
        network = network.signed_by(position, identity(position, operators))
    return network


def open_shares(token, position, network):
    """The two shares that one helper would find in a token."""
    token = Token.parse(str(token))
    info = token.labels.hpke_info(network.id, network.helpers[position].origin, position)
    sealed = token.ciphertexts[position * SEALED_BYTES :][:SEALED_BYTES]
    key = private_key(position, token.labels.key_ids[position])
    return struct.unpack(">QQ", SUITE.decrypt(sealed, key, info))


NETWORK = paper_network()


def match_key_in(token, network=NETWORK):
    left, right = zip(*(open_shares(token, p, network) for p in range(3)), strict=True)
    if right != left[1:] + left[:1]:
        raise ValueError("neighbours hold different shares")
    return left[0] ^ left[1] ^ left[2]
