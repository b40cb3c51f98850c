"""Kernels on bits: between rows and bit planes, products with a bit matrix, and permutations.

Indexes are made unsigned, which spares Numba's test for negative ones and lets loops vectorise.
"""

import numpy as np
from numba import types
from numpy import uint64 as u64
from numpy.typing import NDArray

from helper.mpc.jit import COUNT, inlined, kernel, reads, writes
from protos.keystream import Words

Indexes = NDArray[np.int32]

# A tile is this many 64x64 bit matrices side by side: tile[TILE_WIDTH * row + matrix].
TILE_WIDTH = 32
TILE_WORDS = 64 * TILE_WIDTH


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
    tile = np.empty(TILE_WORDS, u64)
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
    tile = np.empty(TILE_WORDS, u64)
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


@inlined
def _entry_as_mask(matrix: Words, row: int, column: int) -> u64:
    return u64(0) - ((matrix[row, column // 64] >> u64(column % 64)) & u64(1))


@kernel(reads(2), reads(2), writes(2))
def add_matrix_product(matrix: Words, planes: Words, out: Words) -> None:
    """out ^= matrix * planes over GF(2), with no branch or address that depends on a secret."""
    width, words = planes.shape
    masks = np.empty((len(out), width), u64)
    for row in range(len(out)):
        for column in range(width):
            masks[row, column] = _entry_as_mask(matrix, row, column)
    block = np.zeros((width, TILE_WIDTH), u64)
    total = np.empty(TILE_WIDTH, u64)
    for first in range(0, words, TILE_WIDTH):
        span = min(TILE_WIDTH, words - first)
        for column in range(width):
            for word in range(span):
                block[column, word] = planes[column, u64(first + word)]
        for row in range(len(out)):
            for word in range(TILE_WIDTH):
                total[word] = 0
            for column in range(width):
                mask = masks[row, column]
                for word in range(TILE_WIDTH):
                    total[word] ^= block[column, word] & mask
            for word in range(span):
                out[row, u64(first + word)] ^= total[word]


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
