"""Which job an SSH user name means, who may enter it, and where a forward may lead."""

import ipaddress
import re
from dataclasses import dataclass

from skerry.common.v1.access_pb2 import Role
from skerry.gateway.v1.gateway_pb2 import User
from skerry_chassis.access import FIRST_PROJECT

_NAME = r"[a-z0-9][a-z0-9_-]{0,63}"
_LOGIN = re.compile(rf"({_NAME})(?:\.({_NAME})(?:\.([0-9]{{1,9}})(?:\.([0-9]{{1,9}}))?)?)?")


@dataclass(frozen=True)
class Target:
    project: str
    run: str
    replica: int = 0
    node: int = 0

    def __str__(self) -> str:
        if self.replica or self.node:
            return f"{self.run} (replica {self.replica}, node {self.node})"
        return self.run


def parse_target(login: str) -> Target | None:
    """Read `RUN[.PROJECT[.REPLICA[.NODE]]]`."""
    if not (match := _LOGIN.fullmatch(login)):
        return None
    run, project, replica, node = match.groups()
    return Target(project or FIRST_PROJECT, run, int(replica or 0), int(node or 0))


def may_enter(user: User, target: Target, is_local: bool = False) -> bool:
    """A local job runs as the server's own user, who can read the installation's keys."""
    role = user.roles.get(target.project, Role.ROLE_UNSPECIFIED)
    return user.admin or (role >= Role.ROLE_MEMBER and not is_local)


def is_loopback(host: str) -> bool:
    """Decided from the text alone: the gateway resolves no name for a client."""
    try:
        return ipaddress.ip_address(host.removeprefix("[").removesuffix("]")).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") in ("localhost", "ip6-localhost")
