"""Making, changing and deleting fleets."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import grpc

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry_chassis import audit
from skerry_chassis.access import FIRST_ADMIN, FIRST_PROJECT
from skerry_chassis.database import Database
from skerry_chassis.errors import ApiError, quoted, reused_request_id
from skerry_chassis.ids import new_id
from skerry_chassis.times import utc_now
from skerry_chassis.transaction import Transaction
from skerry_fleets import membership, store, templates
from skerry_fleets.bookkeeping import commit_fleet, commit_instance, lose_attempts
from skerry_fleets.instances import declare_gone, drain
from skerry_fleets.membership import Member
from skerry_fleets.model import LOCAL, Fleet, Host
from skerry_fleets.queues import REAPER, wake_scheduler
from skerry_fleets.vault import Vault


@dataclass(frozen=True)
class Registry:
    database: Database
    vault: Vault

    async def apply(self, project: str, user: str, spec: FleetSpec, request_id: str) -> str:
        """Returns the fleet's ID."""
        digest = self.vault.digest(spec.SerializeToString(deterministic=True))
        spec.name = spec.name or f"fleet-{secrets.token_hex(4)}"
        refuse_local(spec.name)
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            if request_id and (earlier := await store.find_request(tx, project, request_id)):
                if earlier[1] != digest:
                    raise reused_request_id()
                return earlier[0]
            members = membership.members_of(spec)
            for host in await store.hosts_at(tx, [member.address for member in members]):
                _refuse_if_elsewhere(host, project, spec.name)
            fleet = await self._conform(tx, project, user, spec, members)
            self.vault.keep_spec(tx, fleet, spec)
            audit.note(tx, project, "fleet.apply", fleet.name)
            if request_id:
                store.add_request(tx, project, request_id, fleet.id, digest)
        return fleet.id

    async def configure_local(self, rate_nanos: int | None) -> None:
        """Make the local fleet as the settings describe it. With no rate it is switched off."""
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            if rate_nanos is not None:
                members = [membership.local_member(rate_nanos)]
                await self._conform(tx, FIRST_PROJECT, FIRST_ADMIN, FleetSpec(name=LOCAL), members)
            elif fleet := await store.find_fleet_by_name(tx, FIRST_PROJECT, LOCAL):
                await self._delete(tx, fleet, "", force=False)

    async def delete(self, found: Fleet, instance: str, force: bool) -> None:
        refuse_local(found.name)
        async with self.database.transaction() as tx:
            await store.lock_capacity(tx)
            if fleet := await store.find_fleet(tx, found.project, found.id):
                await self._delete(tx, fleet, instance, force)
                details = [f"only instance {instance}"] * bool(instance) + ["by force"] * force
                audit.note(tx, fleet.project, "fleet.delete", fleet.name, ", ".join(details))

    async def _conform(
        self, tx: Transaction, project: str, user: str, spec: FleetSpec, members: Sequence[Member]
    ) -> Fleet:
        now = utc_now()
        known = await store.find_fleet_by_name(tx, project, spec.name)
        hosts = await store.hosts_of_fleets(tx, [known.id]) if known else []
        fleet = known or Fleet(new_id(), project, spec.name, user, now)
        refuse_change_of_kind(spec, hosts)
        fleet = templates.with_template(fleet, spec, hosts)
        commit_fleet(tx, fleet)
        wake_scheduler(tx)
        if fleet.is_cloud:
            for host, new in zip(hosts, templates.conform_machines(fleet, hosts, now), strict=True):
                commit_instance(tx, fleet, host.instance, new, now)
            tx.wake(REAPER, fleet.id)
        else:
            self._conform_members(tx, fleet, hosts, members, now)
        return fleet

    def _conform_members(
        self,
        tx: Transaction,
        fleet: Fleet,
        hosts: Sequence[Host],
        members: Sequence[Member],
        now: datetime,
    ) -> None:
        current = {host.instance.id: host.instance for host in hosts}
        wanted = membership.reconcile(
            fleet, list(current.values()), members, now, new_id, self.vault.digest
        )
        for instance, member in zip(wanted, members, strict=False):
            if (
                instance.id not in current
                or instance.access_version != current[instance.id].access_version
            ):
                self.vault.keep_access(tx, fleet, instance, member.access)
        for instance in wanted:
            commit_instance(tx, fleet, current.get(instance.id), instance, now)

    async def _delete(self, tx: Transaction, fleet: Fleet, instance: str, force: bool) -> None:
        now = utc_now()
        hosts = await store.hosts_of_fleets(tx, [fleet.id])
        if instance:
            hosts = [_find_instance(fleet, hosts, instance)]
        else:
            end = None if hosts else fleet.delete_time or now
            commit_fleet(tx, replace(fleet, deleting=True, delete_time=end, owed=0, message=""))
            wake_scheduler(tx)
        if not hosts:
            self.vault.forget_spec(tx, fleet.id)
        for host in hosts:
            await _delete_instance(tx, host, force, now)


def refuse_change_of_kind(spec: FleetSpec, hosts: Sequence[Host]) -> None:
    if any(host.instance.is_rented != spec.HasField("nodes") for host in hosts):
        has = "hosts of your own" if spec.HasField("nodes") else "rented machines"
        message = (
            f"Fleet {spec.name} has {has}, so it cannot change between `ssh_config` and `nodes`. "
            f"Choose another name, or run `skerry fleet delete {spec.name}` first."
        )
        raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "FLEET_KIND", message)


async def _delete_instance(tx: Transaction, host: Host, force: bool, now: datetime) -> None:
    instance = drain(host.instance, now)
    if force and not instance.reachable:
        await lose_attempts(
            tx, instance, f"Instance {instance.name} was declared gone.", now, release=True
        )
        instance = declare_gone(instance, now)
    commit_instance(tx, host.fleet, host.instance, instance, now)


def _find_instance(fleet: Fleet, hosts: Sequence[Host], name: str) -> Host:
    for host in hosts:
        if host.instance.name in (name.lower(), f"{fleet.name}-{name}"):
            return host
    message = (
        f"Fleet {fleet.name} has no instance {quoted(name)}. "
        f"`skerry fleet get {fleet.name}` lists them."
    )
    raise ApiError(grpc.StatusCode.NOT_FOUND, "INSTANCE_NOT_FOUND", message)


def refuse_local(name: str) -> None:
    if name == LOCAL:
        message = (
            "The fleet `local` is the server's own machine. "
            "`local_fleet` in config.yml changes or removes it."
        )
        raise ApiError(grpc.StatusCode.FAILED_PRECONDITION, "LOCAL_FLEET", message)


def _refuse_if_elsewhere(host: Host, project: str, fleet: str) -> None:
    """This catches the plain case at once. A host under two names is caught when it enrols."""
    if (host.fleet.project, host.fleet.name) != (project, fleet):
        where = f"fleet {host.fleet.name}" if host.fleet.project == project else "another project"
        message = (
            f"Host {host.instance.address} is already enrolled, in {where}. "
            "Take it out of this file, or delete it there first."
        )
        raise ApiError(grpc.StatusCode.ALREADY_EXISTS, "HOST_ENROLLED", message)
