"""A real kube-apiserver and etcd on loopback. There is no node, so no image is ever pulled."""

import contextlib
import json
import secrets
import socket
import ssl
import subprocess

import httpx

from tests.support.authority import Authority
from tests.support.tools import tool
from tests.support.waiting import PATIENCE, until

_RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


class ApiServer:
    def __init__(self, client, kubeconfig):
        self.client = client
        self.kubeconfig = kubeconfig

    def add_namespace(self, name):
        namespace = {"metadata": {"name": name, "labels": _RESTRICTED}}
        self.client.post("/api/v1/namespaces", json=namespace).raise_for_status()

    def create(self, namespace, manifest):
        """What it objects to, as errors or as warnings."""
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        group = "api" if version == "v1" else "apis"
        plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
        path = f"/{group}/{version}/namespaces/{namespace}/{plural}"
        reply = self.client.post(path, json=manifest, params={"fieldValidation": "Strict"})
        return reply.headers.get_list("warning") if reply.is_success else [reply.json()["message"]]


@contextlib.contextmanager
def running_apiserver(folder):
    with contextlib.ExitStack() as stack:
        port, etcd_port, peer_port = (_reserve_port(stack) for _ in range(3))
        etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
        authority, token = Authority(folder), secrets.token_hex(16)
        pair = authority.issue("127.0.0.1")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        etcd_flags = {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # It would refuse to advertise loopback.
            "secure-port": port,
            "tls-cert-file": pair.cert,
            "tls-private-key-file": pair.key,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": pair.cert,
            "service-account-signing-key-file": pair.key,
            "service-cluster-ip-range": "198.18.0.0/24",
        }
        programs = {"etcd": etcd_flags, "kube-apiserver": flags}
        started = {name: _start(stack, folder, name, its) for name, its in programs.items()}
        url = f"https://127.0.0.1:{port}"
        client = httpx.Client(
            base_url=url,
            headers={"authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=authority.file),
            timeout=PATIENCE,
            trust_env=False,
        )
        stack.enter_context(client)

        def is_ready():
            for name, process in started.items():
                assert process.poll() is None, (folder / f"{name}.log").read_text()[-2000:]
            with contextlib.suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        until(is_ready, "kube-apiserver")
        yield ApiServer(client, _write_kubeconfig(folder, url, authority, token))


def _reserve_port(stack):
    """Bound and never listening, it keeps others off the port and lets Go's servers have it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def _start(stack, folder, name, flags):
    command = [tool(name, pinned=True), *(f"--{flag}={value}" for flag, value in flags.items())]
    with open(folder / f"{name}.log", "wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env={})
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def _write_kubeconfig(folder, url, authority, token):
    cluster = {"server": url, "certificate-authority": str(authority.file)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path = folder / "kubeconfig"
    path.touch(0o600)
    path.write_text(json.dumps(config))
    return path
