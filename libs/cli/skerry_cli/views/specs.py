"""A spec in brief."""

from google.protobuf.duration_pb2 import Duration

import skerry_spec
from skerry.runs.v1.spec_pb2 import Repo, RunSpec
from skerry_spec.units import format_duration

COMMAND_LINES_SHOWN = 10


def spec_fields(spec: RunSpec) -> list[tuple[str, str]]:
    """Labelled values. Env values are left out, as they may be secret."""
    lines = [line for command in spec.commands for line in command.split("\n") if line.strip()]
    if (hidden := len(lines) - COMMAND_LINES_SHOWN) > 1:
        lines[COMMAND_LINES_SHOWN:] = [f"... and {hidden} more lines"]
    return [
        *_under("Commands", lines),
        *_under("Repo", [_repo(repo) for repo in spec.repos]),
        *_under("Files", [_mapping(file.local_path, file.path) for file in spec.files]),
        ("Env", ", ".join(sorted(spec.env))),
        ("Working dir", spec.working_dir),
        ("Resources", skerry_spec.format_resources(spec.resources)),
        ("Max duration", _limit(spec.max_duration) if spec.HasField("max_duration") else ""),
        ("Stop duration", _limit(spec.stop_duration) if spec.HasField("stop_duration") else ""),
    ]


def _under(label: str, lines: list[str]) -> list[tuple[str, str]]:
    return [("" if number else label, line) for number, line in enumerate(lines)]


def _repo(repo: Repo) -> str:
    version = " at ".join(filter(None, (repo.branch, repo.hash)))
    source = (repo.url or repo.local_path) + (f" ({version})" if version else "")
    return _mapping(source, repo.path)


def _mapping(source: str, path: str) -> str:
    return source if path in ("", source) else f"{source} -> {path}"


def _limit(limit: Duration) -> str:
    return "off" if limit.seconds < 0 else format_duration(limit.ToTimedelta())
