"""The network file: who the three helpers are, their keys, and the rules that they all signed."""

import json
from hashlib import sha256
from os import PathLike
from typing import Annotated, Self
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import AfterValidator, Field, model_validator

from protos.epochs import MAX_EPOCH
from protos.epsilon import epsilon_units
from protos.errors import InvalidInput
from protos.toml_files import parse_toml, read_small_file, toml_text
from protos.validation import Record

FORMAT_VERSION = 1


def _check_port(address: str) -> str:
    if int(address.rpartition(":")[2]) > 65_535:
        raise ValueError("a port is at most 65535")
    return address


def _check_order(public_key: str) -> str:
    point = X25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    try:
        X25519PrivateKey.generate().exchange(point)
    except ValueError:
        raise ValueError("nothing can be sealed to this key, which has low order") from None
    return public_key


def _check_pem(text: str) -> str:
    try:
        x509.load_pem_x509_certificates(text.encode())
    except (ValueError, x509.InvalidVersion):
        raise ValueError("this is not a certificate in PEM") from None
    return text


Origin = Annotated[str, Field(pattern=r"^https://[a-z0-9.-]+(:[0-9]{1,5})?$", max_length=261)]
Address = Annotated[
    str,
    Field(pattern=r"^([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\]):[0-9]{1,5}$"),
    AfterValidator(_check_port),
]
Pem = Annotated[str, AfterValidator(_check_pem)]
PublicKey = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Signature = Annotated[str, Field(pattern=r"^([0-9a-f]{128})?$")]


class SealingKey(Record):
    """An X25519 key that devices seal to from `first_epoch` until the next key's."""

    id: int = Field(ge=0, le=255)
    first_epoch: int = Field(ge=0, le=MAX_EPOCH)
    public_key: Annotated[PublicKey, AfterValidator(_check_order)]


class HelperCard(Record):
    """All that is public about one helper."""

    origin: Origin
    address: Address
    identity_key: PublicKey  # Ed25519; signs the network file
    certificate_authority: Pem  # issues this helper's TLS certificate
    keys: tuple[SealingKey, ...] = Field(min_length=1, fail_fast=True)

    @model_validator(mode="after")
    def _one_key_an_epoch(self) -> Self:
        ids, epochs = {key.id for key in self.keys}, {key.first_epoch for key in self.keys}
        if not len(ids) == len(epochs) == len(self.keys):
            raise ValueError("two keys share an id or a first epoch")
        return self

    @property
    def tls_name(self) -> str:
        """The name in this helper's certificate, whatever address it is reached at."""
        return str(urlsplit(self.origin).hostname)

    def sealing_key(self, epoch: int) -> SealingKey:
        started = [key for key in self.keys if key.first_epoch <= epoch]
        if not started or epoch > MAX_EPOCH:
            raise InvalidInput(f"{self.origin} has no key for epoch {epoch}")
        return max(started, key=lambda key: key.first_epoch)

    def keys_in_use(self, oldest_epoch: int) -> list[SealingKey]:
        """Oldest first, all but those whose every epoch is before `oldest_epoch`."""
        keys = sorted(self.keys, key=lambda key: key.first_epoch)
        retired = sum(successor.first_epoch <= oldest_epoch for successor in keys[1:])
        return keys[retired:]


class Network(Record):
    id: str = Field(pattern=r"^[a-z0-9-]{1,64}$")
    serial: int = Field(ge=1, lt=2**63)
    site_budget: str = "1"  # epsilon for each site and epoch
    retention_epochs: int = Field(default=15, ge=1, le=MAX_EPOCH)
    providers: tuple[Origin, ...] = Field(default=(), fail_fast=True)
    signatures: tuple[Signature, Signature, Signature] = ("", "", "")
    helpers: tuple[HelperCard, HelperCard, HelperCard]

    @model_validator(mode="after")
    def _three_distinct_helpers(self) -> Self:
        epsilon_units(self.site_budget)
        for names in (
            [card.origin for card in self.helpers],
            [card.identity_key for card in self.helpers],
            [key.public_key for card in self.helpers for key in card.keys],
        ):
            if len(set(names)) != len(names):
                raise ValueError("an origin or a key appears twice")
        return self

    @property
    def site_budget_units(self) -> int:
        return epsilon_units(self.site_budget)

    @property
    def fingerprint(self) -> str:
        return sha256(self._signed_bytes()).hexdigest()

    def oldest_epoch(self, current_epoch: int) -> int:
        """The oldest epoch still in retention."""
        return current_epoch - self.retention_epochs + 1

    def signed_by(self, position: int, identity: Ed25519PrivateKey) -> Self:
        signatures = list(self.signatures)
        signatures[position] = identity.sign(self._signed_bytes()).hex()
        return self.model_copy(update={"signatures": tuple(signatures)})

    def missing_signatures(self) -> list[str]:
        """The origins of the helpers whose signature is absent or wrong."""
        signed, missing = self._signed_bytes(), []
        for card, signature in zip(self.helpers, self.signatures, strict=True):
            identity = Ed25519PublicKey.from_public_bytes(bytes.fromhex(card.identity_key))
            try:
                identity.verify(bytes.fromhex(signature), signed)
            except InvalidSignature:
                missing.append(card.origin)
        return missing

    def check_signatures(self) -> None:
        if missing := self.missing_signatures():
            raise InvalidInput(
                f"{missing[0]} has not signed this network file; "
                "get a copy that all three helpers have signed"
            )

    def check_follows(self, known: "Network", holder: str) -> None:
        """Refuse a signed file that may not replace `known`, which `holder` has accepted."""
        if self.id != known.id:
            raise InvalidInput(
                f"{holder} serves network {known.id}, not {self.id}; keep one for each network"
            )
        if self._identities() != known._identities():
            raise InvalidInput(
                f"this file for network {self.id} names other helpers or identity keys than "
                f"{holder} has pinned; get the file from the network's operators"
            )
        if self.serial < known.serial:
            raise InvalidInput(
                f"this network file has serial {self.serial} and {holder} has already accepted "
                f"serial {known.serial}; get the current file"
            )
        if self.serial == known.serial and self.fingerprint != known.fingerprint:
            raise InvalidInput(
                f"this network file differs from the one with the same serial, {self.serial}, that "
                f"{holder} has accepted; tell the operators, since devices must all get one file"
            )

    def to_toml(self) -> str:
        return toml_text(self.model_dump(mode="json"), FORMAT_VERSION)

    @classmethod
    def parse_draft(cls, data: bytes, source: str) -> Self:
        """Read a network file that may still lack signatures."""
        return cls.checked(parse_toml(data, source, "network file", FORMAT_VERSION), source)

    @classmethod
    def load_draft(cls, path: str | PathLike[str]) -> Self:
        return cls.parse_draft(read_small_file(path, "network file"), str(path))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        network = cls.load_draft(path)
        network.check_signatures()
        return network

    def _identities(self) -> list[tuple[str, str]]:
        return [(card.origin, card.identity_key) for card in self.helpers]

    def _signed_bytes(self) -> bytes:
        fields = self.model_dump(mode="json", exclude={"signatures"})
        canonical = json.dumps(fields, sort_keys=True, separators=(",", ":"))
        return f"ipa-network-{FORMAT_VERSION}\0{canonical}".encode()
