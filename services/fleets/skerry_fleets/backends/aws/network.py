"""One region's subnets, and the security and placement groups that we keep there."""

import contextlib
from collections.abc import Sequence, Set
from typing import Any, Final, NamedTuple

from skerry_fleets.backends.aws.calls import Calls, Json
from skerry_fleets.backends.cloud import CLUSTER_TAG, INSTALLATION_TAG, Account, digest
from skerry_fleets.backends.protocol import NotYet, RegionUnusable

# On each rule that is ours to take away again.
_OURS: Final = "Skerry"
_IN_USE_OR_GONE: Final = (
    *("DependencyViolation", "InvalidGroup.InUse", "InvalidPlacementGroup.InUse"),
    *("InvalidGroup.NotFound", "InvalidPlacementGroup.Unknown"),
)


class Subnet(NamedTuple):
    zone: str
    id: str
    vpc: str


class Network:
    def __init__(self, account: Account, calls: Calls) -> None:
        self._account = account
        self._calls = calls

    async def subnets(self) -> Sequence[Subnet]:
        """Those to launch in, which are of one VPC, in a fixed order."""
        options, region = self._account.options, self._calls.region
        if named := options.get("subnets"):
            found = await self._subnets(subnet_id=named)
            remedy = "Add one to `subnets`"
        elif named := options.get("vpcs"):
            found = await self._reachable(await self._subnets(vpc_id=named))
            remedy = "Add a VPC with a public subnet to `vpcs`, or set `public_ip: false`"
        else:
            found = await self._subnets(default_for_az=["true"])
            remedy = "It has no default VPC, so set `vpcs` or `subnets`"
        if not found:
            raise RegionUnusable(f"AWS has no subnet to use in {region}. {remedy} in config.yml.")
        if len({one.vpc for one in found}) > 1:
            raise RegionUnusable(f"config.yml names two VPCs in {region}. Keep to one of them.")
        return found

    async def ssh_group(self, vpc: str) -> str:
        account = self._account
        group = await self._group(f"{account.prefix}-ssh-{digest(account.settings.name)}", vpc)
        wanted = {(account.ssh_port, source) for source in account.ssh_sources}
        present = {
            (rule["FromPort"], source["CidrIp"]): source.get("Description")
            for rule in group.get("IpPermissions", ())
            for source in rule.get("IpRanges", ())
            if rule["IpProtocol"] == "tcp" and rule["FromPort"] == rule["ToPort"]
        }
        for port, source in sorted(wanted - present.keys()):
            await self._allow(group, _tcp(port, {"CidrIp": source, "Description": _OURS}))
        for port, source in sorted(present.keys() - wanted):
            if present[port, source] == _OURS:
                await self._calls.ec2(
                    "revoke_security_group_ingress",
                    ["InvalidPermission.NotFound"],
                    GroupId=group["GroupId"],
                    IpPermissions=[_tcp(port, {"CidrIp": source})],
                )
        return str(group["GroupId"])

    async def cluster_group(self, vpc: str, cluster: str) -> str:
        group = await self._group(f"{self._account.prefix}-{cluster}", vpc, cluster)
        if not any(rule.get("UserIdGroupPairs") for rule in group.get("IpPermissions", ())):
            members = [{"GroupId": group["GroupId"]}]
            await self._allow(group, {"IpProtocol": "-1", "UserIdGroupPairs": members})
        return str(group["GroupId"])

    async def placement_group(self, cluster: str, zone: str) -> str:
        """One for each zone, since a group stays bound to that of its first machine."""
        name = f"{self._account.prefix}-{cluster}-{zone}"
        await self._calls.ec2(
            "create_placement_group",
            ["InvalidPlacementGroup.Duplicate"],
            GroupName=name,
            Strategy="cluster",
            TagSpecifications=self._tags("placement-group", cluster),
        )
        return name

    async def tidy(self, clusters: Set[str]) -> None:
        ours = {"tag_skerry_installation": [self._account.installation]}
        for kind, key, name in (
            ("security_group", "SecurityGroups", "GroupId"),
            ("placement_group", "PlacementGroups", "GroupName"),
        ):
            for group in await self._calls.every(f"describe_{kind}s", key, **ours):
                if (cluster := tags_of(group).get(CLUSTER_TAG)) and cluster not in clusters:
                    await self._calls.ec2(f"delete_{kind}", _IN_USE_OR_GONE, **{name: group[name]})

    async def _subnets(self, **filters: Sequence[str]) -> list[Subnet]:
        found = await self._calls.every("describe_subnets", "Subnets", **filters)
        return sorted(
            Subnet(one["AvailabilityZone"], one["SubnetId"], one["VpcId"]) for one in found
        )

    async def _reachable(self, subnets: Sequence[Subnet]) -> list[Subnet]:
        """A public address needs an internet gateway, and a machine without one needs NAT."""
        if not subnets:
            return []
        is_public: dict[str, bool] = {}  # By subnet, or for a main table by VPC.
        vpcs = {one.vpc for one in subnets}
        for table in await self._calls.every("describe_route_tables", "RouteTables", vpc_id=vpcs):
            has_gateway = any(
                one.get("GatewayId", "").startswith("igw-") for one in table["Routes"]
            )
            for link in table["Associations"]:
                is_public[table["VpcId"] if link["Main"] else link.get("SubnetId")] = has_gateway
        public = [one for one in subnets if is_public.get(one.id, is_public.get(one.vpc))]
        if self._account.public_ip:
            return public
        return [one for one in subnets if one not in public] or public

    async def _group(self, name: str, vpc: str, cluster: str = "") -> Json:
        with contextlib.suppress(IndexError):
            found = await self._calls.every(
                "describe_security_groups", "SecurityGroups", group_name=[name], vpc_id=[vpc]
            )
            return found[0]
        made = await self._calls.ec2(
            "create_security_group",
            ["InvalidGroup.Duplicate"],
            GroupName=name,
            Description="Traffic inside a Skerry cluster" if cluster else "SSH for Skerry",
            VpcId=vpc,
            TagSpecifications=self._tags("security-group", cluster),
        )
        if not made:
            raise NotYet("AWS has yet to show the group that was made for it.")
        return made

    async def _allow(self, group: Json, rule: Json) -> None:
        await self._calls.ec2(
            "authorize_security_group_ingress",
            ["InvalidPermission.Duplicate"],
            GroupId=group["GroupId"],
            IpPermissions=[rule],
        )

    def _tags(self, kind: str, cluster: str) -> list[Json]:
        tags = {INSTALLATION_TAG: self._account.installation, CLUSTER_TAG: cluster}
        return [tagging(kind, {key: value for key, value in tags.items() if value})]


def tagging(kind: str, tags: Json) -> Json:
    return {"ResourceType": kind, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}


def tags_of(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags", ())}


def _tcp(port: int, source: Json) -> dict[str, Any]:
    return {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, "IpRanges": [source]}
