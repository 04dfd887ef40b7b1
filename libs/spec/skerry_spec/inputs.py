"""Where a job finds its `files` and `repos`."""

import posixpath

from skerry.runs.v1.spec_pb2 import FileMapping, Repo, RunSpec


def destination(spec: RunSpec, entry: FileMapping | Repo) -> str:
    """The entry's normalised path from the working directory, which itself is `.`.

    An absolute path that is not below `working_dir` stays absolute. One of `files` keeps its
    closing `/`, which puts a file inside that folder.
    """
    path = _from_working_dir(spec, _normalised(stated_path(entry)))
    is_folder = isinstance(entry, FileMapping) and entry.path.endswith(("/", "/.", "/.."))
    return f"{path}/" if is_folder and path not in (".", "/") else path


def _from_working_dir(spec: RunSpec, path: str) -> str:
    if not (path.startswith("/") and spec.working_dir):
        return path
    folder = _normalised(spec.working_dir).rstrip("/") + "/"
    return path[len(folder) :] or "." if f"{path}/".startswith(folder) else path


def stays_in_job_folder(spec: RunSpec, entry: FileMapping | Repo) -> bool:
    if stated_path(entry).startswith("~"):
        return False
    return destination(spec, entry).split("/")[0] not in ("", "..")


def stated_path(entry: FileMapping | Repo) -> str:
    """The entry's `path`, or its default."""
    return entry.path or (entry.local_path if isinstance(entry, FileMapping) else ".")


def _normalised(path: str) -> str:
    return posixpath.normpath(path).replace("//", "/")  # POSIX lets two leading slashes stand.
