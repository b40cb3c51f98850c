import random

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from protos.keystream import Keystream
from protos.parameters import QueryParameters
from protos.payload import PayloadLayout, PayloadSplitter, SharePair


def layout_of(breakdowns, value_bits, time_bits, constraint_bits):
    return PayloadLayout.of(
        QueryParameters(
            site="shop.example",
            epsilon_units=1,
            cap=1,
            breakdowns=breakdowns,
            value_bits=value_bits,
            time_bits=time_bits,
            constraint_bits=constraint_bits,
        )
    )


def columns_for(fields, rows, draw):
    return {
        name: np.array([draw(bits.stop - bits.start) for _ in range(rows)], np.uint64)
        for name, bits in fields.items()
    }


@given(st.integers(1, 2**20), st.integers(1, 32), st.integers(0, 32), st.integers(0, 16))
@example(2**20, 32, 32, 16)
@example(2**16, 16, 32, 16)
def test_packing_matches_integer_arithmetic(breakdowns, value_bits, time_bits, constraint_bits):
    layout = layout_of(breakdowns, value_bits, time_bits, constraint_bits)
    draw = random.Random(breakdowns).getrandbits
    is_trigger = np.arange(20) % 3 == 0
    source, trigger = columns_for(layout.source, 20, draw), columns_for(layout.trigger, 20, draw)
    payload = layout.pack(is_trigger, source, trigger)
    for row, limbs in enumerate(payload):
        fields, columns = (layout.trigger, trigger) if is_trigger[row] else (layout.source, source)
        expected = sum(int(columns[name][row]) << bits.start for name, bits in fields.items())
        assert int.from_bytes(limbs.astype("<u8").tobytes(), "little") == expected
        assert expected.bit_length() <= layout.bits


def test_a_field_never_spills_into_the_next():
    layout = layout_of(4, 3, 0, 0)
    source = columns_for(layout.source, 1, lambda bits: 0)
    trigger = columns_for(layout.trigger, 1, lambda bits: 1 << bits)
    with pytest.raises(OverflowError, match="value does not fit in 3 bits"):
        layout.pack(np.array([True]), source, trigger)


@pytest.mark.parametrize("shape", [(0, 1), (1, 1), (65, 2), (10_000, 1)])
def test_the_shares_are_fresh_and_make_the_payload(shape):
    payload = np.arange(np.prod(shape), dtype=np.uint64).reshape(shape)
    splitter = PayloadSplitter()
    explicit = np.vstack([splitter.explicit_share(rows) for rows in np.array_split(payload, 3)])
    first, second = (Keystream(seed).words(*shape) for seed in splitter.seeds)
    assert (first ^ second ^ explicit == payload).all()
    assert not (explicit == payload).any()
    assert not (explicit == PayloadSplitter().explicit_share(payload)).any()


def test_shares_stay_out_of_a_repr():
    shares = np.array([[123456789]], np.uint64)
    assert "123456789" not in repr(SharePair(shares, shares))
