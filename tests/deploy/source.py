"""What the product's source says about its own deployment."""

import re

from tests.support.tools import REPOSITORY

_PEERS = {
    "SKERRY_RUNS_ADDRESS": "runs",
    "SKERRY_FLEETS_ADDRESS": "fleets",
    "SKERRY_OFFERS_ADDRESS": "offers",
    "SKERRY_METERING_ADDRESS": "metering",
    "SKERRY_GATEWAY_ADDRESS": "agent-gateway",
}


def _text_of(*folders):
    return "".join(path.read_text() for one in folders for path in (REPOSITORY / one).rglob("*.py"))


def settings():
    """The names that the code has in quotes, which leaves out those that it only speaks of."""
    return set(re.findall(r'"(SKERRY_[A-Z_]+)"', _text_of("libs", "services")))


def peers_of(service):
    """The services that it calls, by the setting that holds each one's address."""
    text = _text_of(f"services/{service}")
    names = {name for name in _PEERS if f'"{name}"' in text}
    if "follow_policy()" in text and service != "agent-gateway":
        names.add("SKERRY_GATEWAY_ADDRESS")
    return {name: _PEERS[name] for name in names}
