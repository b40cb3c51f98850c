"""Split a match key in three and seal two of the shares to each helper.

Any two shares are uniformly random, so a helper learns nothing from its own ciphertext, and
without the helpers' keys two tokens for one match key look like tokens for two.
"""

import secrets
import struct

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from protos.errors import InvalidInput
from protos.network import Network
from protos.sites import registrable_domain
from protos.token import DEVICE_PROVIDER, SUITE, Labels, Token

MATCH_KEY_BITS = 64
_TWO_SHARES = struct.Struct(">QQ")


class Sealer:
    """Makes any number of tokens for one site and epoch."""

    def __init__(
        self, network: Network, site: str, epoch: int, provider: str = DEVICE_PROVIDER
    ) -> None:
        first, second, third = keys = [card.sealing_key(epoch) for card in network.helpers]
        self.labels = Labels(
            registrable_domain(site), provider, epoch, (first.id, second.id, third.id)
        )
        self._recipients = [
            (
                X25519PublicKey.from_public_bytes(bytes.fromhex(key.public_key)),
                self.labels.hpke_info(network.id, card.origin, position),
            )
            for position, (card, key) in enumerate(zip(network.helpers, keys, strict=True))
        ]

    def seal(self, match_key: int) -> Token:
        """A fresh sharing of `match_key` on every call."""
        check_match_key(match_key)
        k0, k1 = _TWO_SHARES.unpack(secrets.token_bytes(_TWO_SHARES.size))
        k2 = match_key ^ k0 ^ k1
        held = (k0, k1), (k1, k2), (k2, k0)
        ciphertexts = b"".join(
            SUITE.encrypt(_TWO_SHARES.pack(*shares), public_key, info)
            for shares, (public_key, info) in zip(held, self._recipients, strict=True)
        )
        return Token(self.labels, ciphertexts)


def seal_match_key(
    match_key: int, network: Network, site: str, epoch: int, provider: str = DEVICE_PROVIDER
) -> Token:
    return Sealer(network, site, epoch, provider).seal(match_key)


def random_match_key() -> int:
    return secrets.randbits(MATCH_KEY_BITS)


def check_match_key(match_key: int) -> None:
    if not isinstance(match_key, int) or not 0 <= match_key < 1 << MATCH_KEY_BITS:
        raise InvalidInput(f"a match key is a whole number from 0 to 2^{MATCH_KEY_BITS} - 1")
