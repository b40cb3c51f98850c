"""Getting a network file. Its signatures, not the way that it came, are what make it good."""

from os import PathLike
from pathlib import Path

from protos.errors import InvalidInput
from protos.network import Network
from protos.private_files import write_public
from protos.toml_files import MAX_FILE_BYTES

_TIMEOUT_SECONDS = 30


def fetch_network(source: str | PathLike[str]) -> Network:
    """A file that all three helpers have signed, from a path or a URL."""
    source = str(source)
    if not source.startswith(("https://", "http://")):
        return Network.load(source)
    # Imported here, since it takes a device longer to load than a token takes to make.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(source, timeout=_TIMEOUT_SECONDS) as response:
            data = response.read(MAX_FILE_BYTES + 1)
    except (OSError, HTTPException, ValueError) as error:
        raise InvalidInput(f"can't fetch {source}: {error}") from None
    network = Network.parse_draft(data, source)
    network.check_signatures()
    return network


def refresh_network(path: str | PathLike[str], source: str | PathLike[str]) -> Network:
    """Replace the network file at `path` by the one at `source`, if that may follow it."""
    known, offered = Network.load(path), fetch_network(source)
    offered.check_follows(known, str(path))
    if offered.serial > known.serial:
        write_public(Path(path).resolve(), offered.to_toml())
    return offered


def check_fingerprint(network: Network, expected: str) -> None:
    # The message leaves out the file's own, which someone in a hurry would paste back.
    if "".join(expected.replace(":", " ").lower().split()) != network.fingerprint:
        raise InvalidInput(
            "this network file does not have that fingerprint; "
            "compare it with the operators' again before you trust the file"
        )
