"""Finding the replicas that an address setting stands for."""

import asyncio
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass

from skerry.addresses import Address, parse_address
from skerry_chassis.listening import as_ip, is_socket
from skerry_chassis.outages import report

LOOKUP_SECONDS = 2


@dataclass(frozen=True)
class Replicas:
    """A Unix socket, a list of IP addresses, or a name that stands for all of its addresses."""

    target: str  # In gRPC's own notation, for a channel that balances over them.
    fixed: tuple[str, ...] = ()
    name: tuple[str, int] | None = None

    @classmethod
    def parse(cls, text: str) -> "Replicas":
        if is_socket(text):
            return cls(text, (text,))
        pairs = [parse_address(one) for one in text.split(",")]
        versions = {ip.version if (ip := as_ip(host)) else None for host, _ in pairs}
        if versions == {None} and len(pairs) == 1:
            return cls(f"dns:///{pairs[0]}", name=pairs[0])
        if len(versions) > 1 or None in versions:
            raise ValueError("give one name, or a list of IP addresses of one version")
        scheme, addresses = f"ipv{versions.pop()}:", [str(pair) for pair in pairs]
        return cls(scheme + ",".join(addresses), tuple(scheme + one for one in addresses))

    async def changes(self) -> AsyncIterator[set[str]]:
        """Each replica's own target, now and after each change."""
        if self.name is None:
            yield set(self.fixed)
            await asyncio.Event().wait()
        known: set[str] = set()
        has_failed = False
        while self.name:
            try:
                found = await _look_up(*self.name)
            except OSError as error:  # Those that were known may well be there still.
                if not has_failed:
                    report(f"looking up {self.name[0]}", error)
                has_failed = True
            else:
                has_failed = False
                if found != known:
                    yield (known := found)
            await asyncio.sleep(LOOKUP_SECONDS)


async def _look_up(host: str, port: int) -> set[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return {
        f"ipv{6 if family == socket.AF_INET6 else 4}:{Address(str(place[0]), port)}"
        for family, *_, place in found
    }
