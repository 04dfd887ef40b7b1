"""A release's containers, run as plain processes.

A pod gets a loopback address, which stands for its own and for its Service's name, and a folder
for each volume. All else in a container's command and environment is as the chart has it.
"""

import base64
import contextlib
import itertools
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import httpx
import psutil

from skerry_embedded.envoy.program import find_program
from tests.deploy.chart import ports
from tests.support.system import SKERRY
from tests.support.waiting import PATIENCE, until


class Cluster(contextlib.ExitStack):
    """`secrets` has each Secret's files, and `trust` is what probes over TLS verify with."""

    def __init__(self, release, secrets, folder, trust):
        super().__init__()
        self.release, self.folder, self.trust = release, folder, trust
        self.secrets = secrets | {
            one["metadata"]["name"]: {k: base64.b64decode(v) for k, v in one["data"].items()}
            for one in release.all("Secret")
        }
        hosts = map(pod_address, itertools.count(1))
        self.pods = {
            name: [Pod(self, name, next(hosts)) for _ in range(one["spec"]["replicas"])]
            for name, one in release.deployments.items()
        }

    def start(self):
        everyone = list(itertools.chain(*self.pods.values()))
        for pod in everyone:
            self.callback(pod.kill)
            pod.start()
        for pod in everyone:
            until(pod.passes_its_probes, f"{pod.folder}'s probes")

    def resolve(self, address):
        host, port = address.split(":")
        return ",".join(f"{pod.address}:{port}" for pod in self.pods[self.release.behind(host)])


def pod_address(number):
    """The chart's ports are fixed, so each process that tests has addresses of its own."""
    return f"127.{1 + os.getpid() // 256 % 250}.{os.getpid() % 256}.{number}"


class Pod:
    def __init__(self, cluster, name, address):
        self.address, self.folder = address, cluster.folder / f"{name}-{address}"
        self._cluster, self._spec = cluster, cluster.release.pods[name]["spec"]
        self.containers = {one["name"]: one for one in self._spec["containers"]}
        self.processes = {}

    def start(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        for volume in self._spec["volumes"]:
            (folder := self.folder / volume["name"]).mkdir(parents=True)
            if "secret" in volume:
                for name, content in self._cluster.secrets[volume["secret"]["secretName"]].items():
                    (folder / name).write_bytes(content)
                    (folder / name).chmod(volume["secret"]["defaultMode"])
        for container in self._spec.get("initContainers", []):
            assert self._run(container).wait(PATIENCE) == 0, self.log(container["name"])
        for container in self.containers.values():
            self._run(container)

    def exec(self, container, command, **options):
        """Start a command in a container's environment."""
        programs = {"skerry": SKERRY, "envoy": find_program()}
        return subprocess.Popen(
            [programs.get(command[0], command[0]), *command[1:]],
            env={"PATH": os.environ["PATH"], **self._environment(container)},
            cwd=self._path(container, container["workingDir"])
            if "workingDir" in container
            else "/",
            stdin=subprocess.DEVNULL,
            **options,
        )

    @contextlib.contextmanager
    def in_pre_stop_hook(self, name):
        container = self.containers[name]
        command = container["lifecycle"]["preStop"]["exec"]["command"]
        with self.exec(container, command, start_new_session=True) as hook:
            try:
                yield
            finally:
                os.killpg(hook.pid, signal.SIGKILL)

    def passes_its_probes(self):
        for name, process in self.processes.items():
            assert name not in self.containers or process.poll() is None, self.log(name)
        return all(
            self._answers(container, probe["httpGet"])
            for container in self.containers.values()
            for key, probe in container.items()
            if key.endswith("Probe") and "httpGet" in probe
        )

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def terminate(self):
        """Each container's exit code."""
        for name in self.containers:
            self.processes[name].terminate()
        codes = {name: self.processes[name].wait(PATIENCE) for name in self.containers}
        self.kill()
        return codes

    def kill(self):
        for process in self.processes.values():
            process.kill()
            process.wait()
        # A container's end would also end its ssh masters, which have left their parent.
        for process in psutil.process_iter(["cwd"]):
            if Path(process.info["cwd"] or "/").is_relative_to(self.folder):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def _run(self, container):
        command = container.get("command", ["skerry"]) + container["args"]
        with open(self.folder / f"{container['name']}.log", "wb") as log:
            process = self.exec(container, command, stdout=log, stderr=log)
        self.processes[container["name"]] = process
        return process

    def _answers(self, container, probe):
        scheme, port = probe.get("scheme", "HTTP").lower(), ports(container)[probe["port"]]
        url = f"{scheme}://{self.address}:{port}{probe['path']}"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url, verify=self._cluster.trust, trust_env=False).is_success

    def _environment(self, container):
        found = {}
        for variable in container.get("env", []):
            source = variable.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                value = self._cluster.secrets[secret["name"]][secret["key"]].decode()
            elif source:
                value = {"status.podIP": self.address}[source["fieldRef"]["fieldPath"]]
            else:
                value = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], variable["value"])
                value = self._moved(container, value)
            found[variable["name"]] = value
        return found

    def _moved(self, container, value):
        if value.startswith("/"):
            return str(self._path(container, value))
        if ".svc:" in value:
            return self._cluster.resolve(value)
        return re.sub(r"^(0\.0\.0\.0|127\.0\.0\.1):", f"{self.address}:", value)

    def _path(self, container, path):
        mounts = container["volumeMounts"]
        (mount,) = [one for one in mounts if Path(path).is_relative_to(one["mountPath"])]
        return self.folder / mount["name"] / Path(path).relative_to(mount["mountPath"])
