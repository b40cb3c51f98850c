"""Kernels on bits: between rows and bit planes, products with a bit matrix, and permutations.

Indexes are made unsigned, which spares Numba's test for negative ones and lets loops vectorise.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy import uint64 as u64
from numpy.typing import NDArray

from helper.mpc.jit import COUNT, inlined, kernel, reads, writes
from protos.keystream import Words

Indexes = NDArray[np.int32]

# A tile is this many 64x64 bit matrices side by side: tile[TILE_WIDTH * row + matrix].
TILE_WIDTH = 64
TILE_WORDS = 64 * TILE_WIDTH
_PRODUCT_SPAN = 256


@inlined
def _aligned(words: int) -> Words:
    """Scratch space that starts on a cache line, where wide loads are twice as fast."""
    space = np.empty(words + 7, u64)
    start = 7 - np.int64((space.ctypes.data + u64(56)) % u64(64)) // 8
    return space[start : start + words]


@inlined
def _swap_quadrants(tile: Words, size: int, mask: int) -> None:
    distance = size * TILE_WIDTH
    for block in range(0, TILE_WORDS, 2 * distance):
        for offset in range(distance):
            upper, lower = u64(block + offset), u64(block + offset + distance)
            difference = ((tile[upper] >> u64(size)) ^ tile[lower]) & u64(mask)
            tile[upper] ^= difference << u64(size)
            tile[lower] ^= difference


@kernel(writes(1))
def transpose_tile(tile: Words) -> None:
    _swap_quadrants(tile, 32, 0x00000000FFFFFFFF)
    _swap_quadrants(tile, 16, 0x0000FFFF0000FFFF)
    _swap_quadrants(tile, 8, 0x00FF00FF00FF00FF)
    _swap_quadrants(tile, 4, 0x0F0F0F0F0F0F0F0F)
    _swap_quadrants(tile, 2, 0x3333333333333333)
    _swap_quadrants(tile, 1, 0x5555555555555555)


@kernel(reads(2), reads(1, types.int32), writes(2))
def gather_planes(table: Words, rows: Indexes, planes: Words) -> None:
    """Lane i of plane b becomes bit b of table[rows[i]]. Lanes past the last row become zero."""
    tile = _aligned(TILE_WORDS)
    width, words = planes.shape
    for first in range(0, words, TILE_WIDTH):
        span = min(TILE_WIDTH, words - first)
        for limb in range((width + 63) // 64):
            for word in range(span):
                base = 64 * (first + word)
                used = min(64, len(rows) - base)
                for lane in range(used):
                    tile[u64(lane * TILE_WIDTH + word)] = table[u64(rows[u64(base + lane)]), limb]
                for lane in range(used, 64):
                    tile[u64(lane * TILE_WIDTH + word)] = 0
            transpose_tile(tile)
            for bit in range(min(64, width - 64 * limb)):
                for word in range(span):
                    planes[64 * limb + bit, u64(first + word)] = tile[u64(bit * TILE_WIDTH + word)]


@kernel(reads(2), reads(1, types.int32), writes(2))
def scatter_planes(planes: Words, rows: Indexes, table: Words) -> None:
    """The inverse of gather_planes. Bits past the last plane become zero."""
    tile = _aligned(TILE_WORDS)
    width, words = planes.shape
    for first in range(0, words, TILE_WIDTH):
        span = min(TILE_WIDTH, words - first)
        for limb in range((width + 63) // 64):
            bits = min(64, width - 64 * limb)
            for bit in range(bits):
                for word in range(span):
                    tile[u64(bit * TILE_WIDTH + word)] = planes[64 * limb + bit, u64(first + word)]
            for index in range(bits * TILE_WIDTH, TILE_WORDS):
                tile[u64(index)] = 0
            transpose_tile(tile)
            for word in range(span):
                base = 64 * (first + word)
                for lane in range(min(64, len(rows) - base)):
                    table[u64(rows[u64(base + lane)]), limb] = tile[u64(lane * TILE_WIDTH + word)]


@intrinsic  # type: ignore[untyped-decorator]
def _popcount(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.uint64(types.uint64), generate


@inlined
def _load_transposed(tile: Words, words: Words) -> None:
    for i in range(len(words)):
        tile[i] = words[i]
    for i in range(len(words), TILE_WORDS):
        tile[u64(i)] = 0
    transpose_tile(tile)


@inlined
def _count_wrong(tiles: Words, j: int, k: int, word: int) -> u64:
    u, v = u64(j * TILE_WIDTH + word), u64(k * TILE_WIDTH + word)
    a, c, e, b, d, f = tiles[0, u], tiles[1, u], tiles[2, u], tiles[3, v], tiles[4, v], tiles[5, v]
    return u64(_popcount((a & d) ^ (c & b) ^ e ^ f))


@kernel(*[reads(1)] * 6, writes(2))
def count_wrong_pairings(
    a: Words, c: Words, e: Words, b: Words, d: Words, f: Words, counts: Words
) -> None:
    """counts[j, k] += the words where ad ^ cb ^ e ^ f = 1, with a, c and e taken from lane j,
    and b, d and f from lane k."""
    tiles = _aligned(6 * TILE_WORDS).reshape(6, TILE_WORDS)
    for first in range(0, len(a), TILE_WORDS):
        for tile, words in enumerate((a, c, e, b, d, f)):
            _load_transposed(tiles[tile], words[first : first + TILE_WORDS])
        # A length that the compiler can't see makes it vectorise the loop, not unroll it.
        span = min(TILE_WIDTH, len(a) - first)
        # Two lanes against two, which halves the loads.
        for k in range(0, 64, 2):
            for j in range(0, 64, 2):
                count_00 = count_01 = count_10 = count_11 = u64(0)
                for word in range(span):
                    count_00 += _count_wrong(tiles, j, k, word)
                    count_01 += _count_wrong(tiles, j, k + 1, word)
                    count_10 += _count_wrong(tiles, j + 1, k, word)
                    count_11 += _count_wrong(tiles, j + 1, k + 1, word)
                counts[j, k] += count_00
                counts[j, k + 1] += count_01
                counts[j + 1, k] += count_10
                counts[j + 1, k + 1] += count_11


@inlined
def _entry_as_mask(matrix: Words, row: int, column: int) -> u64:
    return u64(u64(0) - ((matrix[row, column // 64] >> u64(column % 64)) & u64(1)))


@kernel(reads(2), reads(2), writes(2))
def add_matrix_product(matrix: Words, planes: Words, out: Words) -> None:
    """out ^= matrix * planes over GF(2), with no branch or address that depends on a secret."""
    width, words = planes.shape
    masks = np.zeros((len(out), width + 3), u64)  # columns are taken four at a time
    for row in range(len(out)):
        for column in range(width):
            masks[row, column] = _entry_as_mask(matrix, row, column)
    total = _aligned(_PRODUCT_SPAN)
    for first in range(0, words, _PRODUCT_SPAN):
        span = min(_PRODUCT_SPAN, words - first)
        for row in range(len(out)):
            for word in range(span):
                total[word] = out[row, u64(first + word)]
            for column in range(0, width, 4):
                for word in range(span):
                    terms = u64(0)
                    for n in range(4):
                        plane = min(column + n, width - 1)
                        terms ^= planes[plane, u64(first + word)] & masks[row, column + n]
                    total[word] ^= terms
            for word in range(span):
                out[row, u64(first + word)] = total[word]


@kernel(writes(1, types.int32), COUNT, reads(1, types.uint32))
def extend_permutation(order: Indexes, done: int, draws: NDArray[np.uint32]) -> int:
    """Continue a Fisher-Yates shuffle, and return how far the draws took it.

    Each draw is scaled to its range and rejected where it would cause a bias (Lemire, 2019).
    """
    for draw in draws:
        if done == len(order):
            break
        choices = u64(done + 1)
        scaled = u64(draw) * choices
        fraction = scaled & u64(0xFFFFFFFF)
        if fraction >= choices or fraction >= u64(1 << 32) % choices:
            order[done] = order[scaled >> u64(32)]
            order[scaled >> u64(32)] = done
            done += 1
    return done
