"""Builds uploads, sound and otherwise."""

import gzip
import tarfile


def member(name, content=b"", **fields) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(content)
    for key, value in fields.items():
        setattr(header, key, value)
    return header.tobuf(tarfile.GNU_FORMAT, "utf-8") + content + bytes(-len(content) % 512)


def folder(name) -> bytes:
    return member(name, type=tarfile.DIRTYPE)


def symlink(name, target) -> bytes:
    return member(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target) -> bytes:
    return member(name, type=tarfile.LNKTYPE, linkname=str(target))


def archive(*members: bytes) -> bytes:
    return gzip.compress(b"".join(members) + bytes(1024), compresslevel=1, mtime=0)
