"""The forms of each field, for every type of document."""

import pytest

from skerry.common.v1.resources_pb2 import Gpu, Resources
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec import SpecError, format_gpu, format_resources, parse_gpu, read_file
from skerry_spec.gpus import canonical_name
from tests.spec.samples import CLOUD_FLEET, DEV, FILES, SERVICE, SSH_FLEET, TASK, spec_of


def exactly(count):
    return {"min": count, "max": count}


def gb(size):
    return {"min_gb": size, "max_gb": size}


def seconds(count):
    return {"seconds": count}


def check(base, text, **fields):
    """`text` adds exactly `fields` to the spec of `base`."""
    expected = spec_of(base)
    expected.MergeFrom(type(expected)(**fields))
    assert spec_of(base + text) == expected


NVIDIA, GOOGLE = "GPU_VENDOR_NVIDIA", "GPU_VENDOR_GOOGLE"


@pytest.mark.parametrize(
    ("text", "gpu"),
    [
        ("0", Gpu(count=exactly(0))),
        ("2", Gpu(count=exactly(2))),
        ("0..", Gpu(count={"min": 0})),
        ("A100:2", Gpu(name=["A100"], count=exactly(2))),
        ("2:a100", Gpu(name=["A100"], count=exactly(2))),
        ("24GB..", Gpu(memory={"min_gb": 24})),
        ("24 gb", Gpu(memory=gb(24))),
        ("8..80GB", Gpu(memory={"min_gb": 8, "max_gb": 80})),
        ("nvidia:1..4", Gpu(vendor=NVIDIA, count={"min": 1, "max": 4})),
        ("H100, A100:80GB:8", Gpu(name=["H100", "A100"], memory=gb(80), count=exactly(8))),
        ("AMD:mi300x", Gpu(vendor="GPU_VENDOR_AMD", name=["MI300X"])),
        ("tt:N150", Gpu(vendor="GPU_VENDOR_TENSTORRENT", name=["n150"])),
        ("tpu", Gpu(vendor=GOOGLE)),
        ("tpu-v5litepod-8", Gpu(name=["v5litepod-8"])),
        ("rtx 4090", Gpu(name=["RTX4090"])),
        ("H100-80GB", Gpu(name=["H100"], memory=gb(80))),
        ("a100 40G:2", Gpu(name=["A100"], memory=gb(40), count=exactly(2))),
        ("H100-80GB,A100-80GB", Gpu(name=["H100", "A100"], memory=gb(80))),
        ("8xH100", Gpu(name=["H100"], count=exactly(8))),
        ("MI300X x 2", Gpu(name=["MI300X"], count=exactly(2))),
        ("newgpu9", Gpu(name=["NEWGPU9"])),
        ("{}", Gpu()),
        ("{name: h100-80gb}", Gpu(name=["H100"], memory=gb(80))),
        ("{name: 'l4,a10g', vendor: NVIDIA}", Gpu(name=["L4", "A10G"], vendor=NVIDIA)),
        (
            "{count: 2.., total_memory: 160GB.., compute_capability: 8.0}",
            Gpu(count={"min": 2}, total_memory={"min_gb": 160}, compute_capability="8.0"),
        ),
    ],
)
def test_gpu(either_parser, text, gpu):
    assert spec_of(f"{TASK}resources:\n  gpu: {text}").resources == Resources(gpu=gpu)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("h100", "H100"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("H100 NVL", "H100NVL"),
        ("A100-SXM4-80GB", "A100"),
        ("A100 80GB PCIe", "A100"),
        ("a10g", "A10G"),
        ("Tesla T4", "T4"),
        ("RTX A6000", "A6000"),
        ("RTX 6000 Ada Generation", "RTX6000Ada"),
        ("GeForce RTX 4090", "RTX4090"),
        ("rtx 4070 ti super", "RTX4070TiSUPER"),
        ("AMD Instinct MI300X", "MI300X"),
        ("v100", "V100"),
        ("V6E-4", "v6e-4"),
    ],
)
def test_gpu_names_are_spelled_as_in_catalogs(text, name):
    assert canonical_name(text) == canonical_name(name) == name


