"""The gateway's connection to one host, made again whenever it breaks."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import NoReturn

from skerry.gateway.v1.internal_pb2 import HostAccess, HostReports, HostState
from skerry_chassis.outages import backoff, report
from skerry_gateway.boot import Boot
from skerry_gateway.courier import Courier
from skerry_gateway.enrolment import Contested, Enrolment
from skerry_gateway.grace import Grace
from skerry_gateway.outlets import Outlets
from skerry_gateway.replay import Replay
from skerry_gateway.running_attempts import RunningAttempt
from skerry_gateway.shim import News, Shim
from skerry_gateway.shim_http import CALL_SECONDS
from skerry_gateway.transport import HostError, LastingFault, Streams, cause

RECONNECT_WAIT_SECONDS = 2
# Longer than the time between samples, so that a host with jobs needs none.
PING_SECONDS = 12.0
STEADY_SECONDS = 5
SLACK_SECONDS = 0.01  # Timers are coarse, and may fire early.
# The first and the longest wait before trying again.
AFTER_BREAK = (0.02, 1.0)
WITHIN_GRACE = (0.1, 5.0)
AFTER_GRACE = (0.1, 10.0)
AFTER_LASTING_FAULT = (2.0, 30.0)
WHILE_BOOTING = (0.1, 0.5)
# Its key or its Python may be yet to come. sshd shuts out those who fail to log in more often.
AFTER_FAULT_WHILE_BOOTING = (0.5, 7.0)


class Link:
    def __init__(
        self,
        access: HostAccess,
        enrolment: Enrolment,
        outlets: Outlets,
        grace_seconds: float,
        boot: Boot,
    ) -> None:
        self._access = access
        self._enrolment = enrolment
        self._outlets = outlets
        self._shim: Shim | None = None
        self._connected = asyncio.Event()
        self._state = HostState()
        self._state_changed = asyncio.Event()
        self._try_now = asyncio.Event()
        self._grace = Grace(grace_seconds, self._try_now.set)
        self._failures = 0
        self._boot = boot
        self._boot_faults = 0
        self._handover: asyncio.Task[None] | None = None
        self.is_contested = False
        self.courier = Courier(self.shim)
        self.leaving = asyncio.Event()

    async def run(self, record_removal: Callable[[], Awaitable[None]] | None) -> None:
        """With no `record_removal`, the agent is gone already and that is only reported."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._report_state())
                if record_removal:
                    await self._stay_connected(record_removal)
                self._let_go()
                self._set_state(HostState(removed=True))
        finally:
            self._let_go()

    async def shim(self) -> Shim:
        """Wait a moment for a connection that is being made again."""
        if self._state.removed:
            raise HostError("The host's agent has been removed.")
        if not self._connected.is_set() and not self._state.unreachable:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RECONNECT_WAIT_SECONDS):
                    await self._connected.wait()
        if self._shim is None:
            raise HostError(self._state.unreachable or "The gateway is connecting to the host.")
        return self._shim

    async def open_session(self, attempt_id: str) -> Streams:
        await self.shim()
        try:
            return await self._enrolment.open(_session_socket(attempt_id))
        except OSError as error:
            raise HostError(f"The job cannot be entered, and may have ended. {error}") from error

    def session_socket(self, attempt_id: str) -> str:
        return self._enrolment.path_of(_session_socket(attempt_id))

    def try_now(self) -> None:
        self._try_now.set()

    async def _stay_connected(self, record_removal: Callable[[], Awaitable[None]]) -> None:
        clock = asyncio.get_running_loop().time
        breaks = 0
        while True:
            self._try_now.clear()
            began, was_overdue = clock(), self._grace.is_over
            try:
                if await self._enrolment.start(may_install=not self.leaving.is_set()):
                    await self._serve()
                    await self._enrolment.remove()
                await record_removal()
                return
            except _Break as error:  # No news in itself; only failing to connect again is.
                report(f"host {self._access.instance_id}", error.reason)
                breaks = breaks + 1 if clock() - began < STEADY_SECONDS else 0
                pause = backoff(breaks, *AFTER_BREAK)
            except Exception as error:
                pause = self._note_failure(error, is_lost=was_overdue)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._try_now.wait()

    def _note_failure(self, error: Exception, is_lost: bool) -> float:
        """Returns how long to wait."""
        self._enrolment.disconnect()
        self._grace.begin()
        if cause(error) != self._state.unreachable:
            report(f"host {self._access.instance_id}", error)
        self._set_state(HostState(unreachable=cause(error), lost=is_lost))
        if is_lost:
            self._outlets.running.forget_host(self._access.instance_id)
        self.is_contested = isinstance(error, Contested)
        self._failures += 1
        is_lasting = isinstance(error, LastingFault)
        if self._boot.is_awaited and is_lasting:
            self._boot_faults += 1
            return backoff(self._boot_faults - 1, *AFTER_FAULT_WHILE_BOOTING)
        if self._boot.is_awaited:
            return backoff(self._failures - 1, *WHILE_BOOTING)
        if is_lasting:
            return backoff(self._failures - 1, *AFTER_LASTING_FAULT)
        return backoff(self._failures - 1, *(AFTER_GRACE if is_lost else WITHIN_GRACE))

    async def _serve(self) -> None:
        """Return once the host is leaving and has handed everything over."""
        shim = Shim(self._access.instance_id, self._enrolment.open, self._access.env)
        with contextlib.closing(shim):
            async with contextlib.aclosing(shim.news()) as news:
                # In this order, so that no change of the facts falls between the two.
                journal = await _first(news)
                facts = await shim.facts()
                replay = Replay(shim, self._outlets)
                self._begin(shim, replay, News(journal.entries, facts))
                try:
                    await _race(
                        self._follow(news, replay),
                        replay.run(),
                        self._ping(shim),
                        self._sample(shim),
                        self._await_departure(replay),
                    )
                except Exception as error:
                    self._handover = asyncio.create_task(replay.hand_over())
                    raise _Break(error) from None
                finally:
                    self._connected.clear()
                    self._shim = None

    def _begin(self, shim: Shim, replay: Replay, journal: News) -> None:
        self._boot.end()
        self._forget_outage()
        self._outlets.running.forget_host(self._access.instance_id)
        self._note(journal, replay)
        self._shim = shim
        self._connected.set()

    async def _follow(self, news: AsyncIterator[News], replay: Replay) -> NoReturn:
        async for line in news:
            self._note(line, replay)
        raise HostError("The agent closed the connection.")

    def _note(self, news: News, replay: Replay) -> None:
        if news.facts:
            self._set_state(HostState(connected=news.facts))
        replay.note(news.entries)
        is_local = self._access.HasField("local")
        for entry in news.entries:
            attempt = RunningAttempt(self._access.instance_id, entry.report.attempt_id, is_local)
            if entry.running_as:
                started = entry.report.start_time.ToMicroseconds()
                self._outlets.running.add(attempt, entry.running_as, started)
            else:
                self._outlets.running.discard(attempt)

    async def _ping(self, shim: Shim) -> NoReturn:
        """Keepalives show only that sshd lives."""
        while True:
            while (wait := PING_SECONDS - shim.seconds_since_answer) > 0:
                await asyncio.sleep(wait + SLACK_SECONDS)
            await shim.ping()

    async def _sample(self, shim: Shim) -> NoReturn:
        """A sample that fails is only missing. Whether the host lives is for the ping to say."""
        outlets, clock = self._outlets, asyncio.get_running_loop().time
        due = clock()
        while True:
            due = _nearest(max(due + outlets.sample_seconds, clock()), outlets.sample_beat)
            await asyncio.sleep(max(0, due - clock()))
            if outlets.running.has_any_on(self._access.instance_id):
                try:
                    await outlets.readings.send(await shim.sample(outlets.sample_seconds))
                except Exception as error:
                    report(f"sampling host {self._access.instance_id}", error)

    async def _await_departure(self, replay: Replay) -> None:
        await self.leaving.wait()
        await replay.empty.wait()

    def _forget_outage(self) -> None:
        self._grace.reset()
        self._failures = 0
        self.is_contested = False
        if self._handover:
            self._handover.cancel()
            self._handover = None

    def _let_go(self) -> None:
        self._forget_outage()
        self._outlets.running.forget_host(self._access.instance_id)
        self.courier.close()
        self._enrolment.disconnect()

    def _set_state(self, state: HostState) -> None:
        state.instance_id, state.version = self._access.instance_id, self._access.version
        if state != self._state:
            self._state = state
            self._state_changed.set()

    async def _report_state(self) -> NoReturn:
        while True:
            await self._state_changed.wait()
            if self._state.lost and self._handover:
                # An end that the host has told of must not be taken for an interruption.
                await asyncio.wait([self._handover])
            self._state_changed.clear()
            await self._outlets.hosts.send(HostReports(hosts=[self._state]))


class _Break(Exception):
    def __init__(self, reason: Exception) -> None:
        self.reason = reason


def _nearest(time: float, beat: float) -> float:
    return round(time / beat) * beat if beat else time


def _session_socket(attempt_id: str) -> str:
    return f"attempts/{attempt_id}/session.sock"


async def _first(news: AsyncIterator[News]) -> News:
    with contextlib.suppress(TimeoutError, StopAsyncIteration):
        async with asyncio.timeout(CALL_SECONDS):
            return await anext(news)
    raise HostError("The agent did not send its journal. Check the host's load, and shim.log.")


async def _race(*steps: Coroutine[None, None, None]) -> None:
    """End as the first of them does."""
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
