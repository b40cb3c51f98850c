import numpy as np
import pytest

from helper.audit.trio import deal, run_trio, trio_outcomes
from helper.audit.wiretap import tapped, with_bit_flipped
from helper.mpc.gate_kernels import PRIME
from helper.mpc.link import FRAME_BYTES, Frame
from helper.mpc.prss import Prss
from helper.mpc.shuffle import shuffle
from protos.errors import IpaError, VerificationFailed
from protos.payload import SharePair
from tests.support.shares import FEWEST_GATES, as_integers, as_job, as_table


def multiply_shuffle_open(a, b):
    shuffled = shuffle(a & b)
    a.session.open("result", shuffled)
    a.session.barrier("end")
    return shuffled


JOB = as_job(multiply_shuffle_open, (range(100), 7), ([127] * 100, 7))


def outcomes_with(cheater, step, change):
    done = []

    def tap(sender, receiver, frame):
        if sender == cheater and frame.step == step and not done:
            done.append(frame)
            return [change(frame)]
        return [frame]

    outcomes = trio_outcomes(JOB, wrap=tapped(tap))
    assert done
    return outcomes[:cheater] + outcomes[cheater + 1 :]


def test_an_honest_run_gives_the_result():
    assert sorted(as_integers(run_trio(JOB, costs=None))) == list(range(100))


@pytest.mark.parametrize("cheater", range(3))
@pytest.mark.parametrize(
    "step",
    [
        "gates",
        "proof matrix",
        "proof challenge",
        "proof seeds",
        "proof summary",
        "shuffle tags",
        "shuffle rows",
        "shuffle key",
        "shuffle check",
        "result",
    ],
)
def test_a_flipped_bit_ends_the_run_with_no_result(cheater, step):
    honest = outcomes_with(cheater, step, with_bit_flipped)
    assert all(isinstance(outcome, IpaError) for outcome in honest)
    assert any(isinstance(outcome, VerificationFailed) for outcome in honest)


@pytest.mark.parametrize(
    ("step", "change", "message"),
    [
        ("gates", lambda f: Frame("other", f.payload), "where 'gates' was due"),
        ("gates", lambda f: Frame(f.step, f.payload[:-1]), "111 bytes in step 'gates', not 112"),
        ("gates", lambda f: Frame(f.step, f.payload + b"x"), "over 112 bytes"),
        (
            "proof matrix",
            lambda f: Frame(f.step, PRIME.to_bytes(8, "little") + f.payload[8:]),
            "outside the field",
        ),
    ],
)
def test_a_malformed_message_is_refused_by_name(step, change, message):
    assert any(message in str(outcome) for outcome in outcomes_with(1, step, change))


@pytest.mark.parametrize("rows", [1, 63, 65, 100])
def test_bits_outside_an_opening_are_zero_on_the_wire(rows):
    sent = []

    def tap(sender, receiver, frame):
        if frame.step == "some bits" and receiver == (sender - 1) % 3:
            sent.append(frame.payload)
        return [frame]

    def job(session):
        secret = session.random(20, rows)[:5]  # random in every lane, used or not
        session.open("some bits", secret)
        return session.release(secret)

    released = trio_outcomes(job, wrap=tapped(tap))
    assert len(sent) == 3
    for payload in sent:
        lanes = np.unpackbits(np.frombuffer(payload, np.uint8), bitorder="little")
        assert not lanes.reshape(5, 64 * -(-rows // 64))[:, rows:].any()
    for pair in released:
        assert pair.left.shape == (rows, 1)
        assert max(pair.left.max(), pair.right.max()) < 2**5


def test_inconsistent_input_shares_are_refused():
    shares = deal(as_table([1, 2, 3], 8))
    shares[0] = SharePair(shares[0].left ^ np.uint64(1), shares[0].right)
    with pytest.raises(VerificationFailed, match="other shares of the input"):
        run_trio(lambda session: session.load("the input", shares[session.position], 8))


def test_helpers_must_agree():
    with pytest.raises(VerificationFailed, match="differs on the cap"):
        run_trio(lambda session: session.agree("the cap", b"%d" % (session.position == 2)))


def test_random_numbers_are_fresh_in_every_run():
    first, second = (as_integers(run_trio(lambda s: s.release(s.random(64, 4)))) for _ in "ab")
    assert len({*first, *second}) == 8


@pytest.mark.parametrize("size", [FRAME_BYTES - 1, FRAME_BYTES, 2 * FRAME_BYTES + 1])
def test_long_messages_cross_in_frames(size):
    message = np.random.default_rng(0).bytes(size)
    assert (
        run_trio(lambda session: session.exchange("long", message) == (message, message))
        == [True] * 3
    )


def test_a_wrong_gate_is_found_in_a_batch_that_fills_up():
    flipped = []

    def tap(sender, receiver, frame):
        if frame.step == "gates" and sender == 0 and not flipped:
            flipped.append(frame)
            return [with_bit_flipped(frame)]
        return [frame]

    def job(session):
        bits = session.random(1, 64 * 3 * FEWEST_GATES.batch_words)
        return session.release(bits & bits)

    outcomes = trio_outcomes(job, FEWEST_GATES, tapped(tap))
    assert all(isinstance(outcome, VerificationFailed) for outcome in outcomes[1:])


def test_a_prover_gets_no_challenge_before_it_sends_its_matrix():
    steps_for_prover = set()

    def tap(sender, receiver, frame):
        if receiver == 0:
            steps_for_prover.add(frame.step)
        return [] if (sender, frame.step) == (0, "proof matrix") else [frame]

    trio_outcomes(JOB, wrap=tapped(tap))
    assert "proof matrix" in steps_for_prover
    assert "proof challenge" not in steps_for_prover


def test_helpers_must_agree_on_their_circuits():
    def tap(sender, receiver, frame):
        # Helper 0 hears of two distant peers, and the others don't.
        return [Frame("latency", b"\xff") if (receiver, frame.step) == (0, "latency") else frame]

    outcomes = trio_outcomes(lambda session: None, costs=None, wrap=tapped(tap))
    assert all("differs on the run and its circuits" in str(outcome) for outcome in outcomes)


def test_neither_of_a_pair_can_force_its_key_to_repeat():
    def tap(sender, receiver, frame):
        return [Frame("prss", bytes(32)) if frame.step == "prss" else frame]

    def job(session):
        prss = Prss.agree(session.left, session.right, b"the same run id")
        return [stream.seed() for stream in prss["secret"]]

    seeds = [seed for pair in trio_outcomes(job, wrap=tapped(tap)) for seed in pair]
    assert len(set(seeds)) == 6
