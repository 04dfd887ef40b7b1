"""Claims the agent's folder, puts the bundle there and starts it, or takes it all away again.

The gateway sends this file's source to a bare interpreter, so it imports nothing of the agent's.
They then talk in lines of JSON. Ours carry a mark, since a login shell may print anything.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

MARK = "skerry-installer:"

_BUNDLE = Path("agent.pyz")
_OWNER = Path("owner")
_PROBE = Path("probe.sock")
_TRASH = Path("trash")
_LEFTOVERS = {"lost+found", _TRASH.name, _PROBE.name, "owner.new"}
# A gateway that has vanished must not keep the folder locked.
_REPLY_SECONDS = 30


class _Failure(Exception):
    """The message is for the fleet's owner."""


def main() -> None:
    order = _listen()
    named = order["folder"] or os.environ.get("SKERRY_AGENT_DIR") or "~/.skerry/agent"
    folder = Path(os.path.realpath(os.path.expanduser(named)))
    try:
        _say(_carry_out(order, folder))
    except _Failure as failure:
        _say({"error": str(failure)})
    except OSError as error:
        _say({"unwritable": error.strerror or str(error), "folder": str(folder)})


def _carry_out(order: dict[str, Any], folder: Path) -> dict[str, object]:
    may_claim = order["action"] == "enrol"
    if may_claim:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    elif not folder.exists():
        return {"absent": True}
    os.chdir(folder)
    fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX)
    owner = _read_owner()
    is_ours = owner.get("instance_id") == order["owner"]["instance_id"]
    if not is_ours and not may_claim:
        return {"absent": True}
    if not is_ours:
        _check_claim(order, owner, folder)
    if not is_ours and not owner:
        _write_owner(order)
    _update_bundle(order["digest"])
    if order["action"] == "remove":
        _remove(order, folder)
        return {"absent": True}
    if owner and not is_ours:
        _run_agent("stop", order, folder)
        _discard(["attempts", "uploads", "host_id"])
        _write_owner(order)
    return {"pid": int(_run_agent("start", order, folder).split()[-1]), "folder": str(folder)}


def _check_claim(order: dict[str, Any], owner: dict[str, Any], folder: Path) -> None:
    if owner:
        _say({"owner": owner, "folder": str(folder), "hostname": os.uname().nodename})
        _listen()  # The gateway hangs up unless the folder may be taken over.
    if order["folder"]:
        return
    # Removal deletes the whole folder, so it must be the agent's alone.
    if not owner and not _BUNDLE.exists() and set(os.listdir()) - _LEFTOVERS:
        raise _Failure(
            f"The agent's folder {folder} holds other files. "
            "Empty it, or set SKERRY_AGENT_DIR to a folder of its own for the user's SSH sessions."
        )
    try:
        _await_probe(folder)
    except BaseException:
        with contextlib.suppress(OSError):
            folder.rmdir()
        raise


def _await_probe(folder: Path) -> None:
    """Nothing is installed where the gateway could never reach it, or remove it."""
    _PROBE.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(_PROBE.name)
        try:
            listener.listen()
            _say({"probe": _PROBE.name, "pid": os.getpid(), "folder": str(folder)})
            _listen()
        finally:
            _PROBE.unlink()


def _read_owner() -> dict[str, Any]:
    try:
        return dict(json.loads(_OWNER.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise _Failure(
            f"{_OWNER.resolve()} is damaged. If no other fleet uses the host, delete that file."
        ) from None


def _write_owner(order: dict[str, Any]) -> None:
    _replace(_OWNER, json.dumps({**order["owner"], "hostname": os.uname().nodename}).encode())


def _update_bundle(digest: str) -> None:
    if _BUNDLE.exists() and hashlib.sha256(_BUNDLE.read_bytes()).hexdigest() == digest:
        return
    _say({"needs_bundle": True})
    size = _listen()["size"]
    signal.alarm(_REPLY_SECONDS)
    bundle = sys.stdin.buffer.read(size)
    signal.alarm(0)
    if hashlib.sha256(bundle).hexdigest() != digest:
        raise _Failure("The agent arrived damaged. The gateway will send it again.")
    _replace(_BUNDLE, bundle)


def _run_agent(command: str, order: dict[str, Any], folder: Path) -> str:
    ran = subprocess.run(
        [sys.executable, "-I", "-S", folder / _BUNDLE, command, folder],
        env={**os.environ, **order["env"]},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if ran.returncode:
        said = ran.stderr.strip().rpartition("\n")[2][-400:]
        raise _Failure(said or f"The agent's {command} ended with status {ran.returncode}.")
    return ran.stdout


def _remove(order: dict[str, Any], folder: Path) -> None:
    _run_agent("stop", order, folder)
    if not order["folder"]:
        _discard(sorted(set(os.listdir()) - {_OWNER.name, _TRASH.name, "lost+found"}))
        _empty_trash()
    _OWNER.unlink()  # Last, so that a removal that is cut short can be repeated.
    with contextlib.suppress(OSError):
        folder.rmdir()


def _discard(paths: list[str]) -> list[str]:
    _TRASH.mkdir(exist_ok=True)
    taken = []
    for path in paths:
        with contextlib.suppress(OSError):
            if not os.path.islink(path) and not os.path.ismount(path) and os.path.isdir(path):
                os.chmod(path, 0o700)
            os.rename(path, name := f"{_TRASH}/{os.urandom(8).hex()}")
            taken.append(name)
    return taken


def _empty_trash() -> None:
    """Folders are moved to the top first, so a mount point, which cannot move, is never entered."""
    pending = [str(path) for path in _TRASH.iterdir()]
    while pending:
        path = pending.pop()
        with contextlib.suppress(OSError):
            if os.path.islink(path) or not os.path.isdir(path):
                os.unlink(path)
            else:
                pending += _discard([f"{path}/{name}" for name in os.listdir(path)])
                os.rmdir(path)
    with contextlib.suppress(OSError):
        _TRASH.rmdir()


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(path.name + ".new")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _say(message: dict[str, object]) -> None:
    os.write(1, f"{MARK}{json.dumps(message)}\n".encode())


def _listen() -> Any:
    signal.alarm(_REPLY_SECONDS)
    line = sys.stdin.buffer.readline()
    signal.alarm(0)
    if not line:
        sys.exit(0)
    return json.loads(line)


if __name__ == "__main__":
    main()
