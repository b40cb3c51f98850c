"""The device: it holds the match key and gives each site one token for each epoch.

A site sees nothing but its own tokens. They change only when the epoch does, which is the same
moment on every device, or when that site's own data is cleared. Nothing else (an opt-out, a
provider's new key, a new network file, another site being cleared) replaces a token that was
given out, since a change that many sites saw at once would let them recognise the device.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from os import PathLike
from pathlib import Path

from platformdirs import user_data_path

from client_sdk.device_store import DeviceState, DeviceStore
from client_sdk.sealing import check_match_key, random_match_key, seal_match_key
from protos.epochs import epoch_at
from protos.errors import InvalidInput, NotAuthorised
from protos.network import Network
from protos.private_files import private_directory
from protos.sites import registrable_domain
from protos.token import DEVICE_PROVIDER, Token
from protos.toml_files import read_small_file

NetworkOrPath = Network | str | PathLike[str]

# These take longer than making a token. They are remembered by content, so a changed file counts.
_parse = lru_cache(maxsize=8)(Network.parse_draft)
_check_signatures = lru_cache(maxsize=8)(Network.check_signatures)


class UserAgent:
    """One device in one network.

    `storage` is a file or an existing folder; with `None` the device lasts as long as this
    object. The program that embeds it must vouch for each `site` and `provider` that it passes.
    """

    def __init__(
        self,
        network: NetworkOrPath,
        storage: str | PathLike[str] | None = None,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        offered = _signed_network(network)
        self._clock = clock
        self._store = DeviceStore(storage)
        with self._store.transaction() as state:
            known = _accepted_network(state)
            if known is not None and known != offered:
                offered.check_follows(known, str(self._store))
            if known is None or offered.serial > known.serial:
                state.set_network(offered)

    @classmethod
    def of_this_account(cls, network: NetworkOrPath) -> "UserAgent":
        """The device behind the plain `get_encrypted_match_key`."""
        network = _signed_network(network)
        return cls(network, account_directory(network))

    def get_encrypted_match_key(self, site: str, provider: str | None = None) -> Token:
        """The token for the top-level `site`, given as a URL or a host name."""
        site = registrable_domain(site)
        with self._now() as (state, network, epoch):
            provider = DEVICE_PROVIDER if provider is None else _approved(provider, network)
            token = state.token(site, provider, epoch)
            if token is None:
                # Both are fetched, so that an opt-out doesn't show in the time that this takes.
                real, decoy = state.match_key(provider, epoch), random_match_key()
                match_key = decoy if state.opted_out() else real
                token = seal_match_key(match_key, network, site, epoch, provider)
                state.keep_token(token)
        return token

    def set_match_key(self, match_key: int, provider: str) -> None:
        """Give `provider`'s tokens this key, which must be unpredictable, from the next epoch.

        Waiting keeps a device to one key in an epoch, so a person's cap can't be multiplied.
        """
        check_match_key(match_key)
        with self._now() as (state, network, epoch):
            state.schedule_match_key(_approved(provider, network), epoch + 1, match_key)

    @property
    def opted_out(self) -> bool:
        """For the user's own settings page. Never show it to a site."""
        with self._now() as (state, _, _):
            return state.opted_out()

    def opt_out(self) -> None:
        """Seal a new random key in every token made from now on.

        A site that already has this epoch's token keeps getting it: it could reuse its copy
        anyway, and a new one would tell it of the opt-out.
        """
        with self._now() as (state, _, _):
            state.set_opted_out(True)

    def opt_in(self) -> None:
        with self._now() as (state, _, _):
            state.set_opted_out(False)

    def clear_site_data(self, site: str) -> None:
        """Forget the site's tokens and, from the next epoch, any key that it set as a provider.

        Call it whenever the site's cookies are cleared, or the old token would identify the device.
        """
        site = registrable_domain(site)
        with self._now() as (state, _, epoch):
            state.forget_tokens(site)
            for provider in state.providers():
                if _is_on_site(provider, site):
                    state.schedule_match_key(provider, epoch + 1, None)

    @contextmanager
    def _now(self) -> Iterator[tuple[DeviceState, Network, int]]:
        """The store, the newest network file that any process has given it, and the epoch."""
        with self._store.transaction() as state:
            network = _accepted_network(state)
            if network is None:
                raise InvalidInput(f"{self._store} was removed while in use; open it again")
            # Read under the lock, so that processes enter a new epoch in order.
            epoch = epoch_at(self._clock())
            state.forget_before(epoch)
            yield state, network, epoch


def get_encrypted_match_key(
    site: str, network: NetworkOrPath, provider: str | None = None
) -> Token:
    """The token for `site` from this user account's device in `network`."""
    return UserAgent.of_this_account(network).get_encrypted_match_key(site, provider)


def account_directory(network: Network) -> Path:
    """Where this user account keeps its secrets for one network."""
    return private_directory(
        user_data_path("ipa-attribution", appauthor=False) / "networks" / network.id
    )


def _signed_network(network: NetworkOrPath) -> Network:
    if not isinstance(network, Network):
        network = _parse(read_small_file(network, "network file"), str(network))
    _check_signatures(network)
    return network


def _accepted_network(state: DeviceState) -> Network | None:
    text = state.network_file()
    return None if text is None else _parse(text.encode(), "the device store's network file")


def _approved(provider: str, network: Network) -> str:
    origin = provider.lower().removesuffix("/")
    if origin not in network.providers:
        approved = ", ".join(network.providers) or "none"
        raise NotAuthorised(
            f"{provider[:100]!r} is not an approved match key provider; "
            f"network {network.id} approves {approved}"
        )
    return origin


def _is_on_site(origin: str, site: str) -> bool:
    try:
        return registrable_domain(origin) == site
    except InvalidInput:  # an origin such as https://localhost is on no site
        return False
