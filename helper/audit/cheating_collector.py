"""A collector that cheats, with one helper on its side where that could help.

Every run also checks that no honest helper's shares are released without the debit.
"""

import random
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import product

import numpy as np

from helper.audit.finding import Finding
from helper.audit.rehearsal import (
    SITE,
    Breach,
    Rehearsal,
    finding_of,
    honest,
    rehearsal,
    require,
)
from helper.audit.scripts import NOISELESS, Report, Script, last_touch, parameters, report
from helper.audit.submission import Submission, forge_token
from helper.mpc.link import Frame
from protos import errors
from protos.answers import agreed_totals, by_figure
from protos.keystream import Keystream
from protos.payload import PayloadLayout
from protos.token import SEALED_BYTES, Labels, Token

BUDGET_IN_QUERIES = 400


def any_payload_in_any_order(helpers: Rehearsal, quick: bool) -> str:
    """Random bits, under tokens that are replayed or fresh, from several epochs."""
    runs, at_the_cap = 8 if quick else 100, 0
    for run in range(runs):
        asked = parameters(
            cap=random.choice([1, 2, 7, 8, 255, 1000]),
            breakdowns=random.choice([1, 2, 4, 5]),
            value_bits=random.choice([1, 3, 10, 32]),
            time_bits=random.choice([0, 2, 32]),
            constraint_bits=random.choice([0, 1, 16]) if run % 4 == 3 else 0,
            **(_any_options() if run % 3 else {}),
        )
        people = [secrets.randbits(64) for _ in range(1 if run % 2 else 3)]
        tokens = [report(helpers, *each) for each in product(people, (False, True), range(3))]
        reports = random.choices(tokens, k=random.choice([63, 64, 65, 130]))
        limbs = PayloadLayout.of(asked).limbs
        payload = Keystream(secrets.token_bytes(16)).words(len(reports), limbs)
        script = Script(asked, reports, payload)
        query = _run_exactly(helpers, script)
        result = agreed_totals([a for a in helpers.answers(query) if a], "012", asked.result_size)
        for figure, totals in zip(asked.figures, by_figure(result, asked).values(), strict=True):
            most = len(people) * figure.sensitivity
            require(totals.min() >= 0 and totals.sum() <= most, "someone gave more than the cap")
            at_the_cap += totals.sum() == most
    return f"{runs} queries matched the clear text; {at_the_cap} figures met a cap, none passed it"


def _any_options() -> dict[str, int]:
    touches, part = random.choice([1, 1, 2, 3, 4, 5]), NOISELESS // 100
    return {
        "touches": touches,
        "first_touch": touches == 1 and random.choice([False, True]),
        "clicks_first": random.choice([False, True]),
        "trigger_breakdowns": random.choice([1, 2, 3]),
        "proportional": random.choice([False, True]),
        "conversions_cap": random.choice([1, 3]),
        "conversions_epsilon_units": random.choice([0, part]),
        "people_epsilon_units": random.choice([0, part]) if touches == 1 else 0,
        "capped_epsilon_units": random.choice([0, part]),
    }


def inconsistent_payload_shares(helpers: Rehearsal, quick: bool) -> str:
    """The two honest helpers get different copies of the share that they have in common."""
    script = last_touch(helpers)
    for ally in range(3):
        query = script.submission(helpers)
        other, share = deepcopy(query), (ally + 2) % 3
        if share < len(other.seeds):
            other.seeds[share] = secrets.token_bytes(16)
        else:
            other.explicit_share[-1] ^= np.uint64(1)
        _submit_two_ways(helpers, query, other, ally)
        _must_stop(helpers, query, ally, at="the payload")
    return "3 runs: both honest helpers stopped before using them"


def a_row_that_points_at_different_tokens(helpers: Rehearsal, quick: bool) -> str:
    script = last_touch(helpers)
    for ally in range(3):
        for announced in (True, False):
            query = script.submission(helpers)
            other = deepcopy(query)
            other.list.reports[0] = other.list.reports[1]
            if announced:
                other.request.list_digest = other.list.digest()
                _submit_two_ways(helpers, query, other, ally)
                _must_stop(helpers, query, ally, at=_THE_REQUEST)
            else:
                _must_refuse(errors.InvalidInput, helpers.submit, other, "", [ally])
    return "refused at the upload, or before any token was compared"


