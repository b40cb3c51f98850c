"""Queries on three real helpers, through their gRPC interface."""

import secrets
from dataclasses import replace

import pytest

from protos import errors
from protos.token import Token
from protos.v1 import collector_pb2 as pb
from tests.support.wire_query import NOISELESS, NOW, TOTALS, WireQuery, spent, token, totals
from tests.support.wire_query import two_journeys as journeys


def link_ids(helpers, query):
    return {helper.CreateQuery(query.request).link_id for helper in helpers}


def test_a_query_is_exact_and_charged_once_to_each_epoch(helpers, network):
    before = [spent(helpers, epoch=epoch)[0] for epoch in (NOW - 2, NOW - 1, NOW)]
    query = WireQuery(network, journeys(network, epoch=NOW - 2)[:2] + journeys(network)[2:])
    results = query.run(helpers)
    assert totals(results) == TOTALS
    assert len({result.digest for result in results}) == 1
    assert results[0].charged_epochs == [NOW - 2, NOW]
    assert query.run(helpers) == results
    for epoch, earlier, charges in zip((NOW - 2, NOW - 1, NOW), before, (1, 0, 1), strict=True):
        assert spent(helpers, epoch=epoch) == [earlier + charges * NOISELESS] * 3


def test_a_source_fan_out_and_an_empty_query(helpers, network):
    assert totals(WireQuery(network, journeys(network), site="news.example").run(helpers)) == TOTALS
    assert totals(WireQuery(network, []).run(helpers)) == [0, 0]


def test_a_link_table_is_reused_with_its_drops_and_charged_afresh(helpers, network):
    broken = Token(token(network, 9, "shop.example").labels, secrets.token_bytes(192))
    reports = [*journeys(network), (broken, True, 1)]
    first = WireQuery(network, reports, max_dropped_triggers=1)
    assert link_ids(helpers, first) == {""}
    linked = first.run(helpers)
    before = spent(helpers)[0]

    again = WireQuery(network, reports, max_dropped_triggers=1, cap=6)
    (link_id,) = link_ids(helpers, again)
    reused = again.run(helpers, link_id=link_id)
    assert totals(reused) == [6, 5]
    assert reused[0].drops == linked[0].drops
    assert (reused[0].cost.link_seconds, reused[0].cost.decrypt_seconds) == (0, 0)

    stricter = WireQuery(network, reports).run(helpers, link_id=link_id)
    assert [type(outcome) for outcome in stricter] == [errors.TooManyDropped] * 3
    assert spent(helpers) == [before + NOISELESS] * 3


def test_a_link_table_serves_only_the_site_and_list_that_made_it(helpers, network):
    reports = journeys(network)
    first = WireQuery(network, reports)
    first.run(helpers)
    (link_id,) = link_ids(helpers, first)
    backdated = WireQuery(network, reports)
    for group, tokens in zip(backdated.request.groups, (reports[0], reports[2]), strict=True):
        group.labels = str(replace(tokens[0].labels, epoch=NOW - 1))
    other_site = WireQuery(network, reports, site="news.example")
    for query in (backdated, other_site, WireQuery(network, reports[::-1])):
        assert link_ids(helpers, query) == {""}
        with pytest.raises(errors.UploadAgain):
            query.submit(helpers, link_id=link_id)
        helpers[0].CancelQuery(query.ref)


def test_bad_tokens_are_dropped_everywhere_for_their_reason(helpers, network):
    good, other = token(network, 1, "shop.example"), token(network, 1, "shop.example")

    def relabelled(**changes):
        return Token(replace(good.labels, **changes), good.ciphertexts)

    mixed = Token(good.labels, good.ciphertexts[:64] + other.ciphertexts[64:])
    bad = {
        Token(good.labels, good.ciphertexts[:128] + bytes(64)): pb.DROP_REASON_NOT_DECRYPTABLE,
        relabelled(site="elsewhere.example"): pb.DROP_REASON_NOT_DECRYPTABLE,
        relabelled(epoch=NOW - 1): pb.DROP_REASON_NOT_DECRYPTABLE,
        relabelled(key_ids=(0, 9, 0)): pb.DROP_REASON_UNKNOWN_KEY,
        mixed: pb.DROP_REASON_INCONSISTENT_SHARES,
        token(network, 1, "shop.example", NOW + 1): pb.DROP_REASON_FUTURE_EPOCH,
        token(network, 1, "shop.example", NOW - 15): pb.DROP_REASON_EXPIRED_EPOCH,
        relabelled(provider="https://id.example"): pb.DROP_REASON_WRONG_PROVIDER,
    }
    reports = journeys(network) + [(bad_token, True, 1) for bad_token in bad]
    query = WireQuery(network, reports, max_dropped_triggers=len(bad))
    results = query.run(helpers)
    assert totals(results) == TOTALS
    assert results[0].charged_epochs == [NOW]
    assert results[0].drops == results[1].drops == results[2].drops
    lowest_last = sorted(results[0].drops, key=lambda drop: -drop.reason)
    assert {query.tokens[i]: drop.reason for drop in lowest_last for i in drop.token_indexes} == bad


