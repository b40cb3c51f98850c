"""Trying the system without real devices."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from report_collector.cli.common import (
    NetworkFile,
    terminal_progress,
)
from report_collector.cli.query_options import Given, reading_options, with_options
from report_collector.progress import TerminalProgress

People = Annotated[int, Option(min=1, help="How many people to make up.")]


@with_options({name: reading_options[name] for name in ("columns", "encoding")})
def encrypt(
    network: NetworkFile,
    site: Annotated[str, Option(help="The site on which the events happened.")],
    input_file: Annotated[Path, Argument(metavar="IN.csv", help="A log with a column `user`.")],
    output_file: Annotated[Path, Argument(metavar="OUT.csv")],
    given: Given,
    secret: Annotated[
        Path | None, Option(metavar="FILE", help="Derive match keys from this shared secret.")
    ] = None,
) -> None:
    """Replace plain user ids by the tokens that those users' devices would have made."""
    from protos.network import Network
    from report_collector.encrypt import encrypt_file
    from report_collector.reading import Reading

    done = encrypt_file(
        input_file,
        output_file,
        network=Network.load(network),
        site=site,
        secret_path=secret,
        reading=Reading(**given),
    )
    if done.new_secret:
        TerminalProgress().note(
            f"Made a new secret at {done.new_secret}. Only files encrypted under one secret match."
        )
    TerminalProgress().note(f"Wrote {done.rows:,} rows of {done.users:,} users to {output_file}.")


def simulate(
    network: NetworkFile,
    directory: Annotated[Path, Option("--dir", help="Where to write the files.")],
    site: Annotated[str, Option(help="The advertiser.")] = "shop.example",
    people: People = 2000,
    epochs: Annotated[int, Option(min=1, help="How many weeks the traffic covers.")] = 3,
    seed: Annotated[int | None, Option(min=0, help="Make the same events again.")] = None,
) -> None:
    """Write made-up traffic from several publishers and a shop, with its true answer."""
    import shlex

    from protos.network import Network
    from report_collector.simulate import simulate_traffic

    traffic = simulate_traffic(
        Network.load(network), directory, people=people, epochs=epochs, site=site, seed=seed
    )
    command = ["ipa-collector", "query", "--config", network.with_name("collector.toml")]
    command += ["--site", traffic.site, "--triggers", traffic.triggers]
    command += [word for file in traffic.sources for word in ("--sources", file)]
    command += ["--by", traffic.by, "--cap", str(traffic.cap), "--epsilon", "1"]
    command += ["--window", f"{traffic.window_seconds}s"]
    TerminalProgress().note(
        f"Wrote {traffic.source_count:,} sources and {traffic.trigger_count:,} triggers. "
        f"{directory / 'truth.json'} holds the true answer to:"
    )
    print(shlex.join(map(str, command)))


def demo(people: People = 10_000) -> None:
    """Run the whole job on made-up traffic, with no set-up."""
    from report_collector.demo import run_demo

    with terminal_progress() as progress:
        run_demo(people, progress, sys.stdout)
