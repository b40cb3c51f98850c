"""collector.toml: the network that a collector uses, and how it proves who it is."""

import ssl
import tomllib
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Self

from protos.errors import IncompatibleVersion, InvalidInput
from protos.network import Network
from protos.validation import Record

FORMAT_VERSION = 1


class _File(Record):
    network: Path
    certificate: Path
    private_key: Path
    sites: tuple[str, ...] = ()  # a reminder only: the helpers decide what a certificate may do


@dataclass(frozen=True)
class Credentials:
    network: Network
    certificate: bytes
    private_key: bytes = field(repr=False)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Paths in the file are relative to it."""
        path = Path(path)
        try:
            fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InvalidInput(f"can't read {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path} is not a collector's settings file: {error}") from None
        version = fields.pop("format", None)
        if version is None or "helpers" in fields:
            raise InvalidInput(f"{path} is not a collector's settings file, such as collector.toml")
        if version != FORMAT_VERSION:
            raise IncompatibleVersion(
                f"{path} has format {version!r} and this release reads {FORMAT_VERSION}; upgrade"
            )
        file = _File.checked(fields, str(path))
        certificate, private_key = path.parent / file.certificate, path.parent / file.private_key
        try:
            # gRPC would only say that it can't connect.
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, private_key, "")
        except OSError as error:
            raise InvalidInput(
                f"can't use {certificate} and {private_key} as a certificate and its key: "
                f"{error.strerror}"
            ) from None
        network = Network.load(path.parent / file.network)
        return cls(network, certificate.read_bytes(), private_key.read_bytes())
