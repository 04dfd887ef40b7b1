"""Valid specs of every type, with a strategy for every key."""

from hypothesis import strategies as st

from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry.metering.v1.budgets_pb2 import BudgetSpec
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry_spec.keys import fields_by_key
from skerry_spec.kinds import CLOUD_FLEET_KEYS, KEYS_BY_RUN_TYPE, SSH_FLEET_KEYS
from skerry_spec.references import escape
from tests.spec.samples import private_key


def one(*values):
    return st.sampled_from(values)


def some(items, least=0, most=3, **options):
    return st.lists(items, min_size=least, max_size=most, **options)


def message(required=None, /, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def ends(values, suffix=""):
    def build(pair, keys):
        return {
            k + suffix: v for k, v in zip(("min", "max"), sorted(pair), strict=True) if k in keys
        }

    return st.builds(build, st.tuples(values, values), one("min", "max", "min max"))


def durations(least=1):
    nanos = one(0, 0, 500_000_000, 1000, 1)
    return message({"seconds": st.integers(least, 10**8), "nanos": nanos})


awkward = one(
    *"\n\t\r :#-'\"\\{}[],&*!|>%@`~“\x1b\x85\u2028\ufeff\u00a0\ue000", ": ", "\n\n", "\n "
)
words = one("a", "no", "null", "1.10", "010", "${{", "$", "---", "commands:", "- ", "é🙂", "<<")
letters = st.characters(codec="utf-8", min_codepoint=1)
texts = some(awkward | words | letters, most=6).map("".join)
filled = texts.map(lambda text: text if text.strip() else f"{text}x")
lines = texts.map(lambda text: text.replace("\n", "").replace("\r", ""))
paths = filled.map(lambda text: "/" + text.replace("..", ""))
templates = filled.map(escape) | st.just("${{ secrets.a-b }}")
names = one("ab", "no", "null", "train-2")
flags = st.booleans()
ports = st.integers(1, 65535)
sizes = st.floats(1 / 1024, 1e6) | one(0.5, 16, 2048)
limits = durations() | st.just({"seconds": -1})
money = one("1", "0.50", "010", "123456789.123456789")
filters = some(one("aws", "us-east-1", "1.10", "a b"))
hostnames = one("a", "10.0.0.1", "fd00::1", "a:22")
ssh_keys = message({"private": texts.map(private_key)}, public=texts)
blocks = message({"count": st.integers(1, 8)}) | message({"mode": one(1, 2)})
login = {"user": one("me", "no"), "identity_file": filled}
jumps = message({"hostname": hostnames, **login}, port=ports, ssh_key=ssh_keys)
allowances = message({"count": st.integers(1, 9)}) | message({"percent": st.integers(1, 100)})
streaks = dict.fromkeys(("ready_after", "unready_after", "restart_after"), st.integers(1, 9))
probing = {"timeout": durations(), "interval": durations(), "until_ready": flags, **streaks}

SHARED = {
    "name": names,
    "env": st.dictionaries(one("A", "no", "_1", "null"), templates | st.just("")),
    "resources": message(
        {"shm_size_gb": sizes},
        cpu=message({"count": ends(st.floats(0.001, 1e6))}, arch=one(1, 2)),
        memory=ends(sizes, "_gb"),
        disk=message({"size": ends(sizes, "_gb")}),
        gpu=message(
            vendor=one(1),
            name=some(one("H100", "RTX4090", "RTX6000Ada", "NEW9")),
            count=ends(st.integers(1, 64)) | st.just({"min": 0, "max": 0}),
            memory=ends(sizes, "_gb"),
            total_memory=ends(sizes, "_gb"),
            compute_capability=one("8", "7.0"),
        ),
    ),
    **dict.fromkeys(("backends", "regions", "availability_zones", "instance_types"), filters),
    "spot_policy": one(1, 2, 3),
    "max_price": money,
    "idle_duration": limits | st.just({}),
    "tags": st.dictionaries(one("a", "010", "-", "commands"), one("", "no", "a: b", " @")),
    "retry": message(
        on_events=some(one(1, 2, 3)), duration=limits, max_attempts=ports, backoff=durations(0)
    ),
}

RUN = {
    **SHARED,
    **dict.fromkeys(("commands", "init"), some(filled, least=1)),
    **dict.fromkeys(("max_duration", "stop_duration", "inactivity_duration"), limits),
    **dict.fromkeys(("single_branch", "nvcc", "privileged", "auth", "strip_prefix"), flags),
    **dict.fromkeys(("creation_policy", "stop_criteria"), one(1, 2)),
    **dict.fromkeys(("startup_order", "ide"), one(1, 2, 3)),
    "working_dir": paths,
    "files": some(message({"local_path": filled}, path=texts)),
    "repos": some(
        message({"local_path": filled | one("git@h:a")}, path=texts, if_exists=one(1, 2))
        | message(
            {"url": one("https://u:p@h:1/a", "git@h:a", "/a")},
            path=texts,
            branch=one("1.10"),
            hash=one("0123", "12e4"),
        ),
        most=1,
    ),
    "image": one("python:3.12", "1.10"),
    "registry_auth": message({"username": templates, "password": templates}),
    "python": one("3.9", "3.10"),
    "entrypoint": one("/bin/sh -c", "'a b'"),
    "shell": one("sh", "/bin/zsh"),
    "user": one("0", "10:20"),
    "volumes": some(message({"instance_path": paths, "path": paths}, optional=flags), most=1),
    "ports": some(message({"container_port": ports}, local_port=ports), most=1),
    "fleets": some(names | one("main/lab")),
    "instances": some(
        message({"name": names})
        | message({"hostname": hostnames})
        | message({"fleet": names, "instance": one(0, 1)})
    ),
    "priority": st.integers(0, 100),
    "schedule": message({"cron": some(one("@daily", "* * * * 0"), 1)}, timezone=one("UTC")),
    "max_cost": money,
    "utilization_policy": message(
        {"min_gpu_utilization": one(0, 100), "time_window": durations(300)}
    ),
    "metrics": message({"port": ports}, path=one("/m")),
    "nodes": st.integers(1, 1000),
    "port": message({"container_port": ports}) | st.just({"auto": True}),
    "model": message(
        {"name": one("a/b", "1.10")}, format=one(1), type=one(1), prefix=one("/"), probe=flags
    ),
    "replicas": one({"min": 0, "max": 0}, {"min": 2, "max": 2}),
    "scaling": message(
        {"metric": one(1, 2), "target": st.floats(0.001, 1e6)},
        window=one({"seconds": 30}, {"seconds": 300}),
        scale_up_delay=durations(0),
        scale_down_delay=durations(0),
    ),
    "probes": some(
        message(
            {"type": one(1), "method": one(2, 3, 4, 5)},
            url=one("/", "/a?b=${{"),
            body=texts,
            headers=some(message({"name": one("A", "*")}, value=lines)),
            **probing,
        )
        | message({"type": one(2)}, **probing)
        | message({"type": one(3), "command": filled}, **probing),
        unique_by=lambda probe: probe["type"],
    ),
    "rollout": message(
        max_surge=allowances, max_unavailable=allowances, deadline=limits, auto_rollback=flags
    ),
    "rate_limits": some(
        message(
            {"rps": st.floats(1 / 60, 1e6)},
            prefix=one("/a"),
            burst=ports,
            key=one({"type": 1}, {"type": 2, "header": "A"}),
        ),
        most=1,
    ),
    "version": one("1.10@0a"),
}

FLEET = {
    **SHARED,
    **dict.fromkeys(("placement", "runtime"), one(1, 2)),
    "blocks": blocks,
    "price": money | one("0"),
    "nodes": ends(st.integers(0, 1000)) | one({}, {"min": 1, "target": 2, "max": 3}),
    "ssh_config": message(
        {
            **login,
            "hosts": some(
                message(
                    {"hostname": hostnames},
                    **login,
                    port=ports,
                    ssh_key=ssh_keys,
                    proxy_jump=jumps,
                    internal_ip=one("10.0.0.1"),
                    blocks=blocks,
                ),
                least=1,
                unique_by=lambda host: host["hostname"],
            ),
        },
        port=ports,
        ssh_key=ssh_keys,
        proxy_jump=jumps,
        network=one("10.0.0.0/8"),
    ),
}


def _values(draw, spec_type, strategies, keys, required):
    chosen = [key for key in sorted(keys - {"type"}) if key in required or draw(flags)]
    return {fields_by_key(spec_type.DESCRIPTOR)[k].name: draw(strategies[k]) for k in chosen}


@st.composite
def runs(draw, kind):
    values = _values(draw, RunSpec, RUN, KEYS_BY_RUN_TYPE[kind], {"commands", "port"})
    if values.get("python") or values.get("nvcc"):
        values.pop("image", None)
    if "scaling" in values:
        values["replicas"] = draw(one({"max": 4}, {"min": 1, "max": 1000}))
    if "version" in values:
        values.setdefault("ide", 1)
    return RunSpec(type=f"RUN_TYPE_{kind.upper().replace('-', '_')}", **values)


@st.composite
def fleets(draw):
    keys = fields_by_key(FleetSpec.DESCRIPTOR).keys() - draw(one(SSH_FLEET_KEYS, CLOUD_FLEET_KEYS))
    return FleetSpec(type=1, **_values(draw, FleetSpec, FLEET, keys, {"nodes", "ssh_config"}))


budgets = st.builds(
    BudgetSpec,
    type=one(1),
    name=one("monthly", "no"),
    limit_usd=one("0", "500", "2.50", "0.000000001"),
    period=st.integers(0, 3),
    action=st.integers(0, 3),
    user=one("", "ann", "off"),
)
