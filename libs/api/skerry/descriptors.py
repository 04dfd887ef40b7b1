"""The public API's descriptor set, which the front door and reflection serve."""

from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

PUBLIC_API_PATH = Path(__file__).with_name("public_api.binpb")


def public_api() -> FileDescriptorSet:
    return FileDescriptorSet.FromString(PUBLIC_API_PATH.read_bytes())


def public_services() -> list[str]:
    """The full names of the public services, such as `skerry.runs.v1.RunService`."""
    files = public_api().file
    return sorted(f"{file.package}.{service.name}" for file in files for service in file.service)
