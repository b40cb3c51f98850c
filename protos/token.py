"""The token: a match key split in three and sealed to the helpers. See docs/token-format.md."""

import re
import struct
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Self

from cryptography.hazmat.primitives import hpke

from protos.errors import InvalidInput

FORMAT_VERSION = 1
PREFIX = f"ipa{FORMAT_VERSION}"
DEVICE_PROVIDER = "null"
SEALED_BYTES = 64
NAME_BYTES = 16
SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)

# Groups: the labels, then the three ciphertexts. Python and RE2 read it alike.
PATTERN = PREFIX + r"\.([A-Za-z0-9_-]{11,700})\.([A-Za-z0-9_-]{256})"
_NUMBERS = struct.Struct(">H3B")
_NAMES = re.compile(rb"([a-z0-9._-]{1,253})\x00([\x21-\x7e]{1,261})")


@dataclass(frozen=True, order=True)
class Labels:
    """A token's public fields. HPKE authenticates them."""

    site: str
    provider: str
    epoch: int
    key_ids: tuple[int, int, int]

    def __str__(self) -> str:
        packed = _NUMBERS.pack(self.epoch, *self.key_ids) + f"{self.site}\0{self.provider}".encode()
        return urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            packed = urlsafe_b64decode(text + "==")
        except ValueError:
            raise InvalidInput("the token's labels are not base64url") from None
        names = _NAMES.fullmatch(packed, _NUMBERS.size)
        if names is None:
            raise InvalidInput("the token's labels name no site and provider")
        epoch, *key_ids = _NUMBERS.unpack_from(packed)
        labels = cls(names[1].decode(), names[2].decode(), epoch, tuple(key_ids))
        # One spelling for each token, so that equal text means the same token.
        if str(labels) != text:
            raise InvalidInput("the token's labels are not in canonical base64url")
        return labels

    def hpke_info(self, network_id: str, helper_origin: str, position: int) -> bytes:
        """What binds a ciphertext to its labels, and to one position in one network."""
        names = f"private-attribution\0{self.provider}\0{helper_origin}\0{self.site}\0"
        numbers = struct.pack(">BHB", self.key_ids[position], self.epoch, FORMAT_VERSION)
        return names.encode() + numbers + f"{network_id}\0".encode() + bytes([position])


@dataclass(frozen=True)
class Token:
    labels: Labels
    ciphertexts: bytes = field(repr=False)  # SEALED_BYTES for each helper, by position

    def __str__(self) -> str:
        return token_text(str(self.labels), self.ciphertexts)

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = re.fullmatch(PATTERN, text)
        if parts is None:
            version = re.match(r"ipa([1-9][0-9]{0,2})\.", text)
            if version and int(version[1]) > FORMAT_VERSION:
                raise InvalidInput(
                    f"the token has format {version[1]} and this release reads "
                    f"{FORMAT_VERSION}; upgrade"
                )
            raise InvalidInput(f"not a whole token of the form {PREFIX}.LABELS.CIPHERTEXTS")
        return cls(Labels.parse(parts[1]), urlsafe_b64decode(parts[2]))


def token_text(labels: str, ciphertexts: bytes) -> str:
    return f"{PREFIX}.{labels}.{urlsafe_b64encode(ciphertexts).decode()}"


def token_name(text: str) -> bytes:
    """What collectors and helpers call a token: a digest of its labels and all ciphertexts."""
    return sha256(text.encode()).digest()[:NAME_BYTES]


def token_names(labels: Labels, ciphertexts: bytes) -> bytes:
    """The names, end to end, of tokens with the same labels, from their ciphertexts end to end."""
    start, text = f"{PREFIX}.{labels}.".encode(), urlsafe_b64encode(ciphertexts)
    size = 4 * SEALED_BYTES  # three ciphertexts in base64, with no padding
    return b"".join(
        [
            sha256(start + text[at : at + size]).digest()[:NAME_BYTES]
            for at in range(0, len(text), size)
        ]
    )
