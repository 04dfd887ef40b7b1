"""The standard gRPC health check."""

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse


def is_serving(channel: grpc.Channel, seconds: float) -> bool:
    """Raises grpc.RpcError if the service does not answer."""
    check = channel.unary_unary(
        "/grpc.health.v1.Health/Check",
        HealthCheckRequest.SerializeToString,
        HealthCheckResponse.FromString,
    )
    return bool(check(HealthCheckRequest(), timeout=seconds).status == HealthCheckResponse.SERVING)