def test_tokens_sent_ahead_are_opened_once(helpers, network):
    query = WireQuery(network, journeys(network))
    ahead = pb.SendTokensRequest(batches=query.batches)
    news = pb.FindTokensRequest(
        labels=query.batches[0].labels, names=query.list.names[:2].tobytes()
    )
    for helper in helpers:
        assert helper.FindTokens(news).missing == b"\x03"
        assert [helper.SendTokens(ahead).opened for _ in range(2)] == [5, 0]
        assert helper.FindTokens(news).missing == b"\x00"
    assert totals(query.run(helpers, send_tokens=False)) == TOTALS


@pytest.mark.parametrize("position", range(3))
def test_a_token_that_one_helper_lacks_means_another_upload(helpers, network, position):
    before = spent(helpers)
    query = WireQuery(network, journeys(network), max_dropped_sources=9, max_dropped_triggers=9)
    for own, helper in enumerate(helpers):
        query.submit_to(helper, own, send_tokens=own != position)
    assert [type(outcome) for outcome in query.finish(helpers)] == [errors.UploadAgain] * 3
    assert spent(helpers) == before


def test_a_wrong_fan_out_is_refused_at_once_or_when_the_tokens_open(helpers, network):
    before = spent(helpers)
    reports = [*journeys(network), (token(network, 1, "rival.example"), True, 1)]
    with pytest.raises(errors.WrongFanOut, match=r"rival\.example"):
        helpers[0].CreateQuery(WireQuery(network, reports).request)
    outcomes = WireQuery(network, reports, max_dropped_triggers=1).run(helpers)
    assert [type(outcome) for outcome in outcomes] == [errors.WrongFanOut] * 3
    assert spent(helpers) == before


def test_helpers_that_were_told_different_things_compute_nothing(helpers, network):
    before = spent(helpers)
    query = WireQuery(network, journeys(network))
    for position, helper in enumerate(helpers):
        query.request.parameters.epsilon_units = 1 if position == 2 else NOISELESS
        query.submit_to(helper, position)
    for outcome in query.finish(helpers):
        assert isinstance(outcome, errors.VerificationFailed)
        assert "parameters" in str(outcome)
    assert spent(helpers) == before


def test_a_cancel_at_any_helper_reaches_all_three(helpers, network):
    for helper in helpers:
        query = WireQuery(network, journeys(network))
        query.submit(helpers)
        assert helper.CancelQuery(query.ref).state == pb.STATE_CANCELLED
        assert [type(query.outcome(each)) for each in helpers] == [errors.Cancelled] * 3


def test_a_query_id_names_one_set_of_inputs(helpers, network):
    query = WireQuery(network, journeys(network))
    query.submit(helpers)
    with pytest.raises(errors.InvalidInput, match="not released"):
        helpers[0].GetResult(query.ref)
    query.seeds[0] = bytes(16)
    with pytest.raises(errors.InvalidInput, match="other inputs"):
        helpers[0].SubmitQuery(query.submission(0))
    query.request.parameters.cap += 1
    with pytest.raises(errors.InvalidInput, match="other inputs"):
        helpers[0].CreateQuery(query.request)
    assert totals(query.finish(helpers)) == TOTALS


def test_an_upload_must_be_whole_and_as_announced(helpers, network):
    helper, query = helpers[0], WireQuery(network, journeys(network))
    helper.CreateQuery(query.request)
    names, reports = query.pieces(0)
    with pytest.raises(errors.InvalidInput, match="only 0 of 80 bytes"):
        helper.SubmitQuery(query.submission(0))
    for offset, problem in ((1, "continues at byte 0"), (80, "past its end")):
        with pytest.raises(errors.InvalidInput, match=problem):
            helper.Upload(pb.UploadRequest(query_id=query.id, part=1, offset=offset, data=b"x"))
    assert [helper.Upload(names).received for _ in range(2)] == [80, 80]
    reports.data = query.list.reports[::-1].tobytes()
    helper.Upload(reports)
    with pytest.raises(errors.InvalidInput, match="digest"):
        helper.SubmitQuery(query.submission(0))
    helper.CancelQuery(query.ref)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"query_id": "../state.sqlite"}, errors.InvalidInput),
        ({"network_id": "another"}, errors.InvalidInput),
        ({"list_digest": b"short"}, errors.InvalidInput),
        ({"groups": [{"labels": "?"}]}, errors.InvalidInput),
        ({"parameters": {"site": "rival.example"}}, errors.NotAuthorised),
        ({"parameters": {"provider": "https://id.example"}}, errors.InvalidInput),
        ({"parameters": {"breakdowns": 2**21}}, errors.LimitExceeded),
    ],
)
def test_a_bad_request_is_refused(helpers, network, change, error):
    request = WireQuery(network, journeys(network)).request
    request.MergeFrom(pb.CreateQueryRequest(**change))
    with pytest.raises(error):
        helpers[0].CreateQuery(request)


def test_too_many_reports_are_refused_before_any_upload(helpers, network):
    request = WireQuery(network, journeys(network)).request
    request.groups[0].sources = 2**31
    with pytest.raises(errors.LimitExceeded, match="reports limit"):
        helpers[0].CreateQuery(request)
