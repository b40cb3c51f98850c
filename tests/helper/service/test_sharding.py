import numpy as np
import pytest

from helper.audit.trio import run_trio, trio_outcomes
from helper.audit.wiretap import tapped, with_bit_flipped
from helper.service.settings import Settings
from helper.service.sharding import Sharding, agree_on_sharding
from helper.service.sizing import Size
from helper.service.workers.spill import Spill
from protos.errors import LimitExceeded, VerificationFailed
from protos.v1 import collector_pb2 as pb
from tests.support.clear_queries import exact
from tests.support.local_network import helper_command
from tests.support.shares import FAR_APART


def size_of(events):
    group = pb.TokenGroup(tokens=events // 6, sources=events - events // 10, triggers=events // 10)
    parameters = exact(cap=5000, breakdowns=256, value_bits=13, time_bits=22).to_proto()
    return Size.of(pb.CreateQueryRequest(parameters=parameters, groups=[group]))


def agreed(events, *settings):
    return run_trio(
        lambda s: agree_on_sharding(s, Settings(**settings[s.position]), size_of(events))
    )


def test_small_queries_stay_in_one_shard():
    assert {each.shards for each in agreed(10**6, {}, {}, {})} == {1}
    assert {each.shards for each in agreed(1000, {"workers": 8}, {}, {})} == {1}


def test_all_follow_the_helper_that_wants_most_and_only_a_small_one_spills():
    large, small = {"memory_limit": "64GB"}, {"memory_limit": "2GB"}
    plans = agreed(3 * 10**7, large | {"workers": 4}, small, large)
    assert {(each.shards, each.lanes) for each in plans} == {(plans[1].shards, 4)}
    assert plans[1].shards > 4
    assert [each.spills for each in plans] == [False, True, False]


def test_a_worker_spills_if_a_peers_lanes_give_it_more_than_its_share():
    own = {"cluster": "head:6379", "workers": 4, "memory_limit": "8GB"}
    assert not agreed(95 * 10**6, own, own, own)[0].spills
    assert agreed(95 * 10**6, own, own | {"workers": 5}, own)[0].spills


@pytest.mark.parametrize("settings", [{}, {"workers": 8, "memory_limit": "4GB"}])
def test_a_small_query_fits_with_many_cores_and_distant_peers(settings, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(256))
    assert size_of(10_000).shards_wanted(Settings(**settings), FAR_APART.batch_words) == 1


def test_the_most_shards_put_little_through_the_helpers_own_process(tmp_path):
    shards = size_of(10**9).most_shards
    with Spill(tmp_path) as spill:
        ticket = (
            Sharding(shards, 1, True).depot(spill).put([np.zeros(10**8 // shards**2, np.uint8)])
        )
        assert ticket.parcel is None


def test_a_limit_without_a_unit_is_refused_at_the_start(tmp_path):
    refusal = helper_command("local", "--dir", tmp_path, "--memory-limit", 8, fails=True)
    assert "8 bytes is too little" in refusal


def test_a_query_that_no_shards_could_fit_is_refused_by_name():
    with pytest.raises(LimitExceeded, match="memory limit of 2,000,000,000 bytes"):
        size_of(2 * 10**8).shards_wanted(Settings())


@pytest.mark.parametrize(
    ("bit", "receivers", "fault"), [(8, {1, 2}, "asked for 257 shards"), (1, {1}, "differs on")]
)
def test_a_cheat_can_neither_ask_for_too_many_shards_nor_split_its_peers(bit, receivers, fault):
    def tap(sender, receiver, frame):
        lies = sender == 0 and receiver in receivers and frame.step == "shards wanted"
        return [with_bit_flipped(frame, bit) if lies else frame]

    outcomes = trio_outcomes(
        lambda s: agree_on_sharding(s, Settings(), size_of(9)), wrap=tapped(tap)
    )
    for outcome in outcomes[1:]:
        assert isinstance(outcome, VerificationFailed) and fault in str(outcome)
