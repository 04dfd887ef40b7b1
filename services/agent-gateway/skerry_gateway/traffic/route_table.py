"""All services' routes as one table. Only the parts that changed are packed again."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial

from skerry.gateway.v1.internal_pb2 import Policy
from skerry.gateway.v1.routes_pb2 import Route, RouteModel
from skerry_chassis.data_plane import ROUTE_TABLE
from skerry_gateway.traffic import guards, limits, packing
from skerry_gateway.traffic.ways_in import WaysIn, model_routes

MAX_MODEL_LIST_BYTES = 1 << 20


class RouteTable:
    def __init__(self, domain: str) -> None:
        self._domain = domain
        self._parts: dict[Hashable, bytes] = {}
        self._last_parts: dict[Hashable, bytes] = {}

    def packed(self, routes: Iterable[Route], policy: Policy) -> bytes:
        self._last_parts, self._parts = self._parts, {}
        # Of two with one name or one model, the newer gets the requests.
        by_age = sorted(routes, key=lambda one: one.rules.create_time.ToNanoseconds())
        members = {
            project: guards.members_of(policy, project)
            for project in {one.rules.project for one in by_age}
        }
        services = {
            (rules.project, rules.name): WaysIn(one.run_id, rules, members[rules.project])
            for one in by_age
            if (rules := one.rules)
        }.values()
        paths = [self._part(("path", _key(one)), partial(_by_path, one)) for one in services]
        hosts = [self._part(("host", _key(one)), partial(self._by_host, one)) for one in services]
        head = self._head(services, policy)
        return b"".join(
            [head, packing.host_of_all_names([*paths, *self._models(services)]), *hosts]
        )

    def _head(self, services: Iterable[WaysIn], policy: Policy) -> bytes:
        limited = {one.run_id: one.rules.limits for one in services if one.rules.limits}
        fields = {
            "name": ROUTE_TABLE,
            "ignore_port_in_host_matching": True,
            "max_direct_response_body_size_bytes": MAX_MODEL_LIST_BYTES,
            "typed_per_filter_config": limits.buckets(limited),
        }
        tokens = self._part(
            ("tokens", *policy.token_ids),
            lambda: packing.table_part({"typed_per_filter_config": guards.for_all_routes(policy)}),
        )
        return self._part(repr(fields), partial(packing.table_part, fields)) + tokens

    def _models(self, services: Iterable[WaysIn]) -> Iterator[bytes]:
        projects: dict[str, dict[str, tuple[WaysIn, RouteModel]]] = defaultdict(dict)
        for one in services:
            for model in one.rules.models:
                projects[one.rules.project][model.name] = one, model
        for project, models in projects.items():
            served = list(models.values())
            key = "models", *(_key(one) for one, _ in served)
            yield self._part(key, partial(_by_model, project, served))

    def _by_host(self, ways: WaysIn) -> bytes:
        hosts = [ways.by_host(self._domain)] if self._domain else []
        return packing.table_part({"virtual_hosts": hosts})

    def _part(self, key: Hashable, pack: Callable[[], bytes]) -> bytes:
        self._parts[key] = self._last_parts[key] if key in self._last_parts else pack()
        return self._parts[key]


def _by_path(ways: WaysIn) -> bytes:
    return packing.routes(ways.by_path())


def _by_model(project: str, served: list[tuple[WaysIn, RouteModel]]) -> bytes:
    return packing.routes(model_routes(project, served, served[0][0].members))


def _key(ways: WaysIn) -> Hashable:
    return ways.run_id, ways.rules.SerializeToString(deterministic=True), ways.members
