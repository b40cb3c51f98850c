"""AND gates, and the log that holds them until they are proved.

With x = x1 ^ x2 ^ x3, helper i holds x_i and x_(i+1), and likewise for y and a fresh mask r:

    z_i = x_i y_i ^ x_i y_(i+1) ^ x_(i+1) y_i ^ r_i ^ r_(i+1)

The three z_i XOR to xy. Each goes to the left neighbour, to whom r_(i+1) makes it random.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from helper.mpc import gate_kernels as kernels
from helper.mpc.costs import Costs
from helper.mpc.link import Neighbour
from helper.mpc.proof import BatchProof
from helper.mpc.prss import Prss
from protos.keystream import Words

# One AND's operands, as planes: x's left share, y's left share, x's right share, y's right share.
# x may have a single plane, which then meets every plane of y.
Operands = tuple[Words, Words, Words, Words]

_OPERAND_ROWS = (kernels.X_LEFT, kernels.Y_LEFT, kernels.X_RIGHT, kernels.Y_RIGHT)
_ROW_STAGGER = 72  # keeps the log's rows out of each other's cache sets


class Gates:
    def __init__(self, left: Neighbour, right: Neighbour, prss: Prss, costs: Costs) -> None:
        self._left, self._right, self._prss, self._costs = left, right, prss, costs
        self._unproved_words = 0

    @cached_property
    def _log(self) -> Words:
        return np.empty((kernels.LOG_ROWS, self._costs.batch_words + _ROW_STAGGER), np.uint64)

    def rest(self) -> None:
        """Give up the log's memory until the next gate."""
        if not self._unproved_words:
            vars(self).pop("_log", None)

    def multiply(self, layer: Sequence[Operands]) -> tuple[Words, Words]:
        """Both shares of all the layer's products, plane after plane, in one round."""
        width, words = sum(len(operands[1]) for operands in layer), layer[0][1].shape[1]
        if width > self._costs.batch_words and len(layer) > 1:
            lefts, rights = zip(*(self.multiply([operands]) for operands in layer), strict=True)
            return np.concatenate(lefts), np.concatenate(rights)
        most_words = self._costs.batch_words // max(width, 1)
        if words <= most_words:
            return self._multiply_in_one_batch(layer, width, words)
        z_left, z_right = np.empty((2, width, words), np.uint64)
        for start in range(0, words, most_words):
            cut = np.s_[:, start : start + most_words]
            piece = [(a[cut], c[cut], b[cut], d[cut]) for a, c, b, d in layer]
            z_left[cut], z_right[cut] = self.multiply(piece)
        return z_left, z_right

    def verify(self) -> None:
        """Return only if every gate so far is right."""
        if self._unproved_words:
            proof = BatchProof(self._left, self._right, self._prss, self._log, self._unproved_words)
            proof.run(self._costs)
            self._unproved_words = 0

    def _multiply_in_one_batch(
        self, layer: Sequence[Operands], width: int, words: int
    ) -> tuple[Words, Words]:
        z_left = np.empty((width, words), np.uint64)
        if not z_left.size:
            return z_left, z_left
        if self._unproved_words + z_left.size > self._costs.batch_words:
            self.verify()
        start = end = self._unproved_words
        for operands in layer:
            shape, size = operands[1].shape, operands[1].size
            for row, planes in zip(_OPERAND_ROWS, operands, strict=True):
                self._log[row, end : end + size].reshape(shape)[:] = planes
            end += size
        masks = self._prss["gate mask"]
        masks.left.fill(self._log[kernels.MASK_LEFT, start:end])
        masks.right.fill(self._log[kernels.MASK_RIGHT, start:end])
        kernels.start_gates(self._log, start, z_left.ravel())
        self._unproved_words = end
        self._left.send("gates", z_left)
        z_right = self._right.receive_like("gates", z_left)
        kernels.finish_gates(self._log, start, z_right.ravel())
        return z_left, z_right
