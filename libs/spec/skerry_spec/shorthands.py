"""The one-line forms of messages, such as `arm:2..8` for a Cpu.

Each fills an empty message or raises ValueError with cause and remedy, and may return a warning.
Whether the values make sense is for validation to say, since typed specs do not come through here.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, Final

from google.protobuf.duration_pb2 import Duration

from skerry.common.v1 import resources_pb2 as resources
from skerry.common.v1.policies_pb2 import Retry
from skerry.fleets.v1 import spec_pb2 as fleets
from skerry.runs.v1 import spec_pb2 as runs
from skerry_spec.dstack import NETWORK_VOLUMES
from skerry_spec.gpu_requests import fill_gpu
from skerry_spec.problems import quote
from skerry_spec.ranges import fill_cores, fill_counts, fill_sizes
from skerry_spec.scalars import BOOLEANS, find_enum
from skerry_spec.units import parse_duration, parse_integer

_NANOSECONDS: Final = re.compile(r"([0-9]{1,10})\.([0-9]{9})s")
_PORTS: Final = re.compile(r"(?:([0-9]{1,9}|\*) *: *)?([0-9]{1,9})")
# The colon of a URL's scheme, login or port, or of a Windows drive, does not start the path.
_URL: Final = re.compile(r"[A-Za-z][\w+.-]*://[^/]*[^:]*|[\w.-]+@[\w.-]+:[^:]*")
_LOCAL: Final = re.compile(r"(?:[A-Za-z]:(?=\\|/.*:))?[^:]*")
_SSH_TARGET: Final = re.compile(r"(?:([^@]+)@)?(?:\[([^\]]+)\]|([^:@]+))(?::([0-9]{1,9}))?")


def _duration(text: str, duration: Duration) -> None:
    word = text.strip().lower()
    if BOOLEANS.get(word) is False or word in ("-1", "-1s"):
        duration.seconds = -1
    elif exact := _NANOSECONDS.fullmatch(word):  # Finer than a timedelta.
        duration.seconds, duration.nanos = map(int, exact.groups())
    elif word not in BOOLEANS:  # `true` asks for the default, which is left unwritten.
        length = parse_duration(text)
        duration.seconds = length.days * 86400 + length.seconds
        duration.nanos = length.microseconds * 1000


def _cpu(text: str, cpu: Any) -> None:
    tokens = [token.strip() for token in text.split(":")]
    arches = [token for token in tokens if token[:1].isalpha()]
    counts = [token for token in tokens if not token[:1].isalpha()]
    if len(arches) > 1 or len(counts) > 1:
        raise ValueError(
            f"{quote(text)} has more than one count or architecture; "
            "write a range as `2..8`, and an architecture with it as `arm:2..8`"
        )
    if arches:
        if (arch := find_enum(resources.CpuArch.DESCRIPTOR, arches[0])) is None:
            raise ValueError(
                f"{quote(arches[0])} is neither a number of cores nor an architecture; "
                "write, for example, `4`, `2..8`, `x86` or `arm:8`"
            )
        cpu.arch = arch
    if counts:
        fill_cores(counts[0], cpu.count)


def _retry(text: str, retry: Retry) -> None:
    wanted = BOOLEANS.get(text.strip().lower())
    if wanted is None:
        example = "`{on_events: [error], max_attempts: 3}`"
        raise ValueError(f"{quote(text)} is not a retry; write `true`, `false` or {example}")
    if wanted:
        retry.SetInParent()


def _port(text: str, port: runs.Port) -> None:
    found = _PORTS.fullmatch(text.strip())
    if not found:
        forms = '`8080`, `80:8080` (yours, then the job\'s) or `"*:8080"`'
        raise ValueError(f"{quote(text)} is not a port; write {forms}")
    port.container_port = int(found[2])
    if found[1] != "*":
        port.local_port = int(found[1] or found[2])


def _service_port(text: str, port: runs.ServicePort) -> str | None:
    if text.strip().lower() == "auto":
        port.auto = True
        return None
    found = _PORTS.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{quote(text)} is not a port; write a number such as `8000`, or `auto`")
    port.container_port = int(found[2])
    if found[1] in (None, found[2]):
        return None
    return f"`{found[1]}:` is ignored, as a service is reached at its URL; write `{found[2]}`"


def _mount(text: str, mount: runs.Mount) -> None:
    parts = text.split(":")
    if len(parts) == 3 and parts[2] in ("ro", "rw"):
        raise ValueError(f"a mount has no options, and is always writable; remove `:{parts[2]}`")
    if len(parts) != 2 or not all(parts):
        raise ValueError(f"{quote(text)} is not a mount; write `/on/host:/in/container`")
    if "/" not in parts[0] and parts[0] not in (".", "..", "~"):
        raise ValueError(NETWORK_VOLUMES)
    mount.instance_path, mount.path = parts


def _file(text: str, entry: runs.FileMapping | runs.Repo) -> None:
    entry.local_path, entry.path = _source_and_path(text, _LOCAL)


def _repo(text: str, repo: runs.Repo) -> None:
    if _URL.match(text):
        repo.url, repo.path = _source_and_path(text, _URL)
    else:
        _file(text, repo)


def _source_and_path(text: str, source: re.Pattern[str]) -> tuple[str, str]:
    found = source.match(text)
    end = found.end() if found else 0
    path = text[end + 1 :]
    # The text is not quoted, as a URL may hold a password.
    if not end or ":" in path or (end < len(text) and not path):
        raise ValueError(
            "expected `source` or `source:path`; if either has a `:` of its own, "
            "write them as keys, such as `{local_path: a, path: b}`"
        )
    return text[:end], path


def _allowance(text: str, allowance: runs.ReplicaAllowance) -> None:
    found = re.fullmatch(r"([0-9]{1,9}) *(%?)", text.strip())
    if not found:
        remedy = "write a whole number or percentage, such as `1` or `25%`"
        raise ValueError(f"{quote(text)} is not a number of replicas; {remedy}")
    setattr(allowance, "percent" if found[2] else "count", int(found[1]))


def _blocks(text: str, blocks: Any) -> None:
    if mode := find_enum(fleets.BlockMode.DESCRIPTOR, text):
        blocks.mode = mode
    elif re.fullmatch(r"[0-9]{1,9}", text.strip()):
        blocks.count = int(text)
    else:
        raise ValueError(f"{quote(text)} is not a known value; write a number, `auto` or `shared`")


def _ssh_host(text: str, host: fleets.SshHost) -> None:
    found = _SSH_TARGET.fullmatch(text.strip())
    if not found:  # A bare IPv6 address, or a mistake for validation to name.
        host.hostname = text.strip()
        return
    host.user, host.hostname = found[1] or "", found[2] or found[3]
    if found[4]:
        host.port = int(found[4])


def _sets(field: str, parse: Callable[[str], object] = str) -> Callable[[str, Any], None]:
    return lambda text, message: setattr(message, field, parse(text))


_FORMS: Final[Mapping[Any, Callable[[str, Any], str | None]]] = {
    Duration: _duration,
    Retry: _retry,
    resources.CoreRange: fill_cores,
    resources.CountRange: fill_counts,
    resources.SizeRange: fill_sizes,
    resources.Cpu: _cpu,
    resources.Gpu: fill_gpu,
    resources.Disk: lambda text, disk: fill_sizes(text, disk.size),
    runs.FileMapping: _file,
    runs.Repo: _repo,
    runs.Mount: _mount,
    runs.Port: _port,
    runs.InstanceSelector: _sets("name"),
    runs.Schedule: lambda text, schedule: schedule.cron.append(text),
    runs.Metrics: _sets("port", parse_integer),
    runs.ServicePort: _service_port,
    runs.Model: _sets("name"),
    runs.ReplicaAllowance: _allowance,
    fleets.Blocks: _blocks,
    fleets.FleetNodes: fill_counts,
    fleets.SshHost: _ssh_host,
    fleets.SshKey: _sets("private"),
}
SHORTHANDS: Final[Mapping[str, Callable[[str, Any], str | None]]] = {
    message.DESCRIPTOR.full_name: fill for message, fill in _FORMS.items()
}

# A message's main field can be written in its place: `cpu: {min: 2}` is `cpu: {count: {min: 2}}`.
MAIN_FIELDS: Final = {
    resources.Cpu.DESCRIPTOR.full_name: "count",
    resources.Disk.DESCRIPTOR.full_name: "size",
}
