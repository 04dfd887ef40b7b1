"""What to send one Envoy next, in an order that never routes to what it does not yet have."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

FILTERS: Final = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"
CLUSTERS: Final = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
ENDPOINTS: Final = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
ROUTES: Final = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"

# By kind and name.
Resources = Mapping[str, Mapping[str, bytes]]


class Request(NamedTuple):
    kind: str
    nonce: str
    names: Sequence[str]
    refusal: str | None


class Response(NamedTuple):
    kind: str
    nonce: str
    resources: Mapping[str, bytes]


class Discovery:
    """No step waits for the clusters' acknowledgement: Envoy holds it back until they are warm."""

    def __init__(self, wanted: Resources) -> None:
        self._wanted = wanted
        self._nonces = map(str, itertools.count(1))
        self._subscribed: dict[str, set[str]] = {}
        self._sent: dict[str, dict[str, bytes]] = defaultdict(dict)
        self._pending: dict[str, Response] = {}
        self._accepted: dict[str, dict[str, bytes]] = defaultdict(dict)
        # By kind. What was refused counts as sent, so it is not sent again until it changes.
        self.refusals: dict[str, str] = {}

    def hear(self, request: Request) -> None:
        kind, names = request.kind, set(request.names)
        for name in self._subscribed.get(kind, names) - names:
            self._sent[kind].pop(name, None)
            self._accepted[kind].pop(name, None)
        self._subscribed[kind] = names
        if kind in self._pending and self._pending[kind].nonce == request.nonce:
            answered = self._pending.pop(kind)
            if request.refusal is not None:
                self.refusals[kind] = request.refusal
            else:
                self.refusals.pop(kind, None)
                self._accepted[kind] |= {n: r for n, r in answered.resources.items() if n in names}

    def is_in_force(self, kind: str, name: str) -> bool:
        is_changing = kind in self._pending and name in self._pending[kind].resources
        return not is_changing and self._accepted[kind].get(name) == self._wanted[kind].get(name)

    def has_answered(self, kind: str, name: str) -> bool:
        """Whether Envoy has taken some version of it, or has refused one."""
        return name in self._accepted[kind] or kind in self.refusals

    def responses(self) -> Iterator[Response]:
        yield from self._changes(FILTERS)
        yield from self._clusters()
        if CLUSTERS in self._sent:
            yield from self._changes(ENDPOINTS)
            are_warm = self._accepted[ENDPOINTS].keys() >= self._wanted[CLUSTERS].keys()
            if are_warm or self.refusals.keys() & {CLUSTERS, ENDPOINTS}:
                yield from self._changes(ROUTES)

    def _clusters(self) -> Iterator[Response]:
        """They are sent all together. One is left out only when no route in force names it."""
        sent, wanted = self._sent.get(CLUSTERS), dict(self._wanted[CLUSTERS])
        if sent and not all(self.is_in_force(ROUTES, name) for name in self._wanted[ROUTES]):
            wanted = sent | wanted
        if CLUSTERS in self._subscribed and CLUSTERS not in self._pending and wanted != sent:
            self._sent[CLUSTERS] = wanted
            yield self._response(CLUSTERS, wanted)

    def _changes(self, kind: str) -> Iterator[Response]:
        names, sent = self._subscribed.get(kind, set()), self._sent[kind]
        changed = {
            name: packed
            for name, packed in self._wanted[kind].items()
            if name in names and sent.get(name) != packed
        }
        if changed and kind not in self._pending:
            sent |= changed
            yield self._response(kind, changed)

    def _response(self, kind: str, resources: Mapping[str, bytes]) -> Response:
        self._pending[kind] = Response(kind, next(self._nonces), resources)
        return self._pending[kind]
