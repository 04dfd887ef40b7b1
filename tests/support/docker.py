"""A real Docker engine and two registries, in a network namespace of their own."""

import base64
import contextlib
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest

from skerry_agent.docker import DockerError, Engine
from tests.support.waiting import until

PROGRAMS = ("dockerd", "docker-registry", "busybox", "nsenter", "unshare", "iptables")
ACCOUNTS = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nworker:x:1234:1234::/home/worker:/bin/sh\n",
    "etc/group": "root:x:0:\nworker:x:1234:\n",
}
# The registry takes only bcrypt. This is of `Docker.password`.
HTPASSWD = "tester:$2b$04$abcdefghijklmnopqrstuuvMfIFKvu0UMo4ROgipiW53f9qa5YK3q\n"
SILENT_SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
sys.stdin.read()
"""


class Docker:
    image = "skerry-test/busybox:1"
    # These two are in the registries, and not in the engine until a job pulls them.
    public_image = "127.0.0.1:5000/public/busybox:1"
    private_image = "127.0.0.1:5001/private/busybox:1"
    username, password = "tester", "registry-password"

    def __init__(self, folder, stack):
        self.folder = folder
        self.socket = str(folder / "docker.sock")
        self.host = f"unix://{self.socket}"
        self.engine = Engine(self.socket)
        self._stack = stack
        self._daemon = None
        holder = self._spawn(
            "holder",
            ["unshare", "--net", "sh", "-c", "busybox ip link set lo up && echo up && exec cat"],
            stdin=subprocess.PIPE,
        )
        until(lambda: self._log("holder") or holder.poll() is not None)
        if self._log("holder") != "up\n":
            pytest.skip(f"cannot make a network namespace: {self._log('holder')}")
        self.netns = f"/proc/{holder.pid}/ns/net"
        self._start_registries()
        self.start()
        self.make_image(self.image)
        self._publish(self.public_image, self.private_image)

    def inside(self, *command):
        """The command line that runs a command in the engine's network namespace."""
        return ["nsenter", f"--net={self.netns}", *command]

    def containers(self):
        return self.engine.json("GET", "/containers/json?all=1")

    def volumes(self):
        return self.engine.json("GET", "/volumes")["Volumes"] or []

    def remove_image(self, name):
        with contextlib.suppress(DockerError):
            self.engine.json("DELETE", f"/images/{name}")

    def make_image(self, name, config=None, files=None, shell=True):
        """Load busybox as `name`, with more of an image's `config`, and with executable `files`."""
        layer = _layer({**ACCOUNTS, **(files or {})}, shell)
        description = {
            "architecture": self.engine.json("GET", "/version")["Arch"],
            "os": "linux",
            "config": {"Cmd": ["/bin/sh"], **(config or {})},
            "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as archive:
            _add(archive, "layer.tar", layer)
            _add(archive, "config.json", json.dumps(description).encode())
            _add(archive, "manifest.json", json.dumps(manifest).encode())
        self._stream("/images/load", content.getvalue(), {"Content-Type": "application/x-tar"})
        return name

    def start(self, **settings):
        settings = {
            "hosts": [self.host],
            "data-root": str(self.folder / "data"),
            "exec-root": str(self.folder / "run"),
            "pidfile": str(self.folder / "docker.pid"),
            "cgroup-parent": f"/{self.folder.name}",
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            **settings,
        }
        if b" 20." in subprocess.check_output(["dockerd", "--version"]):
            settings["deprecated-key-path"] = str(self.folder / "key.json")
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        command = self.inside("dockerd", "--config-file", str(self.folder / "daemon.json"))
        self._daemon = self._spawn("dockerd", command)
        until(lambda: self._answers() or self._daemon.poll() is not None, "dockerd")
        if self._daemon.poll() is not None:
            pytest.skip(f"dockerd cannot run here: {self._log('dockerd')[-500:]}")
        os.chmod(self.socket, 0o666)  # For agents that are not root.

    def stop(self):
        self._daemon.terminate()
        self._daemon.wait(60)

    @contextlib.contextmanager
    def silent_registry(self):
        """The address of a registry that takes connections and never answers."""
        command = self.inside(sys.executable, "-I", "-c", SILENT_SERVER)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            yield f"127.0.0.1:{int(server.stdout.readline())}"

    def _answers(self):
        with contextlib.suppress(DockerError):
            return self.engine.json("GET", "/version")

    def _log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _spawn(self, name, command, stdin=subprocess.DEVNULL):
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        with open(self.folder / f"{name}.log", "ab") as log:
            process = subprocess.Popen(
                command, stdin=stdin, stdout=log, stderr=log, env=environment
            )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def _start_registries(self):
        (self.folder / "htpasswd").write_text(HTPASSWD)
        login = {"htpasswd": {"realm": "tests", "path": str(self.folder / "htpasswd")}}
        for port, extra in ((5000, {}), (5001, {"auth": login})):
            settings = {
                "version": "0.1",
                "storage": {"filesystem": {"rootdirectory": str(self.folder / f"blobs-{port}")}},
                "http": {"addr": f"127.0.0.1:{port}"},
                **extra,
            }
            path = self.folder / f"registry-{port}.yml"
            path.write_text(json.dumps(settings))
            self._spawn(f"registry-{port}", self.inside("docker-registry", "serve", str(path)))

    def _publish(self, *names):
        login = {"username": self.username, "password": self.password}
        header = {"X-Registry-Auth": base64.urlsafe_b64encode(json.dumps(login).encode()).decode()}
        until(lambda: all("listening on" in self._log(f"registry-{p}") for p in (5000, 5001)))
        for name in names:
            self.make_image(name, files={"origin": name})
            self._stream(f"/images/{name.rpartition(':')[0]}/push?tag=1", None, header)
            self.remove_image(name)

    def _stream(self, path, body, headers):
        with self.engine.open("POST", path, body, headers) as response:
            reply = response.read()
        assert b'"error"' not in reply, reply

    def shut_down(self):
        if self._daemon.poll() is not None:
            self.start()  # A test may have left it stopped, with containers that outlive it.
        for container in self.containers():
            with contextlib.suppress(DockerError):
                self.engine.json("DELETE", f"/containers/{container['Id']}?force=1&v=1")
        self.stop()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _add(archive, name, content=b"", **fields):
    header = tarfile.TarInfo(name)
    header.size, header.mode = len(content), 0o755
    for key, value in fields.items():
        setattr(header, key, value)
    archive.addfile(header, io.BytesIO(content))


def _layer(files, shell):
    content = io.BytesIO()
    applets = subprocess.check_output(["busybox", "--list"], text=True).split() if shell else []
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name in ("bin", "etc", "root", "home"):
            _add(archive, name, type=tarfile.DIRTYPE)
        _add(archive, "home/worker", type=tarfile.DIRTYPE, uid=1234, gid=1234)
        _add(archive, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        _add(archive, "bin/busybox", Path(shutil.which("busybox")).read_bytes())
        for name in sorted(set(applets) - {"busybox", *(p.removeprefix("bin/") for p in files)}):
            _add(archive, f"bin/{name}", type=tarfile.SYMTYPE, linkname="busybox")
        for name, text in files.items():
            _add(archive, name, text if isinstance(text, bytes) else text.encode())
    return content.getvalue()


def _remove(folder):
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True)]
    for mount in sorted((m for m in mounts if Path(m).is_relative_to(folder)), reverse=True):
        subprocess.run(["umount", "--lazy", mount], check=True)
    shutil.rmtree(folder)
    cgroups = Path("/sys/fs/cgroup")
    for cgroup in (cgroups / folder.name, *cgroups.glob(f"*/{folder.name}")):
        with contextlib.suppress(OSError):
            cgroup.rmdir()


@contextlib.contextmanager
def running_docker():
    if os.getuid() != 0:
        pytest.skip("only root can start a Docker engine")
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"not installed: {', '.join(missing)}")
    # Not pytest's folder: sockets need short paths, and other users need to reach this one.
    folder = Path(tempfile.mkdtemp(prefix="skerry-docker-", dir="/tmp"))
    folder.chmod(0o711)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove, folder)
        engine = Docker(folder, stack)
        try:
            yield engine
        finally:
            engine.shut_down()  # Before the stack kills the daemon, which would leave containers.


@pytest.fixture(scope="session")
def docker():
    with running_docker() as engine:
        yield engine
