"""The VPC that machines join, and the firewall rules and placement policies that we keep."""

from collections.abc import Set
from typing import Final

from skerry_chassis.ids import is_id
from skerry_fleets.backends.cloud import Account, digest
from skerry_fleets.backends.gcp.calls import GOOGLE, Calls
from skerry_fleets.backends.protocol import Denied, NotYet, RegionUnusable
from skerry_fleets.backends.rest import Json

# Ahead of the 1000 that rules have by default, so that a network's open ports stay closed on ours.
_ALLOW_PRIORITY, _DENY_PRIORITY = 900, 901
_EVERYTHING: Final = [{"IPProtocol": "all"}]


class Network:
    def __init__(self, account: Account, calls: Calls) -> None:
        self._account = account
        self._calls = calls
        self._name: str = account.options.get("network", "default")
        # A rule cannot move to another network, so each has rules of its own.
        self._prefix = f"{account.prefix}-{digest(account.settings.name, self._name)[:6]}"

    async def interface(self, region: str) -> Json:
        owner, network = await self._paths()
        found = await self._calls.call("GET", network, tolerate=[404])
        if not found:
            raise Denied(f"{GOOGLE} has no {network}. Correct `project` or `network`.")
        name = self._account.options.get("subnet")
        regional = f"/regions/{region}/subnetworks/"
        names = [one.partition(regional)[2] for one in found.get("subnetworks", ())]
        if not (names := sorted(one for one in names if one and name in (None, one))):
            raise RegionUnusable(
                f"Network {self._name} has no subnet {name or 'at all'} in {region}. "
                "Make one, or correct `subnet` or `regions`."
            )
        return {"network": network, "subnetwork": f"{owner}{regional}{names[0]}"}

    async def ssh_tag(self) -> str:
        """A machine that has this tag takes SSH, and nothing else."""
        tag, account = self._prefix, self._account
        ssh = [{"IPProtocol": "tcp", "ports": [str(account.ssh_port)]}]
        await self._keep_rule(f"{tag}-ssh", tag, allowed=ssh, sourceRanges=account.ssh_sources)
        await self._keep_rule(f"{tag}-rest", tag, denied=_EVERYTHING, sourceRanges=["0.0.0.0/0"])
        return tag

    async def cluster_tag(self, cluster: str) -> str:
        tag = f"{self._prefix}-{cluster}"
        await self._keep_rule(tag, tag, allowed=_EVERYTHING, sourceTags=[tag])
        return tag

    async def placement_policy(self, region: str, cluster: str, zone: str) -> str:
        """One for each zone, since a policy's machines must all be in one."""
        scope = f"{await self._calls.project()}/regions/{region}"
        name = f"{self._account.prefix}-{digest(zone)[:6]}-{cluster}"
        policy = {"name": name, "groupPlacementPolicy": {"collocation": "COLLOCATED"}}
        await self._change("POST", scope, "resourcePolicies", policy)
        return f"{scope}/resourcePolicies/{name}"

    async def tidy(self, clusters: Set[str]) -> None:
        project, (owner, _) = await self._calls.project(), await self._paths()
        ours, paths = f"name eq {self._account.prefix}-.*", []
        async for page in self._calls.pages(f"{owner}/global/firewalls", filter=ours):
            paths += [f"{owner}/global/firewalls/{one['name']}" for one in page.get("items", ())]
        async for page in self._calls.pages(f"{project}/aggregated/resourcePolicies", filter=ours):
            for scope, some in page.get("items", {}).items():
                policies = some.get("resourcePolicies", ())
                paths += [f"{project}/{scope}/resourcePolicies/{one['name']}" for one in policies]
        for path in paths:
            cluster, is_ours = path[-36:], f"/{self._account.prefix}-" in path
            if is_ours and is_id(cluster) and cluster not in clusters:
                await self._calls.call("DELETE", path, tolerate=[400, 404])  # In use, or gone.

    async def _paths(self) -> tuple[str, str]:
        """Of the project that owns the network, which for a shared VPC is another, and of that."""
        if "/" in self._name:
            return self._name.partition("/global/")[0], self._name
        project = await self._calls.project()
        return project, f"{project}/global/networks/{self._name}"

    async def _keep_rule(self, name: str, tag: str, **terms: object) -> None:
        owner, network = await self._paths()
        priority = _DENY_PRIORITY if "denied" in terms else _ALLOW_PRIORITY
        terms |= {"direction": "INGRESS", "priority": priority, "targetTags": [tag]}
        rule = {"name": name, "network": network, **terms}
        found = await self._calls.call("GET", f"{owner}/global/firewalls/{name}", tolerate=[404])
        if not found:
            await self._change("POST", f"{owner}/global", "firewalls", rule)
        elif any(_unordered(found.get(key)) != _unordered(one) for key, one in terms.items()):
            await self._change("PUT", f"{owner}/global", f"firewalls/{name}", rule)

    async def _change(self, method: str, scope: str, path: str, body: Json) -> None:
        operation = await self._calls.call(method, f"{scope}/{path}", body, tolerate=[409])
        if operation and not await self._calls.finish(scope, operation):
            raise NotYet(f"{GOOGLE} is still making {body['name']}.")


def _unordered(value: object) -> object:
    return sorted(value, key=str) if isinstance(value, list) else value
