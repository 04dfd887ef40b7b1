"""The client's choice of a server, and its answer to refusals that a small gRPC server makes."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from skerry import Client, RateLimitedError, SettingsError, SkerryError, TlsError
from skerry.home import Credentials, write_credentials
from skerry.runs.v1 import runs_pb2, runs_pb2_grpc
from skerry.servers import Servers
from tests.support.authority import Authority


@pytest.fixture
def servers(laptop):
    servers = Servers(laptop.home)
    servers.save("lab", Credentials("localhost:2", "of-lab", tls=True, project="vision"))
    servers.save("prod", Credentials("localhost:3", "of-prod"))
    write_credentials(laptop.home, Credentials("127.0.0.1:1", "own"))
    servers.use("lab")
    return servers


@pytest.mark.parametrize(
    ("variables", "arguments", "expected"),
    [
        ({}, {}, ("https://localhost:2", "of-lab", "vision")),
        ({"PROJECT": "nlp"}, {}, ("https://localhost:2", "of-lab", "nlp")),
        ({"TOKEN": "mine"}, {}, ("https://localhost:2", "mine", "vision")),
        ({"SERVER": "local"}, {}, ("127.0.0.1:1", "own", "main")),
        ({"ADDRESS": "localhost:3"}, {}, ("localhost:3", "of-prod", "main")),
        # A login's token goes neither to another address nor to its own without TLS.
        ({"ADDRESS": "localhost:9"}, {}, ("localhost:9", "own", "main")),
        ({"ADDRESS": "localhost:2"}, {}, ("localhost:2", "own", "main")),
        (
            {"ADDRESS": "HTTPS://localhost/", "TOKEN": "t"},
            {},
            ("https://localhost:443", "t", "main"),
        ),
        ({"ADDRESS": "localhost:9"}, {"server": "prod"}, ("localhost:3", "of-prod", "main")),
    ],
)
def test_which_server_is_used(servers, monkeypatch, variables, arguments, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SKERRY_{name}", value)

    with Client(**arguments) as client:
        assert (client.address, client.token, client.project) == expected


def test_a_damaged_login_is_named_and_spares_the_others(servers, laptop):
    servers.file_of("lab").write_text("{")

    with pytest.raises(SettingsError, match=r"lab\.json.*`skerry login`"):
        Client()
    with pytest.raises(SettingsError, match="no server named gone"):
        Client(server="gone")
    result = laptop.run("servers")
    assert ("prod" in result.out, "lab.json is damaged" in result.err) == (True, True)
    assert laptop.run("logout").code == 0
    assert Client().token == "own"


class Refuser(runs_pb2_grpc.RunServiceServicer):
    """Refuses a call for each delay in turn, and then answers. None asks for no retry."""

    def __init__(self, *delays):
        self.delays = list(delays)

    def GetRun(self, request, context):
        if not self.delays:
            return runs_pb2.Run(id="id", name=request.name)
        status = status_pb2.Status(code=8, message="Slow down.")
        if (delay := self.delays.pop(0)) is not None:
            retry = error_details_pb2.RetryInfo()
            retry.retry_delay.FromMilliseconds(delay)
            status.details.add().Pack(retry)
        context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        return context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, status.message)


@contextlib.contextmanager
def serving(servicer, pair=None):
    server = grpc.server(ThreadPoolExecutor(2))
    runs_pb2_grpc.add_RunServiceServicer_to_server(servicer, server)
    if pair:
        credentials = grpc.ssl_server_credentials([(pair.key.read_bytes(), pair.cert.read_bytes())])
        address = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    else:
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield address
    finally:
        server.stop(None).wait()


def test_a_rate_limited_call_is_made_again():
    with serving(refuser := Refuser(10, 0, 20)) as address, Client(address, "token") as client:
        assert client.get_run("train").name == "train"
    assert refuser.delays == []


@pytest.mark.parametrize(("delay", "kind"), [(3_600_000, RateLimitedError), (None, SkerryError)])
def test_a_refusal_that_waiting_will_not_cure_is_raised(delay, kind):
    with (
        serving(Refuser(delay)) as address,
        Client(address, "token") as client,
        pytest.raises(SkerryError, match="Slow down") as raised,
    ):
        client.get_run("train")

    assert type(raised.value) is kind
    assert raised.value.retry_after == (delay and 3600)


def test_an_expired_certificate_is_named(tmp_path):
    authority = Authority(tmp_path)
    with (
        serving(Refuser(), authority.issue("127.0.0.1", days=(-1, -0.5))) as address,
        Client(address, "token", ca_file=authority.file) as client,
        pytest.raises(TlsError, match="has expired"),
    ):
        client.get_run("train")


@pytest.mark.parametrize(
    "content", ["", "words", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"]
)
def test_a_bad_ca_file_is_named(tmp_path, content):
    pair, file = Authority(tmp_path).issue("127.0.0.1"), tmp_path / "bad.crt"
    file.write_text(content)
    with (
        serving(Refuser(), pair) as address,
        Client(address, "token", ca_file=file) as client,
        pytest.raises(SettingsError, match=r"bad\.crt holds no certificate"),
    ):
        client.get_run("train")
