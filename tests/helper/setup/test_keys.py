from contextlib import closing

import pytest
from cryptography.x509.oid import ExtendedKeyUsageOID

from helper.service.certificates import check_tls
from helper.service.keyring import Keyring
from helper.service.state import HelperState
from protos.certificates import new_tls_key
from protos.errors import InvalidInput
from tests.support.own_authority import own_authority


def test_an_old_key_is_deleted_when_its_last_epoch_leaves_retention(operators):
    path, folder = operators.paths[0], operators.folders[0]
    folder.rotate_key(epochs_ahead=2)
    operators.publish(operators.next_draft())
    # Key 0's last epoch is 2801, which is the oldest of the 15 that end with 2815.
    for operators.epoch, kept in (2800, {0, 1}), (2815, {0, 1}), (2816, {1}), (2817, {1}):
        with closing(HelperState(path, operators.clock)) as state:
            state.delete_expired()
            assert set(state.sealing_keys) == kept
        assert {file.name for file in path.rglob("sealing-*")} == {f"sealing-{n}.key" for n in kept}
    folder.rotate_key(epochs_ahead=1)
    assert [key.id for key in operators.publish(operators.next_draft()).helpers[0].keys] == [1, 2]


def test_a_key_that_was_signed_too_late_is_replaced(operators):
    operators.folders[0].rotate_key(epochs_ahead=1)
    operators.epoch += 1
    with pytest.raises(InvalidInput, match="key rotate"):
        operators.signed(operators.next_draft())
    key = operators.folders[0].rotate_key(epochs_ahead=1)
    card = operators.publish(operators.next_draft()).helpers[0]
    assert card.keys[1:] == (key,)
    assert set(Keyring(operators.paths[0]).sealing_keys(card)) == {0, 1}


def test_a_signed_key_is_never_replaced(operators):
    operators.folders[0].rotate_key(epochs_ahead=2)
    operators.folders[0].sign(operators.next_draft())
    with pytest.raises(InvalidInput, match="must start after key 1"):
        operators.folders[0].rotate_key(epochs_ahead=2)


def test_renewal_takes_no_other_operator(operators):
    keyring = Keyring(operators.paths[0])
    old_key, _ = keyring.tls_pair()
    assert operators.folders[0].renew_certificate(new_authority=False)
    assert keyring.tls_pair()[0] != old_key
    check_tls(*keyring.tls_pair(), operators.network.helpers[0])


def test_a_new_authority_waits_for_the_network_file_and_disowns_the_old_pair(operators):
    keyring = Keyring(operators.paths[0])
    old = keyring.tls_pair()
    assert not operators.folders[0].renew_certificate(new_authority=True)
    assert keyring.tls_pair() == old
    card = operators.publish(operators.next_draft()).helpers[0]
    check_tls(*keyring.tls_pair(), card)
    with pytest.raises(InvalidInput, match="not issued by"):
        check_tls(*old, card)


def test_a_half_replaced_pair_is_not_served(operators):
    keyring = Keyring(operators.paths[0])
    pair = keyring.tls_pair()
    (operators.paths[0] / "keys" / "tls.key").write_bytes(new_tls_key())
    assert keyring.tls_pair() == pair
    with pytest.raises(InvalidInput, match="not the certificate's"):
        Keyring(operators.paths[0]).tls_pair()


def test_an_own_authority_goes_on_the_card_without_a_key_kept_in_its_file(strangers):
    folder, (key, leaf, chain) = strangers.folders[0], own_authority("a.example")
    assert folder.install_certificate(key, leaf, key + chain)
    assert folder.card().certificate_authority == chain.decode()
    assert Keyring(strangers.paths[0]).tls_pair() == (key, leaf)
    with pytest.raises(InvalidInput, match="your own authority"):
        folder.renew_certificate(new_authority=False)


KEY, LEAF, CHAIN = own_authority("a.example")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (own_authority("b.example"), "DNS:a.example"),
        (own_authority("a.example", days_left=-1), "valid only from"),
        (own_authority("a.example", uses=[ExtendedKeyUsageOID.SERVER_AUTH]), "clientAuth"),
        ((new_tls_key(), LEAF, CHAIN), "not the certificate's"),
        ((LEAF, LEAF, CHAIN), "key is not in PEM"),
        ((KEY, KEY, CHAIN), "not a certificate"),
        ((KEY, LEAF, None), "not issued by"),
        ((KEY, LEAF, CHAIN[: CHAIN.rindex(b"-----BEGIN")]), "up to its root"),
    ],
)
def test_a_certificate_that_would_not_work_changes_nothing(strangers, files, cause):
    before = Keyring(strangers.paths[0]).tls_pair(), strangers.cards[0]
    with pytest.raises(InvalidInput, match=cause):
        strangers.folders[0].install_certificate(*files)
    assert (Keyring(strangers.paths[0]).tls_pair(), strangers.folders[0].card()) == before
