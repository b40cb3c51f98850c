import time

import pytest

from client_sdk import SourceReport, TriggerReport, append_reports, refresh_network
from client_sdk.sealing import random_match_key, seal_match_key
from helper.setup import drafts
from helper.setup.folder import HelperFolder
from protos.epochs import EPOCH_SECONDS, epoch_at
from protos.errors import IpaError
from protos.network import Network, SealingKey
from report_collector import Collector, Query
from tests.support.own_authority import own_authority
from tests.support.runbook import OPERATORS, SECTIONS, Runbook

SIGN, REFRESH = "Sign and install a network file", "Refresh a collector or a device"
FIRST_DAY = ["Make a network", SIGN, "Start the helper", "Add a collector"]
LATER = [
    ["Rotate a sealing key", SIGN, REFRESH],
    ["Renew the TLS certificate"],
    ["Use your own authority", SIGN, REFRESH],
    ["Back up"],
]


@pytest.fixture
def runbook(tmp_path):
    with Runbook(tmp_path) as runbook:
        for heading in FIRST_DAY:
            printed = runbook.follow(heading)
        assert "spring-sale" in printed
        yield runbook


def query(runbook, networks, epoch, **options):
    """One person for each network file sees an ad of their own, and buys."""
    folder = runbook.directory / f"logs-{time.time_ns()}"
    folder.mkdir()
    for campaign, network in networks.items():
        key = random_match_key()
        ad, sale = (seal_match_key(key, network, s, epoch) for s in ("a.example", "shop.example"))
        append_reports(folder / "ads.csv", [SourceReport(ad, labels={"campaign": campaign})])
        append_reports(folder / "sales.csv", [TriggerReport(sale, 1)])
    files = {"sources": folder / "ads.csv", "triggers": folder / "sales.csv"}
    options = {"site": "shop.example", "by": "campaign", "cap": 1, "epsilon": "0.01"} | options
    return Collector(runbook.config_path).run(Query(**files, **options))


def eventually(action):
    """A helper takes a moment to notice a changed file."""
    deadline = time.monotonic() + 20
    while True:
        try:
            return action()
        except IpaError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


def test_from_three_empty_folders_to_a_query_and_then_one_across_a_rotation(runbook):
    old, epoch = Network.load(runbook.network_path), epoch_at(time.time())
    # The operators act as of last epoch, so that the new key has started.
    folders = [
        HelperFolder(runbook.helper_directory(name), lambda: (epoch - 1) * EPOCH_SECONDS)
        for name in OPERATORS
    ]
    folders[1].rotate_key(epochs_ahead=1)
    new = drafts.next_draft(old, [folders[1].card()], {})
    for folder in folders:
        new = folder.sign(new)
    for folder in folders:
        folder.install(new)
    refresh_network(
        runbook.config_path.with_name("network.toml"),
        folders[0].card_path.with_name("network.toml"),
    )
    eventually(lambda: query(runbook, {"new": new}, epoch))

    stray = SealingKey(id=9, first_epoch=0, public_key="ab" * 32)
    cards = (*new.helpers[:2], new.helpers[2].model_copy(update={"keys": (stray,)}))
    networks = {"old": old, "new": new, "unknown": new.model_copy(update={"helpers": cards})}
    result = query(runbook, networks, epoch, max_dropped=2)
    assert (result.used, result.dropped) == (4, {"unknown_key": 2})


@pytest.mark.full
def test_the_later_tasks_leave_a_working_network(runbook):
    def works():
        network = Network.load(runbook.network_path)
        return query(runbook, {"ad": network}, epoch_at(time.time())).used == 2

    files = zip(
        ("tls.key", "tls.pem", "authority.pem"), own_authority("ipa.alpha.example"), strict=True
    )
    for name, pem in files:
        (runbook.directory / "alpha" / name).write_bytes(pem)
    for task in LATER:
        for heading in task:
            runbook.follow(heading)
        assert eventually(works), task
    runbook.helpers["alpha"].terminate()
    runbook.helpers["alpha"].wait()
    runbook.follow("Restore")
    runbook.start("alpha")
    assert eventually(works)
    assert (runbook.helper_directory("alpha") / "restore-report.txt").exists()
    runbook.follow("Revoke a collector")
    with pytest.raises(IpaError, match="certificate"):
        works()


def test_no_command_in_the_runbook_goes_untried():
    tried = {*FIRST_DAY, *(h for task in LATER for h in task), "Restore", "Revoke a collector"}
    assert {heading for heading, blocks in SECTIONS.items() if blocks} == tried
