"""Replicas in containers, on a host that has a network of its own."""

import socket

import pytest

from tests.support.fleets import SshFleet
from tests.support.network import Network
from tests.support.serving import App, Load
from tests.support.sshd import Sshd
from tests.support.system import System
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

SERVE = ["mkdir /www", "echo '{\"version\": \"'$VERSION'\"}' > /www/index.html", "sleep 0.5"]


def test_containers_share_a_fixed_port_that_only_envoy_can_reach(tmp_path, docker):
    commands = [*SERVE, "exec httpd -f -p $PORT -h /www"]
    probes = [{"type": "tcp"}, {"type": "exec", "command": "test -e /www/index.html"}]
    with (
        System(tmp_path) as system,
        Network() as network,
        Sshd(env={"DOCKER_HOST": docker.host}, place=network.add(docker.netns)) as host,
        SshFleet(system, host, runtime="docker"),
    ):
        with App(system, image=docker.image, port=8000, commands=commands, probes=probes) as app:
            app.roll(replicas=2)
            with Load(app, ["GET"]) as load:
                app.roll({"VERSION": "v2"})
                load.goes_on()

            assert set(load.answers) == {"v1", "v2"}
            for container in docker.containers():
                (published,) = container["Ports"]
                assert published["PrivatePort"] == 8000
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection((host.address, published["PublicPort"]))
        until(lambda: docker.containers() == [])
