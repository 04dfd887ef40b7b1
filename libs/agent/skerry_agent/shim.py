"""The shim: one process per host, which serves the protocol on a private Unix socket.

`start` hands it the shim lock as its standard input. SIGTERM ends it and leaves the jobs
running; SIGUSR1 ends the jobs first, and so does the loss of its folder.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from skerry_agent import eviction
from skerry_agent.api import Api
from skerry_agent.events import EventStreams
from skerry_agent.folder import Folder
from skerry_agent.job import INTERRUPT_GRACE_SECONDS
from skerry_agent.notice import await_notice
from skerry_agent.roster import Roster
from skerry_agent.shimlog import note
from skerry_agent.survey import Survey

_MAX_CONNECTIONS = 256
_DISK_THREADS = 8


def run(folder: Folder) -> None:
    os.chdir(folder.root)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    asyncio.run(_serve(folder))


def raise_file_limit() -> None:
    """Each running attempt takes a descriptor."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


async def _serve(folder: Folder) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_note_failure)
    loop.set_default_executor(ThreadPoolExecutor(_DISK_THREADS))
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        loop.add_signal_handler(number, signals.put_nowait, number)

    events = EventStreams()
    roster = Roster(folder, events.note_change)
    roster.launcher.preload()
    raise_file_limit()
    roster.adopt()
    survey = Survey(folder, events.note_host)
    surveying = asyncio.create_task(survey.run())
    heeding = asyncio.create_task(_heed_notice(folder, survey, roster))
    api = Api(survey, roster, events, folder.contact)
    _write_pid(folder)
    with contextlib.suppress(OSError):
        folder.contact.touch()
    accepting = asyncio.create_task(_accept_forever(_listen(folder), api))
    note(f"Serving, with {len(roster.attempts)} attempts on record.")

    signalled = asyncio.create_task(signals.get())
    await asyncio.wait([signalled, surveying], return_when=asyncio.FIRST_COMPLETED)
    if not signalled.done():
        await _abandon(folder, roster)
    if signalled.result() == signal.SIGUSR1:
        note("Ending every job.")
        await roster.interrupt_all()
    note("Exiting.")
    accepting.cancel()
    surveying.cancel()
    heeding.cancel()
    roster.launcher.close()
    folder.socket.unlink(missing_ok=True)
    folder.pid.unlink(missing_ok=True)
    # Every step is safe against a sudden death, so there is nothing to wind down.
    os._exit(0)


async def _heed_notice(folder: Folder, survey: Survey, roster: Roster) -> None:
    if (grace := await await_notice(folder.notice_settings)) is not None:
        note("The machine's provider is taking it back. Ending every job.")
        survey.take_notice()  # First, so that no retry is placed here.
        roster.reclaim_all(grace)


async def _abandon(folder: Folder, roster: Roster) -> NoReturn:
    """Leave nothing running, and touch no file: what is at the path now is another's."""
    note("The folder was deleted or replaced. Ending every job, and exiting.")
    ending = asyncio.create_task(roster.interrupt_all())
    await asyncio.wait([ending], timeout=INTERRUPT_GRACE_SECONDS + 2)
    try:
        await asyncio.to_thread(eviction.evict, folder)
    except OSError as error:
        note(f"The next start must finish this: {error}")
    os._exit(0)


def _write_pid(folder: Folder) -> None:
    # In place, which needs no space on a full disk.
    with open(os.open(folder.pid, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(f"{os.getpid()}\n")
        file.truncate()


def _listen(folder: Folder) -> socket.socket:
    folder.socket.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(folder.socket.name)
    folder.socket.chmod(0o600)
    listener.listen(_MAX_CONNECTIONS)
    listener.setblocking(False)
    return listener


async def _accept_forever(listener: socket.socket, api: Api) -> None:
    serving: set[asyncio.Task[None]] = set()
    while True:
        if len(serving) >= _MAX_CONNECTIONS:
            await asyncio.wait(serving, return_when=asyncio.FIRST_COMPLETED)
        try:
            peer, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError as error:
            note(f"Cannot accept a connection: {error}")
            await asyncio.sleep(1)
            continue
        task = asyncio.create_task(api.serve(peer))
        serving.add(task)
        task.add_done_callback(serving.discard)


def _note_failure(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # asyncio's own report shows callbacks' arguments, which may hold a job's environment.
    note("A task of the shim failed.", context.get("exception"))
