"""Programs that tests drive: from the PATH, or else installed from conda-forge into `.tools`."""

import fcntl
import functools
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
PACKAGES = {
    "grpcurl": "grpcurl 1.9.*",
    "curl": "curl 8.*",
    "jq": "jq 1.*",
    "node": "nodejs 22.*",
    "python3.9": "python 3.9.*",
    "helm": "kubernetes-helm 4.*",
    "kube-apiserver": "kubernetes-server 1.34.*",
    "etcd": "etcd 3.4.*",
    "docker-compose": "docker-compose 5.*",
}

_INSTALL = """
import asyncio, os, sys
import rattler

async def main(package, prefix):
    channel = os.environ.get("SKERRY_CONDA_CHANNEL", "conda-forge")
    machine = rattler.VirtualPackage.detect()
    found = await rattler.solve([channel], [package], virtual_packages=machine)
    await rattler.install(found, prefix, show_progress=False)

asyncio.run(main(*sys.argv[1:]))
os._exit(0)
"""


def torch_programs():
    """The folder of `torchrun`, in an environment of its own."""
    prefix = REPOSITORY / ".tools" / "torch"
    if not (prefix / ".complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
        subprocess.run([prefix / "bin/pip", "install", "--quiet", "torch==2.13.0"], check=True)
        (prefix / ".complete").touch()
    return prefix / "bin"


@functools.cache
def tool(name, pinned=False):
    """`pinned` passes over the PATH, for a program whose version matters."""
    found = None if pinned else shutil.which(name)
    # A version manager's shim is on the PATH even when it leads nowhere.
    if found and subprocess.run([found, "--version"], capture_output=True).returncode == 0:
        return found
    prefix = REPOSITORY / ".tools" / name
    prefix.parent.mkdir(exist_ok=True)
    with open(f"{prefix}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            subprocess.run([sys.executable, "-c", _INSTALL, PACKAGES[name], prefix], check=True)
            (prefix / ".complete").touch()
    return str(prefix / "bin" / name)
