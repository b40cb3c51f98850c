from contextlib import closing
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from helper.service.token_store import BATCH_BYTES, TOKEN_BYTES, TokenStore
from protos.report_list import NAME_DTYPE
from protos.token import Labels

LABELS = Labels("shop.example", "null", 1, (0, 0, 0))
# Zero bytes at either end, which NumPy's strings treat as padding.
NAMES = st.sets(st.integers(0, 40).map(lambda n: bytes([n // 8, *[0] * 13, n % 8 // 2, n % 2])))


def ascending(names):
    return np.frombuffer(b"".join(sorted(names)), NAME_DTYPE)


@given(batches=st.lists(NAMES, max_size=4), wanted=NAMES)
def test_finds_what_a_set_would_under_its_own_labels_only(tmp_path_factory, batches, wanted):
    with closing(TokenStore(tmp_path_factory.mktemp("store") / "tokens.sqlite")) as store:
        for batch in batches:
            store.add("ours", LABELS, ascending(batch), ascending(batch).tobytes())
        found, shares = store.find("ours", LABELS, ascending(wanted))
        stored = set().union(*batches)
        assert found.tolist() == [name in stored for name in sorted(wanted)]
        assert shares[found].astype(">u8").tobytes() == ascending(wanted & stored).tobytes()
        assert not store.find("ours", replace(LABELS, epoch=2), ascending(wanted))[0].any()


def test_a_trickle_is_merged_without_crossing_collectors_or_labels(tmp_path):
    names = np.frombuffer(np.random.default_rng(0).bytes(16 * 20_000), NAME_DTYPE)
    others = [("theirs", LABELS), ("ours", replace(LABELS, epoch=2))]
    with closing(TokenStore(tmp_path / "tokens.sqlite")) as store:
        for owner in others:
            store.add(*owner, names[:1], bytes(16))
        for piece in map(np.sort, np.split(names, 1000)):
            store.add("ours", LABELS, piece, piece.tobytes())
        assert store.stored_bytes("ours") <= TOKEN_BYTES * len(names) + 12 * BATCH_BYTES
        for wanted in np.sort(names), np.sort(names[::997]):
            found, shares = store.find("ours", LABELS, wanted)
            assert found.all()
            assert shares.astype(">u8").tobytes() == wanted.tobytes()
        for owner in others:
            assert store.find(*owner, np.sort(names))[0].sum() == 1
