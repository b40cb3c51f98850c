"""Filling and pruning an event store, and sending its tokens ahead."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from protos.errors import HelperUnavailable
from report_collector.cli.common import Config, open_collector
from report_collector.cli.query_options import Given, query_options, reading_options, with_options
from report_collector.progress import TerminalProgress

Store = Annotated[Path, Option(metavar="DIR", help="The event store's folder.")]


@with_options({name: query_options[name] for name in ("sources", "triggers")} | reading_options)
def ingest(
    store: Store,
    given: Given,
    keep_stored: Annotated[
        bool, Option("--keep-stored", help="If an id is stored with other contents, keep those.")
    ] = False,
) -> None:
    """Add files to an event store. An event that is already there changes nothing."""
    from report_collector import ingestion
    from report_collector.reading import Reading

    sources, triggers = given.pop("sources", ()), given.pop("triggers", ())
    note = TerminalProgress().note
    for done in ingestion.ingest(
        store, sources=sources, triggers=triggers, reading=Reading(**given), keep_stored=keep_stored
    ):
        note(f"{done.path} (export {done.export}): {done.added:,} added, {done.known:,} known")
        if done.differing:
            note(f"  {done.differing:,} differ from the stored events, which were kept.")
        if done.malformed:
            note(f"  {done.malformed:,} have no whole token, and queries will drop them.")
        for other, count in done.overlaps.items():
            note(
                f"  {count:,} seem to overlap export {other}: same token and second. If so they "
                f"now count twice; undo this with `prune --export {done.export}`."
            )


@with_options(
    {name: query_options[name] for name in ("sources", "triggers", "store", "columns", "encoding")}
)
def send(
    config: Config,
    given: Given,
    every: Annotated[
        str | None,
        Option(metavar="DURATION", help="Keep running, and send what is new this often."),
    ] = None,
) -> None:
    """Have the helpers open tokens ahead of a query. It spends nothing."""
    from report_collector.reading import Reading
    from report_collector.selection import duration_seconds

    pause = None if every is None else max(duration_seconds(every), 1)
    files, store = [*given.pop("sources", ()), *given.pop("triggers", ())], given.pop("store", None)
    reading, note = Reading(**given), TerminalProgress().note
    send_new = open_collector(config).sender(files, store=store, reading=reading)
    while True:
        try:
            done = send_new()
        except HelperUnavailable as error:
            if pause is None:
                raise
            note(f"Will try again: {error}")
        else:
            if pause is None or any(done.opened):
                note(f"Of {done.tokens:,} tokens, sent {max(done.sent):,} that a helper lacked.")
                if failed := max(s - o for s, o in zip(done.sent, done.opened, strict=True)):
                    note(f"{failed:,} did not open, and queries will drop them.")
        if pause is None:
            return
        time.sleep(pause)


def prune(
    store: Store,
    before: Annotated[
        str | None, Option(metavar="TIME", help="Events before this date or time, or older: 105d.")
    ] = None,
    export: Annotated[
        str | None, Option(metavar="ID", help="Events that one file added, as `ingest` named it.")
    ] = None,
) -> None:
    """Delete events from a store, for good."""
    from report_collector import ingestion

    removed = ingestion.prune(store, before=before, export=export)
    TerminalProgress().note(f"Deleted {removed:,} events.")
