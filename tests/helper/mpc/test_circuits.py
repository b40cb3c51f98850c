import pytest
from hypothesis import given
from hypothesis import strategies as st

from helper.mpc import circuits
from helper.mpc.circuits import add, any_bit, divide, equal, greater, multiply, mux, subtract
from tests.support.shares import EDGE_ROWS, any_costs, column, compute

CIRCUITS = {
    "and": (lambda a, b: a & b, lambda a, b, top: a & b),
    "or": (lambda a, b: a | b, lambda a, b, top: a | b),
    "not": (lambda a, b: ~a, lambda a, b, top: top - a),
    "any": (lambda a, b: any_bit(a), lambda a, b, top: a != 0),
    "equal": (equal, lambda a, b, top: a == b),
    "greater": (greater, lambda a, b, top: a > b),
    "add": (add, lambda a, b, top: a + b),
    "add with carry": (lambda a, b: add(a, b, a[-1]), lambda a, b, top: a + b + (a > top // 2)),
    "subtract": (subtract, lambda a, b, top: (a - b) & top),
    "multiply": (lambda a, b: multiply(a, b[:6]), lambda a, b, top: a * (b & 63)),
    "multiply by 0": (lambda a, b: multiply(a, 0), lambda a, b, top: 0),
    "multiply by 8": (lambda a, b: multiply(a, 8), lambda a, b, top: a * 8),
    "multiply by 5000": (lambda a, b: multiply(a, 5000), lambda a, b, top: a * 5000),
    "mux": (lambda a, b: mux(b[0], a, b), lambda a, b, top: a if b & 1 else b),
}


@pytest.mark.parametrize("name", CIRCUITS)
@given(st.data(), st.integers(1, 95), any_costs)
def test_circuit_matches_clear_text(name, data, width, costs):
    private, clear = CIRCUITS[name]
    pool = data.draw(column(width, 6))
    # Pairs that differ in one bit reach the long ties and carries.
    near = [(x, x ^ 1 << data.draw(st.integers(0, width - 1))) for x in pool]
    pairs = [(a, b) for a in pool for b in pool] + near
    left, right = zip(*pairs, strict=True)
    result = compute(private, (left, width), (right, width), costs=costs)
    assert result == [clear(a, b, 2**width - 1) for a, b in pairs]


@pytest.mark.parametrize("name", CIRCUITS)
@pytest.mark.parametrize("rows", EDGE_ROWS)
def test_circuit_at_the_edges_of_a_word(name, rows):
    private, clear = CIRCUITS[name]
    left, right = [i * 37 % 128 for i in range(rows)], [i * 11 % 128 for i in range(rows)]
    expected = [clear(a, b, 127) for a, b in zip(left, right, strict=True)]
    assert compute(private, (left, 7), (right, 7)) == expected


def test_divide_on_every_pair_whose_quotient_fits():
    pairs = [(a, b) for a in range(256) for b in range(1, 32) if a // b < 8]
    left, right = zip(*pairs, strict=True)
    assert compute(lambda a, b: divide(a, b, 3), (left, 8), (right, 5)) == [
        a // b for a, b in pairs
    ]


@pytest.mark.parametrize("block", range(1, 8))
def test_greater_on_every_pair_with_every_block_size(block, monkeypatch):
    monkeypatch.setattr(circuits, "_best_block_size", lambda *_: block)
    left, right = zip(*[(a, b) for a in range(128) for b in range(128)], strict=True)
    expected = [a > b for a, b in zip(left, right, strict=True)]
    assert compute(greater, (left, 7), (right, 7)) == expected


def test_shares_stay_out_of_reprs_and_branches():
    def look(x):
        assert repr(x) == "Shares(rows=1)"
        with pytest.raises(TypeError, match="secret"):
            bool(x)
        return x

    compute(look, ([5], 3))
