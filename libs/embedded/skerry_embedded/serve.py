"""Becoming one service of a deployment, which its environment sets up."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from skerry_chassis.backends import to_json
from skerry_embedded import disk, service_program
from skerry_embedded.config import Config, read_config
from skerry_embedded.errors import ConfigError
from skerry_embedded.layout import ENVOY_ADMIN, READY, SERVICES, XDS, socket_path

_OF_ALL = ("RUN_DIR", "LISTEN", "DATABASE_URL", "SERVICE_TOKEN_FILE", "ENCRYPTION_KEY_FILE")
_OF_EACH = {
    "runs": ("FLEETS_ADDRESS", "METERING_ADDRESS", "GATEWAY_ADDRESS"),
    "fleets": ("OFFERS_ADDRESS", "METERING_ADDRESS", "GATEWAY_ADDRESS"),
    "offers": ("GATEWAY_ADDRESS",),
    "metering": ("GATEWAY_ADDRESS", "JOB_METRICS_LISTEN"),
    "agent-gateway": (),
}
_WITH_BACKENDS = ("fleets", "offers", "metering")


def serve(name: str, *, allow_plaintext: bool) -> NoReturn:
    _check_settings(name)
    config, folder = _config(), _run_folder()
    defaults = {
        "GRPC_VERBOSITY": "ERROR",  # Its own notes are not JSON, and repeat ours.
        "SKERRY_CATALOG_DIR": str(folder / "catalogs"),
        "SKERRY_LOCAL_AGENT_DIR": str(folder / "local-agent"),
        "SKERRY_TRAFFIC_DIR": "/proc/self/cwd/traffic",
        "SKERRY_READY_SOCKET": socket_path(READY),
        "SKERRY_XDS_SOCKET": socket_path(XDS),
        "SKERRY_ENVOY_ADMIN_SOCKET": socket_path(ENVOY_ADMIN),
    }
    fixed = {
        "GRPC_ENABLE_FORK_SUPPORT": "0",
        # Its jobs would belong to whichever gateway's machine ran them.
        "SKERRY_LOCAL_FLEET": "off",
        **({"SKERRY_ALLOW_PLAINTEXT": "1"} if allow_plaintext else {}),
    }
    if name in _WITH_BACKENDS:  # It may hold clouds' keys, and a gateway's folder is Envoy's too.
        backends = folder / f"backends-{name}.json"
        disk.write_private(backends, to_json(config.backends))
        fixed["SKERRY_BACKENDS_FILE"] = str(backends)
    environment = defaults | config.limits() | _stated() | fixed
    if name == "runs" and "SKERRY_SERVICES_URL" not in environment:
        raise ConfigError(
            "runs needs the URL at which users reach Envoy's second port. "
            "Set SKERRY_SERVICES_URL, or `services.url` in config.yml."
        )
    os.chdir(folder)
    os.execve(sys.executable, service_program.command(SERVICES[name]), environment)


def _check_settings(name: str) -> None:
    needed = [f"SKERRY_{one}" for one in (*_OF_ALL, *_OF_EACH[name])]
    if missing := [one for one in needed if not os.environ.get(one)]:
        raise ConfigError(f"{name} needs these set: {', '.join(missing)}. See docs/serve.md.")
    if os.environ["SKERRY_LISTEN"].startswith("unix:"):
        raise ConfigError("SKERRY_LISTEN must be HOST:PORT, for other replicas to reach this one.")


def _stated() -> dict[str, str]:
    """The environment, with paths that mean the same from another working directory."""
    return {
        name: os.path.abspath(value) if _is_path(name) else value
        for name, value in os.environ.items()
        if value or not name.startswith("SKERRY_")
    }


def _is_path(name: str) -> bool:
    return name.startswith("SKERRY_") and name.endswith(("_FILE", "_DIR"))


def _config() -> Config:
    if not (named := os.environ.get("SKERRY_CONFIG")):
        return Config()
    if not os.path.lexists(named):
        raise ConfigError(
            f"SKERRY_CONFIG names {named}, which does not exist. Correct or unset it."
        )
    return read_config(Path(named))


def _run_folder() -> Path:
    folder = Path(os.environ["SKERRY_RUN_DIR"]).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
    else:
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
        cause = "it cannot be written"
    raise ConfigError(f"Cannot use SKERRY_RUN_DIR {folder}: {cause}. Name a private folder.")
