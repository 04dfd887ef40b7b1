"""An SFTP server over the files that this process sees, with the rights that it has."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import stat
import struct
from collections.abc import Callable, Iterator
from typing import Optional

from skerry_agent.sessions import frames
from skerry_agent.sessions import sftp_wire as wire
from skerry_agent.sessions.channel import Channel
from skerry_agent.sessions.sftp_wire import Fields

# The type and body of a reply. None says that all went well.
Reply = Optional[tuple[int, bytes]]

_MAX_HANDLES = 256
_NAMES_AT_ONCE = 100
_READ, _WRITE, _APPEND, _CREATE, _TRUNCATE, _EXCLUSIVE = (1 << bit for bit in range(6))
_NULL_DEVICE = os.makedev(1, 3)


class Server:
    def __init__(self) -> None:
        # Opened now, since a container's /proc does not show this process.
        self._own_descriptors = os.open("/proc/self/fd", os.O_PATH)
        self._files: dict[bytes, int] = {}
        self._folders: dict[bytes, Iterator[os.DirEntry[bytes]]] = {}
        self._handles = itertools.count()

    def run(self, channel: Channel) -> int:
        """Answer requests in order, one at a time, and return the exit code."""
        received = bytearray()
        while (frame := channel.receive())[0] != frames.EOF:
            if frame[0] == frames.DATA:
                received += frame[1]
            while len(received) >= 4:
                length = int.from_bytes(received[:4], "big")
                if not 5 <= length <= wire.MAX_PACKET:
                    channel.send(frames.STDERR, b"That is not an SFTP packet of up to 256 KiB.\n")
                    return 1
                if len(received) < 4 + length:
                    break
                channel.send(frames.DATA, wire.string(self._answer(received[4 : 4 + length])))
                del received[: 4 + length]
        return 0

    def _answer(self, packet: bytearray) -> bytes:
        fields = Fields(bytes(packet))
        kind, request_id = fields.number(1), fields.number()
        if kind == wire.INIT:
            offers = (wire.string(n) + wire.string(v) for n, (v, _) in _EXTENSIONS.items())
            return bytes([wire.VERSION]) + wire.number(3) + b"".join(offers)
        try:
            if kind == wire.EXTENDED:
                _, operation = _EXTENSIONS.get(fields.string(), (b"", Server._unsupported))
            else:
                operation = _OPERATIONS.get(kind, Server._unsupported)
            reply = operation(self, fields) or wire.status(wire.OK, "Success")
        except OSError as error:
            reply = wire.status_of(error)
        except (ValueError, OverflowError) as error:
            reply = wire.status(wire.BAD_MESSAGE, str(error))
        return bytes([reply[0]]) + wire.number(request_id) + reply[1]

    def _unsupported(self, _: Fields) -> Reply:
        return wire.status(wire.UNSUPPORTED, "Operation unsupported")

    def _new_handle(self) -> bytes:
        if len(self._files) + len(self._folders) >= _MAX_HANDLES:
            raise _error(errno.EMFILE)
        return b"%d" % next(self._handles)

    def _file(self, fields: Fields) -> int:
        descriptor = self._files.get(fields.string())
        if descriptor is None:
            raise _error(errno.EBADF)
        return descriptor

    def _open(self, fields: Fields) -> Reply:
        path, wanted, mode = fields.path(), fields.number(), fields.changes().mode
        handle = self._new_handle()
        access = {_WRITE: os.O_WRONLY, _READ | _WRITE: os.O_RDWR}
        flags = access.get(wanted & (_READ | _WRITE), os.O_RDONLY)
        flags |= os.O_APPEND if wanted & _APPEND else 0
        flags |= os.O_TRUNC if wanted & _TRUNCATE else 0
        if wanted & _CREATE:
            # An exclusive creation follows no link, so one that dangles is resolved here.
            new = path if wanted & _EXCLUSIVE or not os.path.islink(path) else _resolve(path)
            try:
                flags_of_new = flags | os.O_CREAT | os.O_EXCL
                self._files[handle] = os.open(new, flags_of_new, 0o666 if mode is None else mode)
            except FileExistsError:
                if wanted & _EXCLUSIVE:
                    raise
        if handle not in self._files:
            self._files[handle] = self._open_existing(path, flags)
        return wire.HANDLE, wire.string(handle)

    def _open_existing(self, path: bytes, flags: int) -> int:
        """Never a device: a job can make any device's node, and only its cgroup forbids the use."""
        place = os.open(path, os.O_PATH)
        try:
            found = os.fstat(place)
            is_null = stat.S_ISCHR(found.st_mode) and found.st_rdev == _NULL_DEVICE
            if not stat.S_ISREG(found.st_mode) and not is_null:
                raise OSError(errno.EINVAL, "Not a regular file")
            return os.open(str(place), flags | os.O_NONBLOCK, dir_fd=self._own_descriptors)
        finally:
            os.close(place)

    def _close(self, fields: Fields) -> Reply:
        handle = fields.string()
        if handle in self._files:
            os.close(self._files.pop(handle))
        elif self._folders.pop(handle, None) is None:
            raise _error(errno.EBADF)
        return None

    def _read(self, fields: Fields) -> Reply:
        descriptor, offset, length = self._file(fields), fields.number(8), fields.number()
        data = os.pread(descriptor, min(length, wire.MAX_DATA), offset)
        if length and not data:
            return wire.status(wire.END, "End of file")
        return wire.DATA, wire.string(data)

    def _write(self, fields: Fields) -> Reply:
        descriptor, offset, data = self._file(fields), fields.number(8), fields.string()
        written = 0
        while written < len(data):
            written += os.pwrite(descriptor, data[written:], offset + written)
        return None

    def _lstat(self, fields: Fields) -> Reply:
        return wire.ATTRS, wire.attributes(os.lstat(fields.path()))

    def _stat(self, fields: Fields) -> Reply:
        return wire.ATTRS, wire.attributes(os.stat(fields.path()))

    def _fstat(self, fields: Fields) -> Reply:
        return wire.ATTRS, wire.attributes(os.stat(self._file(fields)))

    def _setstat(self, fields: Fields) -> Reply:
        _change(fields.path(), fields.changes())
        return None

    def _fsetstat(self, fields: Fields) -> Reply:
        _change(self._file(fields), fields.changes())
        return None

    def _opendir(self, fields: Fields) -> Reply:
        handle = self._new_handle()
        self._folders[handle] = os.scandir(fields.path())
        return wire.HANDLE, wire.string(handle)

    def _readdir(self, fields: Fields) -> Reply:
        entries = self._folders.get(fields.string())
        if entries is None:
            raise _error(errno.EBADF)
        names = []
        for entry in entries:
            # It may have been removed meanwhile.
            with contextlib.suppress(OSError):
                names.append(wire.listed(entry.name, entry.stat(follow_symlinks=False)))
            if len(names) == _NAMES_AT_ONCE:
                break
        if not names:
            return wire.status(wire.END, "End of file")
        return wire.NAME, wire.number(len(names)) + b"".join(names)

    def _remove(self, fields: Fields) -> Reply:
        os.unlink(fields.path())
        return None

    def _mkdir(self, fields: Fields) -> Reply:
        path, mode = fields.path(), fields.changes().mode
        os.mkdir(path, 0o777 if mode is None else mode)
        return None

    def _rmdir(self, fields: Fields) -> Reply:
        os.rmdir(fields.path())
        return None

    def _realpath(self, fields: Fields) -> Reply:
        path = _resolve(fields.path())
        # Only the last part may be missing: `scp -r` asks about the folder that it will make.
        os.stat(os.path.dirname(path))
        return wire.one_name(path)

    def _rename(self, fields: Fields) -> Reply:
        old, new = fields.path(), fields.path()
        if os.path.lexists(new):
            raise _error(errno.EEXIST)
        os.rename(old, new)
        return None

    def _replace(self, fields: Fields) -> Reply:
        os.rename(fields.path(), fields.path())
        return None

    def _readlink(self, fields: Fields) -> Reply:
        return wire.one_name(os.readlink(fields.path()))

    def _symlink(self, fields: Fields) -> Reply:
        # The target comes first, as OpenSSH has it, and not as the draft does.
        os.symlink(fields.string(), fields.path())
        return None

    def _hardlink(self, fields: Fields) -> Reply:
        os.link(fields.path(), fields.path())
        return None

    def _fsync(self, fields: Fields) -> Reply:
        os.fsync(self._file(fields))
        return None

    def _statvfs(self, fields: Fields) -> Reply:
        found = os.statvfs(fields.path())
        flags = found.f_flag & (os.ST_RDONLY | os.ST_NOSUID)
        return wire.EXTENDED_REPLY, struct.pack(">11Q", *found[:8], 0, flags, found.f_namemax)

    def _limits(self, _: Fields) -> Reply:
        limits = (wire.MAX_PACKET, wire.MAX_DATA, wire.MAX_DATA, _MAX_HANDLES)
        return wire.EXTENDED_REPLY, struct.pack(">4Q", *limits)


