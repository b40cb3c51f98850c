"""One helper's private keys and certificates, as owner-only PEM files in its folder."""

from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from helper.service import certificates
from protos.certificates import new_tls_key, private_pem
from protos.errors import InvalidInput
from protos.network import HelperCard, Network, SealingKey
from protos.private_files import create_private_once, private_directory, write_private

Key = TypeVar("Key", Ed25519PrivateKey, X25519PrivateKey)
FIRST_KEY_ID = 0


class Keyring:
    def __init__(self, helper_directory: Path) -> None:
        self._directory = helper_directory / "keys"
        self._last_tls_pair: tuple[bytes, bytes] | None = None

    def create(self, origin: str, address: str) -> HelperCard:
        """Make whichever keys are missing, and return the card that publishes them."""
        private_directory(self._directory)

        def keep(name: str, pem: bytes) -> bytes:
            return create_private_once(self._directory / name, pem)

        tls_name = str(urlsplit(origin).hostname)
        keep("identity.key", private_pem(Ed25519PrivateKey.generate()))
        keep(_sealing_file(FIRST_KEY_ID), private_pem(X25519PrivateKey.generate()))
        authority_key = keep("authority.key", new_tls_key())
        authority = keep(
            "authority.pem", certificates.authority_certificate(tls_name, authority_key)
        )
        key = keep("tls.key", new_tls_key())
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
        """The private key and the certificate; the last pair while they are being replaced."""
        try:
            pair = self._read("tls.key"), self._read("tls.pem")
            if pair != self._last_tls_pair:
                certificates.check_pair(*pair)
        except (InvalidInput, OSError) as error:
            if self._last_tls_pair is None:
                raise InvalidInput(f"the TLS files in {self._directory}: {error}") from None
            return self._last_tls_pair
        self._last_tls_pair = pair
        return pair

    def new_authority(self, tls_name: str) -> str:
        key = new_tls_key()
        authority = certificates.authority_certificate(tls_name, key)
        write_private(self._directory / "authority.key", key)
        write_private(self._directory / "authority.pem", authority)
        return authority.decode()

    def issue_tls_pair(self, card: HelperCard) -> tuple[bytes, bytes]:
        authority, key = self._read("authority.pem"), new_tls_key()
        if authority.decode() != card.certificate_authority:
            raise InvalidInput(
                "this helper's certificates come from your own authority; "
                "get one there and use `ipa-helper certificate install`"
            )
        authority_key = self._read("authority.key")
        return key, certificates.helper_certificate(card.tls_name, key, authority, authority_key)

    def stage_tls_pair(self, key: bytes, certificate: bytes) -> None:
        write_private(self._directory / "next-tls.key", key)
        write_private(self._directory / "next-tls.pem", certificate)

    def promote_tls_pair(self, card: HelperCard) -> bool:
        """Put the staged pair to use, once the card that others trust names its authority."""
        try:
            key, certificate = self._read("next-tls.key"), self._read("next-tls.pem")
            certificates.check_tls(key, certificate, card)
        except (FileNotFoundError, InvalidInput):
            return False
        # Copied and then removed, so that a crash in between is mended by doing it again.
        write_private(self._directory / "tls.key", key)
        write_private(self._directory / "tls.pem", certificate)
        for name in "next-tls.key", "next-tls.pem":
            (self._directory / name).unlink()
        return True

    def position_in(self, network: Network) -> int:
        identities = [card.identity_key for card in network.helpers]
        own = _public_hex(self.identity())
        if own not in identities:
            raise InvalidInput(f"the keys in {self._directory} are not of network {network.id}")
        return identities.index(own)

    def sealing_keys(self, card: HelperCard, oldest_epoch: int = 0) -> dict[int, bytes]:
        """The raw private half of each published key that retention still needs, by key id."""
        keys = {}
        for published in card.keys_in_use(oldest_epoch):
            key = self._sealing_key(published.id)
            if _public_hex(key) != published.public_key:
                raise InvalidInput(
                    f"sealing key {published.id} in {self._directory} is not the published one"
                )
            keys[published.id] = key.private_bytes_raw()
        return keys

    def new_sealing_key(self, key_id: int, first_epoch: int) -> SealingKey:
        key = X25519PrivateKey.generate()
        write_private(self._directory / _sealing_file(key_id), private_pem(key))
        return SealingKey(id=key_id, first_epoch=first_epoch, public_key=_public_hex(key))

    def has_sealing_key(self, key_id: int) -> bool:
        return (self._directory / _sealing_file(key_id)).exists()

    def delete_retired(self, card: HelperCard, oldest_epoch: int) -> None:
        """After this, nobody can open the tokens of epochs that have left retention."""
        for key in set(card.keys).difference(card.keys_in_use(oldest_epoch)):
            (self._directory / _sealing_file(key.id)).unlink(missing_ok=True)

    def _read(self, name: str) -> bytes:
        return (self._directory / name).read_bytes()

    def _sealing_key(self, key_id: int) -> X25519PrivateKey:
        return self._load(_sealing_file(key_id), X25519PrivateKey)  # type: ignore[type-abstract]

    def _load(self, name: str, kind: type[Key]) -> Key:
        path = self._directory / name
        try:
            key = load_pem_private_key(path.read_bytes(), None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, kind):
            raise InvalidInput(f"{path} is not an unencrypted {kind.__name__} in PEM")
        return key


def _sealing_file(key_id: int) -> str:
    return f"sealing-{key_id}.key"


def _public_hex(key: Ed25519PrivateKey | X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()
