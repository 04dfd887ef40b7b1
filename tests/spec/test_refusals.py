"""Mistakes in each type of document, and the parts of dstack's format that Skerry lacks."""

import re
from pathlib import Path

import pytest

from skerry_spec import read_text
from skerry_spec.dstack import DSTACK_KEYS, REFUSED_TYPES
from tests.spec.samples import (
    CLOUD_FLEET,
    DEV,
    SERVICE,
    SSH_FLEET,
    TASK,
    problem_of,
    problems_of,
    spec_of,
    warning_of,
)

SCALING = "scaling: {metric: rps, target: 1}\n"
HOST = SSH_FLEET + "  hosts: [a]\n"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("4090", "did you mean `RTX4090`?"),
        ("4090:2", "did you mean `RTX4090`?"),
        ("3080 ti", "did you mean `RTX3080Ti`?"),
        ("{name: 4090}", "did you mean `RTX4090`?"),
        ("{count: 4090}", "`RTX4090`"),
        ("2:8", "for a range write `2..8`"),
        ("A100:80", "write `80GB`"),
        ("-1", "negative"),
        ("1.5", "not a whole number"),
        ("true", "not a request for GPUs"),
        ("A100::2", "not a request for GPUs"),
        ("A100:H100", "`A100,H100`"),
        ("24GB:48GB", "`24GB..48GB`"),
        ("amd:H100", "made by `nvidia`"),
        ("H100-SXM", "write `H100`"),
        ("H100-80GB:40GB", "a size of its own"),
        ("H100-80GB,A100", "a size of its own"),
        ("H100,", "not a GPU's name"),
        ("..0", "write `0`"),
        pytest.param("a," * 64 + "a", "at most 64", id="many names"),
        ("{compute_capability: sm_80}", "such as `7.5`"),
    ],
)
def test_a_bad_gpu_gets_its_likely_meaning(text, phrase):
    problem = problem_of(f"{TASK}resources:\n  gpu: {text}")
    assert problem.line == 4
    assert problem.field.startswith("resources.gpu")
    assert phrase in problem.message


