"""The cloud-config that a machine is launched with."""

import json
from functools import cache
from importlib import resources
from typing import Any, Final

import yaml

from skerry_agent.protocol import NOTICE_NAME
from skerry_fleets.backends.cloud import USER, Account
from skerry_fleets.backends.protocol import Order

METADATA_ADDRESS: Final = "169.254.169.254"
_FOLDER: Final = "/opt/skerry"
_UNIT: Final = """\
[Unit]
Description={description}

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=30

[Install]
WantedBy=multi-user.target
"""


class UserData:
    def __init__(self, account: Account, order: Order) -> None:
        self._account = account
        self._order = order
        self._files: list[dict[str, str | bool]] = []
        self._commands: list[list[str]] = []
        self._write(f"{_FOLDER}/authorized_keys", f"{order.public_key}\n")
        self._write(f"/etc/sudoers.d/{USER}", f"{USER} ALL=(ALL) NOPASSWD:ALL\n", "0440")
        if order.offer.spot:
            notice = {"cloud": account.settings.type, "address": METADATA_ADDRESS}
            self._write(f"{_FOLDER}/{NOTICE_NAME}", json.dumps(notice))

    def with_dead_man(self) -> "UserData":
        """Only for a cloud on which powering off ends the bill."""
        if seconds := self._account.dead_man_seconds:
            script = self._install("skerry_agent", "dead_man.py")
            command = f"/usr/bin/env python3 -I {script} /home/{USER}/.skerry/agent {seconds}"
            self._serve("dead-man", "End this machine once Skerry has abandoned it", command)
        return self

    def with_firewall(self) -> "UserData":
        script, account = self._install(__package__, "firewall.sh"), self._account
        command = f"/bin/sh {script} {account.ssh_port} {' '.join(account.ssh_sources)}"
        self._serve("firewall", "Close every public port but SSH's", command)
        return self

    def with_googles_ways(self) -> "UserData":
        if self._account.pins_host_key:  # Or its guest agent may replace the host key.
            settings = "\n[InstanceSetup]\nset_host_keys = false\n"
            self._write("/etc/default/instance_configs.cfg", settings)
            self._files[-1]["append"] = True
        if self._order.offer.spot:  # Its notice comes with a press of the power button.
            command = "/usr/bin/env systemd-inhibit --what=handle-power-key sleep infinity"
            self._serve("stay-on", "Leave jobs their time after a spot notice", command)
        return self

    def text(self) -> str:
        setup = ["/bin/sh", self._install(__package__, "setup.sh"), USER]
        # The services come first, since the set-up may hang.
        config: dict[str, Any] = {"write_files": self._files, "runcmd": [*self._commands, setup]}
        if self._account.pins_host_key and (key := self._order.host_key):
            config["ssh_keys"] = {"ed25519_private": key.private, "ed25519_public": key.public}
        return "#cloud-config\n" + yaml.safe_dump(config, width=2**16)

    def _install(self, package: str, name: str) -> str:
        self._write(path := f"{_FOLDER}/{name}", _source(package, name))
        return path

    def _serve(self, name: str, description: str, command: str) -> None:
        unit = f"skerry-{name}.service"
        text = _UNIT.format(description=description, command=command)
        self._write(f"/etc/systemd/system/{unit}", text)
        self._commands.append(["systemctl", "enable", "--now", "--no-block", unit])

    def _write(self, path: str, content: str, permissions: str = "0644") -> None:
        self._files.append({"path": path, "content": content, "permissions": permissions})


@cache
def _source(package: str, name: str) -> str:
    return resources.files(package).joinpath(name).read_text()
