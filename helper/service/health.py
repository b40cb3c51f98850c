"""gRPC's standard health and reflection services. Their callers pass the gate like any other."""

from collections.abc import Callable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

SERVICES = ("ipa.v1.Collector", "ipa.v1.Peer")


def add_health(server: grpc.Server) -> Callable[[bool], None]:
    """Returns the function that says whether the helper is serving. At first it is not."""
    statuses = health.HealthServicer()

    def set_serving(serving: bool) -> None:
        answer = health_pb2.HealthCheckResponse
        for service in ("", *SERVICES):
            statuses.set(service, answer.SERVING if serving else answer.NOT_SERVING)

    set_serving(False)
    health_pb2_grpc.add_HealthServicer_to_server(statuses, server)
    reflection.enable_server_reflection(
        (*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )
    return set_serving
