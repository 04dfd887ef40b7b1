"""The methods of `Client` for fleets."""

import contextlib
import math
import uuid
from collections.abc import Generator, Iterator

from skerry.calls import Calls, configure
from skerry.fleets.v1 import fleets_pb2
from skerry.fleets.v1.fleets_pb2_grpc import FleetServiceStub
from skerry.fleets.v1.spec_pb2 import FleetSpec


class FleetCalls(Calls):
    def apply_fleet(self, spec: FleetSpec | str, request_id: str | None = None) -> fleets_pb2.Fleet:
        """Make or change a fleet. Its keys must be given as `ssh_key`."""
        request = fleets_pb2.ApplyFleetRequest(
            project=self.project, request_id=request_id or str(uuid.uuid4())
        )
        configure(request, spec)
        return self._connection.call(lambda channel: FleetServiceStub(channel).ApplyFleet, request)

    def watch_fleet(self, name: str) -> Generator[fleets_pb2.Fleet, None, None]:
        """Yield the fleet now and after each change, until it has been deleted."""
        yield (fleet := self.get_fleet(name))
        request = fleets_pb2.WatchFleetRequest(project=self.project, name=fleet.id)
        while not fleet.HasField("delete_time"):
            changes = self._connection.stream(
                lambda channel: FleetServiceStub(channel).WatchFleet, request, math.inf
            )
            with contextlib.closing(changes):
                for change in changes:
                    if change != fleet:
                        yield (fleet := change)

    def delete_fleet(self, name: str, instance: str = "", force: bool = False) -> fleets_pb2.Fleet:
        """Begin to delete a fleet, or one instance. `force` declares unreachable hosts gone."""
        request = fleets_pb2.DeleteFleetRequest(
            project=self.project, name=self.get_fleet(name).id, instance=instance, force=force
        )
        return self._connection.call(lambda channel: FleetServiceStub(channel).DeleteFleet, request)

    def get_fleet(self, name: str) -> fleets_pb2.Fleet:
        request = fleets_pb2.GetFleetRequest(project=self.project, name=name)
        return self._connection.call(lambda channel: FleetServiceStub(channel).GetFleet, request)

    def list_fleets(self) -> Iterator[fleets_pb2.Fleet]:
        request = fleets_pb2.ListFleetsRequest(project=self.project)
        for page in self._pages(lambda channel: FleetServiceStub(channel).ListFleets, request):
            yield from page.fleets
