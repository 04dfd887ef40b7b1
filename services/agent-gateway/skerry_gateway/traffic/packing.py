"""Envoy's JSON as the bytes of xDS. It takes seconds to import, so that waits for a service."""

import importlib
from collections.abc import Iterable
from functools import lru_cache

import betterproto2
from envoy_data_plane.envoy.config.cluster.v3 import Cluster, OutlierDetection
from envoy_data_plane.envoy.config.core.v3 import TypedExtensionConfig
from envoy_data_plane.envoy.config.endpoint.v3 import ClusterLoadAssignment, LocalityLbEndpoints
from envoy_data_plane.envoy.config.route.v3 import RouteConfiguration, VirtualHost
from envoy_data_plane.envoy.service.discovery.v3 import DiscoveryRequest, DiscoveryResponse
from envoy_data_plane.google.protobuf import Any, BytesValue

from skerry_gateway.traffic import clusters
from skerry_gateway.traffic.clusters import Json, Target
from skerry_gateway.traffic.discovery import Request, Response

# Importing a module is what makes its types known by their URLs.
for _extension in (
    "filters.http.jwt_authn",
    "filters.http.local_ratelimit",
    "filters.http.rbac",
    "retry.host.previous_hosts",
    "upstreams.http",
):
    importlib.import_module(f"envoy_data_plane.envoy.extensions.{_extension}.v3")
importlib.import_module("envoy_data_plane.envoy.config.rbac.v3")


def read_request(data: bytes) -> Request:
    request = DiscoveryRequest.parse(data)
    refusal = request.error_detail.message if request.error_detail else None
    return Request(request.type_url, request.response_nonce, request.resource_names, refusal)


def write_response(response: Response) -> bytes:
    resources = [Any(type_url=response.kind, value=one) for one in response.resources.values()]
    version = response.nonce
    return bytes(DiscoveryResponse(version, resources, type_url=response.kind, nonce=version))


def cluster(run_id: str) -> bytes:
    # `from_dict` misspells this field's name.
    ignoring_statuses = Cluster(outlier_detection=OutlierDetection(enforcing_consecutive_5xx=0))
    return _packed(Cluster, clusters.cluster(run_id)) + bytes(ignoring_statuses)


def assignment(run_id: str, targets: Iterable[Target]) -> bytes:
    head = bytes(ClusterLoadAssignment(cluster_name=clusters.cluster_name(run_id)))
    return head + _as_field(2, b"".join(map(_endpoint, targets)))


def extension(config: Json) -> bytes:
    return _packed(TypedExtensionConfig, config)


def table_part(fields: Json) -> bytes:
    return _packed(RouteConfiguration, fields)


def routes(some: list[Json]) -> bytes:
    return _packed(VirtualHost, {"routes": some})


def host_of_all_names(packed_routes: Iterable[bytes]) -> bytes:
    """A part of the route table."""
    return _as_field(2, bytes(VirtualHost(name="paths", domains=["*"])) + b"".join(packed_routes))


def _endpoint(target: Target) -> bytes:
    """Packing takes a millisecond, so paths of one length share a form that is packed once."""
    address, takes_requests, model = target
    if isinstance(address, int):
        return _packed_endpoint(target)
    blank = b"\0" * len(path := address.encode())
    return _packed_endpoint(Target(blank.decode(), takes_requests, model)).replace(blank, path, 1)


@lru_cache(maxsize=2000)
def _packed_endpoint(target: Target) -> bytes:
    return _packed(LocalityLbEndpoints, {"lb_endpoints": [clusters.endpoint(target)]})


def _packed(kind: type[betterproto2.Message], fields: Json) -> bytes:
    return bytes(kind.from_dict(fields))


def _as_field(number: int, message: bytes) -> bytes:
    """Packed messages merge when they are joined, so cached parts need only this wrapping."""
    length_and_content = bytes(BytesValue(message))[1:] or b"\0"
    return bytes([number << 3 | 2]) + length_and_content