@pytest.mark.parametrize(
    ("base", "text", "field", "phrase"),
    [
        (TASK, "gpus: 1", "gpus", "belongs under `resources`"),
        (TASK, "resources: {count: 1}", "resources.count", "`resources.cpu` or `resources.gpu`"),
        (TASK, "replicas: 2", "replicas", "is for `type: service`, not `task`"),
        (TASK, "port: 80", "port", "did you mean `ports`?"),
        (TASK, "blocks: 2", "blocks", "is for `type: fleet`"),
        (TASK, "python: 3.8", "python", "from `3.9` to `3.14`"),
        (TASK, "image: a\npython: 3.12", "python", "cannot go with `image`"),
        (TASK, "image: a b", "image", "not an image's name"),
        (TASK, "registry_auth: {username: a}", "registry_auth.password", "is missing"),
        (TASK, "entrypoint: a 'b", "entrypoint", "never closed"),
        (TASK, "shell: zsh", "shell", "an absolute path"),
        (TASK, "user: a:b:c", "user", "`user:group`"),
        (TASK, "ports: [70000]", "ports[0]", "from 1 to 65535"),
        (TASK, "ports: [http]", "ports[0]", "not a port"),
        (TASK, "ports: [80, 80:81]", "ports[1]", "used twice"),
        (TASK, "ports: [~]", "ports[0]", "is empty"),
        (TASK, "volumes: /a:/b:ro", "volumes", "remove `:ro`"),
        (TASK, "volumes: [./a:/b]", "volumes[0]", "not an absolute path"),
        (TASK, "volumes: [/a:/b/../c]", "volumes[0]", "contains `..`"),
        (TASK, "volumes: [/a:/c, /b:/c/]", "volumes[1]", "mounted twice"),
        (TASK, "files: [a:b:c]", "files[0]", "`source:path`"),
        (TASK, "files: [{path: a}]", "files[0].local_path", "is missing"),
        (TASK, "files: [{local_path: a, upload: b}]", "files[0].upload", "unknown key"),
        (TASK, "repos: [a, b]", "repos", "at most 1"),
        (TASK, "repos: [{local_path: a, url: /b}]", "repos[0].url", "keep only one"),
        (TASK, "repos: [{url: --mirror}]", "repos[0].url", "not a repository's URL"),
        (TASK, "repos: [{url: /a, branch: -x}]", "repos[0].branch", "git allows"),
        (TASK, "repos: [{url: /a, hash: main}]", "repos[0].hash", "use `branch`"),
        (TASK, "retry: 3", "retry", "max_attempts"),
        (TASK, "retry: {on_events: []}", "retry.on_events", "`retry: false`"),
        (TASK, "retry: {on_events: [eror]}", "retry.on_events[0]", "did you mean `error`?"),
        (TASK, "retry: {max_attempts: 0}", "retry.max_attempts", "from 1"),
        (TASK, "schedule: 0 25 * * *", "schedule", "bad hour"),
        (TASK, "schedule: 0 0 0 * * *", "schedule", "five fields"),
        (TASK, "schedule: 0 0 31 2 *", "schedule", "bad day-of-month"),
        (TASK, "schedule: '@reboot'", "schedule", "`@daily`"),
        (TASK, "schedule: {cron: '@daily', timezone: Europe/Olso}", "schedule.timezone", "/Oslo"),
        (TASK, "tags: {a b: c}", "tags.a ...", "not a valid key"),
        (TASK, "tags: {a: b!}", "tags.a", "not a valid value"),
        (TASK, "max_price: 0", "max_price", "above 0"),
        (TASK, "max_cost: 1,50", "max_cost", "with a point"),
        (TASK, "priority: 101", "priority", "from 0 to 100"),
        (TASK, "nodes: 0", "nodes", "from 1 to 1000"),
        (TASK, "nodes: 1001", "nodes", "from 1 to 1000"),
        (TASK, "nodes: 1..2", "nodes", "not a whole number"),
        (TASK, "regions: a, b", "regions", "as a list"),
        (TASK, "instances: [{fleet: lab}]", "instances[0]", "`fleet` with `instance`"),
        (
            TASK,
            "utilization_policy: {min_gpu_utilization: 0, time_window: 1m}",
            "utilization_policy.time_window",
            "at least 5m",
        ),
        ("", "type: service\nimage: a", "port", "`port: auto`"),
        ("", "type: service\nimage: a\nports: 80", "ports", "did you mean `port`?"),
        (SERVICE, "nodes: 2", "nodes", "did you mean `replicas`?"),
        (SERVICE, "replicas: 1..4", "scaling", "is missing"),
        (SERVICE, SCALING + "replicas: 2", "replicas", "must be a range"),
        (SERVICE, SCALING + "replicas: 1..", "replicas", "needs a maximum"),
        (SERVICE, SCALING + "replicas: 4..1", "replicas", "above the maximum"),
        (SERVICE, "replicas: 5001", "replicas", "at most 5000"),
        (SERVICE, "replicas: ..2\nscaling: {metric: rps}", "scaling.target", "is missing"),
        (SERVICE, "probes: {url: /}", "probes[0].type", "`type: http`"),
        (SERVICE, "probes: {type: http, path: /}", "probes[0].path", "did you mean `url`?"),
        (SERVICE, "probes: {type: http, url: health}", "probes[0].url", "`/health`"),
        (SERVICE, "probes: {type: http, body: a}", "probes[0].body", "`method: post`"),
        (SERVICE, "probes: {type: tcp, url: /}", "probes[0].url", "`type: http`"),
        (SERVICE, "probes: {type: exec}", "probes[0].command", "is missing"),
        (SERVICE, "probes: {type: tcp, interval: 500ms}", "probes[0].interval", "at least 1s"),
        (SERVICE, "probes: {type: tcp, timeout: off}", "probes[0].timeout", "cannot be `off`"),
        (SERVICE, "probes: [{type: tcp}, {type: tcp}]", "probes[1]", "same as an earlier"),
        (SERVICE, "rollout: {max_surge: 0%}", "rollout.max_unavailable", "no rollout can start"),
        (SERVICE, "rollout: {max_surge: 101%}", "rollout.max_surge", "from 0 to 100"),
        (SERVICE, "rate_limits: {rps: 0.01}", "rate_limits[0].rps", "from 0.0167"),
        (SERVICE, "rate_limits: [{rps: 1}, {rps: 2}]", "rate_limits[1].prefix", "earlier limit"),
        (DEV, "commands: a", "commands", "did you mean `init`?"),
        (DEV, "entrypoint: a", "entrypoint", "not `dev-environment`"),
        (DEV, "version: 1.2", "ide", "is missing"),
        (DEV, "ide: windsurf\nversion: 1.2", "version", "`version@commit`"),
        ("", "type: dev\nide: zed", "type", "did you mean `dev-environment`?"),
        ("", "type: flet\nnodes: 0..2", "type", "did you mean `fleet`?"),
        ("", "type: cluster\nnodes: 0..2\nblocks: 2", "type", "choose from `task`"),
        ("", "nodes: 1\nblocks: 2", "type", "add `type: fleet`"),
        ("", "type: fleet", "nodes", "or `ssh_config`"),
        ("", "type: fleet\nnodes: {max: 2, target: 3}", "nodes.target", "from 0 to 2"),
        (CLOUD_FLEET, "price: 1", "price", "cannot go with `nodes`"),
        (CLOUD_FLEET, "image: a", "image", "not `fleet`"),
        (CLOUD_FLEET, "blocks: 0", "blocks", "from 1"),
        (CLOUD_FLEET, "blocks: {count: 2, mode: auto}", "blocks.mode", "keep only one"),
        (HOST, "nodes: 1", "nodes", "cannot go with `ssh_config`"),
        (HOST, "hosts: [b]", "hosts", "belongs under `ssh_config`"),
        (HOST, "  network: 8.8.8.0/24", "ssh_config.network", "not a private network"),
        (HOST, "  ssh_key: ~/.ssh/id", "ssh_config.ssh_key", "`identity_file`"),
        (
            HOST,
            "  proxy_jump: {hostname: j, identity_file: k}",
            "ssh_config.proxy_jump.user",
            "add",
        ),
        (SSH_FLEET, "", "ssh_config.hosts", "is missing"),
        (SSH_FLEET, "  hosts: [a, 'A:22']", "ssh_config.hosts[1]", "listed twice"),
        (SSH_FLEET, "  hosts: [-oX]", "ssh_config.hosts[0]", "not a host name"),
        ("type: fleet\n", "ssh_config: {hosts: me@a}", "ssh_config.identity_file", "is missing"),
    ],
)
def test_one_mistake_is_one_problem(base, text, field, phrase):
    problem = problem_of(base + text)
    assert (problem.field, problem.source) == (field, "t.yml")
    assert phrase in problem.message


