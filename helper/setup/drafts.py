"""Cards, the unsigned network files made from them, and the rules for signing one.

The key id in a token is public. A helper that got two keys signed for one epoch could give each
to different devices and tell their tokens apart. So the schedule of keys only ever grows, and
only in the future.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from helper.service.certificates import authority_chain
from protos.errors import InvalidInput
from protos.network import HelperCard, Network
from protos.private_files import write_public
from protos.toml_files import load_toml, toml_text

CARD_FORMAT_VERSION = 1


def load_card(path: Path) -> HelperCard:
    return HelperCard.checked(load_toml(path, "helper's card", CARD_FORMAT_VERSION), str(path))


def write_card(path: Path, card: HelperCard) -> None:
    write_public(path, toml_text(card.model_dump(mode="json"), CARD_FORMAT_VERSION))


def first_draft(cards: Sequence[HelperCard], rules: Mapping[str, object]) -> Network:
    if len(cards) != 3:
        raise InvalidInput(f"a network has three helpers, so give three cards, not {len(cards)}")
    # Sorted, so that operators who each make the file get the same fingerprint.
    helpers = sorted(cards, key=lambda card: card.origin)
    return _draft({"serial": 1, "helpers": helpers, **rules})


def next_draft(base: Network, cards: Sequence[HelperCard], rules: Mapping[str, object]) -> Network:
    helpers = {card.identity_key: card for card in base.helpers}
    for card in cards:
        if card.identity_key not in helpers:
            raise InvalidInput(
                f"the card of {card.origin} has an identity key that is not in network {base.id}; "
                "a new operator or identity key takes a new network"
            )
        helpers[card.identity_key] = card
    changes = {"serial": base.serial + 1, "helpers": list(helpers.values()), **rules}
    return _draft(base.model_dump(exclude={"signatures"}) | changes)


def check_helpers_differ(draft: Network) -> None:
    """Whoever can get a certificate from a helper's authority can pose as that helper."""
    roots = [
        authority_chain(card.certificate_authority.encode()).rpartition("BEGIN")[2]
        for card in draft.helpers
    ]
    if len(set(roots)) < 3 or len({card.tls_name for card in draft.helpers}) < 3:
        raise InvalidInput("two helpers share a host name or a root certificate authority")


def check_key_schedule(draft: Network, known: Network, epoch: int) -> None:
    for card, before in zip(draft.helpers, known.helpers, strict=True):
        for key in before.keys_in_use(known.oldest_epoch(epoch)):
            if key not in card.keys:
                raise InvalidInput(
                    f"this file drops or changes key {key.id} of {card.origin}, which is in "
                    f"serial {known.serial} and is still needed"
                )
        latest = max(epoch, *(key.first_epoch for key in before.keys))
        for key in set(card.keys).difference(before.keys):
            if key.first_epoch <= latest:
                raise InvalidInput(
                    f"new key {key.id} of {card.origin} must start after epoch {latest}, not at "
                    f"{key.first_epoch}; its operator should run `ipa-helper key rotate` again"
                )


def _draft(fields: Mapping[str, object]) -> Network:
    draft = Network.checked(fields, "the new network file")
    check_helpers_differ(draft)
    return draft
