"""A spec without the values that no reply may show."""

import re
from functools import cache
from typing import Any, Final, TypeVar

from google.protobuf.descriptor import Descriptor

from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.keys import is_map, is_sensitive
from skerry_spec.kinds import Spec

_S = TypeVar("_S", bound=Spec)

# Over HTTP the user's name is often the token itself. Over SSH it is only `git`.
_LOGIN: Final = re.compile(r"\A(ssh://[^/:@]*):[^/]*(?=@)|\A(?!ssh:)([^/]*://)[^/]*@", re.I)


def redact(spec: _S) -> _S:
    """A copy with every sensitive value emptied, and no credentials in its URLs."""
    copy: Any = type(spec)()
    copy.CopyFrom(spec)
    _empty_sensitive_fields(copy)
    if isinstance(copy, RunSpec):
        for repo in copy.repos:
            repo.url = without_credentials(repo.url)
        for probe in copy.probes:
            probe.url = probe.url.partition("?")[0]  # An env value may have been expanded there.
    redacted: _S = copy
    return redacted


def without_credentials(url: str) -> str:
    return _LOGIN.sub(r"\1\2", url).partition("?")[0]


def _empty_sensitive_fields(message: Any) -> None:
    for field, value in message.ListFields():
        if is_sensitive(field):
            if is_map(field):
                value.update(dict.fromkeys(value, ""))
            else:
                message.ClearField(field.name)
        elif field.message_type is not None and _holds_sensitive(field.message_type):
            for item in value if field.is_repeated else (value,):
                _empty_sensitive_fields(item)


@cache
def _holds_sensitive(message: Descriptor) -> bool:
    return any(
        is_sensitive(field) or (field.message_type and _holds_sensitive(field.message_type))
        for field in message.fields
    )
