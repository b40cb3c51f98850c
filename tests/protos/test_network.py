import pytest

from protos.errors import IncompatibleVersion, InvalidInput, LimitExceeded
from protos.network import Network
from protos.toml_files import MAX_FILE_BYTES
from tests.support.paper_network import NETWORK, ROTATION_EPOCH, identity

TEXT = NETWORK.to_toml()
A, B, C = NETWORK.helpers


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "network.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Network.load(path)

    return load


@pytest.mark.parametrize(
    "text", [TEXT, TEXT.replace("\n", "\r\n"), f"\ufeff{TEXT}", f"# ours\n\n{TEXT}\n\n"]
)
def test_saving_the_file_another_way_keeps_its_signatures(load, text):
    assert load(text) == NETWORK


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("serial = 1", "serial = 2"),
        ('id = "paper"', 'id = "other"'),
        ('site_budget = "1"', 'site_budget = "9"'),
        ("retention_epochs = 15", "retention_epochs = 16"),
        ("login.social", "login.evil"),
        (":7000", ":7001"),
        ("-----END CERTIFICATE-----", "-----END CERTIFICATE-----\nand a note"),
        (B.keys[0].public_key, "ab" * 32),
        (f"first_epoch = {ROTATION_EPOCH}", "first_epoch = 1"),
    ],
)
def test_every_field_is_signed(load, old, new):
    with pytest.raises(InvalidInput, match="has not signed"):
        load(TEXT.replace(old, new))


@pytest.mark.parametrize("position", range(3))
def test_each_helper_must_sign(load, position):
    unsigned = TEXT.replace(NETWORK.signatures[position], "")
    forged = NETWORK.signed_by(position, identity(position, "other")).to_toml()
    for text in unsigned, forged:
        with pytest.raises(InvalidInput, match=f"{NETWORK.helpers[position].origin} has not"):
            load(text)


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        ("", InvalidInput, "no `format`"),
        ("<html>", InvalidInput, "not a network file"),
        (b"\xff\xfe", InvalidInput, "not a network file"),
        ("a = " + "[" * 100_000, InvalidInput, "not a network file"),
        ("#" * (MAX_FILE_BYTES + 1), LimitExceeded, "size limit"),
        (TEXT.replace("format = 1", "format = 2"), IncompatibleVersion, "upgrade"),
        (f"colour = 1\n{TEXT}", InvalidInput, "colour"),
        (TEXT.replace('site_budget = "1"', 'site_budget = "0"'), InvalidInput, "above zero"),
        (TEXT.replace(B.origin, A.origin), InvalidInput, "appears twice"),
        (TEXT.replace(C.identity_key, A.identity_key), InvalidInput, "appears twice"),
        (TEXT.replace(C.keys[0].public_key, A.keys[0].public_key), InvalidInput, "appears twice"),
        (TEXT.replace("id = 200", "id = 2"), InvalidInput, "share an id"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_a_bad_file_is_refused_with_its_cause(load, content, error, message):
    with pytest.raises(error, match=message):
        load(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"can't read .*absent"):
        Network.load(tmp_path / "absent")


def test_an_epoch_has_one_sealing_key():
    assert [B.sealing_key(ROTATION_EPOCH + step).id for step in (-1, 0, 1)] == [2, 200, 200]
    for epoch in -1, 2**16:
        with pytest.raises(InvalidInput, match="no key for epoch"):
            B.sealing_key(epoch)


def test_retention_counts_the_current_epoch():
    assert len(range(NETWORK.oldest_epoch(100), 101)) == NETWORK.retention_epochs
