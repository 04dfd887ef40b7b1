"""What user data makes of a machine."""

import contextlib
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from skerry.offers.v1.offers_pb2 import Offer
from skerry_chassis.backends import BackendSettings
from skerry_fleets.backends.boot.user_data import UserData
from skerry_fleets.backends.cloud import Account
from tests.backends.renting import PUBLIC_KEY, opened, order_for, rent
from tests.clouds.guest import Guest, require_guests
from tests.clouds.stand_in import Web
from tests.support.network import Network
from tests.support.waiting import PATIENCE, until

DEAD_MAN = "skerry-dead-man.service"


def user_data(**options):
    account = Account(BackendSettings("cloud", "aws", "", options=options), "ours")
    return UserData(account, replace(order_for(Offer()), host_key=None))


@contextlib.contextmanager
def booted(gpus=0, is_offline=False):
    require_guests()
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        listen = "127.88.255.1", reserved.getsockname()[1]
        with Guest(user_data().with_dead_man().text(), listen, gpus, Web, is_offline) as guest:
            yield guest


async def test_the_switch_is_armed_only_where_powering_off_ends_the_bill(cloud):
    order = await rent(opened(cloud, dead_man_seconds=7200), cloud.offer)

    config = yaml.safe_load(cloud.machine(order.id).user_data)

    files = {file["path"].rpartition("/")[2]: file["content"] for file in config["write_files"]}
    if cloud.type == "lambda":
        assert DEAD_MAN not in files
        assert config["runcmd"][0][-1] == "skerry-firewall.service"
    else:
        assert "/home/skerry/.skerry/agent 7200\n" in files[DEAD_MAN]
        assert config["runcmd"][0][-1] == DEAD_MAN, "it comes before all that might hang"
    assert config["ssh_keys"]["ed25519_private"] == order.host_key.private


async def test_the_switch_and_the_pinning_can_be_turned_off(cloud):
    backend = opened(cloud, dead_man_seconds=0, pin_host_key=False)
    order = await rent(backend, cloud.offer)

    assert not (await backend.find(order.id, order.offer)).has_host_key
    assert not any(word in cloud.machine(order.id).user_data for word in ("ssh_keys", DEAD_MAN))


def test_a_machine_that_never_enrols_ends_itself():
    with booted() as guest:
        assert guest.start_service(DEAD_MAN, seconds=0.2).wait(PATIENCE) == 0

        assert guest.console()[-1].startswith("systemctl poweroff")


@pytest.mark.parametrize("gpus", [0, 1])
def test_docker_is_installed_before_our_key_is_let_in(gpus):
    with booted(gpus) as guest:
        console = guest.console()
        installed = [line.split()[5] for line in console if " install -qy " in line]

        assert installed == ["docker.io", *["nvidia-container-toolkit"] * gpus]
        assert "usermod --append --groups docker skerry" in console
        assert "authorized_keys" in console[-1]


def test_a_machine_that_cannot_install_docker_still_lets_us_in():
    with booted(gpus=1, is_offline=True) as guest:
        assert (guest.sshd.home / ".ssh/authorized_keys").read_text() == f"{PUBLIC_KEY}\n"


def test_the_machines_own_firewall_opens_only_ssh_and_only_to_its_sources(tmp_path):
    require_guests()
    config = yaml.safe_load(user_data().with_firewall().text())
    (script,) = [one["content"] for one in config["write_files"] if "firewall.sh" in one["path"]]
    (tmp_path / "firewall.sh").write_text(script)
    listen = "import socket, sys; s = [socket.create_server(('', p)) for p in (22, 80)]; print(flush=True); sys.stdin.read()"  # noqa: E501
    knock = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 2)"
    with Network() as network:
        machine, friend, stranger = network.add(), network.add(), network.add()

        def inside(place, *command):
            return ["nsenter", f"--net={place.netns}", *command]

        def reaches(place, port):
            command = inside(place, sys.executable, "-c", knock, machine.address, str(port))
            return subprocess.run(command, capture_output=True).returncode == 0

        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(inside(machine, sys.executable, "-c", listen), **pipes) as server:
            server.stdout.readline()
            until(lambda: reaches(stranger, 80))
            for _ in range(2):  # As when its unit is started again.
                firewall = "sh", tmp_path / "firewall.sh", "22", friend.address
                subprocess.run(inside(machine, *firewall), check=True)

            until(lambda: reaches(friend, 22) and reaches(machine, 80))
            assert (reaches(friend, 80), reaches(stranger, 22)) == (False, False)
