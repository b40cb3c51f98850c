"""Totals corrected for the winner's curse: the top of many noisy rows is mostly the luckiest.

The noise is known exactly, so the spread of the true totals can be learnt from the rows
themselves (empirical Bayes), and a posterior mean, unlike a raw total, is not biased by having
been picked. Each row is judged against the others that have about as many impressions. No shape
is assumed for the spread, so a row that stands well clear of the rest keeps its raw total.
This only reworks released figures, and costs no privacy.
"""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

# Totals are put in cells, so that the work doesn't grow with the rows.
_CELLS_PER_SCALE = 3
# Noise reaches past 20 scales in one row of half a billion.
_OFFSETS = np.arange(-20 * _CELLS_PER_SCALE, 20 * _CELLS_PER_SCALE + 1)
_LIKELIHOOD = np.exp(-np.abs(_OFFSETS) / _CELLS_PER_SCALE)
_END_CELLS = 150
_ROUNDS = 60
_MIN_GROUP_ROWS = 20


def corrected_totals(totals: Integers, impressions: Integers, cap: int, scale: float) -> Integers:
    """`scale` is the noise's, cap / epsilon, in the units of the totals."""
    # A true total is never negative, so a negative one says just what a zero would.
    corrected = np.maximum(totals, 0)
    for rows in _groups(impressions):
        shifts = _shifts(corrected[rows] * (_CELLS_PER_SCALE / scale))
        corrected[rows] += np.rint(shifts * (scale / _CELLS_PER_SCALE)).astype(np.int64)
    # Each impression is one person's, and no person adds more than the cap.
    return np.clip(corrected, 0, np.minimum(impressions, 2**62 // cap) * cap)


def _groups(impressions: Integers) -> list[NDArray[np.intp]]:
    """Rows whose impressions are within a factor of two, merged until each group has enough."""
    _, octaves = np.frexp(impressions)
    ends, size = [], 0
    for octave, rows in enumerate(np.bincount(octaves).tolist()):
        size += rows
        if size >= _MIN_GROUP_ROWS:
            ends.append(octave)
            size = 0
    group = np.searchsorted(ends[:-1], octaves)
    return [np.flatnonzero(group == number) for number in np.unique(group)]


def _shifts(positions: Floats) -> Floats:
    """How far each total's posterior mean is from it. Both are in cells."""
    cells, rows = np.unique(np.rint(positions), return_counts=True)
    # Totals that are spread far wider than the noise are biased only near their two ends.
    shifts = np.zeros(len(cells))
    ends = [slice(_END_CELLS), slice(-_END_CELLS, None)]
    for end in ends if len(cells) > 2 * _END_CELLS else [slice(None)]:
        shifts[end] = _posterior(cells[end], rows[end]) @ _OFFSETS
    return np.interp(positions, cells, shifts)


def _posterior(cells: Floats, rows: NDArray[np.intp]) -> Floats:
    """For a row in each cell, the chance that its true total lies at each of the offsets.

    A row's prior is the sum of the other rows' posteriors, plus two rows' worth spread evenly.
    Leaving its own out keeps a lucky row from vouching for itself.
    """
    candidates = cells[:, None] + _OFFSETS
    likelihood = _LIKELIHOOD * (candidates >= 0)
    _, places = np.unique(candidates, return_inverse=True)
    even = 2 / (places.max() + 1)
    posterior = np.zeros_like(likelihood)
    for _ in range(_ROUNDS):
        everyone = np.bincount(places.ravel(), (posterior * rows[:, None]).ravel())
        posterior = likelihood * (everyone[places] - posterior + even)
        posterior /= posterior.sum(axis=1, keepdims=True)
    return posterior
