"""gRPC's standard health and reflection services, for the same callers as the others."""

from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from helper.service.callers import caller_certificate, peer_position
from helper.service.failures import answering
from helper.service.state import HelperState
from protos.errors import NotAuthorised

SERVICES = ("ipa.v1.Collector", "ipa.v1.Peer")
_NO_POSITION = -1


def add_health(server: grpc.Server, state: HelperState) -> Callable[[bool], None]:
    """Returns the function that says whether the helper is serving. At first it is not."""

    def authorise(context: grpc.ServicerContext) -> None:
        with answering(context):
            certificate = caller_certificate(context)
            try:
                peer_position(certificate, state.network, _NO_POSITION)  # the operator too
            except NotAuthorised:
                state.collectors.holder_of(certificate)

    class Health(health.HealthServicer):  # type: ignore[misc]
        def Check(self, request: Any, context: Any) -> Any:
            authorise(context)
            return super().Check(request, context)

        def Watch(self, request: Any, context: Any, send_response_callback: Any = None) -> Any:
            authorise(context)
            return super().Watch(request, context, send_response_callback)

    class Reflection(reflection.ReflectionServicer):  # type: ignore[misc]
        def ServerReflectionInfo(self, requests: Any, context: Any) -> Any:
            authorise(context)
            return super().ServerReflectionInfo(requests, context)

    statuses = Health()

    def set_serving(serving: bool) -> None:
        answer = health_pb2.HealthCheckResponse
        for service in ("", *SERVICES):
            statuses.set(service, answer.SERVING if serving else answer.NOT_SERVING)

    set_serving(False)
    health_pb2_grpc.add_HealthServicer_to_server(statuses, server)
    names = (*SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(Reflection(names), server)
    return set_serving
