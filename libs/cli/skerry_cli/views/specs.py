"""A spec in brief."""

import skerry_spec
from skerry.common.v1.policies_pb2 import SpotPolicy
from skerry.fleets.v1.spec_pb2 import BlockMode, FleetNodes, FleetSpec, Runtime
from skerry.runs.v1.spec_pb2 import CreationPolicy, Repo, RunSpec
from skerry_cli.views.values import Enum, word
from skerry_spec.formats import format_limit, format_range

LINES_SHOWN = 10


def spec_fields(spec: RunSpec) -> list[tuple[str, str]]:
    """Labelled values. Env values are left out, as they may be secret."""
    lines = [
        line
        for command in [*spec.commands, *spec.init]
        for line in command.split("\n")
        if line.strip()
    ]
    if (hidden := len(lines) - LINES_SHOWN) > 1:
        lines[LINES_SHOWN:] = [f"... and {hidden} more lines"]
    return [
        (
            "Image",
            spec.image
            or " ".join([f"python {spec.python}"] * bool(spec.python) + ["nvcc"] * spec.nvcc),
        ),
        *_under("Commands", lines),
        *_under("Volumes", [_mapping(one.instance_path, one.path) for one in spec.volumes]),
        ("Port", "auto" if spec.port.auto else str(spec.port.container_port or "")),
        ("Replicas", format_range(spec.replicas) if spec.HasField("replicas") else ""),
        ("Nodes", str(spec.nodes or "")),
        *_under(
            "Schedule", [f"{line} {spec.schedule.timezone or 'UTC'}" for line in spec.schedule.cron]
        ),
        ("Model", spec.model.name),
        ("Fleets", ", ".join(spec.fleets)),
        *_under("Repo", [_repo(repo) for repo in spec.repos]),
        *_under("Files", [_mapping(file.local_path, file.path) for file in spec.files]),
        ("Env", ", ".join(sorted(spec.env))),
        ("Working dir", spec.working_dir),
        ("Resources", skerry_spec.format_resources(spec.resources)),
        *_rental_fields(spec),
        ("Creation", _choice(CreationPolicy, spec.creation_policy)),
        ("Priority", str(spec.priority or "")),
        ("Max cost", spec.max_cost_usd and f"${spec.max_cost_usd}"),
        ("Max duration", format_limit(spec.max_duration) if spec.HasField("max_duration") else ""),
        (
            "Stop duration",
            format_limit(spec.stop_duration) if spec.HasField("stop_duration") else "",
        ),
    ]


def fleet_spec_fields(spec: FleetSpec) -> list[tuple[str, str]]:
    config = spec.ssh_config
    hosts = [
        f"{host.user or config.user}@{host.hostname}:{host.port or config.port or 22}"
        for host in config.hosts
    ]
    if (hidden := len(hosts) - LINES_SHOWN) > 1:
        hosts[LINES_SHOWN:] = [f"... and {hidden} more"]
    blocks = word(BlockMode, spec.blocks.mode) if spec.blocks.mode else str(spec.blocks.count or 1)
    return [
        *_under("Hosts", hosts),
        ("Nodes", nodes(spec.nodes) if spec.HasField("nodes") else ""),
        ("Resources", skerry_spec.format_resources(spec.resources)),
        *_rental_fields(spec),
        ("Blocks", blocks),
        ("Runtime", word(Runtime, spec.runtime) if spec.runtime else ""),
        ("Price", f"${spec.price_usd} an hour for each host" if spec.price_usd else ""),
        ("Env", ", ".join(sorted(spec.env))),
    ]


def nodes(count: FleetNodes) -> str:
    """`2`, `1..` or `0..4, target 2`."""
    most = count.max if count.HasField("max") else ""
    ends = str(most) if most == count.min else f"{count.min}..{most}"
    return ends + (f", target {count.target}" if count.target > count.min else "")


def _rental_fields(spec: RunSpec | FleetSpec) -> list[tuple[str, str]]:
    return [
        ("Backends", ", ".join(spec.backends)),
        ("Regions", ", ".join(spec.regions)),
        ("Zones", ", ".join(spec.availability_zones)),
        ("Instance types", ", ".join(spec.instance_types)),
        ("Spot policy", _choice(SpotPolicy, spec.spot_policy)),
        ("Max price", f"${spec.max_price_usd} an hour" if spec.max_price_usd else ""),
        (
            "Idle duration",
            format_limit(spec.idle_duration) if spec.HasField("idle_duration") else "",
        ),
        ("Tags", ", ".join(f"{key}={value}" for key, value in sorted(spec.tags.items()))),
    ]


def _choice(enum: Enum, number: int) -> str:
    return word(enum, number).replace(" ", "-") if number else ""


def _under(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]


def _repo(repo: Repo) -> str:
    version = " at ".join(filter(None, (repo.branch, repo.hash)))
    source = (repo.url or repo.local_path) + (f" ({version})" if version else "")
    return _mapping(source, repo.path)


def _mapping(source: str, path: str) -> str:
    return source if path in ("", source) else f"{source} -> {path}"
