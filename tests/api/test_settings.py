import socket
import subprocess
import sys

import grpc
import pytest

from skerry import Client, SettingsError, SkerryError, UnavailableError
from skerry.home import CREDENTIALS_FILE, Credentials, write_credentials
from skerry.settings import is_loopback


def test_arguments_beat_the_environment_which_beats_the_home(empty_home, monkeypatch):
    def found(*arguments):
        with Client(*arguments) as client:
            return client.address, client.token, client.project

    write_credentials(empty_home, Credentials("127.0.0.1:1", "stored"))
    assert found() == ("127.0.0.1:1", "stored", "main")

    monkeypatch.setenv("SKERRY_TOKEN", "named\n")
    assert found() == ("127.0.0.1:1", "named", "main")

    monkeypatch.setenv("SKERRY_ADDRESS", "[::1]:2")
    monkeypatch.setenv("SKERRY_PROJECT", "lab")
    assert found() == ("[::1]:2", "named", "lab")
    assert found("localhost:3", "given", "other") == ("localhost:3", "given", "other")


@pytest.mark.parametrize(
    "address", ["localhost", "http://localhost:7420", "localhost:0", "localhost:65536", "a b:1"]
)
def test_a_malformed_address_is_named(monkeypatch, address):
    monkeypatch.setenv("SKERRY_ADDRESS", address)

    with pytest.raises(SettingsError, match=r"SKERRY_ADDRESS is .* not HOST:PORT"):
        Client(token="token")


@pytest.mark.parametrize("token", ["Bearer secret", "secret\nsecret", "secreté"])
def test_a_malformed_token_is_refused_and_not_repeated(token):
    with pytest.raises(SettingsError, match="malformed") as raised:
        Client("127.0.0.1:1", token)

    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", b'{"address": "?", "token": "t"}'])
def test_broken_credentials_name_their_file(empty_home, content):
    (empty_home / CREDENTIALS_FILE).write_bytes(content)

    with pytest.raises(SettingsError, match=CREDENTIALS_FILE):
        Client()


def test_an_address_with_no_token_says_where_to_get_one():
    with pytest.raises(SettingsError, match="skerry token print"):
        Client("127.0.0.1:1")


@pytest.mark.parametrize(
    ("address", "expected"),
    [("127.0.0.2:1", True), ("[::1]:1", True), ("LocalHost:1", True), ("gpu.example:1", False)],
)
def test_loopback_is_recognised(address, expected):
    assert is_loopback(address) is expected


def test_a_server_that_is_not_up_is_not_waited_for():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with Client(address, "token") as client, pytest.raises(UnavailableError) as raised:
            client.wait_run("train")

    assert f"not up at {address}" in str(raised.value)
    assert raised.value.code is grpc.StatusCode.UNAVAILABLE
    assert (raised.value.reason, raised.value.violations) == ("", [])


def test_a_closed_client_makes_no_calls():
    client = Client("127.0.0.1:1", "token")
    client.close()

    with pytest.raises(SkerryError, match="closed"):
        client.get_current_user()


def test_messages_and_errors_can_be_imported_without_grpc():
    code = "import sys, skerry.money, skerry.runs.v1.spec_pb2; print('grpc' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
