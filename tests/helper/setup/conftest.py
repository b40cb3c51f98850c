import pytest

from helper.setup import drafts
from helper.setup.folder import HelperFolder
from protos.epochs import EPOCH_SECONDS


class Operators:
    """Three operators' folders, with a clock that a test can move."""

    def __init__(self, directory):
        self.epoch = 2800
        self.paths = [directory / name for name in "abc"]
        self.folders = [HelperFolder(path, self.clock) for path in self.paths]
        self.cards = [
            folder.init(f"https://{name}.example")
            for folder, name in zip(self.folders, "abc", strict=True)
        ]

    def clock(self):
        return self.epoch * EPOCH_SECONDS

    def signed(self, draft):
        for folder in self.folders:
            draft = folder.sign(draft)
        return draft

    def publish(self, draft):
        self.network = self.signed(draft)
        for folder in self.folders:
            folder.install(self.network)
        return self.network

    def next_draft(self, **rules):
        return drafts.next_draft(self.network, [folder.card() for folder in self.folders], rules)


@pytest.fixture
def strangers(tmp_path):
    return Operators(tmp_path)


@pytest.fixture
def operators(strangers):
    strangers.publish(drafts.first_draft(strangers.cards, {"id": "test"}))
    return strangers
