"""Stock clients against Envoy: grpcurl, curl and gRPC-Web."""

import base64
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from skerry.descriptors import public_api, public_services
from skerry.runs.v1.runs_pb2 import GetRunRequest, Run
from tests.support.system import task, unique_name
from tests.support.tools import tool

RUNS = "skerry.runs.v1.RunService"
PUBLIC_METHODS = [
    f"{file.package}.{service.name}/{method.name}"
    for file in public_api().file
    for service in file.service
    for method in service.method
]


def grpcurl(system, *arguments, token=None, body=None):
    options = ["-H", f"authorization: Bearer {token}"] if token else []
    options += ["-d", json.dumps(body)] if body is not None else []
    command = [tool("grpcurl"), "-plaintext", *options, system.address, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def curl(system, method, body, token, content_type="application/json"):
    """Returns the HTTP status and the body."""
    options = ["-H", f"authorization: Bearer {token}"] if token else []
    done = subprocess.run(
        [
            *(tool("curl"), "-sS", "--noproxy", "*", "-w", "%{http_code}", *options),
            *("-H", f"content-type: {content_type}", "--data-binary", "@-"),
            f"http://{system.address}/{method}",
        ],
        input=body if isinstance(body, bytes) else json.dumps(body).encode(),
        capture_output=True,
        check=True,
        timeout=60,
    )
    return int(done.stdout[-3:]), done.stdout[:-3]


def output_of(text):
    return b"".join(map(base64.b64decode, re.findall(r'"data": ?"(.*?)"', text)))


def test_reflection_lists_every_public_service_and_no_internal_one(system):
    listed = grpcurl(system, "list").stdout.split()

    assert [name for name in listed if name.startswith("skerry.")] == public_services()
    assert len(public_services()) >= 4
    for name in listed:
        assert grpcurl(system, "describe", name).returncode == 0
    assert "Starts a run" in grpcurl(system, "describe", f"{RUNS}.ApplyRun").stdout
    assert grpcurl(system, "describe", "skerry.gateway.v1.HostService").returncode != 0
    assert "SERVING" in grpcurl(system, "grpc.health.v1.Health/Check").stdout


@pytest.mark.parametrize(
    "method",
    [
        "skerry.gateway.v1.IdentityService/IssueAdminToken",
        "skerry.gateway.v1.HostService/SendCommands",
        "skerry.fleets.v1.AllocationService/CreateAllocations",
        "skerry.metering.v1.LedgerService/RecordSpans",
    ],
)
def test_internal_calls_are_not_routed(system, method):
    with grpc.insecure_channel(system.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary(f"/{method}")(
            b"", metadata=[("authorization", f"Bearer {system.token}")]
        )

    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_grpcurl_applies_a_run_and_streams_its_logs(system):
    name = unique_name()
    request = {"yaml": f"type: task\nname: {name}\ncommands: [echo one, echo two]"}

    applied = grpcurl(system, f"{RUNS}/ApplyRun", token=system.token, body=request)
    logs = grpcurl(
        system, f"{RUNS}/StreamLogs", token=system.token, body={"name": name, "follow": True}
    )

    assert json.loads(applied.stdout)["name"] == name
    assert output_of(logs.stdout) == b"one\ntwo\n"


def test_curl_applies_a_typed_spec_and_streams_its_logs(system):
    name = unique_name()
    spec = {"type": "RUN_TYPE_TASK", "name": name, "commands": ["echo one"], "max_duration": "60s"}

    status, applied = curl(
        system, f"{RUNS}/ApplyRun", {"project": "main", "spec": spec}, system.token
    )
    _, logs = curl(system, f"{RUNS}/StreamLogs", {"name": name, "follow": True}, system.token)

    assert (status, json.loads(applied)["cost_usd"]) == (200, "0.00")
    assert [json.loads(line)["offset"] for line in logs.splitlines()] == ["0"]
    assert output_of(logs.decode()) == b"one\n"
    system.finish(system.client.get_run(name))
    _, run = curl(system, f"{RUNS}/GetRun", {"name": name}, system.token)
    assert json.loads(run) == system.json("get", name)


def test_grpc_web_works_on_the_same_port(system):
    run = system.run(task("true"))
    request = GetRunRequest(name=run.name).SerializeToString()
    frame = b"\0" + len(request).to_bytes(4) + request

    _, reply = curl(system, f"{RUNS}/GetRun", frame, system.token, "application/grpc-web+proto")

    assert Run.FromString(reply[5 : 5 + int.from_bytes(reply[1:5])]).id == run.id


@pytest.mark.parametrize("method", PUBLIC_METHODS)
def test_every_call_needs_a_valid_token(system, method):
    header, claims, signature = system.token.split(".")
    forged = f"{header}.{claims}.{signature[::-1]}"

    for token in (None, "wrong", forged):
        assert curl(system, method, {}, token)[0] == 401
    refusal = grpcurl(system, method, body={}).stderr
    assert "Unauthenticated" in refusal
    assert "TOKEN_MISSING" in refusal


def test_concurrent_calls_with_one_request_id_make_one_run(system):
    marker = unique_name()
    request = {"request_id": marker, "yaml": "type: task\ncommands: 'true'"}
    before = {run.id for run in system.client.list_runs()}

    with ThreadPoolExecutor(8) as pool:
        replies = list(
            pool.map(lambda _: curl(system, f"{RUNS}/ApplyRun", request, system.token), range(8))
        )

    (made,) = {json.loads(body)["id"] for _, body in replies}
    assert {run.id for run in system.client.list_runs()} - before == {made}
    system.client.wait_run(made, "finished")


@pytest.mark.parametrize(
    ("method", "request_", "status", "words"),
    [
        (
            "ApplyRun",
            {"yaml": "type: task\ncomands: x"},
            400,
            ["yaml:2", "BadRequest", "INVALID_SPEC"],
        ),
        ("ApplyRun", {"yaml": "type: task\ncommands: x\nenv: [HOME]"}, 400, ["HOME"]),
        (
            "ApplyRun",
            {"yaml": "\n".join(f"é{n}{'é' * 90}: 1" for n in range(500))},
            400,
            ["yaml:1"],
        ),
        ("ApplyRun", {"spec": {"type": "RUN_TYPE_TASK"}}, 400, ["commands"]),
        ("ApplyRun", {"request_id": "a\0", "yaml": "type: task\ncommands: x"}, 400, ["request_id"]),
        ("ApplyRun", {}, 400, ["spec"]),
        ("ApplyRun", {"spec": {"env": {"A": {"x": 1}}}}, 400, ["type"]),
        ("GetRun", {"name": "a\0'; --"}, 404, ["RUN_NOT_FOUND"]),
        ("GetRun", {"project": "a\0", "name": "hello"}, 404, ["PROJECT_NOT_FOUND"]),
        ("ListRuns", {"page_token": "nonsense"}, 400, ["page_token"]),
        ("ListRuns", {"page_size": -1}, 400, ["page_size"]),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(system, method, request_, status, words):
    got, body = curl(system, f"{RUNS}/{method}", request_, system.token)

    assert got == status
    assert all(word in body.decode() for word in words), body


def test_pages_hold_each_run_once(system):
    for run in [system.client.apply_run(task("true")) for _ in range(5)]:
        system.finish(run)

    seen, token = [], ""
    while token or not seen:
        page = json.loads(
            curl(system, f"{RUNS}/ListRuns", {"page_size": 2, "page_token": token}, system.token)[1]
        )
        assert 1 <= len(page["runs"]) <= 2
        seen, token = seen + [run["id"] for run in page["runs"]], page["next_page_token"]

    assert seen == [run.id for run in system.client.list_runs()]