def test_a_gpu_request_is_parsed_and_shown_on_its_own():
    assert format_gpu(parse_gpu("8:80g:h100,a100:nvidia")) == "nvidia:H100,A100:80GB:8"
    assert format_gpu(Gpu(compute_capability="7.5")) == "1.. (compute_capability 7.5)"
    with pytest.raises(SpecError, match="did you mean `RTX4090`"):
        parse_gpu("4090")
    with pytest.raises(SpecError, match="above the maximum"):
        parse_gpu("8..2")


def test_resources_are_summarised():
    text = "resources: {cpu: 'arm:2..', memory: 512..1024MB, gpu: 0, disk: 1TB, shm_size: 8}"
    summary = "cpu arm:2.., memory 512MB..1GB, gpu 0, disk 1TB, shm_size 8GB"
    assert format_resources(spec_of(TASK + text).resources) == summary


URL = "https://example.com/a/b.git"


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("resources: {disk: 100GB..}", {"resources": {"disk": {"size": {"min_gb": 100}}}}),
        ("resources: {disk: {size: 1TB}}", {"resources": {"disk": {"size": gb(1024)}}}),
        ("resources: {shm_size: 512MB}", {"resources": {"shm_size_gb": 0.5}}),
        ("python: 3.10", {"python": "3.10"}),
        ("python: 3.1", {"python": "3.10"}),
        ("shell: BASH\nuser: 1000:50", {"shell": "bash", "user": "1000:50"}),
        ("entrypoint: /bin/sh -c", {"entrypoint": "/bin/sh -c"}),
        ("privileged: Yes\nsingle_branch: no", {"privileged": True, "single_branch": False}),
        ("ports: 8080", {"ports": [{"local_port": 8080, "container_port": 8080}]}),
        ("ports:\n- 80:22", {"ports": [{"local_port": 80, "container_port": 22}]}),
        ("ports: [2222:22]", {"ports": [{"local_port": 2222, "container_port": 22}]}),
        ("ports: ['*:80']", {"ports": [{"container_port": 80}]}),
        ("ports: {container_port: 80}", {"ports": [{"container_port": 80}]}),
        ("volumes: /a b:/c", {"volumes": [{"instance_path": "/a b", "path": "/c"}]}),
        (
            "volumes: [{instance_path: /a, path: /b, optional: true}]",
            {"volumes": [{"instance_path": "/a", "path": "/b", "optional": True}]},
        ),
        ("files: données.csv", {"files": [{"local_path": "données.csv"}]}),
        ("files: ~/a:/b", {"files": [{"local_path": "~/a", "path": "/b"}]}),
        ("files: a:/b", {"files": [{"local_path": "a", "path": "/b"}]}),
        ("files: C:\\a:b", {"files": [{"local_path": "C:\\a", "path": "b"}]}),
        ("files: [{local_path: 'a:b'}]", {"files": [{"local_path": "a:b"}]}),
        ("repos: ..:src", {"repos": [{"local_path": "..", "path": "src"}]}),
        (f"repos: {URL}", {"repos": [{"url": URL}]}),
        (f"repos: {URL}:/src", {"repos": [{"url": URL, "path": "/src"}]}),
        ("repos: ssh://u:p@h:22/r:s", {"repos": [{"url": "ssh://u:p@h:22/r", "path": "s"}]}),
        ("repos: git@h.io:a/b.git", {"repos": [{"url": "git@h.io:a/b.git"}]}),
        ("repos: git@h.io:a/b:c", {"repos": [{"url": "git@h.io:a/b", "path": "c"}]}),
        (
            f"repos:\n- url: {URL}\n  branch: 1.10\n  hash: 0123e45\n  if_exists: Skip",
            {"repos": [{"url": URL, "branch": "1.10", "hash": "0123e45", "if_exists": 2}]},
        ),
        ("retry: true", {"retry": {}}),
        ("retry: {}", {"retry": {}}),
        ("retry: false", {}),
        ("retry: {on_events: No_Capacity}", {"retry": {"on_events": ["RETRY_EVENT_NO_CAPACITY"]}}),
        (
            "retry: {duration: 1h30m, max_attempts: 3, backoff: 1s}",
            {"retry": {"duration": seconds(5400), "max_attempts": 3, "backoff": seconds(1)}},
        ),
        ("schedule: 0 9 * * mon", {"schedule": {"cron": ["0 9 * * mon"]}}),
        (
            "schedule: {cron: ['@daily', '*/5 * * * *'], timezone: europe/oslo}",
            {"schedule": {"cron": ["@daily", "*/5 * * * *"], "timezone": "Europe/Oslo"}},
        ),
        ("max_price: 1.10\nmax_cost: $25", {"max_price_usd": "1.10", "max_cost_usd": "25"}),
        ("max_price: .5", {"max_price_usd": "0.5"}),
        ("spot_policy: On-Demand", {"spot_policy": "SPOT_POLICY_ON_DEMAND"}),
        ("creation_policy: reuse", {"creation_policy": "CREATION_POLICY_REUSE"}),
        ("idle_duration: -1\npriority: 100", {"idle_duration": seconds(-1), "priority": 100}),
        ("backends: AWS\nregions: EU-RO-1", {"backends": ["aws"], "regions": ["EU-RO-1"]}),
        ("fleets: [Lab, main/big]", {"fleets": ["lab", "main/big"]}),
        (
            "instances: [Lab-0, {hostname: 10.0.0.1}, {fleet: lab, instance: 0}]",
            {
                "instances": [
                    {"name": "lab-0"},
                    {"hostname": "10.0.0.1"},
                    {"fleet": "lab", "instance": 0},
                ]
            },
        ),
        ("tags: {a: 010, b: no, c: }", {"tags": {"a": "010", "b": "no", "c": ""}}),
        ("metrics: 9100", {"metrics": {"port": 9100}}),
    ],
)
def test_a_field_of_any_run(either_parser, text, fields):
    check(TASK, text, **fields)


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("replicas: 2", {"replicas": exactly(2)}),
        (
            "replicas: ..4\nscaling: {metric: Concurrency, target: 8, window: 30}",
            {"replicas": {"max": 4}, "scaling": {"metric": 2, "target": 8, "window": seconds(30)}},
        ),
        (
            "model: {name: m, format: OpenAI, type: chat, prefix: /api}",
            {"model": {"name": "m", "format": 1, "type": 1, "prefix": "/api"}},
        ),
        ("model: m\nprobes:", {"model": {"name": "m"}}),
        ("probes: []\nmodel: m", {"model": {"name": "m", "probe": False}}),
        ("probes: {type: TCP, restart_after: 9}", {"probes": [{"type": 2, "restart_after": 9}]}),
        (
            "probes:\n- command: grep -q a: b\n  type: exec",
            {"probes": [{"type": "PROBE_TYPE_EXEC", "command": "grep -q a: b"}]},
        ),
        (
            "probes:\n- {type: http, method: POST, body: '{\"a\": 1}', until_ready: true}",
            {"probes": [{"type": 1, "method": 2, "body": '{"a": 1}', "until_ready": True}]},
        ),
        (
            "rollout: {max_surge: 0, max_unavailable: 50 %}",
            {"rollout": {"max_surge": {"count": 0}, "max_unavailable": {"percent": 50}}},
        ),
        (
            "rate_limits: [{rps: 0.5, key: {type: ip_address}}]",
            {"rate_limits": [{"rps": 0.5, "key": {"type": "RATE_LIMIT_KEY_TYPE_IP_ADDRESS"}}]},
        ),
        ("strip_prefix: false", {"strip_prefix": False}),
    ],
)
def test_a_field_of_a_service(text, fields):
    check(SERVICE, text, **fields)