def test_nested_problems_come_at_once_each_on_its_line():
    text = SERVICE + "probes:\n- type: tcp\n  timeout: soon\n  interval: 0\n- url: /\nnodes: 2\n"
    assert [(problem.line, problem.field) for problem in problems_of(text)] == [
        (6, "probes[0].timeout"),
        (7, "probes[0].interval"),
        (8, "probes[1].type"),
        (9, "nodes"),
    ]


@pytest.mark.parametrize(
    ("text", "field", "name"),
    [
        ("type: task\ngroups: [{nodes: 1}]", "groups", "`groups`"),
        (TASK + "docker: true", "docker", "`docker`"),
        (TASK + "dstack: true", "dstack", "`dstack`"),
        (TASK + "reservation: cr-1", "reservation", "`reservation`"),
        (CLOUD_FLEET + "reservation: cr-1", "reservation", "`reservation`"),
        (DEV + "setup: [make]", "setup", "`setup`"),
        (TASK + "volumes: [data:/data]", "volumes[0]", "network volumes"),
        (TASK + "volumes: [{name: [a, b], path: /data}]", "volumes[0].name", "network volume"),
        (SERVICE + "model: {name: m, format: tgi}", "model.format", "`tgi`"),
        (SERVICE + "gateway: edge", "gateway", "`gateway`"),
        (SERVICE + "https: true", "https", "`https`"),
        ("type: service\nport: 80\nreplicas: [{count: 1}]", "replicas", "replica groups"),
        *((f"type: {word}\nanything: 1", "type", word) for word in REFUSED_TYPES),
    ],
)
def test_what_skerry_lacks_is_refused_by_name(text, field, name):
    problem = problem_of(text)
    assert problem.field == field
    assert "does not support" in problem.message
    assert name in problem.message


@pytest.mark.parametrize(
    "text",
    [
        "docker: false",
        "dstack: no",
        "setup: []",
        "home_dir: /root",
        "gateway: false",
        "gateway: true",
        "https: auto",
        "backend_options: [{type: vastai}]",
    ],
)
def test_what_cannot_change_the_result_is_ignored_with_a_warning(text):
    assert spec_of(SERVICE + text) == spec_of(SERVICE)
    warning = warning_of(SERVICE + text)
    assert (warning.field, warning.line) == (text.partition(":")[0], 4)
    assert "ignored" in warning.message


@pytest.mark.parametrize(
    ("text", "field", "phrase"),
    [
        (TASK + "resources: {gpu: 24}", "resources.gpu", "write `24GB`"),
        (TASK + "schedule: 0 9 * * 0", "schedule", "Monday in dstack"),
        (TASK + "working_dir: /a/${{ env.B }}", "working_dir", "not expanded"),
        ("type: service\nimage: a\nport: 80:8000", "port", "write `8000`"),
    ],
)
def test_a_likely_surprise_draws_a_warning(text, field, phrase):
    warning = warning_of(text)
    assert (warning.field, warning.line) == (field, 3)
    assert phrase in warning.message


def test_a_later_problem_is_located_in_its_own_document():
    first, second = read_text(f"{TASK}---\n{TASK}files:\n- a\n- b:c\n", "t.yml", None)
    assert str(second.locate("files[1].local_path", "gone")) == "t.yml:8: files[1]: gone"
    assert str(first.locate("files", "gone")) == "t.yml:1: files: gone"


def test_the_docs_name_everything_that_is_refused_or_ignored():
    page = (Path(__file__).parents[2] / "docs/dstack.md").read_text(encoding="utf-8")
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    assert {*REFUSED_TYPES, *(key for keys in DSTACK_KEYS.values() for key in keys)} <= named
