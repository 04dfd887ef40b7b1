import pytest

from tests.access.team import Team
from tests.support.cluster import Cluster
from tests.support.system import System


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """A Skerry of its own, as these tests delete admins and restart it."""
    with System(tmp_path_factory.mktemp("home")) as system:
        team = Team(system)
        yield team
        team.close()
        assert system.logged_errors() == []


class GatewayReplica(Cluster):
    """Some internal calls are served only by a gateway that may be one of several.

    It takes one call from each token, and the next after 100 seconds.
    """

    def up(self):
        self._execute("postgres", f'CREATE DATABASE "{self._database}"')
        self.skerry("bootstrap", "keys", self.home / "keys")
        self.environment["SKERRY_TOKEN_RATE_LIMIT"] = "0.01"
        self.start_parts(("agent-gateway", 0), ("envoy", 0))
        issued = self.skerry("bootstrap", "token", env=self.settings("agent-gateway", 0))
        self.token = issued.stdout.decode().strip()


@pytest.fixture(scope="session")
def replica(tmp_path_factory, postgres):
    with GatewayReplica(tmp_path_factory.mktemp("replica"), postgres, replicas=1) as replica:
        yield replica
