from itertools import combinations, product
from unittest.mock import patch

import numpy as np
import pytest

from helper.attribution import measure
from helper.audit import information_flow as flow
from helper.audit.distinguisher import BLOCK_RUNS, assign, permutation_test, scores
from helper.audit.planted_leaks import LEAKS, no_shuffle, rows_in_unused_lanes
from helper.audit.views import views_of

PEOPLE, REPEATED_TOKENS, ATTRIBUTED, BREAKDOWNS, OPTIONS = flow.EXPERIMENTS


def test_a_view_does_not_tell_one_person_from_many():
    finding = flow.find_nothing(PEOPLE, quick=True)
    assert finding.passed, finding.detail


def test_a_planted_leak_is_found_and_leaves_nothing_behind():
    def opened_bits():
        view = views_of(PEOPLE.worlds[0].query(flow.QUICK_EVENTS, 1))[0]
        return view["opening 0 in sort/comparisons"]

    finding = flow.find_planted("unmasked unused lanes")
    assert finding.passed, finding.detail
    for leak in LEAKS.values():
        with leak():
            pass
    assert opened_bits() != opened_bits()


@pytest.mark.full
def test_the_whole_experiments_and_every_planted_leak():
    found = list(flow.findings(quick=False))
    assert len(found) == len(flow.EXPERIMENTS) + len(LEAKS)
    assert [finding for finding in found if not finding.passed] == []


@pytest.mark.full
def test_clearing_at_an_opening_is_what_makes_unused_lanes_safe():
    with rows_in_unused_lanes():
        assert flow.find_nothing(PEOPLE, quick=True).passed


def opening_credits():
    real = measure.cap_each_person

    def cap_and_open(*arguments):
        credits = real(*arguments)
        credits.session.open("credits", credits)
        return credits

    return patch.object(measure, "cap_each_person", cap_and_open)


@pytest.mark.full
@pytest.mark.parametrize(
    ("experiment", "leak"),
    [
        (REPEATED_TOKENS, no_shuffle),
        (ATTRIBUTED, opening_credits),
        (BREAKDOWNS, no_shuffle),
        (OPTIONS, opening_credits),
    ],
)
def test_each_other_experiment_can_fail(experiment, leak):
    with leak():
        assert not flow.find_nothing(experiment, quick=True).passed


@pytest.mark.parametrize("experiment", flow.EXPERIMENTS, ids=lambda experiment: experiment.name)
def test_two_inputs_are_alike_in_public_and_give_different_totals(experiment):
    one, other = (w.query(flow.QUICK_EVENTS, experiment.events_a_token) for w in experiment.worlds)
    assert (one.parameters, len(one.match_keys)) == (other.parameters, len(other.match_keys))
    assert (one.token_indexes == other.token_indexes).all()
    assert (one.is_trigger == other.is_trigger).all()
    assert one.totals() != other.totals()


@pytest.mark.parametrize("seed", range(4))
def test_the_p_value_counts_every_assignment(seed):
    guesses = np.random.default_rng(seed).random(2 * BLOCK_RUNS) < 0.2 * (seed + 1)
    runs = range(BLOCK_RUNS)
    blocks = [np.isin(runs, chosen) for chosen in combinations(runs, BLOCK_RUNS // 2)]
    assignments = np.array([np.concatenate(pair) for pair in product(blocks, blocks)])
    right = (assignments == guesses).sum(axis=1)
    for number in 0, right.argmax():
        score = permutation_test(guesses, assignments[number])
        assert score.p_value == pytest.approx(np.mean(right >= right[number]))


def test_two_wrong_guesses_still_show_a_leak():
    sides = assign(flow.FEW_BLOCKS[1])
    for wrong in combinations(range(len(sides)), 2):
        guesses = sides ^ np.isin(range(len(sides)), wrong)
        assert permutation_test(guesses, sides).p_value <= flow.LEVEL


def test_many_features_of_noise_and_drift_are_no_leak():
    chance, p_values = np.random.default_rng(0), []
    for _ in range(100):
        sides = np.concatenate([chance.permutation(BLOCK_RUNS) % 2 == 0 for _ in range(6)])
        views = [
            {"noise": chance.random(200).tolist(), "drift": [run]} for run in range(len(sides))
        ]
        p_values += [score.p_value for score in scores(views, sides, 2)]
    assert np.mean(np.array(p_values) <= 0.05) <= 0.05
