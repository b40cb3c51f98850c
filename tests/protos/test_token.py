import json
import struct

import pytest
from cryptography.exceptions import InvalidTag
from hypothesis import given
from hypothesis import strategies as st

from client_sdk.sealing import seal_match_key
from protos.errors import InvalidInput
from protos.network import Network
from protos.sites import registrable_domain
from protos.token import Labels, Token, token_name, token_names
from tests.protos import make_vectors
from tests.protos.make_vectors import PYHPKE, VECTORS
from tests.support.paper_network import match_key_in, open_shares

PUBLISHED = json.loads((VECTORS / "tokens.json").read_text())
NETWORK = Network.load(VECTORS / "network.toml")


def each(kind):
    return pytest.mark.parametrize("vector", PUBLISHED[kind], ids=lambda v: v.get("name"))


def test_the_published_vectors_are_what_pyhpke_makes():
    for name, text in make_vectors.files().items():
        assert (VECTORS / name).read_text() == text


def test_the_published_fingerprint():
    assert NETWORK.fingerprint == PUBLISHED["network"]["fingerprint"]


@each("good")
def test_a_good_vector_opens(vector):
    token = Token.parse(vector["token"])
    key_ids = tuple(helper["key_id"] for helper in vector["helpers"])
    assert token.labels == Labels(vector["site"], vector["provider"], vector["epoch"], key_ids)
    assert str(token) == vector["token"]
    assert token_name(vector["token"]).hex() == vector["token_name"]
    assert match_key_in(token, NETWORK) == int(vector["match_key"], 16)


@each("good")
def test_pyhpke_opens_what_the_sdk_seals(vector):
    match_key = int(vector["match_key"], 16)
    token = seal_match_key(match_key, NETWORK, vector["site"], vector["epoch"], vector["provider"])
    assert str(token).split(".")[:2] == vector["token"].split(".")[:2]
    shares = []
    for position, helper in enumerate(vector["helpers"]):
        secret = bytes.fromhex(PUBLISHED["private_keys"][position][str(helper["key_id"])])
        sealed = token.ciphertexts[64 * position :][:64]
        context = PYHPKE.create_recipient_context(
            sealed[:32], PYHPKE.kem.deserialize_private_key(secret), bytes.fromhex(helper["info"])
        )
        shares.append(struct.unpack(">QQ", context.open(sealed[32:])))
    (k0, k1), (_, k2), _ = shares
    assert shares == [(k0, k1), (k1, k2), (k2, k0)]
    assert k0 ^ k1 ^ k2 == match_key


@each("malformed")
def test_a_malformed_vector_is_refused(vector):
    with pytest.raises(InvalidInput):
        Token.parse(vector["token"])


@each("unopenable")
def test_an_altered_vector_fails_at_the_stated_helpers(vector):
    for position in range(3):
        if position in vector["fails_at"]:
            with pytest.raises(InvalidTag):
                open_shares(vector["token"], position, NETWORK)
        else:
            assert len(open_shares(vector["token"], position, NETWORK)) == 2


@each("inconsistent")
def test_a_mixed_vector_opens_to_shares_that_disagree(vector):
    with pytest.raises(ValueError, match="different shares"):
        match_key_in(vector["token"], NETWORK)


@each("sites")
def test_a_site_vector(vector):
    if vector["site"] is None:
        with pytest.raises(InvalidInput):
            registrable_domain(vector["input"])
    else:
        assert registrable_domain(vector["input"]) == vector["site"]


def test_naming_many_tokens_at_once_gives_the_same_names():
    labels = Token.parse(PUBLISHED["good"][0]["token"]).labels
    tokens = [Token(labels, bytes([byte]) * 192) for byte in (0, 251, 255)]
    names = token_names(labels, b"".join(token.ciphertexts for token in tokens))
    assert names == b"".join(token_name(str(token)) for token in tokens)


def test_a_newer_token_says_to_upgrade():
    with pytest.raises(InvalidInput, match=r"format 2 .* upgrade"):
        Token.parse("ipa2.anything")


def test_the_longest_labels_fit():
    token = Token(Labels("s" * 253, "p" * 261, 2**16 - 1, (255, 255, 255)), bytes(192))
    assert Token.parse(str(token)) == token


@given(st.integers(0, 290), st.text(max_size=3), st.integers(0, 3))
def test_an_edited_token_is_refused_or_has_one_spelling(at, inserted, removed):
    text = PUBLISHED["good"][0]["token"]
    edited = text[:at] + inserted + text[at + removed :]
    try:
        token = Token.parse(edited)
    except InvalidInput:
        return
    assert str(token) == edited
