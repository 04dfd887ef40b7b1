"""What the backends of AWS, Google Cloud and Lambda have in common."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Final

from skerry_chassis.backends import BackendSettings
from skerry_chassis.clouds import Extras
from skerry_fleets.backends.protocol import (
    MachineState,
    Order,
    OutcomeUnknown,
    ProviderMachine,
    RegionUnusable,
)

USER: Final = "skerry"
INSTALLATION_TAG: Final = "skerry-installation"
ID_TAG: Final = "skerry-id"
CLUSTER_TAG: Final = "skerry-cluster"
# AWS allows 50 in all.
MOST_USER_TAGS: Final = 44
MOST_PAGES: Final = 1000


class Account:
    """A backend's settings, with their defaults, as one installation uses them."""

    def __init__(self, settings: BackendSettings, installation: str) -> None:
        self.settings = settings
        self.installation = installation
        self.options = options = settings.options
        self.extras = Extras.of(settings)
        self.images: Sequence[str] = options.get("images", ())
        self.public_ip: bool = options.get("public_ip", True)
        self.ssh_port: int = options.get("ssh_port", 22)
        self.ssh_sources: Sequence[str] = options.get("ssh_sources", ["0.0.0.0/0"])
        self.pins_host_key: bool = options.get("pin_host_key", True)
        self.dead_man_seconds: float = options.get("dead_man_seconds", 3600)
        self.request_seconds: float = options.get("timeout", 30)
        # A create takes several requests.
        self.call_limit = timedelta(seconds=max(30, 4 * self.request_seconds))
        self.listing_lag = timedelta(seconds=options.get("listing_lag", 30))
        # Begins the name of all that it makes, since installations may share an account.
        self.prefix = f"skerry-{digest(installation)}"

    def own_tags(self, order: Order) -> dict[str, str]:
        tags = {
            INSTALLATION_TAG: self.installation,
            ID_TAG: order.id,
            "skerry-project": order.project,
            "skerry-fleet": order.fleet,
            CLUSTER_TAG: order.cluster,
        }
        return {key: value for key, value in tags.items() if value}

    def machine(
        self, id_: str, state: MachineState, public: str | None, private: str | None, zone: str = ""
    ) -> ProviderMachine:
        address = public if self.public_ip else private
        if state is not MachineState.RUNNING or not address:
            state = MachineState.PENDING if state is MachineState.RUNNING else state
            return ProviderMachine(id_, state, zone=zone)
        return ProviderMachine(id_, state, address, self.ssh_port, USER, self.pins_host_key, zone)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:10]


def users_tags(order: Order) -> list[tuple[str, str]]:
    """None can pass for one of ours."""
    tags = sorted(order.tags.items())
    return [tag for tag in tags if not tag[0].lower().startswith("skerry-")][:MOST_USER_TAGS]


@contextlib.contextmanager
def before_launch() -> Iterator[None]:
    """However these calls end, no machine was made, so the next offer can be tried at once."""
    try:
        yield
    except OutcomeUnknown as error:
        raise RegionUnusable(str(error)) from None


@contextlib.contextmanager
def understanding(provider: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise OutcomeUnknown(
            f"{provider}'s answer was not understood ({type(error).__name__}: {error}). "
            "Is a proxy in the way?"
        ) from None
