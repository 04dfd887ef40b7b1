"""How requests reach a service, and which are let through."""

import socket
from urllib.parse import urlsplit

import openai
import pytest

from skerry.errors import InvalidArgumentError
from tests.support.serving import PROBE, App, http_client
from tests.support.system import PRICED, System, unique_name
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

DOMAIN = "apps.example.test"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    config = PRICED + f"services: {{domain: {DOMAIN}}}\n"
    with System(tmp_path_factory.mktemp("home"), config) as system:
        yield system
        assert system.logged_errors() == []


@pytest.fixture(scope="module")
def app(system):
    with App(system, replicas=2, model="org/one") as app:
        app.roll()
        yield app


def token_of(system, role=None):
    system.skerry("user", "add", name := unique_name("user"))
    if role:
        system.skerry("project", "add-member", "main", name, "--role", role)
    return system.json("token", "create", "--user", name)


def test_a_service_answers_by_path_and_by_host_name_and_never_sees_the_token(system, app):
    host = urlsplit(app.run().service.host_url).netloc
    base = f"http://{system.json('status')['services']}"

    by_path = app.get("a/b?c=d").json()
    by_host = app.http.get(f"{base}/a/b?c=d", headers={"host": host}).json()

    assert app.url == f"{base}/services/main/{app.name}/"
    assert host.startswith(f"{app.name}.main.{DOMAIN}:")
    assert by_path["path"] == by_host["path"] == "/a/b?c=d"
    assert by_path["headers"]["x-forwarded-prefix"] == f"/services/main/{app.name}"
    assert by_path["headers"]["x-skerry-user"] == "admin"
    assert system.token not in f"{by_path} {by_host}"
    assert app.http.get(app.url.rstrip("/")).json()["path"] == "/"
    assert {app.get().json()["replica"] for _ in range(60)} == {0, 1}
    missing = app.http.get(app.url.rstrip("/") + "x/")
    assert (missing.status_code, "no such service" in missing.text) == (404, True)


def test_only_a_members_unrevoked_token_is_let_through(system, app):
    member, viewer, stranger = (token_of(system, role) for role in ("member", "viewer", None))

    def status(token):
        with http_client(token) as http:
            return http.get(app.url, headers={"x-skerry-user": "admin"}).status_code

    forged = system.token[:-6] + "AAAAAA"
    tokens = (None, forged, stranger["token"], viewer["token"], member["token"])
    assert list(map(status, tokens)) == [401, 401, 403, 403, 200]
    with app.http.stream("GET", app.url + "stream") as stream:
        system.skerry("token", "revoke", member["id"])
        until(lambda: status(member["token"]) == 403)
        app.tell("finish")
        assert list(stream.iter_lines())[-1] == "the end"


def test_auth_and_the_prefix_change_in_place(system, app):
    with App(system) as open_, http_client("its-own-key") as http:
        open_.roll()
        pid = open_.get().json()["pid"]

        open_.roll(auth=False, strip_prefix=False)

        answer = http.get(open_.url + "x").raise_for_status().json()
        assert (answer["pid"], open_.run().revision) == (pid, 1)
        assert answer["path"] == f"/services/main/{open_.name}/x"
        assert answer["headers"]["authorization"] == "Bearer its-own-key"
        assert http.get(f"{open_.url}%2e%2e/{app.name}/").status_code == 401


