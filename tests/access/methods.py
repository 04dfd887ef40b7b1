"""Every RPC that proto/ declares, and calls to them made from their descriptors alone."""

import contextlib
import importlib
import os
from typing import NamedTuple

import grpc
from google.protobuf import message_factory

from skerry.common.v1 import access_pb2
from skerry.descriptors import public_services
from skerry.errors import SkerryError
from tests.support.tools import REPOSITORY
from tests.support.waiting import PATIENCE


def _all_methods():
    for proto in sorted(REPOSITORY.glob("proto/**/*.proto")):
        name = ".".join(proto.relative_to(REPOSITORY / "proto").with_suffix("").parts)
        for service in importlib.import_module(f"{name}_pb2").DESCRIPTOR.services_by_name.values():
            yield from service.methods


def is_public(method):
    """Whether the front door routes it."""
    return method.containing_service.full_name in public_services()


ALL = list(_all_methods())
PUBLIC = [method for method in ALL if is_public(method)]
INTERNAL = [method for method in ALL if not is_public(method)]


def rule_of(method):
    return method.GetOptions().Extensions[access_pb2.access]


def request_for(method, **fields):
    """With those of the fields that it has."""
    known = {key: its for key, its in fields.items() if key in method.input_type.fields_by_name}
    return message_factory.GetMessageClass(method.input_type)(**known)


class Answer(NamedTuple):
    code: str
    reason: str
    # All that came back, the error's message included.
    data: bytes

    @property
    def status(self):
        return self.code, self.reason


def call(channel, method, token, request):
    """On the wire every kind of call is a stream both ways, so this serves for all."""
    path = f"/{method.containing_service.full_name}/{method.name}"
    metadata = [("authorization", f"Bearer {token}")] if token else []
    replies = channel.stream_stream(path)(
        iter([request.SerializeToString()]), metadata=metadata, timeout=PATIENCE
    )
    data = b""
    try:
        for reply in replies:
            data += reply
    except grpc.RpcError as error:
        status = dict(error.trailing_metadata()).get("grpc-status-details-bin", b"")
        reason = SkerryError("", error.code(), status).reason
        return Answer(error.code().name, reason, data + error.details().encode())
    return Answer("OK", "", data)


def front_door(system):
    return grpc.insecure_channel(system.address, [("grpc.enable_http_proxy", 0)])


@contextlib.contextmanager
def socket_of(system, part):
    folder = os.open(system.home / "run", os.O_PATH)
    try:
        with grpc.insecure_channel(f"unix:/proc/self/fd/{folder}/{part}.sock") as channel:
            yield channel
    finally:
        os.close(folder)
