"""Vectors modulo the prime 2^61 - 1. Element i of a vector in k parts belongs to part i mod k."""

import numpy as np

from helper.mpc import gate_kernels as kernels
from helper.mpc.gate_kernels import PRIME
from protos.keystream import Keystream, Words


def random_elements(stream: Keystream, *shape: int) -> Words:
    while True:
        elements = stream.words(*shape) & np.uint64(PRIME)
        if elements.max() < PRIME:
            return elements


def in_parts(vector: Words, parts: int) -> Words:
    """One column for each part, filled up with zeros."""
    if missing := -len(vector) % parts:
        vector = np.concatenate([vector, np.zeros(missing, np.uint64)])
    return vector.reshape(-1, parts)


def inner_products(u: Words, v: Words, parts: int) -> Words:
    """Of each part of u with each part of v."""
    matrix = np.zeros((parts, parts), np.uint64)
    kernels.inner_products(in_parts(u, parts), in_parts(v, parts), matrix)
    return matrix


def dot(u: Words, v: Words) -> int:
    return int(inner_products(u, v, 1)[0, 0]) % PRIME


def fold(vector: Words, coefficients: Words) -> Words:
    """A linear combination of the parts. Overwrites `vector`."""
    columns = in_parts(vector, len(coefficients))
    folded = vector[: len(columns)]
    kernels.fold_columns(columns, coefficients, folded)
    return folded
