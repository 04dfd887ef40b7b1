"""Watching for a cloud's notice that it is taking this spot machine back.

The machine's user data leaves a file that says where to ask. A host without it is asked nothing.
"""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Mapping
from pathlib import Path

from skerry_agent.shimlog import note

POLL_SECONDS = 1.0
_CALL_SECONDS = 2.0
_TOKEN_SECONDS = 3600
# AWS gives two minutes, and Google 30 s. The rest is for sending the job's last output.
_GRACE_SECONDS = {"aws": 90.0, "gcp": 18.0}


async def await_notice(settings: Path) -> float | None:
    """Returns how long jobs have to end, or None at once if no notice can come."""
    try:
        said = json.loads(settings.read_bytes())
        grace, metadata = _GRACE_SECONDS[said["cloud"]], _Metadata(said["cloud"], said["address"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        note(f"Not watching for a spot notice, since {settings} cannot be read: {error!r}")
        return None
    is_failing = False
    while True:
        try:
            if await asyncio.to_thread(metadata.has_notice):
                return grace
            is_failing = False
        except Exception as error:
            if not is_failing:
                note(f"Cannot ask for a spot notice: {error!r}")
            is_failing = True
        await asyncio.sleep(POLL_SECONDS)


class _Metadata:
    def __init__(self, cloud: str, address: str) -> None:
        self._cloud = cloud
        self._address = address
        self._token = ""
        self._token_expiry = 0.0

    def has_notice(self) -> bool:
        if self._cloud == "gcp":
            path = "/computeMetadata/v1/instance/preempted"
            return self._ask("GET", path, {"Metadata-Flavor": "Google"}) == "TRUE"
        if time.monotonic() >= self._token_expiry:
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": str(_TOKEN_SECONDS)}
            self._token = self._ask("PUT", "/latest/api/token", lifetime)
            self._token_expiry = time.monotonic() + _TOKEN_SECONDS / 2
        path = "/latest/meta-data/spot/instance-action"
        action = self._ask("GET", path, {"X-aws-ec2-metadata-token": self._token})
        return bool(action) and "action" in json.loads(action)

    def _ask(self, method: str, path: str, headers: Mapping[str, str]) -> str:
        """Empty if there is no such entry."""
        from http.client import HTTPConnection  # Other hosts do not pay its memory.

        connection = HTTPConnection(self._address, timeout=_CALL_SECONDS)
        try:
            connection.request(method, path, headers=dict(headers))
            reply = connection.getresponse()
            if reply.status not in (200, 404):
                self._token_expiry = 0.0
                raise OSError(f"{path} answered {reply.status}")
            return reply.read(4096).decode().strip() if reply.status == 200 else ""
        finally:
            connection.close()
