"""Made-up traffic from many devices on several sites, written as logs, with its true answer."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from client_sdk.bulk_sealing import seal_all
from client_sdk.sealing import random_match_key
from protos.epochs import EPOCH_SECONDS, epoch_at
from protos.errors import InvalidInput
from protos.network import Network
from protos.parameters import MAX_AMOUNT, check_limit
from protos.private_files import write_private
from protos.sites import registrable_domain

MAX_PEOPLE = 1_000_000
TRUTH_FORMAT_VERSION = 1
_CENT = Decimal("0.01")
_DAY = 86_400

# Each publisher's share of people's visits.
_PUBLISHERS = {"news.example": 50, "video.example": 30, "recipes.example": 15, "forum.example": 5}
# Each campaign's share of the impressions, and the chance that one of them leads to a purchase.
_CAMPAIGNS = {
    "spring-sale": (36, 0.10),
    "brand-video": (24, 0.02),
    "free-shipping": (15, 0.14),
    "new-arrivals": (11, 0.07),
    "come-back": (8, 0.22),
    "gift-cards": (4, 0.04),
    "newsletter": (2, 0.01),
}
_MAX_IMPRESSIONS = 500
_UNPROMPTED_PURCHASE_CHANCE = 0.08


class Event(NamedTuple):
    """Its fields are in the order that sorts one person's events for attribution."""

    seconds: int
    is_trigger: bool
    site: str
    campaign: str = ""
    cents: int = 0


@dataclass(frozen=True)
class Simulation:
    """The logs, and the query whose answer without noise is `truth`."""

    site: str
    sources: tuple[Path, ...]
    triggers: Path
    source_count: int
    trigger_count: int
    cap: Decimal
    window_seconds: int | None
    truth: Mapping[str, Decimal]
    by: str = "campaign"


def simulate_traffic(
    network: Network,
    directory: Path,
    *,
    people: int = 2000,
    epochs: int = 3,
    site: str = "shop.example",
    cap: Decimal = Decimal(100),
    window_seconds: int | None = 7 * _DAY,
    seed: int | None = None,
) -> Simulation:
    """Write each publisher's impressions, `site`'s purchases and `truth.json` into `directory`.

    The traffic fills the last `epochs` whole epochs. A seed fixes it, but never the match keys.
    """
    site = registrable_domain(site)
    _check_request(network, people, epochs, cap, window_seconds)
    sources = {name: directory / f"impressions-{name}.csv" for name in _PUBLISHERS}
    triggers, truth_file = directory / "purchases.csv", directory / "truth.json"
    _check_free(truth_file, [*sources.values(), triggers])
    directory.mkdir(parents=True, exist_ok=True)

    end = epoch_at(time.time()) * EPOCH_SECONDS
    span, chance = range(end - epochs * EPOCH_SECONDS, end), random.Random(seed)
    histories = [list(_one_person(chance, site, span)) for _ in range(people)]
    totals = true_totals(histories, int(cap / _CENT), window_seconds)
    truth = {campaign: cents * _CENT for campaign, cents in totals.items()}

    logs: dict[Path, list[tuple[Event, str]]] = {path: [] for path in [*sources.values(), triggers]}
    for event, token in _with_tokens(network, histories):
        logs[triggers if event.is_trigger else sources[event.site]].append((event, token))
    simulation = Simulation(
        site=site,
        sources=tuple(sources.values()),
        triggers=triggers,
        source_count=sum(len(logs[path]) for path in sources.values()),
        trigger_count=len(logs[triggers]),
        cap=cap,
        window_seconds=window_seconds,
        truth=truth,
    )
    _write_truth(truth_file, simulation)
    for path, rows in logs.items():
        _write_log(path, "value" if path == triggers else simulation.by, rows)
    return simulation


