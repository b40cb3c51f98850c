"""Sites: what tokens and budgets belong to. A site is a registrable domain, in ASCII."""

import re
from functools import cache, lru_cache
from urllib.parse import urlsplit

import idna
from publicsuffixlist import PublicSuffixList

from protos.errors import InvalidInput

_MAX_HOST_LENGTH = 253
_HOST = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Browsers read a host as an IPv4 address if its last label is a number.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*:)?//")


@lru_cache(maxsize=1024)
def registrable_domain(site_or_url: str) -> str:
    """Reduce a URL or a host name to its site: `https://WWW.Shop.co.uk/a` is `shop.co.uk`."""
    try:
        host = _ascii_host(site_or_url)
    except ValueError as error:
        raise InvalidInput(
            f"{site_or_url[:100]!r} is not a site: {error}; give a name such as shop.example"
        ) from None
    site: str | None = _public_suffixes("xn--" in host).privatesuffix(host)
    if site is None:
        raise InvalidInput(
            f"{host!r} is not a site: it is a suffix that many sites share; "
            f"give a name such as shop.{host}"
        )
    return site


def _ascii_host(site_or_url: str) -> str:
    # To a browser a backslash ends the host, so `https://a.example\@b.example` is a.example.
    url = site_or_url.strip().replace("\\", "/")
    parts = urlsplit(url if _SCHEME.match(url) else f"//{url}")
    _ = parts.port  # raises unless it is a number
    if not parts.hostname:
        raise ValueError("it names no host")
    labels = idna.uts46_remap(parts.hostname, std3_rules=False).removesuffix(".").split(".")
    if ":" in parts.hostname or _NUMBER.fullmatch(labels[-1]):
        raise ValueError("it is an IP address")
    host = ".".join(label if label.isascii() else idna.alabel(label).decode() for label in labels)
    if len(host) > _MAX_HOST_LENGTH or not _HOST.fullmatch(host):
        raise ValueError("its host is not a domain name")
    return host


@cache
def _public_suffixes(international: bool) -> PublicSuffixList:
    """Encoding the international suffixes takes most of the time to load the list."""
    return PublicSuffixList(accept_encoded_idn=international)
