"""One operator's folder. No command here reads, or gives out, another party's secret."""

import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock

from helper.service import certificates, settings
from helper.service.keyring import Keyring
from helper.setup import drafts
from protos.epochs import MAX_EPOCH, epoch_at
from protos.errors import InvalidInput
from protos.network import Address, HelperCard, Network, Origin, SealingKey
from protos.private_files import create_private_once, private_directory, write_private, write_public
from protos.toml_files import toml_text
from protos.validation import Record

CARD_FILE = "card.toml"
DEFAULT_PORT = 7000
_KEY_IDS = 256


class _Names(Record):
    origin: Origin
    address: Address


class HelperFolder:
    def __init__(self, directory: Path, clock: Callable[[], float] = time.time) -> None:
        self.card_path = directory / CARD_FILE
        self._directory, self._clock = directory, clock
        self._keyring = Keyring(directory)
        # Kept with the identity key, since it is the memory of what that key has promised.
        self._signed_path = directory / "keys" / "last-signed.toml"

    def init(self, origin: str, address: str | None = None) -> HelperCard:
        """Make the keys, settings and card. Doing it again changes nothing."""
        origin = origin.strip().lower().removesuffix("/")
        host = origin.removeprefix("https://").partition(":")[0]
        if host.rpartition(".")[2].isdigit():
            raise InvalidInput("an origin is a name, which need not resolve; give IPs as --address")
        names = _Names.checked(
            {"origin": origin, "address": address or f"{host}:{DEFAULT_PORT}"},
            "give an origin like https://ipa.example and an address like ipa.example:7000",
        )
        if self.card_path.exists() or self._signed_path.exists():
            card = self.card()
            if card.origin != origin or address not in (None, card.address):
                raise InvalidInput(
                    f"{self._directory} already holds {card.origin} at {card.address}; "
                    f"choose another folder, or to move it, edit {self.card_path}"
                )
            return card
        private_directory(self._directory)
        card = self._keyring.create(origin, names.address)
        listen = urlsplit(f"//{card.address}")
        is_loopback = str(listen.hostname).startswith("127.") or listen.hostname == "::1"
        fields = {"listen": card.address if is_loopback else f"[::]:{listen.port}"}
        text = toml_text(fields, settings.FORMAT_VERSION)
        create_private_once(self._directory / settings.SETTINGS_FILE, text.encode())
        drafts.write_card(self.card_path, card)
        return card

    def card(self) -> HelperCard:
        """What this operator wants the next network file to say about it."""
        if not self.card_path.exists() and (known := self._latest()):  # as after a restore
            drafts.write_card(self.card_path, known.helpers[self._keyring.position_in(known)])
        return drafts.load_card(self.card_path)

    def sign(self, draft: Network) -> Network:
        """Sign at most one file for each serial, and only for one network."""
        position = self._keyring.position_in(draft)
        with self._lock():
            known = self._latest()
            if known is not None:
                draft.check_follows(known, "this helper")
            if known is None or draft.serial > known.serial:
                self._check_change(draft, known, position)
                write_private(self._signed_path, draft.to_toml().encode())
        return draft.signed_by(position, self._keyring.identity())

    def install(self, network: Network) -> None:
        """Put a file that all three have signed in force. A running helper picks it up."""
        network.check_signatures()
        card = network.helpers[self._keyring.position_in(network)]
        with self._lock():
            if installed := self._installed():
                network.check_follows(installed, "this helper")
            write_public(self._network_path(), network.to_toml())
            self._keyring.promote_tls_pair(card)

    def rotate_key(self, epochs_ahead: int) -> SealingKey:
        """Put a new key on the card, in place of any that was never signed."""
        with self._lock():
            known = self._latest()
            if known is None:
                raise InvalidInput("this helper is in no network yet, so its first key is unused")
            published = known.helpers[self._keyring.position_in(known)].keys
            # A retired key leaves the card only once the helper has deleted it.
            keys = [key for key in published if self._keyring.has_sealing_key(key.id)]
            last = max(published, key=lambda key: key.first_epoch)
            key_id = (last.id + 1) % _KEY_IDS
            first_epoch = epoch_at(self._clock()) + epochs_ahead
            if not last.first_epoch < first_epoch <= MAX_EPOCH:
                raise InvalidInput(
                    f"a new key must start after key {last.id}, which starts at epoch "
                    f"{last.first_epoch}, not at {first_epoch}; raise --epochs-ahead"
                )
            if any(key.id == key_id for key in published):
                raise InvalidInput(f"all {_KEY_IDS} key ids are in use; wait until one retires")
            key = self._keyring.new_sealing_key(key_id, first_epoch)
            drafts.write_card(self.card_path, self.card().model_copy(update={"keys": (*keys, key)}))
        return key

    def renew_certificate(self, new_authority: bool) -> bool:
        card = self.card()
        if new_authority:
            authority = self._keyring.new_authority(card.tls_name)
            card = card.model_copy(update={"certificate_authority": authority})
        return self._use_certificate(*self._keyring.issue_tls_pair(card), card)

    def install_certificate(self, key: bytes, certificate: bytes, authority: bytes | None) -> bool:
        card = self.card()
        if authority is not None:
            chain = certificates.authority_chain(authority)
            card = card.model_copy(update={"certificate_authority": chain})
        return self._use_certificate(key, certificate, card)

    def _use_certificate(self, key: bytes, certificate: bytes, card: HelperCard) -> bool:
        """Returns whether it is in use. If not, it waits for a network file with this card."""
        certificates.check_tls(key, certificate, card)
        with self._lock():
            self._keyring.stage_tls_pair(key, certificate)
            drafts.write_card(self.card_path, card)
            network = self._installed()
            trusted = network.helpers[self._keyring.position_in(network)] if network else card
            return self._keyring.promote_tls_pair(trusted)

    def _check_change(self, draft: Network, known: Network | None, position: int) -> None:
        own = [self.card(), *([known.helpers[position]] if known else [])]
        if draft.helpers[position] not in own:
            raise InvalidInput(
                f"this file says something else about {own[0].origin} than {self.card_path} does; "
                "have it made again from that card"
            )
        drafts.check_helpers_differ(draft)
        if known is not None:
            drafts.check_key_schedule(draft, known, epoch_at(self._clock()))

    def _latest(self) -> Network | None:
        """A file that was signed here binds, installed or not: others may have completed it."""
        signed = Network.load_draft(self._signed_path) if self._signed_path.exists() else None
        return max(filter(None, [signed, self._installed()]), key=lambda n: n.serial, default=None)

    def _installed(self) -> Network | None:
        path = self._network_path()
        return Network.load(path) if path.exists() else None

    def _network_path(self) -> Path:
        return self._directory / settings.Settings.load(self._directory).network

    def _lock(self) -> FileLock:
        self.card()  # a folder that `init` hasn't made is refused before the lock is put in it
        return FileLock(self._directory / "setup.lock", mode=0o600)
