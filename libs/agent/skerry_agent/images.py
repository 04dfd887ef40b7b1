"""Finding and pulling images."""

from __future__ import annotations

import base64
import json
import re
import time
from collections.abc import Callable
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from skerry_agent.docker import UNREACHABLE, DockerError, Engine
from skerry_agent.protocol import Container
from skerry_agent.shell import StartFailed

_STALL_SECONDS = 300.0
_MAX_LINE_BYTES = 65536
# Enough to keep a name from being read as another path of the API. The engine checks the rest.
_NAME = re.compile(r"[\w\[][\w.:@+\[\]-]*(/\w[\w.:@+-]*)*", re.ASCII)

_MALFORMED = (
    "The image name {image} is not valid. Write it as [registry/]name[:tag], in lower case."
)
_UNKNOWN = "The registry has no image {image}. Check its name and tag."
_UNKNOWN_OR_PRIVATE = (
    "The image {image} does not exist, or is private. Check its name, or set `registry_auth`."
)
_NEEDS_LOGIN = "The registry of {image} wants a login. Set `registry_auth`."
_REFUSED_LOGIN = (
    "The registry of {image} refused the login. Check the user name and password in "
    "`registry_auth`, and that this user may read the image."
)
_OTHER = "Could not pull {image}. Try `docker pull` on the host."
# The engine passes on a registry's failure only as text. The first that matches counts.
_FAILURES = (
    ("invalid reference format|invalid tag format", _MALFORMED),
    ("no space left", "The host's disk is too full for {image}. Free some space there."),
    (
        "toomanyrequests|too many requests",
        "The registry of {image} limits this host's pulls. Set `registry_auth`, or try later.",
    ),
    (
        "no matching manifest|no match for platform",
        "The image {image} is not built for this host's architecture. Choose another.",
    ),
    (
        "dial tcp|no such host|connection re|timeout|deadline exceeded|x509|tls: |proxyconnect"
        r"|gave http response|\beof\b|status: 5",
        "The host cannot reach the registry of {image}. "
        "Check the registry's address, and the host's network, proxy and certificates.",
    ),
    ("no basic auth|unauthorized|authentication required|incorrect username", _NEEDS_LOGIN),
    ("repository does not exist", _UNKNOWN_OR_PRIVATE),
    ("denied|forbidden", _NEEDS_LOGIN),
    ("manifest unknown|name unknown|not found", _UNKNOWN),
)


class Image(NamedTuple):
    id: str
    env: dict[str, str]
    entrypoint: list[str]
    args: list[str]
    user: str
    working_dir: str


def find(engine: Engine, name: str) -> Image | None:
    if not _NAME.fullmatch(name):
        raise StartFailed(_MALFORMED.format(image=repr(name)), "pull_failed")
    try:
        found = engine.json("GET", f"/images/{quote(name, safe='/:@')}/json")
    except DockerError as error:
        if error.status in (400, 404):
            return None
        raise
    config = found.get("Config") or {}
    return Image(
        found["Id"],
        dict(variable.partition("=")[::2] for variable in config.get("Env") or ()),
        config.get("Entrypoint") or [],
        config.get("Cmd") or [],
        config.get("User") or "",
        config.get("WorkingDir") or "/",
    )


def pull(
    socket_path: str,
    container: Container,
    tell: Callable[[str], None],
    stall_seconds: float = _STALL_SECONDS,
) -> None:
    """The engine gives up the pull when this process dies, unless another waits for it too."""
    name = container["image"]
    progress = _Progress(name, tell)
    # With no tag the engine would pull them all.
    tagged = name if ":" in name.rpartition("/")[2] else f"{name}:latest"
    path = f"/images/create?{urlencode({'fromImage': tagged})}"
    try:
        with Engine(socket_path, stall_seconds).open("POST", path, None, _login(container)) as news:
            while line := news.readline(_MAX_LINE_BYTES):
                event = json.loads(line) if line.strip() else {}
                if failure := event.get("error") or event.get("errorDetail", {}).get("message"):
                    raise DockerError(500, failure)
                progress.note(event)
        return
    except DockerError as error:
        if error.status != UNREACHABLE:
            raise StartFailed(explain(container, error.message), "pull_failed") from None
    except (OSError, ValueError, HTTPException):
        pass
    if time.monotonic() - progress.heard_at >= stall_seconds:
        problem = f"made no progress for {stall_seconds:g} s. Check the host's network"
    else:
        problem = "was cut short, since Docker went away. Check Docker on the host"
    raise StartFailed(f"The pull of {name!r} {problem}, and run it again.", "pull_failed")


def explain(container: Container, complaint: str) -> str:
    # Less the name, which may hold any of the words.
    stem = re.escape(container["image"].partition("@")[0].rpartition("/")[2].partition(":")[0])
    words = re.sub(rf"https?://\S+|(\bfor |/)\S*{stem}\S*", "", complaint)
    text = next((text for signs, text in _FAILURES if re.search(signs, words.lower())), _OTHER)
    if password := container["registry_password"]:
        complaint = complaint.replace(password, "***")
        if text == _NEEDS_LOGIN:
            text = _REFUSED_LOGIN
        elif text == _UNKNOWN_OR_PRIVATE:
            text = "The image {image} does not exist, or this login may not read it. Check both."
    return f"{text.format(image=repr(container['image']))} Docker said: {complaint[:400]!r}"


def _login(container: Container) -> dict[str, str]:
    login = {"username": container["registry_username"], "password": container["registry_password"]}
    if not any(login.values()):
        return {}
    return {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(login).encode()).decode()}


class _Progress:
    def __init__(self, name: str, tell: Callable[[str], None]) -> None:
        self._title = f"Pulling {name}"
        self._tell = tell
        self._downloaded: dict[str, int] = {}
        self._finished: set[str] = set()
        self.heard_at = self._told_at = time.monotonic()
        tell(self._title)

    def note(self, event: dict[str, Any]) -> None:
        self.heard_at = time.monotonic()
        layer, status = event.get("id", ""), event.get("status")
        if status in ("Pulling fs layer", "Already exists", "Pull complete"):
            self._downloaded.setdefault(layer, 0)
        if status in ("Already exists", "Pull complete"):
            self._finished.add(layer)
        elif status == "Downloading":
            self._downloaded[layer] = (event.get("progressDetail") or {}).get("current", 0)
        if self._downloaded and self.heard_at - self._told_at >= 1:
            self._told_at = self.heard_at
            self._tell(
                f"{self._title}: {len(self._finished)} of {len(self._downloaded)} layers, "
                f"{sum(self._downloaded.values()) / 1e6:,.0f} MB downloaded"
            )
