"""Requests that no well-behaved collector sends."""

from concurrent.futures import ThreadPoolExecutor, wait

import grpc
import pytest

from protos.rpc import CHUNK_BYTES, open_channel
from protos.v1 import collector_pb2 as pb
from tests.support.wire_query import TOTALS, WireQuery, totals, two_journeys


@pytest.fixture
def send(local_network):
    """Sends any bytes as a request to helper 0, and returns the call."""
    files = (local_network.directory / name for name in ("collector.key", "collector.pem"))
    with open_channel(
        local_network.network.helpers[0], *(f.read_bytes() for f in files)
    ) as channel:
        yield lambda method, data: channel.unary_unary(f"/ipa.v1.Collector/{method}").future(
            data, timeout=60
        )


@pytest.mark.parametrize(
    ("method", "data", "code"),
    [
        ("CreateQuery", b"\xff" * 100, grpc.StatusCode.INVALID_ARGUMENT),
        ("CreateQuery", b"", grpc.StatusCode.INVALID_ARGUMENT),
        ("FindTokens", b"\x12\x01x", grpc.StatusCode.INVALID_ARGUMENT),
        ("SendTokens", b"\x12\x00" * 100_000, grpc.StatusCode.RESOURCE_EXHAUSTED),
        ("GetStatus", bytes(5000), grpc.StatusCode.RESOURCE_EXHAUSTED),
        ("Upload", bytes(5 << 20), grpc.StatusCode.RESOURCE_EXHAUSTED),
    ],
    ids=["garbage", "empty", "short name", "endless batches", "padded", "oversized"],
)
def test_a_malformed_or_oversized_request_is_refused(send, method, data, code):
    assert send(method, data).code() == code


def test_a_flood_of_large_requests_takes_little_memory(local_network, helpers, network, send):
    process = local_network.helpers[0]
    data = pb.UploadRequest(query_id="f" * 32, data=bytes(CHUNK_BYTES)).SerializeToString()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as thread:
        flood = thread.submit(
            lambda: {c.code() for c in [send("Upload", data) for _ in range(100)]}
        )
        while not flood.done():
            peak = max(peak, process.memory_info().rss)
            wait([flood], 0.01)
    assert flood.result() == {grpc.StatusCode.NOT_FOUND}
    assert peak - before < 100 * CHUNK_BYTES / 3
    assert totals(WireQuery(network, two_journeys(network)).run(helpers)) == TOTALS
