"""From the operator's settings to backends that can be called."""

from collections.abc import Callable, Iterable, Mapping

from skerry_chassis.backends import BackendSettings
from skerry_fleets.backends.bounded import BoundedBackend
from skerry_fleets.backends.command import CommandBackend
from skerry_fleets.backends.protocol import Backend

TYPES: Mapping[str, Callable[[BackendSettings, str], Backend]] = {"command": CommandBackend}


def open_backends(settings: Iterable[BackendSettings], installation: str) -> Mapping[str, Backend]:
    """Those that launch machines, by name. Nothing is called yet."""
    return {
        one.name: BoundedBackend(TYPES[one.type](one, installation))
        for one in settings
        if one.launches
    }
