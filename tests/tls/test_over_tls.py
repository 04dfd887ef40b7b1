"""A whole Skerry with a certificate, and its clients."""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from skerry import Client, TlsError
from skerry.home import read_credentials
from skerry_cli.billing import fleets_of
from tests.cli.shell import Shell
from tests.support.authority import Authority
from tests.support.system import PRICED, System, task, unique_name
from tests.support.template import furnish
from tests.support.tools import REPOSITORY, tool
from tests.support.waiting import PATIENCE, until


class SecureSystem(System):
    """Its certificate is for `localhost` alone, and comes from an intermediate authority."""

    def __init__(self, home):
        self.root = Authority(home / "root")
        Authority(home / "tls", self.root).issue("localhost", stem="server")
        files = "{cert: tls/server.crt, key: tls/server.key, ca: root/ca.crt}"
        super().__init__(home, f"{PRICED}tls: {files}\n")

    def up(self):
        furnish(self.home)
        self.greeting = self.skerry("up", "--detach", "--port", "0").stdout.decode()
        credentials = read_credentials(self.home)
        self.address, self.token = credentials.address, credentials.token
        self.url = f"https://localhost:{self.address.rpartition(':')[2]}"
        self.client = Client(home=self.home, server="local", project="main")


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with SecureSystem(tmp_path_factory.mktemp("secure")) as system:
        yield system
        assert system.logged_errors() == []


def test_the_homes_own_commands_work_though_the_certificate_names_another_host(secure):
    status = secure.json("status")

    assert f"up at {secure.url}," in secure.greeting
    assert (status["tls"], status["url"], status["api"]) == (True, secure.url, secure.address)
    until(lambda: all(process["healthy"] for process in secure.processes().values()))
    done = secure.skerry("apply", "-y", "-f", "-", stdin=b"type: task\ncommands: echo sealed")
    assert done.stdout.endswith(b"sealed\n")
    assert b"Warning" not in done.stderr


def test_a_services_url_is_https_and_answers(secure):
    command = "exec python3 -m http.server --bind 127.0.0.1 $PORT"
    run = secure.client.apply_run(f"type: service\nname: web\nport: auto\ncommands: {command}")
    trust = ssl.create_default_context(cafile=secure.root.file)
    try:
        assert run.url == f"{secure.json('status')['services_url']}/services/main/web/"
        assert run.url.startswith("https://localhost:")
        with httpx.Client(verify=trust, trust_env=False, timeout=PATIENCE) as web:
            bearer = {"authorization": f"Bearer {secure.token}"}
            until(lambda: web.get(run.url, headers=bearer).status_code == 200)
            assert web.get(run.url).status_code == 401
    finally:
        secure.finish(secure.client.stop_run(run.id, abort=True), priced=False)


def test_the_systems_authorities_are_the_default(secure, monkeypatch):
    with Client(secure.url, secure.token) as client, pytest.raises(TlsError) as raised:
        client.get_current_user()
    assert "not trusted" in str(raised.value)
    assert "SKERRY_CA_FILE" in str(raised.value)

    monkeypatch.setenv("SSL_CERT_FILE", str(secure.root.file))
    with Client(secure.url, secure.token) as client:
        assert client.get_current_user().admin


@pytest.mark.parametrize(
    ("scheme", "complaint"),
    [("https://", "not for 127.0.0.1"), ("", "expects TLS. Write its address as https://127")],
)
def test_a_wrong_address_is_explained(secure, laptop, scheme, complaint):
    result = laptop.run(
        "ps",
        SKERRY_ADDRESS=scheme + secure.address,
        SKERRY_TOKEN=secure.token,
        SKERRY_CA_FILE=str(secure.root.file),
    )

    assert (result.code, result.err.count("\n")) == (1, 1)
    assert complaint in result.err


def test_tls_to_a_plain_port_is_explained(system):
    with (
        Client(f"https://{system.address}", system.token) as client,
        pytest.raises(TlsError, match="does not speak TLS"),
    ):
        client.get_current_user()


def test_grpcurl_lists_and_calls(secure):
    def grpcurl(*arguments):
        command = [tool("grpcurl"), "-cacert", secure.root.file, *arguments]
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    address = secure.url.removeprefix("https://")
    assert "skerry.runs.v1.RunService" in grpcurl(address, "list")
    bearer = f"authorization: Bearer {secure.token}"
    user = grpcurl("-H", bearer, address, "skerry.gateway.v1.AccessService/GetCurrentUser")
    assert json.loads(user)["admin"]


