"""A new collector's folder: its key, the certificate that operators register, its settings."""

from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from protos import certificates
from protos.network import Network
from protos.network_refresh import check_fingerprint, fetch_network
from protos.private_files import create_private_once, write_public
from protos.toml_files import toml_text
from report_collector.credentials import FORMAT_VERSION

_FILES = {"network": "network.toml", "certificate": "collector.pem", "private_key": "collector.key"}


@dataclass(frozen=True)
class NewCollector:
    config: Path
    certificate: Path
    certificate_fingerprint: str


def init_collector(
    directory: Path, name: str, network_source: str, fingerprint: str
) -> NewCollector:
    """Make what is missing and keep what is there. The private key never leaves the folder."""
    network = fetch_network(network_source)
    check_fingerprint(network, fingerprint)
    paths = {field: directory / file for field, file in _FILES.items()}
    if paths["network"].exists():
        network.check_follows(Network.load(paths["network"]), str(directory))
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_public(paths["network"], network.to_toml())
    key = create_private_once(paths["private_key"], certificates.new_tls_key())
    if not paths["certificate"].exists():
        write_public(paths["certificate"], certificates.collector_certificate(name, key).decode())
    certificate = x509.load_pem_x509_certificate(paths["certificate"].read_bytes())
    config = directory / "collector.toml"
    create_private_once(config, toml_text(_FILES, FORMAT_VERSION).encode())
    return NewCollector(config, paths["certificate"], certificates.fingerprint(certificate))
