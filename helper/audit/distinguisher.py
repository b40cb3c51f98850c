"""Can a classifier tell from a view which of two inputs was run?

Runs go to the two inputs at random, half each within a block, so drift in time can't pass for a
leak. The classifier learns on some blocks and guesses on the others. If the views don't depend on
the input, every such assignment of the guessed blocks is as likely as the real one, whatever the
classifier does. So its accuracy has an exact permutation test, with no further assumption.
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray
from sklearn.naive_bayes import GaussianNB

from helper.audit.views import Features

Sides = NDArray[np.bool_]  # for each run, whether it had the second input

BLOCK_RUNS = 8
# One classifier looks for a leak in a few features, and one for a leak spread over many.
FEATURES_USED = (3, 50)


@dataclass(frozen=True)
class Score:
    right: int
    guesses: int
    p_value: float


def assign(blocks: int) -> Sides:
    block = [False, True] * (BLOCK_RUNS // 2)
    chance = secrets.SystemRandom()
    return np.array([chance.sample(block, BLOCK_RUNS) for _ in range(blocks)]).ravel()


def scores(views: Sequence[Features], sides: Sides, training_blocks: int) -> Iterator[Score]:
    """One for each classifier. The guessed blocks' sides are used only to mark the guesses."""
    cut, table = training_blocks * BLOCK_RUNS, _table(views)
    taught = sides[:cut]
    table = table[:, np.ptp(table[:cut], axis=0) > 0]
    table = (table - table[:cut].mean(axis=0)) / table[:cut].std(axis=0)
    training = table[:cut]
    gaps = np.abs(training[taught].mean(axis=0) - training[~taught].mean(axis=0))
    for count in FEATURES_USED:
        chosen = np.argsort(-gaps)[:count]
        # Smoothing keeps a feature that was constant by chance from outvoting the rest.
        classifier = GaussianNB(var_smoothing=0.1).fit(training[:, chosen], taught)
        yield permutation_test(classifier.predict(table[cut:, chosen]), sides[cut:])


def permutation_test(guesses: Sides, sides: Sides) -> Score:
    """The share of all assignments under which these guesses are at least as often right."""
    half, chances = BLOCK_RUNS // 2, np.ones(1)
    for guessed in guesses.reshape(-1, BLOCK_RUNS).sum(axis=1).tolist():
        in_block = np.zeros(BLOCK_RUNS + 1)
        for hits in range(max(0, guessed - half), min(guessed, half) + 1):
            ways = comb(guessed, hits) * comb(BLOCK_RUNS - guessed, half - hits)
            in_block[hits + half - (guessed - hits)] = ways / comb(BLOCK_RUNS, half)
        chances = np.convolve(chances, in_block)
    right = int((guesses == sides).sum())
    return Score(right, len(sides), float(chances[right:].sum()))


def _table(views: Sequence[Features]) -> NDArray[np.float64]:
    """A row for each view, with zeros for what it lacks."""
    widths = {name: len(numbers) for view in views for name, numbers in view.items()}
    blanks = {name: [0.0] * width for name, width in sorted(widths.items())}
    return np.array(
        [[x for name, blank in blanks.items() for x in view.get(name, blank)] for view in views],
        np.float64,
    )
