"""The parts of dstack's format that Skerry does not act on, so that each is answered by name."""

from collections.abc import Mapping
from typing import Final, NamedTuple

_NO: Final = frozenset({"false", "no", "off"})

# Each with its message.
REFUSED_TYPES: Final = {
    "gateway": (
        "Skerry does not support dstack's type `gateway`; it serves every service itself, "
        "so remove the document"
    ),
    "preset": "Skerry does not support dstack's type `preset`; write the run as a `service`",
    "volume": (
        "Skerry does not support dstack's type `volume`; mount a folder of the host's "
        "with `volumes: [/on/host:/in/container]`"
    ),
}

NETWORK_VOLUMES: Final = (
    "Skerry does not support dstack's network volumes; "
    "mount a folder of the host's, as in `/on/host:/in/container`"
)
REPLICA_GROUPS: Final = (
    "Skerry does not support dstack's replica groups; write one service for each group"
)
_USE_OPENAI: Final = "serve the model's OpenAI-compatible API, which TGI has under `/v1`"
REFUSED_VALUES: Final = {
    "skerry.runs.v1.ModelFormat": {"tgi": f"Skerry does not support dstack's `tgi`; {_USE_OPENAI}"}
}


class DstackKey(NamedTuple):
    """A key that is refused, unless its value cannot change the result."""

    remedy: str
    harmless: frozenset[str] | None = _NO  # None if every value is. An empty list always is.
    stands_for: tuple[str, ...] = ()  # Fields that are not missed once this is refused.


_BACKEND_OPTIONS: Final = DstackKey("it only tunes Vast.ai, which Skerry does not rent from", None)
_RESERVATION: Final = DstackKey("remove it, or enrol the reserved machines as an SSH fleet")

# By the message whose keys they would be.
DSTACK_KEYS: Final[Mapping[str, Mapping[str, DstackKey]]] = {
    "skerry.runs.v1.RunSpec": {
        "backend_options": _BACKEND_OPTIONS,
        "docker": DstackKey("use `privileged: true` with an `image` that has Docker"),
        "dstack": DstackKey("give the job `SKERRY_ADDRESS` and `SKERRY_TOKEN` in `env`"),
        "gateway": DstackKey("Skerry serves every service itself", _NO | {"true", "yes", "on"}),
        "groups": DstackKey("write one run for each group", stands_for=("commands",)),
        "home_dir": DstackKey("it is obsolete", None),
        "https": DstackKey("TLS is not set for one service at a time", _NO | {"auto"}),
        "reservation": _RESERVATION,
        "setup": DstackKey("put these first in `commands`, or in `init` for a dev environment"),
    },
    "skerry.runs.v1.Mount": {
        "name": DstackKey(
            "it names a network volume; give a folder of the host's as `instance_path`",
            frozenset(),
            ("instance_path",),
        )
    },
    "skerry.runs.v1.Model": {
        "chat_template": DstackKey(_USE_OPENAI),
        "eos_token": DstackKey(_USE_OPENAI),
    },
    "skerry.runs.v1.ServicePort": {
        "local_port": DstackKey("a service is reached at its URL", None)
    },
    "skerry.fleets.v1.FleetSpec": {
        "backend_options": _BACKEND_OPTIONS,
        "reservation": _RESERVATION,
    },
}
