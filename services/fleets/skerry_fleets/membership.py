"""Deciding which instances a fleet has, from the hosts that its spec names."""

import base64
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from skerry.fleets.v1.spec_pb2 import BlockMode, Blocks, FleetSpec, ProxyJump, Runtime, SshHost
from skerry.gateway.v1.internal_pb2 import HostAccess, LocalTransport, SshLogin, SshTransport
from skerry.money import parse_usd
from skerry_fleets.backends.protocol import HostKey, ProviderMachine
from skerry_fleets.instances import drain
from skerry_fleets.model import LEAVING, Fleet, Instance, InstancePhase
from skerry_spec.fitting import AUTO, SHARED
from skerry_spec.references import resolve_secrets

SSH_PORT = 22


@dataclass(frozen=True)
class Member:
    """One host, as a spec describes it. Its address tells it from the others."""

    address: str
    hostname: str
    blocks: int
    runtime: int
    rate_nanos: int
    access: HostAccess
    peer_network: str = ""


def local_member(rate_nanos: int) -> Member:
    return Member(
        "", "", SHARED, Runtime.RUNTIME_PROCESS, rate_nanos, HostAccess(local=LocalTransport())
    )


def members_of(spec: FleetSpec) -> list[Member]:
    return [_member(spec, host) for host in spec.ssh_config.hosts]


def free_names(fleet: Fleet, taken: Collection[str]) -> Iterator[str]:
    return (name for n in itertools.count() if (name := f"{fleet.name}-{n}") not in taken)


def reconcile(
    fleet: Fleet,
    current: Sequence[Instance],
    members: Sequence[Member],
    now: datetime,
    new_id: Callable[[], str],
    digest: Callable[[bytes], bytes],
) -> list[Instance]:
    """Every instance as it should now be: those of the members, in order, and then the rest."""
    unclaimed = {instance.address: instance for instance in current}
    names = free_names(fleet, {instance.name for instance in current})
    wanted = []
    for member in members:
        instance = unclaimed.pop(member.address, None) or Instance(
            new_id(), fleet.id, next(names), InstancePhase.ENROLLING, now
        )
        wanted.append(
            _conform(
                instance, member, digest(member.access.SerializeToString(deterministic=True)), now
            )
        )
    return [*wanted, *(drain(instance, now) for instance in unclaimed.values())]


def _conform(instance: Instance, member: Member, access_digest: bytes, now: datetime) -> Instance:
    # Applying again is how a user retries a host that has never worked.
    never_worked = instance.phase is InstancePhase.UNREACHABLE and not instance.has_enrolled
    if access_digest != instance.access_digest or instance.phase in LEAVING or never_worked:
        instance = replace(
            instance.advance(InstancePhase.ENROLLING, now),
            access_digest=access_digest,
            access_version=instance.access_version + 1,
            problem="",
        )
    return replace(
        instance,
        address=member.address,
        hostname=member.hostname,
        blocks=member.blocks,
        runtime=member.runtime,
        rate_nanos=member.rate_nanos,
        peer_network=member.peer_network,
    )


def _member(spec: FleetSpec, host: SshHost) -> Member:
    shared = spec.ssh_config
    login = SshLogin(
        hostname=host.hostname.lower(),
        port=host.port or shared.port or SSH_PORT,
        user=host.user or shared.user,
        private_key=host.ssh_key.private or shared.ssh_key.private,
    )
    env = {name: resolve_secrets(text, {}) for name, text in spec.env.items()}  # It unescapes.
    jump = _jump(host.proxy_jump) or _jump(shared.proxy_jump)
    return Member(
        address=" via ".join(
            address_of(one.user, one.hostname, one.port) for one in (login, jump) if one is not None
        ),
        hostname=login.hostname,
        blocks=blocks_of(host.blocks if host.HasField("blocks") else spec.blocks),
        runtime=spec.runtime,
        rate_nanos=parse_usd(spec.price_usd or "0"),
        access=HostAccess(ssh=SshTransport(host=login, jump=jump), env=env),
        peer_network=host.internal_ip or shared.network,
    )


def _jump(jump: ProxyJump) -> SshLogin | None:
    if not jump.hostname:
        return None
    return SshLogin(
        hostname=jump.hostname.lower(),
        port=jump.port or SSH_PORT,
        user=jump.user,
        private_key=jump.ssh_key.private,
    )


def way_to(machine: ProviderMachine, private_key: str, host_key: HostKey) -> HostAccess:
    login = SshLogin(
        hostname=machine.host, port=machine.port, user=machine.user, private_key=private_key
    )
    if machine.has_host_key:
        login.host_key = base64.b64decode(host_key.public.split()[1])
    return HostAccess(ssh=SshTransport(host=login), rented=True)


def address_of(user: str, hostname: str, port: int) -> str:
    host = f"[{hostname}]" if ":" in hostname else hostname
    return f"{user}@{host}:{port}"


def blocks_of(blocks: Blocks) -> int:
    modes = {BlockMode.BLOCK_MODE_AUTO: AUTO, BlockMode.BLOCK_MODE_SHARED: SHARED}
    return modes.get(blocks.mode, blocks.count or 1)