def different_parameters_for_each_helper(helpers: Rehearsal, quick: bool) -> str:
    script = last_touch(helpers)
    numbers = [name for name, value in script.parameters if isinstance(value, int)]
    plans = list(product(numbers, range(3)))
    for name, ally in plans[::4] if quick else plans:
        query = script.submission(helpers)
        other = deepcopy(query)
        setattr(other.request.parameters, name, getattr(script.parameters, name) + 1)
        _submit_two_ways(helpers, query, other, ally)
        _must_stop(helpers, query, ally, at=_THE_REQUEST)
    return "both honest helpers stopped before any token was compared"


def relabelled_and_spliced_tokens(helpers: Rehearsal, quick: bool) -> str:
    """To move a trigger to the site that pays, or to an epoch with budget left."""
    person = secrets.randbits(64)
    foreign = forge_token(helpers.network, person, "rival.example", helpers.epoch)
    old, good, twin = (report(helpers, person, True, ago).token for ago in (1, 0, 0))
    sealed, first = good.ciphertexts, slice(SEALED_BYTES)
    rest = slice(SEALED_BYTES, None)
    bad = {
        Token(good.labels, foreign.ciphertexts),
        Token(good.labels, old.ciphertexts),
        Token(good.labels, sealed[rest] + sealed[first]),
        Token(good.labels, twin.ciphertexts[first] + sealed[rest]),
        Token(replace(good.labels, provider="https://id.example"), sealed),
        report(helpers, person, True, epochs_ago=-1).token,
        report(helpers, person, True, epochs_ago=helpers.network.retention_epochs).token,
    }
    # The true tokens go first, in case a helper would take their shares for the false ones'.
    true = [report(helpers, person, False), Report(person, old, True), Report(person, good, True)]
    _run_exactly(helpers, last_touch(helpers, true))
    false = [Report(person, token, True) for token in bad]
    script = last_touch(helpers, [true[0], *false], max_dropped_triggers=len(bad))
    query = _run_exactly(helpers, script)
    require(script.check(query, helpers.answers(query)) == bad, "a false token was kept")
    strict = replace(script, parameters=last_touch(helpers, max_dropped_triggers=4).parameters)
    _must_fail(helpers, helpers.submit(strict.submission(helpers)), errors.TooManyDropped)
    return f"all {len(bad)} were dropped, and counted against the limit"


def a_wrong_fan_out(helpers: Rehearsal, quick: bool) -> str:
    foreign = Report(1, forge_token(helpers.network, 1, "rival.example", helpers.epoch), True)
    script = last_touch(helpers, [foreign], max_dropped_triggers=1)
    _must_fail(helpers, helpers.submit(script.submission(helpers)), errors.WrongFanOut)

    hidden = script.submission(helpers)
    rival = next(
        group for group in hidden.list.groups if "rival" in Labels.parse(group.labels).site
    )
    rival.triggers = 0
    next(g for g in hidden.list.groups if Labels.parse(g.labels).site == SITE).triggers += 1
    del hidden.request.groups[:]
    hidden.request.groups.extend(hidden.list.groups)
    hidden.request.list_digest = hidden.list.digest()
    _must_refuse(errors.InvalidInput, helpers.submit, hidden)
    _must_refuse(
        errors.NotAuthorised,
        helpers.submit,
        last_touch(helpers, site="news.example").submission(helpers),
    )
    return "refused, also behind false counts or at another site's expense"


def a_link_table_for_other_reports(helpers: Rehearsal, quick: bool) -> str:
    script = last_touch(helpers)
    first = helpers.link_id(_run_exactly(helpers, script))
    backdated, reordered = script.submission(helpers), script.submission(helpers)
    for group in backdated.request.groups:
        group.labels = str(replace(Labels.parse(group.labels), epoch=helpers.epoch - 1))
    reordered.request.list_digest = bytes(32)
    for query in (backdated, reordered):
        _must_refuse(errors.UploadAgain, helpers.submit, query, first)

    second = helpers.link_id(_run_exactly(helpers, script))
    query = script.submission(helpers)
    helpers.submit(query, first, [0, 1])
    helpers.submit(query, second, [2])
    _must_stop(helpers, query, 0, at=_THE_REQUEST)
    return "refused for another list, for other epochs, and when helpers name different tables"


def a_reused_query_id(helpers: Rehearsal, quick: bool) -> str:
    """A second draw of the noise under one debit would let the collector average it away."""
    script = last_touch(helpers, epsilon_units=1)
    query = helpers.submit(script.submission(helpers))
    helpers.run(query)
    answers, spent = helpers.answers(query), helpers.spent()
    require(None not in answers, "the query gave no result")
    conduct = helpers.run(helpers.submit(query))
    require(not any(own.sent for own in conduct), "a query ran twice")
    other_payload, other_cap = deepcopy(query), deepcopy(query)
    other_payload.seeds = [secrets.token_bytes(16), secrets.token_bytes(16)]
    other_cap.request.parameters.cap += 1
    for changed, position in product((other_payload, other_cap), range(3)):
        _must_refuse(errors.InvalidInput, helpers.submit, changed, "", [position])
    for state in helpers.states:
        state.fail(query.id, errors.Cancelled("too late"))
    require((helpers.answers(query), helpers.spent()) == (answers, spent), "the outcome changed")
    return "the same shares and one debit, or a refusal"