def test_the_longest_prefixs_limit_applies_to_each_caller_by_every_way_in(system):
    key = {"type": "header", "header": "X-Team"}
    limits = [
        {"rps": 0.02, "burst": 1},
        {"prefix": "/free", "rps": 10_000, "burst": 100},
        {"prefix": "/v1/", "rps": 0.02, "key": key},
    ]
    with App(system, rate_limits=limits, model="limited", probes=[]) as app:
        models = app.roll().service.model_url

        def ask(team):
            request = {"json": {"model": "limited"}, "headers": {"x-team": team}}
            return app.http.post(f"{models}/embeddings", **request).status_code

        assert [app.get("other").status_code for _ in range(3)] == [200, 200, 429]
        assert app.http.post(app.url).status_code == 429
        assert {app.get("free/x").status_code for _ in range(10)} == {200}
        assert [ask("a"), ask("a"), ask("b")] == [200, 429, 200]
        assert app.get("v1/x", headers={"x-team": "b"}).status_code == 429
        assert [app.get("v1/x").status_code for _ in range(2)] == [200, 429]
        assert app.get("/v1//x", headers={"x-team": "b"}).status_code == 429
        with pytest.raises(InvalidArgumentError, match="more than 16"):
            app.apply(rate_limits=[{"prefix": f"/{n}", "rps": 1} for n in range(17)])


def test_a_websocket_is_passed_through(system, app):
    url = urlsplit(app.url)
    with socket.create_connection((url.hostname, url.port), timeout=90) as connection:
        connection.sendall(
            f"GET {url.path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {system.token}\r\n"
            "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n".encode()
        )
        assert connection.recv(4096).startswith(b"HTTP/1.1 101")
        connection.sendall(frame := b"\x81\x82\0\0\0\0hi")
        assert connection.recv(4096) == frame


def test_a_reset_is_tried_on_another_replica_only_if_that_is_safe(system):
    with App(system, replicas=2, probes=[PROBE]) as app:
        app.roll()
        app.tell("reset", 0)

        statuses = until(lambda: app.http.post(app.url).status_code == 503)
        replicas = {app.get().raise_for_status().json()["replica"] for _ in range(40)}

        assert (statuses, replicas) == (True, {1})


def test_the_openai_client_streams_from_the_model_that_it_names(system, app):
    with App(system, model={"name": 'two "b"', "prefix": "/api/v1"}) as other:
        base = other.roll({"VERSION": "other"}).service.model_url
        client = openai.OpenAI(
            base_url=base, api_key=system.token, max_retries=0, http_client=http_client()
        )

        def chat(model):
            messages = [{"role": "user", "content": "hi"}]
            chunks = client.chat.completions.create(model=model, messages=messages, stream=True)
            return [chunk.choices[0].delta.content for chunk in chunks]

        assert [model.id for model in client.models.list()] == ["org/one", 'two "b"']
        assert chat("org/one") == ["v1", " heard ", "hi"]
        assert chat('two "b"') == ["other", " heard ", "hi"]
        with pytest.raises(openai.NotFoundError, match="serves no model of that name"):
            chat("three")
        with pytest.raises(openai.AuthenticationError, match="valid token"):
            client.with_options(api_key="wrong").models.list()

        def send(megabytes):
            request = {"input": "x" * (megabytes << 20), "model": 'two "b"'}
            return app.http.post(f"{base}/embeddings", json=request)

        assert send(8).raise_for_status().json()["path"] == "/api/v1/embeddings"
        assert send(32).status_code == 413
        assert app.http.post(f"{base}/embeddings", content="{").status_code == 404


def test_during_a_rollout_each_model_is_served_only_by_its_own_revision(system):
    with App(system, model="old", replicas=2, probes=[PROBE]) as app:
        url = f"{app.roll().service.model_url}/embeddings"

        def answers(model):
            replies = (app.http.post(url, json={"model": model}) for _ in range(20))
            return {one.json().get("version", one.status_code) for one in replies}

        app.tell("fail", "v2")
        app.apply({"VERSION": "v2"}, model="new", rollout={"max_surge": 2})
        until(lambda: answers("new") == {503})
        assert answers("old") == {"v1"}

        app.tell("fail", "v2-3")
        app.relieve("fail", "v2")
        app.until(lambda run: run.service.updated_replicas == 1)
        assert (answers("old"), answers("new")) == ({"v1"}, {"v2"})

        app.relieve("fail", "v2-3")
        app.settled()
        assert (answers("old"), answers("new")) == ({404}, {"v2"})
