"""One helper's private keys and certificates, as owner-only PEM files in its folder."""

from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from helper.service import certificates
from protos.errors import InvalidInput
from protos.network import HelperCard, Network, SealingKey
from protos.private_files import create_private_once, private_directory

Key = TypeVar("Key", Ed25519PrivateKey, X25519PrivateKey)
FIRST_KEY_ID = 0


class Keyring:
    def __init__(self, helper_directory: Path) -> None:
        self._directory = helper_directory / "keys"

    def create(self, origin: str, address: str) -> HelperCard:
        """Make whichever keys are missing, and return the card that publishes them."""
        private_directory(self._directory)

        def keep(name: str, pem: bytes) -> bytes:
            return create_private_once(self._directory / name, pem)

        tls_name = str(urlsplit(origin).hostname)
        keep("identity.key", certificates.private_pem(Ed25519PrivateKey.generate()))
        keep(f"sealing-{FIRST_KEY_ID}.key", certificates.private_pem(X25519PrivateKey.generate()))
        authority_key = keep("authority.key", certificates.new_tls_key())
        authority = keep(
            "authority.pem", certificates.authority_certificate(tls_name, authority_key)
        )
        key = keep("tls.key", certificates.new_tls_key())
        keep("tls.pem", certificates.helper_certificate(tls_name, key, authority, authority_key))
        sealing = _public_hex(self._sealing_key(FIRST_KEY_ID))
        return HelperCard(
            origin=origin,
            address=address,
            identity_key=_public_hex(self.identity()),
            certificate_authority=authority.decode(),
            keys=(SealingKey(id=FIRST_KEY_ID, first_epoch=0, public_key=sealing),),
        )

    def identity(self) -> Ed25519PrivateKey:
        return self._load("identity.key", Ed25519PrivateKey)  # type: ignore[type-abstract]

    def tls_pair(self) -> tuple[bytes, bytes]:
        """The private key and the certificate."""
        key, certificate = self._directory / "tls.key", self._directory / "tls.pem"
        return key.read_bytes(), certificate.read_bytes()

    def position_in(self, network: Network) -> int:
        identities = [card.identity_key for card in network.helpers]
        own = _public_hex(self.identity())
        if own not in identities:
            raise InvalidInput(f"the keys in {self._directory} are not of network {network.id}")
        return identities.index(own)

    def sealing_keys(self, card: HelperCard) -> dict[int, bytes]:
        """The raw private half of each key that the card publishes, by key id."""
        keys = {}
        for published in card.keys:
            key = self._sealing_key(published.id)
            if _public_hex(key) != published.public_key:
                raise InvalidInput(
                    f"sealing key {published.id} in {self._directory} is not the published one"
                )
            keys[published.id] = key.private_bytes_raw()
        return keys

    def _sealing_key(self, key_id: int) -> X25519PrivateKey:
        return self._load(f"sealing-{key_id}.key", X25519PrivateKey)  # type: ignore[type-abstract]

    def _load(self, name: str, kind: type[Key]) -> Key:
        path = self._directory / name
        try:
            key = load_pem_private_key(path.read_bytes(), None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, kind):
            raise InvalidInput(f"{path} is not an unencrypted {kind.__name__} in PEM")
        return key


def _public_hex(key: Ed25519PrivateKey | X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()
