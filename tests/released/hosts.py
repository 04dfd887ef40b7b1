"""The two hosts that a recorded database knows: one of an SSH fleet, and one that is rented."""

import contextlib
import hashlib
import io
import socket
import tarfile

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from skerry_agent import bundle
from skerry_agent.protocol import BUNDLE_NAME
from tests.support.gpus import StandInGpus
from tests.support.sshd import Sshd
from tests.support.system import NO_DOCKER
from tests.support.waiting import until

# The databases have these in them, so they are the same for good.
ADDRESSES = {"own": ("127.83.0.1", 22083), "rented": ("127.83.0.2", 22083)}
# What an agent makes anew as it starts.
_PASSING = {BUNDLE_NAME, "live", "trash", "shim.log", "shim.pid", "shim.lock", "command.lock"}


def _key(name):
    """Anybody can make these keys."""
    return Ed25519PrivateKey.from_private_bytes(hashlib.sha256(f"test {name}".encode()).digest())


def private_key(name):
    return _key(name).private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def public_key(name):
    line = _key(name).public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return f"{line.decode()} for-tests-only"


@contextlib.contextmanager
def reserved_addresses():
    """So that a restored server reaches nothing but what this process puts there."""
    with contextlib.ExitStack() as stack:
        turn = stack.enter_context(socket.socket(socket.AF_UNIX))

        def take_turn():
            with contextlib.suppress(OSError):
                turn.bind("\0skerry-released-hosts")
                return True

        until(take_turn, "another run of these tests to end")
        for address in ADDRESSES.values():
            reservation = stack.enter_context(socket.socket())
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind(address)
        yield


@contextlib.contextmanager
def host(name):
    with Sshd(listen=ADDRESSES[name], env=NO_DOCKER) as sshd:
        StandInGpus(sshd.bin, 2 if name == "own" else 0)
        sshd.cut()
        (sshd.folder / "host_key.pub").unlink()
        (sshd.folder / "host_key").write_text(private_key(f"host {name}"))
        sshd.restore()
        yield sshd


def authorize(sshd, key):
    (sshd.folder / "key.pub").write_text(key)


def pack_agents(path, folders):
    def lasting(member):
        member.uname = member.gname = ""
        return None if member.name.partition("/")[2] in _PASSING else member

    with tarfile.open(path, "w:xz") as archive:
        for name, folder in folders.items():
            archive.add(folder, name, filter=lasting)
        member = tarfile.TarInfo(BUNDLE_NAME)
        member.size = len(program := bundle.build())
        archive.addfile(member, io.BytesIO(program))


def unpack_agents(path, folder):
    with tarfile.open(path) as archive:
        # Debian 12's Python has no filters.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder
