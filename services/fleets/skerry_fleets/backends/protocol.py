"""What fleets needs of a source of machines, and the ways in which a call to one can fail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from typing import Protocol

from skerry.offers.v1.offers_pb2 import Offer


@dataclass(frozen=True)
class Order:
    # The instance's ID, which is the machine's tag and makes a repeated create safe.
    id: str
    # Its `disk_gb` is the size to rent, where the renter chooses.
    offer: Offer
    # One line of `authorized_keys`.
    public_key: str
    project: str = ""
    fleet: str = ""
    # Whether the fleet's machines must share a fast network.
    is_cluster: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)


class MachineState(StrEnum):
    PENDING = "pending"
    # It has an address. Its sshd may not be up yet.
    RUNNING = "running"
    # It will never run a job again, but may still cost.
    LEAVING = "leaving"


@dataclass(frozen=True)
class ProviderMachine:
    # The ID of the order. A listing may also hold IDs that are not UUIDs.
    id: str
    state: MachineState
    host: str = ""
    port: int = 22
    user: str = ""


class BackendError(Exception):
    """Its text is short, printable, free of credentials, and meant for the fleet's owner."""


class NoCapacity(BackendError):
    """The provider has no such machine now. This call made nothing."""


class NoQuota(BackendError):
    """The account may not have another such machine. This call made nothing."""


class Denied(BackendError):
    """The credentials, the settings or the request are wrong. This call did nothing."""


class Throttled(BackendError):
    """This call did nothing, and the same call should be made later."""

    def __init__(self, message: str, retry_after: timedelta | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class OutcomeUnknown(BackendError):
    """The call may have had its effect, or may yet. Only a later look can tell."""


class Backend(Protocol):
    """One installation's view of a provider: it never sees or touches another's machines.

    A call that fails raises a BackendError. No failure means that a machine is absent.
    """

    @property
    def listing_lag(self) -> timedelta:
        """For how long after a create `find` and `list` may miss the machine."""

    @property
    def call_limit(self) -> timedelta:
        """The longest that a call takes to return or fail."""

    async def create(self, order: Order) -> ProviderMachine:
        """Rent the machine, or return the one that an earlier order with this ID made."""

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        """The machine, unless it is gone. The offer, where it is known, says where to look."""

    async def list(self) -> Sequence[ProviderMachine]:
        """Every machine that is not gone. It fails rather than return a part."""

    async def delete(self, id_: str, offer: Offer | None) -> None:
        """Begin to remove the machine, if it exists. It is gone when `find` no longer sees it."""
