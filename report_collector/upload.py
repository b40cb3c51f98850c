"""All that the helpers are sent for one query, as a private folder that outlasts the process.

Nothing here is synced to the disk, which would slow every query for the sake of a power cut.
Checksums tell a damaged folder instead, since a wrong share would give a wrong result.
"""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from protos.keystream import Words
from protos.payload import PayloadSplitter
from protos.report_list import REPORT_DTYPE, list_digest
from report_collector.array_file import ArrayFile
from report_collector.legend import Legend
from report_collector.token_table import TokenTable

FORMAT_VERSION = 1
REPORTS, _SHARE, _NOTE = "reports", "share", "upload.json"


@dataclass(frozen=True)
class Upload:
    legend: Legend
    tokens: TokenTable
    share: ArrayFile  # the payload's explicit one
    seeds: tuple[bytes, ...] = field(repr=False)  # of the other two
    list_digest: bytes

    @classmethod
    def write(
        cls,
        folder: Path,
        legend: Legend,
        tokens: TokenTable,
        batches: Iterable[tuple[NDArray[np.uint32], Words]],
    ) -> Self:
        """From reports and their payload, in order. The payload itself is never written."""
        splitter, share = PayloadSplitter(), ArrayFile.create(folder / _SHARE)
        for reports, payload in batches:
            legend.reports.append(reports.astype(REPORT_DTYPE, copy=False))
            share.append(splitter.explicit_share(payload).astype("<u8", copy=False))
        pieces = chain(tokens.names.as_bytes().pieces(), legend.reports.as_bytes().pieces())
        digest = list_digest(legend.groups, pieces)
        return cls(legend, tokens, share, splitter.seeds, digest)

    def keep(self, link_id: str) -> None:
        """From now on, another process can go on with it."""
        note = {
            "format": FORMAT_VERSION,
            "legend": self.legend.to_fields(),
            "seeds": [seed.hex() for seed in self.seeds],
            "list_digest": self.list_digest.hex(),
            "link_id": link_id,
            "checksum": self._checksum(),
        }
        draft = ArrayFile.create(self.share.path.with_name("draft")).path
        draft.write_bytes(json.dumps(note).encode())
        draft.replace(draft.with_name(_NOTE))

    @staticmethod
    def is_kept(folder: Path) -> bool:
        return (folder / _NOTE).exists()

    @classmethod
    def kept(cls, folder: Path) -> tuple[Self, str] | None:
        """The upload and the link table that it reuses. None unless all of it is whole."""
        try:
            note = json.loads((folder / _NOTE).read_bytes())
            if note["format"] != FORMAT_VERSION:
                return None
            legend = Legend.from_fields(note["legend"], ArrayFile(folder / REPORTS, REPORT_DTYPE))
            upload = cls(
                legend,
                TokenTable.kept(folder, legend.groups),
                ArrayFile(folder / _SHARE),
                tuple(map(bytes.fromhex, note["seeds"])),
                bytes.fromhex(note["list_digest"]),
            )
            return (upload, note["link_id"]) if upload._checksum() == note["checksum"] else None
        except (FileNotFoundError, ValueError, KeyError):
            return None

    def _checksum(self) -> int:
        checksum = zlib.crc32(b"".join(self.seeds))
        for file in self.tokens.names, self.legend.reports, self.share:
            for piece in file.as_bytes().pieces():
                checksum = zlib.crc32(piece.data, checksum)
        return checksum
