"""A cloud's machine as a local sshd, which does what its user data says.

The user data's paths are moved into the machine's folder, and its metadata address to loopback.
Its programs find only what is in `tools`, so none can reach this computer's own set-up.
"""

import contextlib
import os
import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.gpus import StandInGpus
from tests.support.sshd import ORDINARY_UID, SYSTEM_PATH, Sshd
from tests.support.system import NO_DOCKER

_RECORD = 'echo "${0##*/} $*" >> "$CONSOLE"\n'
_TOOLS = {
    **dict.fromkeys(("useradd", "usermod", "loginctl", "systemctl", "curl", "sleep"), _RECORD),
    "apt-get": _RECORD
    + """
        [ -e "$TOOLS/../offline" ] && exit 100
        case "$*" in *docker.io*) new=docker;; *toolkit*) new=nvidia-ctk;; *) exit 0;; esac
        {cp} "$TOOLS/curl" "$TOOLS/$new"
    """,
    # Its user exists only where its sshd runs.
    "install": _RECORD
    + """
        for word; do shift; [ "$word" = skerry ] && word={uid}; set -- "$@" "$word"; done
        exec {install} "$@"
    """,
}
_TOKEN = "a-token"


class Guest(contextlib.ExitStack):
    def __init__(self, user_data, listen, gpus, web_class, is_offline=False):
        super().__init__()
        assert user_data.startswith("#cloud-config\n")
        self.config = yaml.safe_load(user_data)
        assert self.config.keys() <= {"write_files", "runcmd", "ssh_keys"}
        self.has_notice, self.metadata_requests = False, []
        try:
            self._metadata = self.enter_context(contextlib.closing(web_class(self._tell)))
            self._start(listen, gpus, is_offline)
        except BaseException:
            self.close()
            raise

    def console(self):
        """The commands that it has run."""
        return (self.root / "console").read_text().splitlines()

    def start_service(self, unit, seconds=None):
        """With `seconds` in the place of its last argument."""
        assert f"systemctl enable --now --no-block {unit}" in self.console()
        text = (self.root / "etc/systemd/system" / unit).read_text()
        *command, last = re.search(r"^ExecStart=(.*)", text, re.MULTILINE)[1].split()
        process = subprocess.Popen([*command, str(seconds or last)], env=self._environment)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _start(self, listen, gpus, is_offline):
        self.sshd = sshd = self.enter_context(
            Sshd(ordinary_user=True, ordinary_name="skerry", listen=listen, env=NO_DOCKER)
        )
        sshd.cut()
        self.root = sshd.folder / "root"
        for folder in ("tools", "usr/share/keyrings", "etc/apt/sources.list.d"):
            (self.root / folder).mkdir(parents=True)
        tools = self.root / "tools"
        self._environment = {"PATH": str(tools), "TOOLS": tools, "CONSOLE": self.root / "console"}
        self._furnish(tools, gpus)
        if is_offline:
            (self.root / "offline").touch()
        for file in self.config["write_files"]:
            path = self.root / file["path"].lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self._moved(file["content"]))
            path.chmod(int(file["permissions"], 8))
        if keys := self.config.get("ssh_keys"):
            (sshd.folder / "host_key").write_text(keys["ed25519_private"])
            (sshd.folder / "host_key.pub").write_text(keys["ed25519_public"])
        sshd.settings["AuthorizedKeysFile"] = sshd.home / ".ssh/authorized_keys"
        sshd.restore()
        for command in self.config["runcmd"]:
            subprocess.run(map(self._moved, command), env=self._environment, check=True)

    def _furnish(self, tools, gpus):
        real = {name: shutil.which(name, path=SYSTEM_PATH) for name in ("cp", "install")}
        for name, script in _TOOLS.items():
            for key, value in {**real, "uid": ORDINARY_UID}.items():
                script = script.replace(f"{{{key}}}", str(value))
            (tools / name).write_text(f"#!/bin/sh\n{script}")
            (tools / name).chmod(0o755)
        (tools / "python3").symlink_to("/usr/bin/python3")
        card = {"name": "NVIDIA L4", "memory.total": "23034", "compute_cap": "8.9"}
        StandInGpus(self.sshd.bin, gpus, self.sshd.bin / "python3", **card)
        if gpus:
            (tools / "nvidia-smi").symlink_to(self.sshd.bin / "nvidia-smi")

    def _moved(self, text):
        text = re.sub(r"/(opt|etc|usr/share)/", rf"{self.root}/\1/", text)
        text = re.sub(r"/home/(skerry|\$user)", str(self.sshd.home), text)
        text = text.replace("169.254.169.254", self._metadata.url.removeprefix("http://"))
        assert "169.254." not in text
        assert "metadata.google" not in text
        return text

    def _tell(self, request):
        self.metadata_requests.append(request.path)
        match request.method, request.path:
            case "PUT", "/latest/api/token":
                has_lifetime = request.headers["X-aws-ec2-metadata-token-ttl-seconds"]
                return (200, _TOKEN.encode()) if has_lifetime else (400, b"")
            case "GET", "/latest/meta-data/spot/instance-action":
                if request.headers["X-aws-ec2-metadata-token"] != _TOKEN:
                    return 401, b""
                notice = b'{"action": "terminate", "time": "2030-01-01T00:00:00Z"}'
                return (200, notice) if self.has_notice else (404, b"")
            case "GET", "/computeMetadata/v1/instance/preempted":
                if request.headers["Metadata-Flavor"] != "Google":
                    return 403, b""
                return 200, b"TRUE" if self.has_notice else b"FALSE"
        return 404, b""


def require_guests():
    if os.geteuid() != 0 or not shutil.which("sshd", path=SYSTEM_PATH):
        pytest.skip("a cloud's machine needs sshd, and root to make its user")
