import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from skerry_spec import SpecError, read_text
from skerry_spec.schema import json_schema

ROOT = Path(__file__).parents[2]
TASK = "type: task\ncommands: [train]\n"
SERVICE = "type: service\ncommands: [serve]\nport: 8000\n"
DEV = "type: dev-environment\n"
FLEET = "type: fleet\nnodes: 1\n"
HOSTS = "type: fleet\nssh_config:\n  user: me\n  identity_file: key\n"

ACCEPTED = [
    "type: TASK\ncommands: train\nname: Train\nenv:\nresources:\n",
    "type: task\ncommands:\n  - echo a: b\n  - true\n  - 1\n",
    TASK + "env: [A=1, 'B=${{ secrets.B }}', HOME, {C: 2}]",
    TASK + "env: {A: 1.10, B: no, C: }\npython: 3.10",
    TASK + "env: A=1\ntags: {team: 7}",
    TASK + "resources: {cpu: 'arm:2..', memory: 16, gpu: rtx 4090, disk: 1TB.., shm_size: 8G}",
    TASK + "resources: {cpu: {min: 0.5}, disk: {min: 1GB}, memory: {min: 1, max: 2Gi}}",
    TASK + "resources: {cpu: {arch: AMD64, count: 2}, gpu: {vendor: tt, count: {max: 2}}}",
    TASK + "resources: {gpu: {name: H100, compute_capability: 7.5}}",
    TASK + "x-models: &m [A100, H100]\nresources: {gpu: *m}",
    TASK + "max_duration: off\nstop_duration: 1h30m\nidle_duration: -1",
    TASK + "files: data\nrepos: {url: 'https://example.com/a.git', if_exists: SKIP}",
    TASK + "files: ['a:b', {local_path: c, path: d}]\nvolumes: '/a:/b'",
    TASK + "ports: [80, '81:22', '*:82', {local_port: 1, container_port: '83'}]",
    TASK + "retry: yes\nspot_policy: On_Demand\nmax_price: 2.50\nprivileged: 'ON'\nnodes: 2",
    TASK + "retry: {on_events: error, backoff: 1}\nschedule: '@daily'\nbackends: AWS",
    TASK + "docker: false\nsetup: []\nhome_dir: /root",
    "type: service\nimage: a\nport: auto\nmodel: llama\ngateway: true\nhttps: auto",
    SERVICE + "replicas: 0..4\nscaling: {metric: RPS, target: 0.5}\nrollout: {max_surge: 25%}",
    SERVICE + "probes: {type: http, method: POST, headers: {name: A, value: 1}}",
    SERVICE + "rate_limits: [{rps: 1, key: {type: ip_address}}]",
    "type: Dev_Environment\nide: VSCode\ninit: make\ninactivity_duration: 2h",
    "type: fleet\nnodes: {min: 0, max: 2}\nblocks: auto\nresources: {gpu: 8}",
    HOSTS + "  hosts: [10.0.0.1, {hostname: b, blocks: 2}]\nprice: 2.50\nruntime: process",
]
REFUSED = [
    "commands: [train]",
    "type: tusk",
    "type: volume",
    TASK + "comands: [a]",
    TASK + "gpu: H100",
    TASK + "port: 80",
    TASK + "resources: 4",
    TASK + "resources: {memroy: 1GB}",
    TASK + "resources: {gpu: {memory: {min_gb: 1}}}",
    TASK + "files: [{local_path: a, upload: b}]",
    TASK + "spot_policy: sport",
    TASK + "privileged: maybe",
    TASK + "nodes: two",
    TASK + "max_duration: {seconds: 1}",
    TASK + "env: {A: [1]}",
    TASK + "docker: true",
    SERVICE + "probes: [{type: http, intreval: 1s}]",
    DEV + "commands: [a]",
    FLEET + "image: a",
    HOSTS + "  hosts: [{host: a}]",
]


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(json_schema())


def complaints(validator, text: str) -> list[str]:
    documents = yaml.safe_load_all(text)
    return [error.message for each in documents for error in validator.iter_errors(each)]


def test_the_command_prints_a_valid_schema_with_the_protos_comments(offline):
    schema = json.loads(offline.run("schema").out)

    Draft7Validator.check_schema(schema)
    task, *_, fleet, budget = (branch["then"]["properties"] for branch in schema["allOf"])
    assert "SIGTERM" in task["stop_duration"]["description"]
    assert "SSH port" in json.dumps(fleet["ssh_config"])
    assert "USD" in budget["limit"]["description"]


@pytest.mark.parametrize("text", ACCEPTED)
def test_it_accepts_what_skerry_accepts(validator, text):
    assert read_text(text, "file.yml", {"HOME": "/home"})
    assert complaints(validator, text) == []


@pytest.mark.parametrize("text", REFUSED)
def test_it_refuses_unknown_keys_and_wrong_shapes_as_skerry_does(validator, text):
    with pytest.raises(SpecError):
        read_text(text, "file.yml", {})
    assert complaints(validator, text)


def test_it_accepts_the_examples(validator):
    examples = sorted((ROOT / "examples").rglob("*.yml"))

    assert examples
    assert [each for path in examples for each in complaints(validator, path.read_text())] == []


def test_the_references_links_and_first_example_work():
    text = (ROOT / "docs/configuration.md").read_text()
    headings = re.findall(r"(?m)^#+ (.*)", text)

    anchors = [re.sub(r"[`:]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert len(set(anchors)) == len(anchors)
    assert set(re.findall(r"\]\(#(.*?)\)", text)) <= set(anchors)
    assert read_text(re.search(r"(?s)```yaml\n(.*?)```", text)[1], "configuration.md", {})
