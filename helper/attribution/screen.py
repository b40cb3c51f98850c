"""Decides, alike at all three helpers, which tokens are dropped.

Opens: for each token, each helper's reason for dropping it. Neighbours see a one-way, keyed image
of the share that they should have in common, never the share.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from helper.mpc.session import Session
from protos.errors import VerificationFailed
from protos.keystream import Keystream, Words
from protos.payload import SharePair
from protos.v1.collector_pb2 import DROP_REASON_INCONSISTENT_SHARES, DropReason

Reasons = NDArray[np.uint8]  # 0 for a token to keep, or a DropReason
_BLOCK_TOKENS = 1 << 20  # bounds the memory


def screen_tokens(session: Session, match_keys: SharePair, own_reasons: Reasons) -> Reasons:
    """What each helper claims of each token, as an array of (3, tokens)."""
    starts = range(0, max(len(own_reasons), 1), _BLOCK_TOKENS)
    blocks = (slice(start, start + _BLOCK_TOKENS) for start in starts)
    return np.hstack([_screen(session, match_keys[rows], own_reasons[rows]) for rows in blocks])


def _screen(session: Session, match_keys: SharePair, own_reasons: Reasons) -> Reasons:
    claims = _pool_claims(session, "tokens that failed", own_reasons)
    # A token that someone has already dropped is not compared, so it keeps its first reason.
    usable = claims.max(axis=0) == 0
    reasons = np.zeros_like(own_reasons)
    reasons[usable] = _differ(session, match_keys[usable]) * DROP_REASON_INCONSISTENT_SHARES
    return np.where(usable, _pool_claims(session, "inconsistent tokens", reasons), claims)


def _pool_claims(session: Session, step: str, own: Reasons) -> Reasons:
    from_left, from_right = session.exchange(step, own.tobytes())
    ours_first = np.frombuffer(own.tobytes() + from_right + from_left, np.uint8)
    claims = np.roll(ours_first.reshape(3, len(own)), session.position, axis=0)
    if claims.max(initial=0) > max(DropReason.values()):
        raise VerificationFailed("a helper gave an unknown reason for dropping a token")
    session.agree(f"all {step}", claims.tobytes())
    return claims


def _differ(session: Session, match_keys: SharePair) -> NDArray[np.bool_]:
    keys = session.prss["token check"]
    left, right = _images(match_keys.left, keys.left), _images(match_keys.right, keys.right)
    session.left.send("token check", left)
    session.right.send("token check", right)
    differs: NDArray[np.bool_] = session.left.receive_like("token check", left) != left
    differs |= session.right.receive_like("token check", right) != right
    return differs


def _images(shares: Words, keys: Keystream) -> Words:
    """Half of AES(share, token number): a PRF that even the key's holders can't invert."""
    blocks = np.column_stack([shares[:, 0], np.arange(len(shares), dtype=np.uint64)])
    cipher = Cipher(algorithms.AES(keys.seed()), modes.ECB()).encryptor()
    return np.frombuffer(cipher.update(blocks.tobytes()), np.uint64)[::2].copy()
