"""A query as the messages that a collector sends, any of which a cheat may then alter."""

import secrets
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from protos.keystream import Words
from protos.network import Network
from protos.parameters import QueryParameters
from protos.payload import EXPLICIT_SHARE, PayloadSplitter, shares_held
from protos.report_list import NAME_DTYPE, REPORT_DTYPE, ReportList
from protos.token import DEVICE_PROVIDER, SUITE, Labels, Token, token_name
from protos.v1 import collector_pb2 as pb


def forge_token(network: Network, match_key: int, site: str, epoch: int) -> Token:
    """What a device would make. Anyone can, so a cheat has as many as it likes."""
    first, second, third = keys = [card.sealing_key(epoch) for card in network.helpers]
    labels = Labels(site, DEVICE_PROVIDER, epoch, (first.id, second.id, third.id))
    shares = [secrets.randbits(64), secrets.randbits(64)]
    shares.append(match_key ^ shares[0] ^ shares[1])
    sealed = (
        SUITE.encrypt(
            b"".join(shares[share].to_bytes(8) for share in shares_held(position)),
            X25519PublicKey.from_public_bytes(bytes.fromhex(keys[position].public_key)),
            labels.hpke_info(network.id, card.origin, position),
        )
        for position, card in enumerate(network.helpers)
    )
    return Token(labels, b"".join(sealed))


class Submission:
    def __init__(
        self,
        network: Network,
        parameters: QueryParameters,
        reports: Sequence[tuple[Token, bool]],  # a token, and whether the report is a trigger
        payload: Words,
    ) -> None:
        self.id = secrets.token_hex(16)
        distinct = {token for token, _ in reports}
        self.tokens = sorted(distinct, key=lambda token: (token.labels, token_name(str(token))))
        counts = Counter((token.labels, is_trigger) for token, is_trigger in reports)
        groups, self.batches = [], []
        for labels, run in groupby(self.tokens, lambda token: token.labels):
            sealed = [token.ciphertexts for token in run]
            sources, triggers = counts[labels, False], counts[labels, True]
            groups.append(
                pb.TokenGroup(
                    labels=str(labels), tokens=len(sealed), sources=sources, triggers=triggers
                )
            )
            self.batches.append(pb.TokenBatch(labels=str(labels), ciphertexts=b"".join(sealed)))
        index = {token: number for number, token in enumerate(self.tokens)}
        self.list = ReportList(
            groups,
            np.array([token_name(str(token)) for token in self.tokens], NAME_DTYPE),
            np.array([2 * index[token] + trigger for token, trigger in reports], REPORT_DTYPE),
        )
        self.request = pb.CreateQueryRequest(
            query_id=self.id,
            network_id=network.id,
            parameters=parameters.to_proto(),
            groups=groups,
            list_digest=self.list.digest(),
        )
        splitter = PayloadSplitter()
        self.seeds, self.explicit_share = list(splitter.seeds), splitter.explicit_share(payload)

    def pieces(self, position: int, link_id: str = "") -> Sequence[pb.UploadRequest]:
        parts = {}
        if not link_id:
            parts[pb.PART_TOKEN_NAMES] = self.list.names.tobytes()
            parts[pb.PART_REPORTS] = self.list.reports.tobytes()
        if EXPLICIT_SHARE in shares_held(position):
            parts[pb.PART_PAYLOAD_SHARE] = self.explicit_share.tobytes()
        return [pb.UploadRequest(query_id=self.id, part=p, data=data) for p, data in parts.items()]

    def submission(self, position: int, link_id: str = "") -> pb.SubmitQueryRequest:
        left, right = ([*self.seeds, b""][share] for share in shares_held(position))
        return pb.SubmitQueryRequest(
            query_id=self.id, link_id=link_id, left_seed=left, right_seed=right
        )