@pytest.mark.parametrize(
    ("text", "port"),
    [
        ("AUTO", {"auto": True}),
        ("80:22", {"container_port": 22}),
        ("{container_port: 22}", {"container_port": 22}),
    ],
)
def test_a_services_port(text, port):
    spec = spec_of(f"type: service\nimage: nginx\nport: {text}")
    assert spec == RunSpec(type="RUN_TYPE_SERVICE", image="nginx", port=port)


def test_a_dev_environment_needs_nothing_more_and_its_init_may_hold_colons():
    text = "ide: Windsurf\nversion: 1.10@abc1\ninit:\n- echo a: b"
    check(DEV, text, ide="IDE_WINDSURF", version="1.10@abc1", init=["echo a: b"])


@pytest.mark.parametrize(
    ("text", "nodes"),
    [("2", exactly(2)), ("0..4", {"min": 0, "max": 4}), ("1..", {"min": 1}), ("{}", {})],
)
def test_a_fleets_nodes(text, nodes):
    assert spec_of(f"type: Fleet\nnodes: {text}") == FleetSpec(type=1, nodes=nodes)


@pytest.mark.parametrize(
    ("text", "blocks"),
    [("4", {"count": 4}), ("Auto", {"mode": 1}), ("shared", {"mode": "BLOCK_MODE_SHARED"})],
)
def test_blocks(text, blocks):
    check(CLOUD_FLEET, f"blocks: {text}", blocks=blocks)


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("gpu1.lab", {"hostname": "gpu1.lab"}),
        ("fd00::1", {"hostname": "fd00::1"}),
        ("root@gpu1:2222", {"hostname": "gpu1", "user": "root", "port": 2222}),
        ("'[fd00::1]:22'", {"hostname": "fd00::1", "port": 22}),
        ("{hostname: a, internal_ip: 10.0.0.1}", {"hostname": "a", "internal_ip": "10.0.0.1"}),
    ],
)
def test_an_ssh_host(text, host):
    hosts = spec_of(f"{SSH_FLEET}  hosts: {text}").ssh_config.hosts
    assert hosts == FleetSpec(ssh_config={"hosts": [host]}).ssh_config.hosts


