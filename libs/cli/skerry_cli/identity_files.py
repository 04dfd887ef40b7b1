"""Reading the SSH keys that a fleet's file names, since the server opens no file for a caller."""

import os
from pathlib import Path

from skerry.errors import InputError
from skerry.fleets.v1.spec_pb2 import FleetSpec
from skerry_spec import SpecError
from skerry_spec.logins import logins
from skerry_spec.problems import quote
from skerry_spec.text import load


def with_keys(spec: FleetSpec, base: Path) -> FleetSpec:
    """A copy that holds each `identity_file`'s key. Raises InputError for one that is unusable."""
    complete = FleetSpec()
    complete.CopyFrom(spec)
    for path, login in logins(complete):
        if login.identity_file and not login.ssh_key.private:
            try:
                login.ssh_key.private = _read_key(base / os.path.expanduser(login.identity_file))
            except ValueError as error:
                message = f"{quote(login.identity_file)}: {error}"
                raise InputError(message, f"{path}.identity_file") from None
    return complete


def _read_key(path: Path) -> str:
    if path.is_dir():
        raise ValueError("this is a folder; name the key's file")
    try:
        text = load(path)
    except SpecError as error:
        raise ValueError(error.problems[0].message) from None
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise ValueError("the file is empty; name a private key")
    if not any(line.startswith("-----BEGIN") and "PRIVATE KEY" in line for line in lines):
        if text.startswith("PuTTY"):
            raise ValueError("this is a PuTTY key; export it from PuTTYgen as an OpenSSH key")
        raise ValueError("this is not a private key; name the file that has no `.pub` at its end")
    return "\n".join(lines) + "\n"
