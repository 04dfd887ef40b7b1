"""Checking request bodies. A refusal names the field and never quotes a value."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, cast, get_args

from skerry_agent import protocol

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_GPU = re.compile(r"GPU-[\w-]{1,64}|[0-9a-fA-F]{4,8}(:[0-9a-fA-F]{2}){2}\.[0-7]", re.ASCII)
_MAX_LABEL_BYTES = 200
_NUMBER = re.compile(r"[0-9]{1,18}")

Check = Callable[[object, str], None]


class BadRequest(Exception):
    pass


class Piece(NamedTuple):
    """A part of the upload that has this digest and this whole size."""

    digest: str
    size: int
    offset: int
    data: bytes


def is_attempt_id(value: object) -> bool:
    return isinstance(value, str) and _UUID.fullmatch(value) is not None


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _must_be(description: str, holds: Callable[[object], bool]) -> Check:
    def check(value: object, where: str) -> None:
        if not holds(value):
            raise BadRequest(f"{where} must be {description}.")

    return check


def _object(fields: Mapping[str, Check], optional: Collection[str] = ()) -> Check:
    def check(value: object, where: str) -> None:
        if not isinstance(value, dict):
            raise BadRequest(f"{where} must be an object.")
        for name, check_field in fields.items():
            if name in value:
                check_field(value[name], f"{where}.{name}")
            elif name not in optional:
                raise BadRequest(f"{where}.{name} is missing.")

    return check


def _list(check_item: Check, limit: int) -> Check:
    def check(value: object, where: str) -> None:
        if not isinstance(value, list) or len(value) > limit:
            raise BadRequest(f"{where} must be a list of at most {limit} items.")
        for index, item in enumerate(value):
            check_item(item, f"{where}[{index}]")

    return check


def _or_null(check_value: Check) -> Check:
    return lambda value, where: None if value is None else check_value(value, where)


_ID = _must_be("a UUID in lower case, with hyphens", is_attempt_id)
_TEXT = _must_be("a string", lambda value: isinstance(value, str))
_FLAG = _must_be("true or false", lambda value: isinstance(value, bool))
_COUNT = _must_be("an integer that is not negative", _is_count)
_DURATION = _must_be(
    "null or an integer that is not negative", lambda value: value is None or _is_count(value)
)
_ENV = _must_be(
    "an object of strings",
    lambda value: isinstance(value, dict) and all(isinstance(v, str) for v in value.values()),
)
_IF_EXISTS = _must_be("replace, error or skip", lambda value: value in get_args(protocol.IfExists))
_UPLOAD = _must_be(
    "empty or a SHA-256 in lowercase hex",
    lambda value: isinstance(value, str) and (not value or _DIGEST.fullmatch(value) is not None),
)
_INPUT = _object(
    {
        "path": _TEXT,
        "if_exists": _IF_EXISTS,
        "upload": _UPLOAD,
        "url": _TEXT,
        "branch": _TEXT,
        "hash": _TEXT,
    }
)
_LABEL = _must_be(
    f"a string of at most {_MAX_LABEL_BYTES} bytes",
    lambda value: isinstance(value, str) and len(json.dumps(value)) - 2 <= _MAX_LABEL_BYTES,
)
_GPU_ID = _must_be(
    "an NVIDIA UUID or a PCI address",
    lambda value: isinstance(value, str) and _GPU.fullmatch(value) is not None,
)
_CONTAINER = _object(
    {
        "image": _TEXT,
        "registry_username": _TEXT,
        "registry_password": _TEXT,
        "entrypoint": _list(_TEXT, 10_000),
        "args": _list(_TEXT, 10_000),
        "user": _TEXT,
        "privileged": _FLAG,
        "shm_bytes": _COUNT,
        "cpu_milli": _COUNT,
        "memory_bytes": _COUNT,
        "host_network": _FLAG,
        "volumes": _list(_object({"instance_path": _TEXT, "path": _TEXT}), 1000),
    }
)
_CHECK = _object(
    {
        "type": _must_be("http, tcp or exec", lambda value: value in ("http", "tcp", "exec")),
        **dict.fromkeys(("url", "method", "body", "command"), _TEXT),
        "headers": _list(_TEXT, 100),
        **dict.fromkeys(("timeout_ms", "interval_ms", "most_passes", "most_failures"), _COUNT),
        "until_ready": _FLAG,
    }
)
_PORT = _must_be("a port, or 0", lambda value: type(value) is int and 0 <= value < 2**16)
_WATCH = _object(
    {"metrics_port": _PORT, "metrics_path": _TEXT, "idle_percent": _COUNT, "idle_ms": _COUNT}
)
_OPTIONAL_IN_START = {
    "watch": _or_null(_WATCH),
    "gated": _FLAG,
    "paid_for_us": _or_null(_COUNT),
    "serving": _or_null(_object({"port": _PORT, "checks": _list(_CHECK, 16)})),
    "inputs": _list(_INPUT, protocol.MAX_INPUTS),
    "unpack_limit_bytes": _COUNT,
    "labels": _or_null(
        _object({"project": _LABEL, "run_name": _LABEL, "replica": _COUNT, "node": _COUNT})
    ),
    "shell": _TEXT,
    "container": _or_null(_CONTAINER),
    "python": _TEXT,
    "nvcc": _FLAG,
    "gpus": _list(_GPU_ID, 1024),
    "inactivity_ms": _DURATION,
}
_START = _object(
    {
        "attempt_id": _ID,
        "script": _TEXT,
        "env": _ENV,
        "working_dir": _TEXT,
        "max_duration_ms": _DURATION,
        "stop_duration_ms": _DURATION,
        "log_limit_bytes": _COUNT,
        **_OPTIONAL_IN_START,
    },
    optional=_OPTIONAL_IN_START,
)
_COMMANDS = _object(
    {
        "now_us": _COUNT,
        "starts": _list(_START, protocol.MAX_COMMANDS),
        "stops": _list(_object({"attempt_id": _ID, "abort": _FLAG}), protocol.MAX_COMMANDS),
        "releases": _list(_ID, protocol.MAX_COMMANDS),
        "deadlines": _list(
            _object({"attempt_id": _ID, "deadline_us": _COUNT}), protocol.MAX_COMMANDS
        ),
    },
    optional=["releases", "deadlines"],
)
_READ = _object({"attempt_id": _ID, "offset": _COUNT})
_LOGS = _object({"max_bytes": _COUNT, "reads": _list(_READ, protocol.MAX_ATTEMPTS_PER_REQUEST)})
_FORGET = _object({"attempt_ids": _list(_ID, protocol.MAX_ATTEMPTS_PER_REQUEST)})


def _parse(body: bytes, check: Check) -> object:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        raise BadRequest("The body must be JSON.") from None
    check(value, "body")
    return value


def parse_commands(body: bytes) -> protocol.Commands:
    return cast(protocol.Commands, _parse(body, _COMMANDS))


def parse_logs(body: bytes) -> protocol.LogsRequest:
    return cast(protocol.LogsRequest, _parse(body, _LOGS))


def parse_samples(body: bytes) -> protocol.SamplesRequest:
    return cast(protocol.SamplesRequest, _parse(body, _object({"interval_ms": _COUNT})))


def parse_forget(body: bytes) -> protocol.ForgetRequest:
    return cast(protocol.ForgetRequest, _parse(body, _FORGET))


def parse_piece(query: str, body: bytes) -> Piece:
    fields = dict(pair.partition("=")[::2] for pair in query.split("&"))
    if not _DIGEST.fullmatch(fields.get("digest", "")):
        raise BadRequest("digest must be a SHA-256 in lowercase hex.")
    for name in ("size", "offset"):
        if not _NUMBER.fullmatch(fields.get(name, "")):
            raise BadRequest(f"{name} must be an integer that is not negative.")
    piece = Piece(fields["digest"], int(fields["size"]), int(fields["offset"]), body)
    if len(body) > protocol.MAX_UPLOAD_PIECE_BYTES:
        raise BadRequest(f"A piece holds at most {protocol.MAX_UPLOAD_PIECE_BYTES} bytes.")
    if piece.offset + len(body) > piece.size:
        raise BadRequest("The piece must end within size.")
    return piece
