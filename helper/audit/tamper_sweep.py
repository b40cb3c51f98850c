"""A helper that tampers with its messages, against two honest ones.

The kinds of message are found by watching an honest run, so a new step or stage is swept without
being named here. Each run must end in the exact result, or in an error that costs nothing.
"""

import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle, product
from typing import Any, NamedTuple
from unittest.mock import patch

from helper.audit.finding import Finding
from helper.audit.rehearsal import (
    Breach,
    Rehearsal,
    finding_of,
    honest,
    own_conduct,
    rehearsal,
    require,
)
from helper.audit.scripts import Script, every_option, last_touch
from helper.audit.submission import Submission
from helper.audit.wiretap import with_bit_flipped
from helper.mpc.link import Frame
from helper.service.queries import Phase
from protos.answers import agreed_totals
from protos.errors import Cancelled, IpaError, VerificationFailed
from protos.v1 import collector_pb2 as pb
from protos.v1.peer_pb2 import STANDING_ABANDONED, STANDING_STORED, Standing

# There is room for drops, so that a cheat may claim some.
PLAIN = partial(last_touch, max_dropped_sources=1, max_dropped_triggers=1)
EVERY_OPTION = partial(every_option, max_dropped_sources=1, max_dropped_triggers=1)
TAMPERINGS = ("flip", "truncate", "repeat", "withhold", "swap")
# An error in one of these is an error in a secret, and no later opening would be safe.
_CARRY_SHARES = ("gates", "shuffle tags", "shuffle rows")
_CARRY_CLAIMS = ("tokens that failed", "inconsistent tokens")
_STAGES_WITH_OPTIONS = ("attribute", "cap", "aggregate")
_OPENED_TO_CHECK = "shuffle key"
_TRIES_ON_SHARDS = 20


class Kind(NamedTuple):
    reuse: bool
    stage: str
    step: str
    to_the_left: bool


class _Cheat:
    """Counts one helper's messages by kind, and tampers with one of them."""

    def __init__(
        self,
        helpers: Rehearsal,
        query: Submission,
        reuse: bool,
        position: int,
        target: tuple[Kind, int, str] | None = None,
    ) -> None:
        self._stage = partial(helpers.states[position].queries.stage, query.id)
        self._reuse, self._position, self._target = reuse, position, target
        self._held: tuple[int, Frame] | None = None
        self.seen: Counter[Kind] = Counter()
        self.struck = False
        self.opened_before = 0  # how many openings came before the tampering

    def __call__(self, sender: int, receiver: int, frame: Frame) -> list[tuple[int, Frame]]:
        if sender != self._position:
            return [(receiver, frame)]
        if self._held:  # it changes places with the next message, whichever peer that is for
            (first_receiver, first), self._held = self._held, None
            return [(first_receiver, frame), (receiver, first)]
        kind = Kind(self._reuse, self._stage(), frame.step, receiver == (sender - 1) % 3)
        self.seen[kind] += 1
        if not self._target or self._target[:2] != (kind, self.seen[kind]):
            return [(receiver, frame)]
        self.struck, tampering = True, self._target[2]
        self.opened_before = len(own_conduct().opened)
        self._held = (receiver, frame) if tampering == "swap" else None
        return [(receiver, sent) for sent in _tampered(frame, tampering)]


def _tampered(frame: Frame, tampering: str) -> list[Frame]:
    size = len(frame.payload)
    if tampering in ("flip", "truncate") and not size:
        return [Frame(frame.step, b"\1")]  # all that can be done to an empty message
    if tampering == "flip":
        # The first lane of a word always holds a row.
        return [with_bit_flipped(frame, random.randrange(0, 8 * size, 8 if size % 8 else 64))]
    if tampering == "truncate":
        return [Frame(frame.step, frame.payload[: random.randrange(size)])]
    return [frame, frame] if tampering == "repeat" else []


