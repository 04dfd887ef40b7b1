"""Finds OpenSSH's programs, and writes what they are to be told."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import click

# In an entry of ~/.ssh/config, these outweigh what the user has set for `Host *`.
_FIXED = {
    "StrictHostKeyChecking": "yes",
    "CheckHostIP": "no",
    "UpdateHostKeys": "no",
    "HostKeyAlgorithms": "ssh-ed25519",
    "IdentitiesOnly": "yes",
    "IdentityAgent": "none",
    "PubkeyAuthentication": "yes",
    "PreferredAuthentications": "publickey",
    "CanonicalizeHostname": "no",
    "ProxyCommand": "none",
    "ControlPath": "none",
    "RemoteCommand": "none",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ConnectTimeout": "30",
    "ServerAliveInterval": "15",
    "ServerAliveCountMax": "4",
    "LogLevel": "ERROR",
}


def program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise click.ClickException(
        f"`{name}` is not on the PATH. Install the OpenSSH client (on Debian: openssh-client)."
    )


def quoted(text: str) -> str:
    """One word of an SSH configuration."""
    if "${" in text or any(each in text for each in "\r\n"):
        raise click.ClickException(
            f"OpenSSH cannot be given the path {text!r}. Set SKERRY_HOME to a plainer one."
        )
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


@dataclass(frozen=True)
class Destination:
    """One job, as OpenSSH reaches it."""

    host: str
    port: int
    login: str
    key: Path
    known_hosts: Path
    host_key_alias: str

    def options(self) -> dict[str, str]:
        return {
            "HostName": self.host,
            "Port": str(self.port),
            "User": self.login,
            "IdentityFile": _path(self.key),
            "UserKnownHostsFile": _path(self.known_hosts),
            "HostKeyAlias": self.host_key_alias,
            **_FIXED,
        }

    def command(self, *flags: str) -> list[str]:
        """The remote command may follow. No configuration file is read."""
        options = [f"-o{name}={value}" for name, value in self.options().items()]
        return [program("ssh"), "-F", os.devnull, *options, *flags, "--", self.login]


def _path(path: Path) -> str:
    return quoted(path.as_posix().replace("%", "%%"))
