"""Print the API reference, from the public protos and their comments."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from google.protobuf import descriptor_pb2 as pb

from skerry.common.v1 import access_pb2
from skerry.descriptors import public_api

LEAD = """\
<!-- `make proto` writes this page from the comments in proto/. -->

# API reference

Every public call, message and enum. [The API](api.md) says how to make a call, and
[access](access.md) what the roles mean. A role is needed in the request's `project`, and includes
the ones below it: viewer, member, admin. A call's description names anything more that it needs.\
"""

Field = pb.FieldDescriptorProto
# An element's place in its file, as source locations give it.
Place = tuple[int, ...]
Comments = dict[Place, str]


class Definition(NamedTuple):
    name: str  # In full, with a leading dot.
    proto: pb.DescriptorProto | pb.EnumDescriptorProto
    place: Place
    comments: Comments


class Reference:
    def __init__(self) -> None:
        ours = [file for file in public_api().file if file.package.startswith("skerry.")]
        self._files = sorted(ours, key=lambda file: file.name)
        self._known = {one.name: one for file in self._files for one in _definitions(file)}

    def sections(self) -> Iterator[str]:
        yield LEAD
        services = [(file, n, one) for file in self._files for n, one in enumerate(file.service)]
        yield "\n".join(f"- {_link(f'{f.package}.{one.name}')}" for f, _, one in services)
        yield "## Calls"
        for file, number, service in services:
            comments, place = _comments(file), (file.SERVICE_FIELD_NUMBER, number)
            yield f"### {file.package}.{service.name}"
            yield f"{comments.get(place, '')} In [`{file.name}`](../proto/{file.name}).".strip()
            rows = [
                self._call(method, comments.get((*place, service.METHOD_FIELD_NUMBER, n), ""))
                for n, method in enumerate(service.method)
            ]
            yield _table(["Call", "Needs", "Request", "Reply", "Does"], rows)
        used = self._used(method for _, _, service in services for method in service.method)
        yield "## Messages and enums"
        for name in sorted(used):
            definition = self._known[name]
            yield f"### {name[1:]}"
            yield definition.comments.get(definition.place, "")
            yield self._members(definition)

    def _call(self, method: pb.MethodDescriptorProto, comment: str) -> list[str]:
        request = "stream of " * method.client_streaming + self._named(method.input_type)
        reply = "stream of " * method.server_streaming + self._named(method.output_type)
        return [f"`{method.name}`", _needs(method), request, reply, comment]

    def _used(self, methods: Iterable[pb.MethodDescriptorProto]) -> set[str]:
        waiting = [name for method in methods for name in (method.input_type, method.output_type)]
        seen: set[str] = set()
        while waiting:
            if (name := waiting.pop()) in self._known and name not in seen:
                seen.add(name)
                if isinstance(proto := self._known[name].proto, pb.DescriptorProto):
                    waiting += [field.type_name for field in proto.field]
        return {name for name in seen if not self._map_entry(name)}

    def _members(self, definition: Definition) -> str:
        _, proto, place, comments = definition
        if isinstance(proto, pb.EnumDescriptorProto):
            values = [
                [f"`{value.name}`", comments.get((*place, proto.VALUE_FIELD_NUMBER, n), "")]
                for n, value in enumerate(proto.value)
            ]
            return _table(["Value", "Meaning"], values)
        rows = []
        for n, field in enumerate(proto.field):
            kind = self._type(field)
            if field.proto3_optional:
                kind = f"optional {kind}"
            elif field.HasField("oneof_index"):
                kind += f", one of `{proto.oneof_decl[field.oneof_index].name}`"
            comment = comments.get((*place, proto.FIELD_FIELD_NUMBER, n), "")
            rows.append([f"`{field.name}`", kind, comment])
        return _table(["Field", "Type", "Meaning"], rows) if rows else "It has no fields."

    def _type(self, field: Field) -> str:
        if entry := self._map_entry(field.type_name):
            return f"map of {self._type(entry.field[0])} to {self._type(entry.field[1])}"
        scalar = Field.Type.Name(field.type).removeprefix("TYPE_").lower()
        kind = self._named(field.type_name) if field.type_name else scalar
        return f"list of {kind}" if field.label == Field.LABEL_REPEATED else kind

    def _map_entry(self, name: str) -> pb.DescriptorProto | None:
        proto = self._known[name].proto if name in self._known else None
        return proto if isinstance(proto, pb.DescriptorProto) and proto.options.map_entry else None

    def _named(self, name: str) -> str:
        return _link(name[1:]) if name in self._known else name[1:]


def _definitions(file: pb.FileDescriptorProto) -> Iterator[Definition]:
    comments = _comments(file)

    def walk(
        scope: str, protos: Iterable[pb.DescriptorProto | pb.EnumDescriptorProto], within: Place
    ) -> Iterator[Definition]:
        for number, proto in enumerate(protos):
            name, place = f"{scope}.{proto.name}", (*within, number)
            yield Definition(name, proto, place, comments)
            if isinstance(proto, pb.DescriptorProto):
                yield from walk(name, proto.nested_type, (*place, proto.NESTED_TYPE_FIELD_NUMBER))
                yield from walk(name, proto.enum_type, (*place, proto.ENUM_TYPE_FIELD_NUMBER))

    yield from walk(f".{file.package}", file.message_type, (file.MESSAGE_TYPE_FIELD_NUMBER,))
    yield from walk(f".{file.package}", file.enum_type, (file.ENUM_TYPE_FIELD_NUMBER,))


def _comments(file: pb.FileDescriptorProto) -> Comments:
    locations = file.source_code_info.location
    return {tuple(one.path): " ".join(one.leading_comments.split()) for one in locations}


def _needs(method: pb.MethodDescriptorProto) -> str:
    rule = method.options.Extensions[access_pb2.access]
    match rule.WhichOneof("caller"):
        case "project_role":
            return access_pb2.Role.Name(rule.project_role).removeprefix("ROLE_").lower()
        case "any_user":
            return "any user"
        case "installation_admin":
            return "installation's admin"
    sys.exit(f"{method.name} is public, and its access rule admits no user.")


def _link(full_name: str) -> str:
    short = re.sub(r"^skerry\.\w+\.v\d+\.", "", full_name)
    return f"[{short}](#{full_name.replace('.', '').lower()})"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in [headings, *rows]]
    lines = [f"| {line} |" for line in lines]
    return "\n".join([lines[0], "|" + "---|" * len(headings), *lines[1:]])


if __name__ == "__main__":
    sys.stdout.buffer.write("\n\n".join(filter(None, Reference().sections())).encode() + b"\n")
