"""Bad tokens are dropped and counted, and tokens from an independent sealer are not."""

import struct
from base64 import urlsafe_b64encode
from dataclasses import replace

import pytest
from pyhpke import AEADId, CipherSuite, KDFId, KEMId

from client_sdk.sealing import seal_match_key
from protos.errors import TooManyDropped
from protos.token import Token
from report_collector import Drop


def relabelled(text, **changes):
    token = Token.parse(text)
    return str(replace(token, labels=replace(token.labels, **changes)))


def with_ciphertext(text, position, ciphertext):
    token = Token.parse(text)
    sealed = bytearray(token.ciphertexts)
    sealed[64 * position : 64 * position + 64] = ciphertext
    return str(replace(token, ciphertexts=bytes(sealed)))


def test_bad_tokens_are_counted_by_reason_and_the_rest_is_exact(shop):
    network, ad, sale = shop.helpers.network, shop.ad(1), shop.token(1)
    origins = tuple(card.origin for card in network.helpers)
    again = seal_match_key(5, network, "news.example", shop.epoch)
    bad_ads = [
        ad[:-1],
        "",
        with_ciphertext(ad, 1, bytes(range(64))),
        relabelled(ad, site="blog.example"),
        relabelled(ad, epoch=shop.epoch - 1),
        with_ciphertext(ad, 2, again.ciphertexts[128:]),
        relabelled(ad, key_ids=(99, 99, 99)),
        shop.token(1, "news.example", shop.epoch + 2),
        str(seal_match_key(1, network, "news.example", shop.epoch, "https://login.example")),
    ]
    expired = shop.token(1, epoch=shop.epoch - network.retention_epochs)
    query = shop.query(
        [(ad, 0, "good"), *((token, 1, "bad") for token in bad_ads)],
        [(sale, 2, "1.25"), (expired, 3, 10), (expired, 4, 10), ("ipa1.", 5, 10)],
        max_dropped=9,
    )
    for reused in (False, True):
        result = shop.collector.run(query)
        assert result.link_reused == reused
        assert [(row.breakdown["campaign"], row.value) for row in result.rows] == [
            ("bad", 0),
            ("good", 1.25),
        ]
        assert (result.used, result.charged_epochs) == (2, (shop.epoch,))
        assert result.dropped == {
            "malformed_token": 3,
            "wrong_provider": 1,
            "future_epoch": 1,
            "expired_epoch": 2,
            "unknown_key": 1,
            "not_decryptable": 3,
            "inconsistent_shares": 1,
        }
        assert set(result.drops) >= {
            Drop("malformed_token", (), None, 2, 1),
            Drop("not_decryptable", origins[1:2], "news.example", 1, 0),
            Drop("not_decryptable", origins, "blog.example", 1, 0),
            Drop("expired_epoch", origins, shop.site, 0, 2),
        }


@pytest.mark.parametrize(
    ("limit", "passes"), [("1%", False), (1, False), ("49%", False), (2, True)]
)
def test_one_limit_covers_both_kinds_of_drop_for_each_type_alone(shop, limit, passes):
    sale = shop.token(1)
    triggers = [sale, sale, sale[:99], with_ciphertext(sale, 0, bytes(range(64)))]
    query = shop.query(
        [(shop.ad(1), 0, "a")] * 400, [(token, 1, 1) for token in triggers], max_dropped=limit
    )
    if passes:
        assert shop.collector.run(query).rows[0].value == 2
    else:
        with pytest.raises(TooManyDropped):
            shop.collector.run(query)
    assert shop.spent() == [passes * 10**6] * 3


def token_from_the_documented_format(network, site, epoch, match_key):
    """Follows docs/token-format.md, and uses none of this project's sealing code."""
    suite = CipherSuite.new(KEMId.DHKEM_X25519_HKDF_SHA256, KDFId.HKDF_SHA256, AEADId.AES128_GCM)
    shares = [0x0123456789ABCDEF, 0xFEDCBA9876543211]
    shares.append(match_key ^ shares[0] ^ shares[1])
    key_ids, ciphertexts = b"", b""
    for position, helper in enumerate(network.helpers):
        (key,) = helper.keys
        info = f"private-attribution\0null\0{helper.origin}\0{site}\0".encode()
        info += bytes([key.id]) + epoch.to_bytes(2) + b"\x01"
        info += network.id.encode() + b"\0" + bytes([position])
        public_key = suite.kem.deserialize_public_key(bytes.fromhex(key.public_key))
        encapsulated, context = suite.create_sender_context(public_key, info)
        plaintext = struct.pack(">QQ", shares[position], shares[(position + 1) % 3])
        ciphertexts += encapsulated + context.seal(plaintext)
        key_ids += bytes([key.id])
    labels = epoch.to_bytes(2) + key_ids + f"{site}\0null".encode()
    parts = (urlsafe_b64encode(part).decode().rstrip("=") for part in (labels, ciphertexts))
    return ".".join(["ipa1", *parts])


def test_an_independent_hpke_library_makes_a_token_that_links_with_ours(shop):
    network, match_key = shop.helpers.network, 0xA1B2C3D4E5F60718
    ad = token_from_the_documented_format(network, "news.example", shop.epoch, match_key)
    sale = seal_match_key(match_key, network, shop.site, shop.epoch)
    result = shop.collector.run(shop.query([(ad, 0, "a")], [(sale, 1, 42)]))
    assert (result.rows[0].value, result.dropped) == (42, {})