_OPERATIONS: dict[int, Callable[[Server, Fields], Reply]] = {
    3: Server._open,
    4: Server._close,
    5: Server._read,
    6: Server._write,
    7: Server._lstat,
    8: Server._fstat,
    9: Server._setstat,
    10: Server._fsetstat,
    11: Server._opendir,
    12: Server._readdir,
    13: Server._remove,
    14: Server._mkdir,
    15: Server._rmdir,
    16: Server._realpath,
    17: Server._stat,
    18: Server._rename,
    19: Server._readlink,
    20: Server._symlink,
}
_EXTENSIONS: dict[bytes, tuple[bytes, Callable[[Server, Fields], Reply]]] = {
    b"posix-rename@openssh.com": (b"1", Server._replace),
    b"hardlink@openssh.com": (b"1", Server._hardlink),
    b"fsync@openssh.com": (b"1", Server._fsync),
    b"statvfs@openssh.com": (b"2", Server._statvfs),
    b"limits@openssh.com": (b"1", Server._limits),
}


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _resolve(path: bytes) -> bytes:
    if len(path) > 4096:
        raise _error(errno.ENAMETOOLONG)
    try:
        return os.path.realpath(path)
    except RecursionError:
        raise _error(errno.ELOOP) from None


def _change(target: bytes | int, changes: wire.Changes) -> None:
    if changes.size is not None:
        os.truncate(target, changes.size)
    if changes.owner is not None:
        os.chown(target, *changes.owner)
    if changes.mode is not None:
        os.chmod(target, changes.mode)
    if changes.times is not None:
        os.utime(target, changes.times)
