"""gRPC reflection, under both of its protocol's names."""

from collections.abc import Sequence
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from skerry.descriptors import public_api, public_services

HEALTH = "grpc.health.v1.Health"
# The two versions are the same on the wire, and grpcio ships only the older.
VERSIONS = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")


def reflect_own_services(server: grpc.aio.Server, services: Sequence[str]) -> None:
    _add(server, reflection.aio.ReflectionServicer([*services, HEALTH]))


def reflect_public_api(server: grpc.aio.Server) -> None:
    """Answer for the front door: every public service, and nothing of the internal ones."""
    pool = descriptor_pool.DescriptorPool()
    for file in [
        *public_api().file,
        FileDescriptorProto.FromString(health_pb2.DESCRIPTOR.serialized_pb),
    ]:
        pool.Add(file)
    _add(server, reflection.aio.ReflectionServicer([*public_services(), HEALTH], pool))


def _add(server: grpc.aio.Server, servicer: Any) -> None:
    method = grpc.stream_stream_rpc_method_handler(
        servicer.ServerReflectionInfo,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(name, {"ServerReflectionInfo": method})
            for name in VERSIONS
        ]
    )
