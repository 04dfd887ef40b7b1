"""gRPC reflection, under both of its protocol's names."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from skerry.descriptors import public_api, public_services

HEALTH = "grpc.health.v1.Health"
# The two versions are the same on the wire, and grpcio ships only the older.
VERSIONS = ("grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection")


def reflect_own_services(server: grpc.aio.Server, services: Sequence[str]) -> None:
    _add(server, reflection.aio.ReflectionServicer([*services, HEALTH]).ServerReflectionInfo)


def reflect_public_api(server: grpc.aio.Server) -> None:
    """Answer for the front door: every public service, and nothing of the internal ones."""
    _add(server, _PublicReflection().serve)


class _PublicReflection:
    """grpcio's servicer reads a descriptor pool, which drops comments and cannot find methods."""

    def __init__(self) -> None:
        # With the error details, clients can decode those too.
        modules = (health_pb2, error_details_pb2)
        standard = [FileDescriptorProto.FromString(one.DESCRIPTOR.serialized_pb) for one in modules]
        self._services = [*public_services(), HEALTH]
        self._files = {file.name: file for file in [*public_api().file, *standard]}
        self._homes = {
            f"{file.package}.{declared.name}": file.name
            for file in self._files.values()
            for kind in (file.service, file.message_type, file.enum_type, file.extension)
            for declared in kind
        }

    async def serve(
        self, requests: AsyncIterator[ServerReflectionRequest], context: object
    ) -> AsyncIterator[ServerReflectionResponse]:
        async for request in requests:
            reply = ServerReflectionResponse(original_request=request)
            name = request.file_by_filename or self._home_of(request.file_containing_symbol)
            if request.HasField("list_services"):
                for service in self._services:
                    reply.list_services_response.service.add(name=service)
            elif name in self._files:
                files = [self._files[one].SerializeToString() for one in self._with_imports(name)]
                reply.file_descriptor_response.file_descriptor_proto.extend(files)
            else:
                reply.error_response.error_code = grpc.StatusCode.NOT_FOUND.value[0]
                reply.error_response.error_message = "not in the public API"
            yield reply

    def _home_of(self, symbol: str) -> str:
        homes = self._homes.items()
        return next((file for name, file in homes if f"{symbol}.".startswith(f"{name}.")), "")

    def _with_imports(self, name: str) -> list[str]:
        imported = [
            one for file in self._files[name].dependency for one in self._with_imports(file)
        ]
        return list(dict.fromkeys([name, *imported]))


def _add(server: grpc.aio.Server, serve: Any) -> None:
    method = grpc.stream_stream_rpc_method_handler(
        serve, ServerReflectionRequest.FromString, ServerReflectionResponse.SerializeToString
    )
    methods = {"ServerReflectionInfo": method}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, methods) for name in VERSIONS]
    )
