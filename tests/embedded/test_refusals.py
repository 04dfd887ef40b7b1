"""Each way that `up` can fail gets a plain message, and leaves nothing running."""

import socket
import sys

import pytest
from click.testing import CliRunner

from skerry_cli.commands import server as commands
from tests.embedded.homes import Server
from tests.support.ports import free_ports


def test_a_home_that_is_not_up_says_so_and_is_not_created(server):
    assert "is not up" in server.fail("status")
    assert "is not up" in server.succeed("down")
    assert not server.home.exists()


def test_a_port_in_use_is_refused_even_if_its_holder_would_share_it(server):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        port = holder.getsockname()[1]
        assert f"Port {port} is already in use" in server.fail("up", "--port", str(port))


def test_the_ssh_port_is_two_above_the_apis_and_must_be_free(server):
    api, _, ssh = free_ports(3)
    with socket.create_server(("127.0.0.1", ssh)):
        assert f"Port {ssh} is already in use" in server.fail("up", "--port", str(api))
    assert "Port 65536 does not exist" in server.fail("up", "--port", "65534")


def test_a_bad_config_names_its_line(server):
    server.configure("local_fleet: off\nlog_limt: 5MB\n")
    assert "config.yml:2: log_limt: unknown key" in server.refuse_up(code=2)


def test_a_home_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    assert "Set SKERRY_HOME" in Server(tmp_path / "file" / "home").refuse_up()


@pytest.mark.parametrize("command", [commands.up, commands.down, commands.status])
def test_another_system_is_told_that_the_server_needs_linux(command, monkeypatch, tmp_path):
    monkeypatch.setenv("SKERRY_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    result = CliRunner().invoke(command)
    assert result.exit_code == 1
    assert "needs Linux" in result.output


def test_a_missing_envoy(server, tmp_path):
    assert "SKERRY_ENVOY names" in server.refuse_up(SKERRY_ENVOY=str(tmp_path / "absent"))


def test_a_part_that_cannot_start_is_named_with_the_end_of_its_log(server, tmp_path):
    broken = tmp_path / "envoy"
    broken.write_text("#!/bin/sh\necho 'this build is for another CPU' >&2\nexit 3\n")
    broken.chmod(0o755)

    message = server.refuse_up(SKERRY_ENVOY=str(broken))

    assert "envoy could not start: it exited with code 3" in message
    assert "this build is for another CPU" in message
    assert server.processes() == []
    assert "is not up" in server.succeed("down")


def test_a_lost_encryption_key_is_not_replaced(server):
    (server.home / "postgres").mkdir(parents=True)
    assert "Restore that file" in server.refuse_up()
    assert not (server.home / "keys" / "encryption-key").exists()


def test_a_failed_install_leaves_no_half_made_copy(server, tmp_path):
    cache, empty_channel = tmp_path / "cache", tmp_path / "channel"
    empty_channel.mkdir()

    message = server.refuse_up(
        SKERRY_CACHE_DIR=str(cache), SKERRY_CONDA_CHANNEL=empty_channel.as_uri()
    )

    assert "Cannot install PostgreSQL" in message
    assert [path.name for path in cache.iterdir()] == ["install.lock"]


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("mysql://me:hunter2@127.0.0.1/db", "is not a PostgreSQL URL"),
        ("postgresql://me:hunter2@/db?host=/proc/self/cwd/absent", "Cannot connect"),
    ],
)
def test_an_unusable_database_url_is_refused_without_its_password(server, url, complaint):
    message = server.refuse_up(SKERRY_DATABASE_URL=url)
    assert complaint in message
    assert "hunter2" not in message