def node_example():
    """A copy that has nothing of Skerry's beside it but the `.proto` files."""
    node, source = Path(tool("node")), REPOSITORY / "examples" / "node"
    copy = REPOSITORY / ".tools" / "node-client" / "examples" / "node"
    shutil.rmtree(copy.parents[1] / "proto", ignore_errors=True)
    shutil.copytree(REPOSITORY / "proto", copy.parents[1] / "proto")
    shutil.copytree(source, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    pinned, installed = (source / "package-lock.json").read_bytes(), copy / "installed"
    if not installed.exists() or installed.read_bytes() != pinned:
        subprocess.run(
            ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"],
            cwd=copy,
            env=os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"},
            check=True,
        )
        installed.write_bytes(pinned)
    return [node, copy / "apply.js"]


def test_a_node_client_applies_a_run_and_follows_its_logs(secure, tmp_path):
    name, gate = unique_name("node"), tmp_path / "gate"
    commands = ["echo first", f"until [ -e {gate} ]; do sleep 0.05; done", "echo sécond", "exit 7"]
    file = tmp_path / "task.yml"
    file.write_text(json.dumps({"type": "task", "name": name, "commands": commands}))
    settings = {
        "SKERRY_ADDRESS": secure.url,
        "SKERRY_TOKEN": secure.token,
        "SKERRY_CA_FILE": str(secure.root.file),
    }

    with subprocess.Popen([*node_example(), file], env=settings, stdout=subprocess.PIPE) as node:
        try:
            assert node.stdout.readline() == b"first\n"  # While the job still runs.
            gate.touch()
            assert node.stdout.read().decode() == "sécond\n"
            assert node.wait(PATIENCE) == 7
        finally:
            node.kill()
    assert secure.client.get_run(name).jobs[0].attempts[0].exit_code == 7


def log_in(shell, secure, *more, token=None):
    trust = ("--ca-file", str(secure.root.file))
    return shell.run("login", secure.url, *trust, *more, stdin=f"{token or secure.token}\r\n")


def listed(shell, **env):
    servers = json.loads(shell.run("servers", "--json", **env).out)["servers"]
    return [(one["name"], one["project"], one["current"]) for one in servers]


def test_logins_are_stored_privately_chosen_among_and_forgotten(secure, system, laptop):
    def token(**env):
        return laptop.run("token", "print", **env).out.strip()

    assert log_in(laptop, secure).code == 0
    assert laptop.run("ps").code == 0
    assert laptop.run("login", system.address, "--name", "lab", stdin=system.token).code == 0

    assert listed(laptop) == [("lab", "main", True), ("localhost", "main", False)]
    assert (token(), token(SKERRY_SERVER="localhost")) == (system.token, secure.token)
    assert [
        path for path in [laptop.home, *laptop.home.rglob("*")] if path.stat().st_mode & 0o77
    ] == []

    assert laptop.run("servers", "use", "localhost").code == 0
    assert token() == secure.token
    assert "You have lab, localhost" in laptop.run("servers", "use", "lba").err

    assert laptop.run("logout").code == 0
    assert listed(laptop) == [("lab", "main", False)]
    assert sorted(path.name for path in (laptop.home / "servers").iterdir()) == ["lab.json"]


def test_a_login_takes_the_users_project_and_keeps_its_ca_for_the_next_token(secure, laptop):
    user, project = unique_name("ada"), unique_name("vision")
    secure.client.create_user(user)
    secure.client.create_project(project)
    secure.skerry("project", "add-member", project, user, "--role", "member")
    token = secure.json("token", "create", "--user", user)["token"]

    assert f"Choose among {project}" in log_in(laptop, secure, "--project", "main", token=token).err
    assert listed(laptop) == []
    assert log_in(laptop, secure, token=token).code == 0
    with Client() as client:
        assert (client.project, client.get_current_user().name) == (project, user)

    again = laptop.on_terminal("login", secure.url, typed=f"{secure.token}\n", after="not shown")
    assert again.code == 0, again.out
    assert secure.token not in again.out
    with Client() as client:
        assert (client.project, client.token) == (project, secure.token)


@pytest.mark.parametrize(
    ("more", "token", "code", "complaint"),
    [
        ((), "forged", 1, "refused the token"),
        ((), " ", 2, "There is no token"),
        ((), "Bearer forged", 2, "malformed"),
        (("--name", "local"), None, 2, "the server of `skerry up`"),
        (("--name", "../up"), None, 2, "not a server's name"),
        (("--ca-file", "missing.crt"), None, 1, "Cannot read the CA file"),
    ],
)
def test_a_refused_login_stores_nothing(secure, laptop, more, token, code, complaint):
    result = log_in(laptop, secure, *more, token=token)

    assert (result.code, complaint in result.err) == (code, True), result.err
    assert "forged" not in result.err
    assert not laptop.home.exists()


def test_down_asks_the_homes_own_server_whichever_is_current(secure, system, tmp_path):
    shell = Shell(secure.home, tmp_path)
    assert shell.run("login", system.address, "--name", "lab", stdin=system.token).code == 0
    try:
        assert listed(shell) == [("local", "main", False), ("lab", "main", True)]
        assert "other commands go to the one named `lab`" in shell.run("status").err
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("SKERRY_HOME", str(secure.home))
            patch.setenv("SKERRY_ADDRESS", system.address)
            fleets = until(lambda: fleets_of(secure.home))
            assert secure.client.get_fleet("local").id in [one.id for one in fleets]
    finally:
        shell.run("logout", "lab")


def test_attached_namesakes_on_two_servers_keep_their_own_entries(secure, system, laptop, tmp_path):
    name = unique_name("twin")
    laptop.env["HOME"] = str(tmp_path)
    servers = {"one": secure, "two": system}
    runs = {
        key: server.start(task("sleep 600", name=name, env={"WHERE": key}))
        for key, server in servers.items()
    }

    def host_of(attach):
        return attach.stdout.readline().decode().removeprefix("Connect with: ssh ").strip()

    def where(host):
        command = ["ssh", "-F", tmp_path / ".ssh" / "config", host, "echo $WHERE"]
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=PATIENCE)

    try:
        log_in(laptop, secure, "--name", "one")
        with laptop.start("attach", name) as first:
            assert host_of(first) == name
            laptop.run("login", system.address, "--name", "two", stdin=system.token)
            with laptop.start("attach", name) as second:
                assert host_of(second) == f"{name}.main.two"
                assert (where(name), where(f"{name}.main.two")) == (b"one\n", b"two\n")
                second.terminate(), second.wait()
            first.terminate(), first.wait()
    finally:
        for key, server in servers.items():
            server.finish(server.client.stop_run(runs[key].id, abort=True), priced=False)
