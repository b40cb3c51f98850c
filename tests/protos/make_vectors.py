"""Write protos/vectors: `python -m tests.protos.make_vectors`.

Tokens are built here from docs/token-format.md with pyhpke, sharing no code with the SDK.
"""

import json
from base64 import urlsafe_b64encode
from hashlib import sha256
from pathlib import Path

from pyhpke import AEADId, CipherSuite, KDFId, KEMId

from tests.support.paper_network import (
    NETWORK,
    PROVIDER,
    ROTATION_EPOCH,
    known_bytes,
    paper_network,
    private_key,
)

VECTORS = Path(__file__).parents[2] / "protos" / "vectors"
PYHPKE = CipherSuite.new(KEMId.DHKEM_X25519_HKDF_SHA256, KDFId.HKDF_SHA256, AEADId.AES128_GCM)
SITES = {
    "https://www.news.example/a?b#c": "news.example",
    "WWW.Shop.CO.UK.": "shop.co.uk",
    "shop.example:8443": "shop.example",
    "https://user@a.b.github.io": "b.github.io",
    "https://www.Bücher.example": "xn--bcher-kva.example",
    "faß.de": "xn--fa-hia.de",
    "co.uk": None,
    "localhost": None,
    "https://192.0.2.1/": None,
    "": None,
}


def base64url(data):
    return urlsafe_b64encode(data).decode().rstrip("=")


def labels_of(site, provider, epoch, key_ids):
    return base64url(epoch.to_bytes(2) + bytes(key_ids) + f"{site}\0{provider}".encode())


def good(name, match_key, site, epoch, provider="null", network=NETWORK):
    shares = [int.from_bytes(known_bytes(f"{name} share {i}")[:8]) for i in range(2)]
    shares.append(match_key ^ shares[0] ^ shares[1])
    helpers = []
    for position, card in enumerate(network.helpers):
        key = max((k for k in card.keys if k.first_epoch <= epoch), key=lambda k: k.first_epoch)
        info = f"private-attribution\0{provider}\0{card.origin}\0{site}\0".encode()
        info += bytes([key.id]) + epoch.to_bytes(2) + b"\x01"
        info += f"{network.id}\0".encode() + bytes([position])
        plaintext = shares[position].to_bytes(8) + shares[(position + 1) % 3].to_bytes(8)
        ikm = known_bytes(f"{name} ephemeral {position}")
        ephemeral = PYHPKE.kem.derive_key_pair(ikm)
        public_key = PYHPKE.kem.deserialize_public_key(bytes.fromhex(key.public_key))
        enc, context = PYHPKE.create_sender_context(public_key, info, eks=ephemeral)
        helpers.append(
            {
                "key_id": key.id,
                "info": info.hex(),
                "plaintext": plaintext.hex(),
                "ikm_e": ikm.hex(),
                "sk_e": ephemeral.private_key.to_private_bytes().hex(),
                "ciphertext": (enc + context.seal(plaintext)).hex(),
            }
        )
    labels = labels_of(site, provider, epoch, [helper["key_id"] for helper in helpers])
    sealed = bytes.fromhex("".join(helper["ciphertext"] for helper in helpers))
    token = f"ipa1.{labels}.{base64url(sealed)}"
    return {
        "name": name,
        "match_key": f"{match_key:016x}",
        "site": site,
        "provider": provider,
        "epoch": epoch,
        "shares": [f"{share:016x}" for share in shares],
        "helpers": helpers,
        "token": token,
        "token_name": sha256(token.encode()).digest()[:16].hex(),
    }


def malformed(vector):
    token = vector["token"]
    _, labels, sealed = token.split(".")
    with_labels = {
        "padded labels": f"{labels}==",
        "spare bits set in the labels": labels[:-1] + chr(ord(labels[-1]) + 1),
        "upper-case site": labels_of("News.example", "null", 2800, [1, 2, 3]),
        "no site": labels_of("", "null", 2800, [1, 2, 3]),
        "no provider": labels_of("news.example", "", 2800, [1, 2, 3]),
        "a third name": labels_of("news.example", "null\0x", 2800, [1, 2, 3]),
    }
    tokens = {
        "empty": "",
        "truncated": token[:-4],
        "trailing bytes": f"{token}AAAA",
        "trailing newline": f"{token}\n",
        "newer version": f"ipa2.{labels}.{sealed}",
        "not the URL-safe alphabet": f"{token[:-1]}+",
    } | {name: f"ipa1.{text}.{sealed}" for name, text in with_labels.items()}
    return [{"name": name, "token": text} for name, text in tokens.items()]


def unopenable(vector):
    own = {"site": "news.example", "provider": "null", "epoch": 2800, "key_ids": [1, 2, 3]}
    a, b, c = (bytes.fromhex(helper["ciphertext"]) for helper in vector["helpers"])

    def token(sealed=a + b + c, **changes):
        return f"ipa1.{labels_of(**own | changes)}.{base64url(sealed)}"

    elsewhere = good("elsewhere", 1, "news.example", 2800, network=paper_network(id="other"))
    cases = [
        ("relabelled site", token(site="shop.example"), [0, 1, 2]),
        ("relabelled provider", token(provider=PROVIDER), [0, 1, 2]),
        ("relabelled epoch", token(epoch=2801), [0, 1, 2]),
        ("relabelled key id", token(key_ids=[1, 200, 3]), [1]),
        ("flipped bit", token(a + b + c[:-1] + bytes([c[-1] ^ 1])), [2]),
        ("swapped ciphertexts", token(b + a + c), [0, 1]),
        ("another network's id", elsewhere["token"], [0, 1, 2]),
    ]
    return [{"name": name, "token": text, "fails_at": at} for name, text, at in cases]


def inconsistent(vector):
    again = good("a second sharing", int(vector["match_key"], 16), "news.example", 2800)
    parts = [*vector["helpers"][:2], again["helpers"][2]]
    sealed = bytes.fromhex("".join(part["ciphertext"] for part in parts))
    token = f"{vector['token'].rpartition('.')[0]}.{base64url(sealed)}"
    return [{"name": "mixed from two sharings of one key", "token": token}]


def files():
    first = good("a device's own key", 0x0123456789ABCDEF, "news.example", 2800)
    unsigned = NETWORK.model_dump(mode="json", exclude={"signatures"})
    signed = "ipa-network-1\0" + json.dumps(unsigned, sort_keys=True, separators=(",", ":"))
    vectors = {
        "format": 1,
        "network": {"signed_text": signed, "fingerprint": sha256(signed.encode()).hexdigest()},
        "private_keys": [
            {str(key.id): private_key(p, key.id).private_bytes_raw().hex() for key in card.keys}
            for p, card in enumerate(NETWORK.helpers)
        ],
        "sites": [{"input": text, "site": site} for text, site in SITES.items()],
        "good": [
            first,
            good("a provider's key", 0xFEDCBA9876543210, "shop.co.uk", 2800, PROVIDER),
            good("the epoch before a new key", 0, "xn--bcher-kva.example", ROTATION_EPOCH - 1),
            good("the first epoch of a new key", 2**64 - 1, "shop.example", ROTATION_EPOCH),
        ],
        "malformed": malformed(first),
        "unopenable": unopenable(first),
        "inconsistent": inconsistent(first),
    }
    return {"network.toml": NETWORK.to_toml(), "tokens.json": json.dumps(vectors, indent=2) + "\n"}


if __name__ == "__main__":
    for name, text in files().items():
        (VECTORS / name).write_text(text)
