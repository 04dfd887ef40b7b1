"""A real sshd on loopback, as one host.

As root it runs in a mount namespace with accounts of its own, so that a host has its own home and
login shell and the machine gains no user. Otherwise only the current user can log in.
"""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from skerry_agent import processes
from skerry_agent.folder import Folder
from tests.support.waiting import until

ORDINARY_USER, ORDINARY_UID = "worker", 47_011
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_MOUNT_AND_RUN = """
while [ "$1" != -- ]; do mount --bind "$1" "$2" || exit; shift 2; done; shift; exec "$@"
"""


def make_key(path, kind="ed25519", passphrase=""):
    for old in (path, path.with_suffix(".pub")):
        old.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path], check=True)
    return path


class Sshd:
    """Use it as a context manager.

    `ordinary_user`: log in as a user who is not root.
    `env`: more variables for its sessions. `bin` always comes first on their PATH.
    `python`: the interpreter that is its `python3`. With None, its PATH is only `bin`.
    `place`: where in a `Network` it is, instead of on loopback.
    `listen`: a loopback address and a port that the caller has reserved.
    `settings`: sshd_config keywords and their values.
    """

    def __init__(
        self,
        *,
        ordinary_user=False,
        env=None,
        python=sys.executable,
        settings=None,
        shell="/bin/bash",
        place=None,
        listen=None,
        ordinary_name=ORDINARY_USER,
    ):
        self._program = shutil.which("sshd", path=f"{os.environ['PATH']}:{SYSTEM_PATH}")
        if not self._program:
            pytest.skip("there is no sshd: install openssh-server")
        self._is_root = os.geteuid() == 0
        if self._is_root and subprocess.run(["unshare", "--mount", "true"]).returncode:
            pytest.skip("sshd's accounts need a mount namespace, which this machine refuses")
        self._ordinary = ordinary_user and self._is_root
        self.user = ordinary_name if self._ordinary else getpass.getuser()
        self.env = dict(env or {})
        self.settings = dict(settings or {})
        self._python, self._shell = python, shell
        self._place, self.address = place, place.address if place else "127.0.0.1"
        self._listen = listen
        self._mounts = []
        self._listener = None

    def __enter__(self):
        # Not under pytest's folder, which an ordinary user cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix="skerry-sshd-"))
        self.folder.chmod(0o755)
        self.home, self.bin = self.folder / "home", self.folder / "bin"
        self.agent_dir = Path(self.env.get("SKERRY_AGENT_DIR") or self.home / ".skerry/agent")
        self.log = self.folder / "sshd.log"
        # Bound and never listening, it keeps the port ours while the host is cut off.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.address, self.port = self._listen or (self.address, self.port)
        try:
            self._furnish()
            self.restore()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.cut()
            if (program := self.agent_dir / "agent.pyz").exists():
                engine = {k: v for k, v in self.env.items() if k == "DOCKER_HOST"}
                stop = [sys.executable, "-I", program, "stop", self.agent_dir]
                subprocess.run(stop, env={"PATH": SYSTEM_PATH, **engine}, timeout=60)
        finally:
            self._kill_agent()
            self._reservation.close()
            shutil.rmtree(self.folder, ignore_errors=True)

    def fleet_entry(self):
        """An item of `ssh_config.hosts`, or a `proxy_jump`."""
        return {
            "hostname": self.address,
            "port": self.port,
            "user": self.user,
            "identity_file": str(self.key_file),
        }

    def cut(self):
        """Close the port and break every connection. The agent and its jobs run on."""
        if self._listener is not None:
            self._listener.send_signal(signal.SIGSTOP)
            self.drop_connections()
            self._listener.kill()
            self._listener.wait()
            self._listener = None

    def restore(self):
        """Listen, with `settings` and `env` as they are now."""
        if self._listener is not None:
            return
        self.log.write_text("")
        command = [self._program, "-D", "-f", self._write_config(), "-E", self.log]
        if self._is_root:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
            wrapper = ["unshare", "--mount", "sh", "-c", _MOUNT_AND_RUN, "sh", *self._mounts, "--"]
            command = wrapper + command
        if self._place:
            command = ["nsenter", f"--net={self._place.netns}", *command]
        self._listener = listener = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        until(lambda: listener.poll() is not None or "listening" in self.log.read_text(), "sshd")
        assert listener.poll() is None, self.log.read_text()

    def drop_connections(self):
        servers = self._servers()
        processes.send(servers, signal.SIGKILL)
        until(lambda: not any(map(processes.is_alive, servers)), "connections to end")

    def freeze(self):
        """Go silent without closing anything, until `thaw` or `cut`."""
        self._listener.send_signal(signal.SIGSTOP)
        processes.send(self._servers(), signal.SIGSTOP)

    def thaw(self):
        processes.send(self._servers(), signal.SIGCONT)
        self._listener.send_signal(signal.SIGCONT)

    def reboot(self):
        """Kill the agent and its jobs with no warning, and come back."""
        self.power_off()
        self.restore()

    def power_off(self):
        self.cut()
        self._kill_agent()

    def change_host_key(self, kind="ed25519"):
        self.cut()
        make_key(self.folder / "host_key", kind)
        self.restore()

    def connections(self):
        """How many SSH connections it has now."""
        return sum(server.parent == self._listener.pid for server in self._servers())

    def logins(self):
        """How many it has accepted since it last began to listen."""
        return self.log.read_text().count("Accepted publickey")

    def agent_processes(self):
        """The shim, the forker, the runners and their jobs."""
        folder = Folder(self.agent_dir)
        own = processes.in_role(folder, "shim") + processes.in_role(folder, "runner")
        below = processes.descendants([one.pid for one in own], processes.scan())
        return list({one.pid: one for one in own + below if one.alive}.values())

    def _kill_agent(self):
        def is_gone():
            processes.send(left := self.agent_processes(), signal.SIGKILL)
            return not left

        until(is_gone, "the agent to end")

    def _servers(self):
        if self._listener is None:
            return []
        below = processes.descendants([self._listener.pid], processes.scan())
        return [
            one
            for one in below
            if one.alive and processes.read_proc(one.pid, "comm").startswith(b"sshd")
        ]

    def _furnish(self):
        self.home.mkdir()
        self.bin.mkdir()
        make_key(self.folder / "host_key")
        self.key_file = make_key(self.folder / "key")
        if self._python:
            (self.bin / "python3").symlink_to(self._reachable_python())
        if not self._is_root:
            return
        uid = ORDINARY_UID if self._ordinary else 0
        os.chown(self.home, uid, uid)
        accounts = Path("/etc/passwd").read_text().splitlines()
        accounts = [line for line in accounts if not line.startswith(f"{self.user}:")]
        accounts.insert(0, f"{self.user}:*:{uid}:{uid}::{self.home}:{self._shell}")
        for name, lines in (("passwd", accounts), ("shadow", [f"{self.user}:*:::::::"])):
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
            self._mounts += [self.folder / name, f"/etc/{name}"]

    def _reachable_python(self):
        ask = "import os, sys; print(os.path.realpath(sys.executable))"
        real = Path(subprocess.check_output([self._python, "-ISc", ask], text=True).strip())
        if not self._ordinary or all(one.stat().st_mode & 1 for one in real.parents):
            return real
        if self._python == sys.executable:  # It may not find its library from another path.
            return Path("/usr/bin/python3")
        (self.folder / "python").mkdir()
        self._mounts += [real.parents[1], self.folder / "python"]
        return self.folder / "python/bin" / real.name

    def _write_config(self):
        path = self.env.get("PATH", SYSTEM_PATH if self._python else "")
        env = {"SKERRY_AGENT_DIR": self.agent_dir, **self.env}
        env["PATH"] = f"{self.bin}:{path}".rstrip(":")
        settings = {
            "ListenAddress": f"{self.address}:{self.port}",
            "HostKey": self.folder / "host_key",
            "AuthorizedKeysFile": self.folder / "key.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "PermitUserRC": "no",
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in env.items()),
            **self.settings,
        }
        config = self.folder / "sshd_config"
        config.write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        return config
