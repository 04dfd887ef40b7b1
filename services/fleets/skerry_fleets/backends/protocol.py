"""What fleets needs of a source of machines, and the ways in which a call to one can fail."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from typing import Protocol

from skerry.offers.v1.offers_pb2 import Offer


@dataclass(frozen=True)
class HostKey:
    """Both halves, as OpenSSH writes them."""

    public: str
    private: str = field(repr=False)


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
    # The fleet's ID, if its machines must share a fast network.
    cluster: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)
    # For its sshd, where the provider lets us choose.
    host_key: HostKey | None = None
    # It is known that no earlier order with this ID made a machine, so none need be looked for.
    is_new: bool = False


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
    # Whether its sshd has its order's `host_key`.
    has_host_key: bool = False
    # Where the backend chose it.
    zone: str = ""
    # Its price there for an hour, where that may differ from its offer's.
    rate_nanos: int | None = None


class BackendError(Exception):
    """Its text is short, printable, free of credentials, and meant for the fleet's owner."""


class NoCapacity(BackendError):
    """The provider has no such machine now. This call made nothing."""


class ClusterZoneFull(NoCapacity):
    """Only in the zone that its cluster is in. The cluster might fit in another."""


class NoQuota(BackendError):
    """The account may not have another such machine. This call made nothing."""


class Denied(BackendError):
    """The credentials, the settings or the request are wrong. This call did nothing."""


class RegionUnusable(Denied):
    """As Denied, but only of the offer's region."""


class OfferRefused(Denied):
    """As Denied, but only of this offer."""


class Throttled(BackendError):
    """This call did nothing, and the same call should be made later."""

    def __init__(self, message: str, retry_after: timedelta | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NotYet(Throttled):
    """We hold this call back ourselves, to keep to a limit. Other kinds of call may go on."""


class OutcomeUnknown(BackendError):
    """The call may have had its effect, or may yet. Only a later look can tell."""


class PartialListing(OutcomeUnknown):
    """Some regions were not listed, so it says nothing of the machines there."""

    def __init__(
        self, message: str, machines: Sequence[ProviderMachine], silent_regions: Set[str]
    ) -> None:
        super().__init__(message)
        self.machines = machines
        self.silent_regions = silent_regions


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

    @property
    def may_repeat_at_once(self) -> bool:
        """Whether a repeated create is safe even while listings lag the first."""

    async def create(self, order: Order) -> ProviderMachine:
        """Rent the machine, or return the one that an earlier order with this ID made."""

    async def find(self, id_: str, offer: Offer | None) -> ProviderMachine | None:
        """The machine, unless it is gone. The offer, where it is known, says where to look."""

    async def list(self) -> Sequence[ProviderMachine]:
        """Every machine that is not gone. It fails rather than return a part."""

    async def delete(self, id_: str, offer: Offer | None) -> None:
        """Begin to remove the machine, if it exists. It is gone when `find` no longer sees it."""

    async def tidy(self, clusters: Set[str]) -> None:
        """Remove the firewalls and placement groups of all clusters but these."""
