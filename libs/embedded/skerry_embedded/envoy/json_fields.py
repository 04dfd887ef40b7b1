"""Makes Envoy refuse a JSON request with a misspelt field, which its transcoder would drop.

It also takes the request's values out of the transcoder's errors, as any may be a secret.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorSet

# The filter puts this header on each request that is not gRPC.
JSON_HEADER = "x-skerry-json"
# Starts the message of a refusal that is Envoy's own.
REFUSAL = "The request is not valid: "


def lua_filter(api: FileDescriptorSet) -> str:
    """Return json_fields.lua, preceded by the tables that it reads."""
    requests = {
        f"/{file.package}.{service.name}/{method.name}": f'"{method.input_type}"'
        for file in api.file
        for service in file.service
        for method in service.method
    }
    messages = {
        name: _table(_field_types(message))
        for file in api.file
        if file.package != "google.protobuf"  # These have JSON forms of their own.
        for name, message in _walk(f".{file.package}", file.message_type)
    }
    return "\n".join(
        [
            f'local JSON_HEADER = "{JSON_HEADER}"',
            f'local REFUSAL = "{REFUSAL}"',
            f"local REQUESTS = {_table(requests)}",
            f"local MESSAGES = {_table(messages)}",
            Path(__file__).with_suffix(".lua").read_text(),
        ]
    )


def _walk(scope: str, messages: Iterable[DescriptorProto]) -> Iterator[tuple[str, DescriptorProto]]:
    for message in messages:
        yield f"{scope}.{message.name}", message
        yield from _walk(f"{scope}.{message.name}", message.nested_type)


def _field_types(message: DescriptorProto) -> dict[str, str]:
    if message.options.map_entry:
        return {"*": f'"{message.field[1].type_name}"'}
    return {
        name: f'"{field.type_name}"'
        for field in message.field
        for name in (field.name, field.json_name)
    }


def _table(entries: dict[str, str]) -> str:
    return "{" + ", ".join(f'["{key}"] = {value}' for key, value in entries.items()) + "}"
