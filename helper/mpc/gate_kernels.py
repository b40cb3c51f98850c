"""Kernels for AND gates and for their proof. gates.py and proof.py explain the algebra."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uint64 as u64

from helper.mpc.jit import COUNT, FLAG, inlined, kernel, reads, writes
from protos.keystream import Words

PRIME = 2**61 - 1
MIN_PARTS = 4

# The rows of the gate log.
X_LEFT, Y_LEFT, X_RIGHT, Y_RIGHT, MASK_LEFT, MASK_RIGHT, OWN_E, NEIGHBOUR_E = range(8)
LOG_ROWS = 8

# Field elements are kept below 2^61 + 8, so this many products add up within 128 bits.
_PRODUCTS_PER_SUM = 32


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_add(typing_context: Any, low: Any, high: Any, x: Any, y: Any) -> Any:
    """(low, high) + x * y, in 128 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, narrow = ir.IntType(128), ir.IntType(64)
        low, high, x, y = (builder.zext(argument, wide) for argument in arguments)
        total = builder.add(builder.or_(low, builder.shl(high, wide(64))), builder.mul(x, y))
        halves = [builder.trunc(half, narrow) for half in (total, builder.lshr(total, wide(64)))]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.uint64, 2)(*[types.uint64] * 4), generate


@inlined
def _reduce(x: u64) -> u64:
    return (x & u64(PRIME)) + (x >> u64(61))


@inlined
def _below_prime(x: u64) -> u64:
    """For x below twice the prime."""
    return min(x, x - u64(PRIME))


@inlined
def _reduce_wide(low: u64, high: u64) -> u64:
    # 2^64 is 8 modulo the prime.
    return _reduce(_reduce(low) + ((high << u64(3)) & u64(PRIME)) + (high >> u64(58)))


@kernel(writes(2), COUNT, writes(1))
def start_gates(log: Words, start: int, z_left: Words) -> None:
    """This helper's share of each product, from the inputs and masks already in the log."""
    for i in range(len(z_left)):
        at = u64(start + i)
        a, c, b, d = log[X_LEFT, at], log[Y_LEFT, at], log[X_RIGHT, at], log[Y_RIGHT, at]
        z_left[i] = (a & c) ^ (a & d) ^ (b & c) ^ log[MASK_LEFT, at] ^ log[MASK_RIGHT, at]
    for i in range(len(z_left)):
        at = u64(start + i)
        log[OWN_E, at] = (log[X_LEFT, at] & log[Y_LEFT, at]) ^ z_left[i] ^ log[MASK_LEFT, at]


@kernel(writes(2), COUNT, reads(1))
def finish_gates(log: Words, start: int, z_right: Words) -> None:
    for i in range(len(z_right)):
        at = u64(start + i)
        product = log[X_RIGHT, at] & log[Y_RIGHT, at]
        log[NEIGHBOUR_E, at] = product ^ z_right[i] ^ log[MASK_RIGHT, at]


@inlined
def _signed_sums(coefficients: Words) -> Words:
    """sums[256 * i + byte] = the i-th eight coefficients, negated where the byte has a 1."""
    sums = np.zeros(8 * 256, u64)
    for i in range(8):
        for bit in range(8):
            coefficient = coefficients[8 * i + bit]
            for entry in range(256 * i, 256 * i + (1 << bit)):
                sums[entry + (1 << bit)] = _below_prime(sums[entry] + u64(PRIME) - coefficient)
                sums[entry] = _below_prime(sums[entry] + coefficient)
    return sums


@inlined
def _signed_sum(sums: Words, signs: u64) -> u64:
    total = u64(0)
    for i in range(8):
        total += sums[u64(256 * i) + ((signs >> u64(8 * i)) & u64(255))]
    return _reduce(total)


@kernel(reads(1), reads(1), reads(1), FLAG, reads(1), writes(1))
def fold_lanes(x: Words, y: Words, z: Words, is_u: bool, coefficients: Words, out: Words) -> None:
    """Expand (a, c, e) to U, or (b, d, f) to V, and combine each word's 64 signs into one field
    element. Gives four elements for each word of gates."""
    sums = _signed_sums(coefficients)
    # (a ^ 1)(c ^ 1) has a constant term; s d ^ t b has none.
    constant = ~u64(0) if is_u else u64(0)
    for i in range(len(x)):
        base = z[i] ^ (x[i] & y[i])
        for j, signs in enumerate((base, base ^ y[i], base ^ x[i], base ^ x[i] ^ y[i] ^ constant)):
            out[u64(4 * i + j)] = _signed_sum(sums, signs)


@kernel(reads(2), reads(2), writes(2))
def inner_products(u: Words, v: Words, matrix: Words) -> None:
    """matrix[j, k] += the inner product of column j of u and column k of v."""
    length, parts = u.shape
    for first in range(0, length, _PRODUCTS_PER_SUM):
        span = min(_PRODUCTS_PER_SUM, length - first)
        for j in range(parts):
            for k in range(parts):
                low, high = matrix[j, k], u64(0)
                for i in range(span):
                    low, high = _multiply_add(low, high, u[u64(first + i), j], v[u64(first + i), k])
                matrix[j, k] = _reduce_wide(low, high)


@inlined
def _fold_columns(vector: Words, coefficients: Words, out: Words, parts: int) -> None:
    for i in range(len(vector)):
        total = u64(0)
        for first in range(0, parts, _PRODUCTS_PER_SUM):
            low, high = total, u64(0)
            for j in range(first, min(first + _PRODUCTS_PER_SUM, parts)):
                low, high = _multiply_add(low, high, vector[i, u64(j)], coefficients[u64(j)])
            total = _reduce_wide(low, high)
        out[i] = total


@kernel(reads(2), reads(1), writes(1))
def fold_columns(vector: Words, coefficients: Words, out: Words) -> None:
    """out = vector * coefficients. `out` may start where `vector` does."""
    if len(coefficients) == MIN_PARTS:  # the longest vectors get a loop that is unrolled
        _fold_columns(vector, coefficients, out, MIN_PARTS)
    else:
        _fold_columns(vector, coefficients, out, len(coefficients))