class Sweep:
    """Honest runs of a query with and without its link table, and then tampered ones."""

    def __init__(self, helpers: Rehearsal, script: Script) -> None:
        self.helpers, self.script = helpers, script
        self._link_id = ""
        self.kinds: list[Counter[Kind]] = []  # for each helper, and how many of each it sends
        for position in range(3):
            linking, reusing = (self._watch(position, reuse) for reuse in (False, True))
            # The stages that follow the link are the same either way, and quicker without it.
            shared = {kind.stage for kind in reusing} - {next(iter(reusing)).stage}
            self.kinds.append(Counter({k: n for k, n in linking.items() if k.stage not in shared}))
            self.kinds[-1].update(reusing)

    def only(self, wanted: Callable[[Kind], bool]) -> None:
        self.kinds = [Counter({k: n for k, n in sent.items() if wanted(k)}) for sent in self.kinds]

    def submit(self, reuse: bool) -> Submission:
        query = self.script.submission(self.helpers)
        return self.helpers.submit(query, self._link_id if reuse else "")

    def attack(self, position: int, kind: Kind, tampering: str) -> bool:
        """Whether the query gave a result all the same."""
        helpers, sent = self.helpers, self.kinds[position][kind]
        # Shards get their rows at random, so one run may send fewer messages than another.
        for _ in range(1 if helpers.shards == 1 else _TRIES_ON_SHARDS):
            query, nth = self.submit(kind.reuse), random.randint(1, sent)
            before, linked_before = helpers.spent(), helpers.link_id(query)
            cheat = _Cheat(helpers, query, kind.reuse, position, (kind, nth, tampering))
            conduct = helpers.run(query, position, cheat)
            if cheat.struck:
                break
            sent = max(cheat.seen[kind], 1)
        require(cheat.struck, "the message was never sent, so the sweep has a gap")
        if tampering == "flip" and kind.step in _CARRY_SHARES:
            for peer in honest(position):
                late = set(conduct[peer].opened[cheat.opened_before :]) - {_OPENED_TO_CHECK}
                require(not late, f"helper {peer} opened {late} on altered shares")

        _settle_truthfully(helpers)
        helpers.check_paid(query, position)
        if None not in (answers := helpers.answers(query)):
            self.script.check(query, answers)
        else:
            require(helpers.spent() == before, "a query with no result was charged")
        if (left_behind := helpers.link_id(query)) not in (linked_before, self._link_id, ""):
            again = helpers.submit(self.script.submission(helpers), left_behind)
            helpers.run(again)
            self.script.check(again, helpers.answers(again))
            for state in helpers.states:
                state.link_tables.delete(left_behind)
        return None not in answers

    def _watch(self, position: int, reuse: bool) -> Counter[Kind]:
        query = self.submit(reuse)
        watcher = _Cheat(self.helpers, query, reuse, position)
        self.helpers.run(query, position, watcher)
        require(not self.script.check(query, self.helpers.answers(query)), "a good token dropped")
        self._link_id = self.helpers.link_id(query)
        return watcher.seen


@contextmanager
def sweeping(make_script: Callable[[Rehearsal], Script], shards: int = 1) -> Iterator[Sweep]:
    with rehearsal(shards=shards) as helpers, ExitStack() as stack:
        # Large queries number their tokens first, which adds a stage.
        stack.enter_context(patch("helper.attribution.link._numbering_pays", lambda *_: True))
        for state in helpers.states:
            # A helper discards a table that a failed run used. Here the next run needs it.
            delete = state.link_tables.delete
            stack.enter_context(patch.object(state.link_tables, "delete", _outside_runs(delete)))
        yield Sweep(helpers, make_script(helpers))


def _outside_runs(delete: Callable[[str], None]) -> Callable[[str], None]:
    caller = threading.current_thread()
    return lambda link_id: delete(link_id) if threading.current_thread() is caller else None


def _settle_truthfully(helpers: Rehearsal) -> None:
    for position in [0, 1, 2] * 2:
        helpers.settle(position)


def tampered_messages(sweep: Sweep, quick: bool) -> str:
    """A flip goes to one peer only, so it also tells the two peers different things."""
    kinds = dict.fromkeys(kind for sent in sweep.kinds for kind in sent)
    plans = []
    for kind, tampering in zip(kinds, cycle(TAMPERINGS)):
        senders = [position for position in range(3) if kind in sweep.kinds[position]]
        if quick:
            chosen = "flip" if kind.step in _CARRY_SHARES else tampering
            plans.append((random.choice(senders), kind, chosen))
        else:
            plans += product(senders, [kind], TAMPERINGS)
    harmless = 0
    for position, kind, tampering in plans:
        try:
            harmless += sweep.attack(position, kind, tampering)
        except (Breach, IpaError) as breach:
            raise Breach(f"{breach}, when helper {position} tried {tampering} on {kind}") from None
    return (
        f"{len(plans):,} runs on {len(kinds)} kinds of message in "
        f"{len({kind.stage for kind in kinds})} stages: {harmless} gave the exact result, "
        "and the rest an error at no charge"
    )


def tampered_messages_under_every_option(sweep: Sweep, quick: bool) -> str:
    sweep.only(lambda kind: kind.stage in _STAGES_WITH_OPTIONS)
    return tampered_messages(sweep, quick)


