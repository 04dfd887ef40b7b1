"""Asking the API in JSON, and comparing what it says with what a release said."""

import base64
import csv
import io
import json

import httpx

from tests.support.waiting import PATIENCE


def front_door(system):
    return httpx.Client(base_url=f"http://{system.address}", trust_env=False, timeout=PATIENCE)


def ask(door, token, call, request):
    """Of a stream, all that it holds, since it may be cut into other pieces."""
    reply = door.post(f"/skerry.{call}", json=request, headers={"authorization": f"Bearer {token}"})
    if reply.is_error:
        return {"refused": reply.status_code}
    if not call.endswith(("/StreamLogs", "/ExportCosts")):
        return reply.json()
    pieces = [json.loads(line) for line in reply.text.splitlines()]
    if call.endswith("/StreamLogs"):
        output = b"".join(base64.b64decode(piece["data"]) for piece in pieces)
        return {"output": output.decode("latin-1")}
    return {"rows": list(csv.DictReader(io.StringIO("".join(piece["text"] for piece in pieces))))}


def differences(then, now, may_grow=False, path=""):
    """A later release may add fields. With `may_grow`, a list may have gained items."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], may_grow, f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone, and there is {sorted(now)}"
    elif isinstance(then, list) and isinstance(now, list) and may_grow:
        rest = iter(now)
        for item in then:
            if all(any(differences(item, other)) for other in rest):
                yield f"{path} lacks {item}"
                return
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for position, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, may_grow, f"{path}[{position}]")
    elif then != now:
        yield f"{path} was {then!r}, and is {now!r}"
