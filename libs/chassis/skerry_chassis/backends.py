"""The backends that the operator has configured, as offers and fleets are told of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from skerry_chassis.settings import setting

# gpuhunt's providers: those whose catalogs it publishes, and those whose own APIs it asks.
PUBLISHED_PROVIDERS = (
    "aws",
    "azure",
    "cloudrift",
    "gcp",
    "lambdalabs",
    "nebius",
    "oci",
    "runpod",
    "verda",
)
LIVE_PROVIDERS = (
    "crusoe",
    "daytona",
    "digitalocean",
    "hotaisle",
    "jarvislabs",
    "lium",
    "seeweb",
    "vastai",
    "vultr",
)


@dataclass(frozen=True)
class BackendSettings:
    name: str
    type: str
    # An absolute path, a URL or one of gpuhunt's provider names.
    catalog: str
    regions: Sequence[str] = ()
    # The keys that only this type has. They may hold credentials.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # A machine is paid for at least this long, and in whole steps of this long.
    billing_minimum_seconds: int = 0
    billing_step_seconds: int = 0
    # The only projects that may see it and rent from it. Empty means all.
    projects: Sequence[str] = ()

    def is_open_to(self, project: str) -> bool:
        return not self.projects or project in self.projects

    @property
    def least_billed_seconds(self) -> int:
        least, step = max(1, self.billing_minimum_seconds), self.billing_step_seconds or 1
        return (
            least + -least % step
            if self.billing_minimum_seconds or self.billing_step_seconds
            else 0
        )

    @property
    def launches(self) -> bool:
        return self.type != "catalog"


def closed_to(backends: Sequence[BackendSettings], project: str) -> tuple[str, ...]:
    return tuple(one.name for one in backends if not one.is_open_to(project))


def to_json(backends: Sequence[BackendSettings]) -> str:
    return json.dumps([asdict(backend) for backend in backends])


def configured_backends() -> list[BackendSettings]:
    return setting("SKERRY_BACKENDS_FILE", _read, "")


def _read(path: str) -> list[BackendSettings]:
    try:
        return (
            [BackendSettings(**one) for one in json.loads(Path(path).read_text())] if path else []
        )
    except TypeError as error:
        raise ValueError(f"{path} must hold a list of backends: {error}") from error
