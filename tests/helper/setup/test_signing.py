import pytest

from client_sdk import UserAgent, refresh_network
from helper.service.keyring import Keyring
from helper.service.settings import Settings
from helper.setup import drafts
from helper.setup.folder import HelperFolder
from protos.errors import InvalidInput
from protos.network import Network, SealingKey
from protos.network_refresh import check_fingerprint


def with_card(network, position, **changes):
    cards = list(network.helpers)
    cards[position] = cards[position].model_copy(update=changes)
    return network.model_copy(update={"helpers": tuple(cards)})


def key(key_id, first_epoch, byte="ab"):
    return SealingKey(id=key_id, first_epoch=first_epoch, public_key=byte * 32)


def test_init_keeps_secrets_to_its_owner_and_can_be_repeated(strangers):
    path, folder = strangers.paths[0], strangers.folders[0]
    before = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
    assert [file.name for file in before if file.stat().st_mode & 0o077] == ["card.toml"]
    assert b"PRIVATE" not in before[folder.card_path]
    assert folder.init("HTTPS://a.example/") == strangers.cards[0]
    with pytest.raises(InvalidInput, match=r"already holds https://a\.example"):
        folder.init("https://other.example")
    assert {file: file.read_bytes() for file in before} == before
    assert Settings.load(path).listen == "[::]:7000"


@pytest.mark.parametrize(
    ("origin", "address", "cause"),
    [
        ("a.example", None, "origin like https://"),
        ("https://10.0.0.1", None, "is a name"),
        ("https://a.example", "a.example", "address"),
        ("https://a.example", "a.example:99999", "at most 65535"),
    ],
)
def test_a_bad_name_is_refused_before_any_key_is_made(tmp_path, origin, address, cause):
    with pytest.raises(InvalidInput, match=cause):
        HelperFolder(tmp_path).init(origin, address)
    assert not any(tmp_path.iterdir())


def test_the_order_of_cards_does_not_change_the_fingerprint(strangers):
    one, other = (drafts.first_draft(strangers.cards[::way], {"id": "x"}) for way in (1, -1))
    check_fingerprint(one, f" {other.fingerprint.upper()}\n")
    with pytest.raises(InvalidInput, match="does not have that fingerprint"):
        check_fingerprint(one, other.fingerprint[:-1])


def test_two_helpers_cannot_share_an_authority(strangers):
    draft = drafts.first_draft(strangers.cards, {"id": "x"})
    draft = with_card(draft, 1, certificate_authority=draft.helpers[2].certificate_authority)
    with pytest.raises(InvalidInput, match="share a host name or a root"):
        strangers.folders[0].sign(draft)


@pytest.mark.parametrize("changes", [{"address": "evil.example:1"}, {"keys": (key(0, 0),)}])
def test_an_operator_signs_only_its_own_card(strangers, changes):
    draft = with_card(drafts.first_draft(strangers.cards, {"id": "x"}), 0, **changes)
    with pytest.raises(InvalidInput, match="says something else"):
        strangers.folders[0].sign(draft)


def test_a_lost_card_comes_back_as_it_was_published(operators):
    folder = operators.folders[0]
    folder.rotate_key(epochs_ahead=1)
    published = operators.publish(operators.next_draft()).helpers[0]
    folder.card_path.unlink()
    assert folder.init("https://a.example") == published == drafts.load_card(folder.card_path)


def test_a_folder_serves_one_network(operators):
    with pytest.raises(InvalidInput, match="serves network test"):
        operators.folders[0].sign(operators.next_draft(id="another"))


def test_only_a_later_file_that_all_have_signed_is_installed(operators):
    first, folder = operators.network, operators.folders[0]
    with pytest.raises(InvalidInput, match=r"b\.example has not signed"):
        folder.install(folder.sign(operators.next_draft()))
    operators.publish(operators.next_draft())
    with pytest.raises(InvalidInput, match="already accepted serial 2"):
        folder.install(first)


def test_a_helper_cannot_offer_different_keys_to_two_devices(operators, tmp_path):
    honest, cheat = operators.folders[:2], Keyring(operators.paths[2]).identity()
    old_key = operators.cards[2].keys[0]
    for_one, for_other = (
        with_card(operators.next_draft(), 2, keys=(old_key, key(1, 2801, byte))).signed_by(2, cheat)
        for byte in ("ab", "cd")
    )
    for folder in honest:
        for_one = folder.sign(for_one)
    for folder in honest:
        with pytest.raises(InvalidInput, match="same serial"):
            folder.sign(for_other)
        with pytest.raises(InvalidInput, match="drops or changes key 1"):
            folder.sign(for_other.model_copy(update={"serial": 3}))

    # Without their signatures, or with those from the other file, no device takes it.
    offer, held = tmp_path / "offer.toml", tmp_path / "held.toml"
    held.write_text(operators.network.to_toml())
    borrowed = (*for_one.signatures[:2], for_other.signatures[2])
    for forged in for_other, for_other.model_copy(update={"signatures": borrowed}):
        offer.write_text(forged.to_toml())
        with pytest.raises(InvalidInput, match="has not signed"):
            refresh_network(held, offer)
        with pytest.raises(InvalidInput, match="has not signed"):
            UserAgent(offer)
    assert Network.load(held) == operators.network
    offer.write_text(for_one.to_toml())
    assert refresh_network(held, offer) == Network.load(held) == for_one


@pytest.mark.parametrize("first_epoch", [2799, 2800])
def test_a_new_key_cannot_take_over_an_epoch_that_has_begun(operators, first_epoch):
    keys = (*operators.cards[2].keys, key(1, first_epoch))
    with pytest.raises(InvalidInput, match="must start after epoch 2800"):
        operators.folders[0].sign(with_card(operators.next_draft(), 2, keys=keys))


def test_an_update_cannot_bring_in_another_operator(operators):
    card = operators.cards[0].model_copy(update={"identity_key": "ab" * 32})
    with pytest.raises(InvalidInput, match="takes a new network"):
        drafts.next_draft(operators.network, [card], {})
