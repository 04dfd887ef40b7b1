"""How long an instance may stay in each transient phase."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final

from skerry_fleets.model import Instance, InstancePhase

# Leaving has no deadline: it ends when the host confirms, or an operator declares it gone.
OWN: Final[Mapping[InstancePhase, timedelta]] = {InstancePhase.ENROLLING: timedelta(minutes=2)}

# UNREACHABLE lasts for `host_grace`, which the gateway counts, since only it knows when it was
# trying. DRAINING lasts as long as the jobs do, or until the host is lost.
RENTED: Final[Mapping[InstancePhase, timedelta]] = {
    InstancePhase.REQUESTED: timedelta(minutes=10),
    InstancePhase.LAUNCHING: timedelta(minutes=20),
    InstancePhase.ENROLLING: timedelta(minutes=15),
    InstancePhase.TERMINATING: timedelta(minutes=10),
    # This one only raises the alarm: no timer may drop the record of what could still cost.
    InstancePhase.DELETING: timedelta(minutes=10),
}


def deadline(instance: Instance) -> datetime | None:
    patience = (RENTED if instance.is_rented else OWN).get(instance.phase)
    return instance.since + patience if patience else None


def is_overdue(instance: Instance, now: datetime) -> bool:
    return (due := deadline(instance)) is not None and now >= due