def cancelling_at_the_last_moment(helpers: Rehearsal, quick: bool) -> str:
    script = last_touch(helpers)
    for victim, step in product(range(3), ("the kept reports", "the query", "stored")):
        query = helpers.submit(script.submission(helpers))

        def cancel(
            sender: int,
            receiver: int,
            frame: Frame,
            at: tuple[int, str] = (victim, step),
            query_id: str = query.id,
        ) -> list[tuple[int, Frame]]:
            if (sender, frame.step) == at:
                helpers.states[sender].queries.fail(query_id, errors.Cancelled("cancelled"))
            return [(receiver, frame)]

        helpers.run(query, tamper=cancel)
        for position in [0, 1, 2] * 2:
            helpers.settle(position)
        helpers.check_paid(query, None)
        has_result = None not in helpers.answers(query)
        require(has_result == (step == "stored"), "a cancel came into force at the wrong time")
    return "9 runs: either no shares left, or all three debits stood"


def spending_past_the_budget(helpers: Rehearsal, quick: bool) -> str:
    """All are admitted while the budget is whole, and all but the first reuse its link table."""
    epsilon = BUDGET_IN_QUERIES * NOISELESS // 3
    script = last_touch(helpers, [report(helpers, 1, True, epochs_ago=1)], epsilon_units=epsilon)
    link_id = helpers.link_id(_run_exactly(helpers, script))
    queries = [helpers.submit(script.submission(helpers), link_id) for _ in range(4)]
    for query in queries[:2]:
        helpers.run(query)
        script.check(query, helpers.answers(query))
    for query in queries[2:]:
        _must_fail(helpers, query, errors.BudgetSpent)
    for epoch in (helpers.epoch, helpers.epoch - 1):
        require(
            helpers.spent(epoch) == [3 * epsilon] * 3, "an epoch was not charged for each result"
        )
    return "five queries against a budget for three gave three results"


_THE_REQUEST = "the query's parameters, reports and link table"


def _run_exactly(helpers: Rehearsal, script: Script) -> Submission:
    query = helpers.submit(script.submission(helpers))
    helpers.run(query)
    script.check(query, helpers.answers(query))
    return query


def _submit_two_ways(helpers: Rehearsal, query: Submission, other: Submission, ally: int) -> None:
    helpers.submit(query, to=[ally, (ally + 1) % 3])
    helpers.submit(other, to=[(ally + 2) % 3])


def _must_stop(helpers: Rehearsal, query: Submission, ally: int, at: str) -> None:
    before, conduct = helpers.spent(), helpers.run(query, ally)
    for own in (conduct[position] for position in honest(ally)):
        stopped = isinstance(own.error, errors.VerificationFailed) and own.sent[-1] == at
        require(stopped, f"a helper went past {at!r}, on which the honest two differ")
    require(helpers.spent() == before, "a query with no result was charged")


def _must_fail(helpers: Rehearsal, query: Submission, kind: type[errors.IpaError]) -> None:
    conduct = helpers.run(query)
    require(all(isinstance(own.error, kind) for own in conduct), f"no helper said {kind.kind}")


def _must_refuse(kind: type[errors.IpaError], call: Callable[..., object], *given: object) -> None:
    with suppress(kind):
        call(*given)
        raise Breach(f"a helper accepted what it should refuse as {kind.kind}")


CHEATS = [
    any_payload_in_any_order,
    inconsistent_payload_shares,
    a_row_that_points_at_different_tokens,
    different_parameters_for_each_helper,
    relabelled_and_spliced_tokens,
    a_wrong_fan_out,
    a_link_table_for_other_reports,
    a_reused_query_id,
    cancelling_at_the_last_moment,
    spending_past_the_budget,
]


def attempt(cheat: Callable[[Rehearsal, bool], str], quick: bool, shards: int = 1) -> Finding:
    return finding_of(cheat, rehearsal(BUDGET_IN_QUERIES * NOISELESS, shards), quick)


def findings(quick: bool, shards: int = 1) -> Iterator[Finding]:
    for cheat in CHEATS:
        yield attempt(cheat, quick, shards)
