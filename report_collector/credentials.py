"""collector.toml: the network that a collector uses, and how it proves who it is."""

import ssl
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Self

from protos.errors import InvalidInput
from protos.network import Network
from protos.toml_files import load_toml
from protos.validation import Record

FORMAT_VERSION = 1


class _File(Record):
    network: Path
    certificate: Path
    private_key: Path
    sites: tuple[str, ...] = ()  # for `budget`; the helpers decide what a certificate may do


@dataclass(frozen=True)
class Credentials:
    network: Network
    sites: tuple[str, ...]
    certificate: bytes
    private_key: bytes = field(repr=False)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Paths in the file are relative to it."""
        path = Path(path)
        fields = load_toml(path, "collector's settings file", FORMAT_VERSION)
        if "helpers" in fields:
            raise InvalidInput(f"{path} is the network file; --config takes your collector.toml")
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
        return cls(network, file.sites, certificate.read_bytes(), private_key.read_bytes())