def true_totals(
    histories: Iterable[Iterable[Event]], cap_cents: int, window_seconds: int | None
) -> dict[str, int]:
    """Capped last-touch attribution in the clear, from each person's events."""
    totals: dict[str, int] = defaultdict(int)
    for history in histories:
        last_source, cap_left = None, cap_cents
        for event in sorted(history):
            if not event.is_trigger:
                last_source = event
                totals[event.campaign] += 0
            elif last_source is not None and (
                window_seconds is None or event.seconds - last_source.seconds <= window_seconds
            ):
                credit = min(event.cents, cap_left)
                totals[last_source.campaign] += credit
                cap_left -= credit
    return dict(sorted(totals.items()))


def _one_person(chance: random.Random, shop: str, span: range) -> Iterator[Event]:
    """Most people see an ad or two and buy nothing; a few see hundreds, or buy again and again."""
    impressions = min(int(2 * chance.paretovariate(1.5)) - 1, _MAX_IMPRESSIONS)
    usual_sites = chance.choices(list(_PUBLISHERS), list(_PUBLISHERS.values()), k=2)
    shares = [share for share, _ in _CAMPAIGNS.values()]
    purchase_times = []
    for campaign in chance.choices(list(_CAMPAIGNS), shares, k=impressions):
        seen = chance.choice(span)
        yield Event(seen, False, chance.choice(usual_sites), campaign)
        if chance.random() < _CAMPAIGNS[campaign][1]:
            purchase_times.append(seen + int(chance.expovariate(1 / (3 * _DAY))))
    if chance.random() < _UNPROMPTED_PURCHASE_CHANCE:
        purchase_times.append(chance.choice(span))
    for bought in purchase_times:
        if bought in span:  # half of all baskets are under 40.00
            yield Event(bought, True, shop, cents=round(chance.lognormvariate(8.3, 0.7)))


def _with_tokens(
    network: Network, histories: Sequence[Sequence[Event]]
) -> Iterator[tuple[Event, str]]:
    """As on real devices, a person has one token for each site and epoch."""
    visits = defaultdict(list)
    for history in histories:
        match_key = random_match_key()
        for event in history:
            visits[event.site, epoch_at(event.seconds), match_key].append(event)
    for events, token in zip(visits.values(), seal_all(network, list(visits)), strict=True):
        for event in events:
            yield event, token


def _write_log(path: Path, last_column: str, rows: list[tuple[Event, str]]) -> None:
    lines = [f"encrypted_match_key,timestamp,{last_column}\n"]
    for event, token in sorted(rows):
        when = datetime.fromtimestamp(event.seconds, UTC).isoformat()
        lines.append(
            f"{token},{when},{event.cents * _CENT if event.is_trigger else event.campaign}\n"
        )
    write_private(path, "".join(lines).encode())


def _write_truth(path: Path, simulation: Simulation) -> None:
    fields = {
        "format": TRUTH_FORMAT_VERSION,
        "site": simulation.site,
        "by": simulation.by,
        "cap": simulation.cap,
        "window_seconds": simulation.window_seconds,
        "totals": simulation.truth,
    }
    write_private(path, f"{json.dumps(fields, indent=2, default=float)}\n".encode())


def _check_request(
    network: Network, people: int, epochs: int, cap: Decimal, window_seconds: int | None
) -> None:
    if people < 1 or epochs < 1:
        raise InvalidInput("a simulation needs at least one person and one epoch")
    check_limit("people", people, MAX_PEOPLE)
    check_limit("retained epochs", epochs, network.retention_epochs - 1)
    if not cap.is_finite() or not _CENT <= cap <= MAX_AMOUNT * _CENT or cap % _CENT:
        raise InvalidInput(
            f"the cap must be a multiple of {_CENT} from {_CENT} to {MAX_AMOUNT * _CENT}, not {cap}"
        )
    if window_seconds is not None and window_seconds < 0:
        raise InvalidInput("the window can't be negative")


def _check_free(truth_file: Path, logs: Iterable[Path]) -> None:
    """Replace an earlier simulation, but never a real log that has the same name."""
    taken = [path for path in logs if path.exists()]
    if taken and not truth_file.exists():
        raise InvalidInput(f"{taken[0]} exists and is not from a simulation; choose another folder")
