"""Builds local folders, and tells what the client would send of them."""

import io
import subprocess

from skerry.archive import pack
from skerry.inputs import find_inputs
from skerry.runs.v1.spec_pb2 import RunSpec
from skerry.selection import select


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *arguments):
    settings = ["user.name=A", "user.email=a@example.com", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *(f for s in settings for f in ("-c", s)), *arguments]
    return subprocess.check_output(command, text=True).strip()


def commit_all(folder):
    git(folder, "init", "-q", "--initial-branch=main")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-qm", "Add all")


def selected(base, path=".", key="files", limit=1 << 30):
    (local,) = find_inputs(RunSpec(**{key: [{"local_path": path}]}), base)
    return local, select(local, base, limit)


def sent(base, path=".", key="files"):
    return {member.path for member in selected(base, path, key)[1] if member.kind != "folder"}


def packed(local, members):
    pack(local, members, spool := io.BytesIO(), lambda _: None)
    return spool.getvalue()
