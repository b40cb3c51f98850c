from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from helper.mpc.bit_kernels import add_matrix_product, extend_permutation
from helper.mpc.planes import to_planes, to_table
from helper.mpc.prss import draw_permutation
from protos.keystream import Keystream


def bits_of(words, count):
    return np.unpackbits(words.view(np.uint8), axis=1, count=count, bitorder="little")


@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65, 4096, 9001])
@pytest.mark.parametrize("width", [1, 63, 64, 65, 130])
def test_planes_are_the_transposed_table(rows, width):
    table = Keystream(bytes(16)).words(rows, 3)
    planes = to_planes(table, width)
    assert np.array_equal(bits_of(planes, rows), bits_of(table, width).T)
    assert not bits_of(planes, None)[:, rows:].any()
    back = bits_of(to_table(planes, rows), None)
    assert np.array_equal(back[:, :width], bits_of(table, width))
    assert not back[:, width:].any()


@pytest.mark.parametrize("row", [-1, 5])
def test_a_row_outside_the_table_is_refused(row):
    with pytest.raises(IndexError):
        to_planes(np.zeros((5, 1), np.uint64), 8, np.array([row], np.int32))


@pytest.mark.parametrize("width", [1, 6, 64, 67])
def test_matrix_product(width):
    stream = Keystream(bytes(16))
    matrix, planes, start = stream.words(48, 2), stream.words(width, 300), stream.words(48, 300)
    out = start.copy()
    add_matrix_product(matrix, planes, out)
    expected = bits_of(matrix, width).astype(int) @ bits_of(planes, None) % 2
    assert np.array_equal(bits_of(out ^ start, None), expected)


def test_permutations_are_uniform():
    stream = Keystream(bytes(16))
    seen = Counter(tuple(draw_permutation(stream, 4)) for _ in range(12_000))
    assert len(seen) == 24
    assert chisquare(list(seen.values())).pvalue > 0.001


def test_a_draw_that_would_cause_a_bias_is_rejected():
    # 2^32 leaves 1 over when split three ways, so exactly one draw must go: 0.
    order = np.array([0, 1, 0], np.int32)
    assert extend_permutation(order, 2, np.array([0], np.uint32)) == 2
    assert extend_permutation(order, 2, np.array([1], np.uint32)) == 3


def test_a_long_permutation_has_every_row_once():
    order = draw_permutation(Keystream(bytes(16)), 300_001)
    assert np.array_equal(np.sort(order), np.arange(300_001))