def different_claims_to_each_peer(sweep: Sweep, quick: bool) -> str:
    """The cheat drops a token for one peer alone, then agrees with whatever each one says."""
    claims = [kind for kind in sweep.kinds[0] if kind.step in _CARRY_CLAIMS]
    require(claims, "no claims about tokens were seen")
    for position, kind in product(range(3), claims):
        query = sweep.submit(reuse=False)
        cheat = _Cheat(sweep.helpers, query, False, position, (kind, 1, "flip"))
        conduct = sweep.helpers.run(query, position, cheat)
        for own in (conduct[peer] for peer in honest(position)):
            stopped = isinstance(own.error, VerificationFailed) and own.sent[-1].endswith(kind.step)
            require(stopped, f"a helper went on although its peers heard different {kind.step}")
    return f"{3 * len(claims)} runs: both honest helpers stopped at once"


def false_result_shares(sweep: Sweep, quick: bool) -> str:
    query = sweep.submit(reuse=True)
    sweep.helpers.run(query)
    answers = [answer for answer in sweep.helpers.answers(query) if answer is not None]
    sweep.script.check(query, answers)
    forged = 0
    for position, true in enumerate(answers):
        for changes in _forgeries(true):
            false = pb.QueryResult()
            false.CopyFrom(true)
            for field in changes:
                false.ClearField(field)  # type: ignore[arg-type]
            false.MergeFrom(pb.QueryResult(**changes))
            told = [false if answer is true else answer for answer in answers]
            with suppress(VerificationFailed):
                agreed_totals(told, "012", sweep.script.parameters.result_size)
                raise Breach(f"the collector accepted a false {list(changes)} of helper {position}")
            forged += 1
    return f"the collector refused all {forged} forged answers"


def _forgeries(true: pb.QueryResult) -> Iterator[dict[str, Any]]:
    fields = {name: getattr(true, name) for name in ("left_share", "right_share", "digest")}
    flipped = {name: bytes([data[0] ^ 1]) + data[1:] for name, data in fields.items()}
    for altered in (flipped, {name: data[:-8] for name, data in fields.items()}):
        yield from ({name: data} for name, data in altered.items())
        yield altered | {"digest": true.digest}
    yield {"drops": [pb.Drop(reason=pb.DROP_REASON_NOT_DECRYPTABLE, token_indexes=[0])]}
    yield {"charged_epochs": []}


def lies_about_the_release(sweep: Sweep, quick: bool) -> str:
    """The cheat keeps its word that it has stored from the honest helpers, or has the collector
    cancel at one of them. It answers each one's question as it likes, and in the end tells both
    that it has abandoned the query."""
    helpers, stored, abandoned = sweep.helpers, STANDING_STORED, STANDING_ABANDONED
    words: list[Standing.ValueType | None] = [*Standing.values(), None]
    lies = list(product(words, repeat=2))
    if quick:  # those that aim to have one release and the other refund
        lies = [(stored, abandoned), (abandoned, stored), (None, None)]
    fates = [("untold", "untold"), ("untold", "told"), ("untold", "cancelled")]
    released = 0
    for (said, fate), cheat in zip(product(lies, fates), cycle([0, 1, 2, 1, 0, 2, 2])):
        query, pair = sweep.submit(reuse=True), honest(cheat)
        upset = partial(_upset_release, helpers, query, cheat, dict(zip(pair, fate, strict=True)))
        helpers.run(query, cheat, upset)
        for told in (said, (abandoned, abandoned), (abandoned, abandoned)):
            for position, word in zip(pair, told, strict=True):
                helpers.settle(position, {cheat: word})
                helpers.check_paid(query, cheat)
        phases = {helpers.phases(query)[position] for position in pair}
        require(phases <= {Phase.RELEASED, Phase.FAILED}, "a release was never settled")
        released += Phase.RELEASED in phases
    return f"{len(lies) * len(fates)} runs: shares left in {released}, always with both debits"


def _upset_release(
    helpers: Rehearsal,
    query: Submission,
    cheat: int,
    fates: dict[int, str],
    sender: int,
    receiver: int,
    frame: Frame,
) -> list[tuple[int, Frame]]:
    if fates.get(sender) == "cancelled" and frame.step == "gates":
        # Its links stay up, as if the cancel had come just before it would have stored.
        helpers.states[sender].queries.fail(query.id, Cancelled("cancelled"))
    untold = sender == cheat and fates[receiver] == "untold" and frame.step == "stored"
    return [] if untold else [(receiver, frame)]


CHEATS = {
    tampered_messages: PLAIN,
    tampered_messages_under_every_option: EVERY_OPTION,
    different_claims_to_each_peer: PLAIN,
    false_result_shares: PLAIN,
    lies_about_the_release: PLAIN,
}


def findings(quick: bool, shards: int = 1) -> Iterator[Finding]:
    for cheat, make_script in CHEATS.items():
        yield finding_of(cheat, sweeping(make_script, shards), quick)