def sample(name):
    (document,) = read_file(FILES / name, {"HF_TOKEN": "hf_1"})
    assert document.warnings == ()
    return document.spec


def test_a_training_task():
    spec = sample("task.yml")
    assert (spec.nodes, spec.python, spec.max_price_usd) == (2, "3.12", "32.50")
    assert format_resources(spec.resources) == "gpu H100,H200:80GB..:8, disk 500GB.., shm_size 32GB"
    assert spec.env["LEARNING_RATE"] == "1.10e-4"
    assert spec.commands[1] == 'echo "rank: $DSTACK_NODE_RANK"'
    assert spec.commands[2].endswith("configs/qwen.yaml \n")
    assert spec.utilization_policy.time_window.seconds == 1800


def test_a_model_service():
    spec = sample("service.yml")
    assert (spec.port.container_port, spec.replicas.max, spec.scaling.target) == (8000, 4, 2.5)
    assert spec.probes[0].headers[0].value == "Bearer hf_1"
    assert (spec.HasField("auth"), spec.auth, spec.rollout.max_surge.percent) == (True, False, 25)


def test_a_dev_environment():
    spec = sample("dev-environment.yml")
    assert format_gpu(spec.resources.gpu) == "nvidia:L4,A10G (compute_capability 8.0)"
    assert (spec.repos[0].local_path, spec.inactivity_duration.seconds) == (".", 7200)


def test_fleets():
    lab, burst = sample("ssh-fleet.yml"), sample("cloud-fleet.yml")
    assert [(h.port, h.blocks.count) for h in lab.ssh_config.hosts] == [(0, 0), (2222, 4)]
    assert (lab.price_usd, lab.ssh_config.proxy_jump.user) == ("2.50", "jump")
    assert (burst.nodes.target, burst.HasField("retry")) == (1, True)
    assert burst.tags == {"team": "research", "cost-centre": "010"}
