"""Starts the parts and restarts any that dies. It sleeps until a signal or a deadline wakes it."""

import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from skerry_embedded import local_agent, logs, parts
from skerry_embedded.errors import ServerError
from skerry_embedded.layout import Home
from skerry_embedded.processes import Process
from skerry_embedded.state import PartState, Plan, State
from skerry_embedded.teardown import tear_down

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
ROUND_SECONDS = 5  # How often the logs' sizes and the shim are looked at.
STEADY_SECONDS = 20  # A part that ran for this long starts its count of deaths again.
MAX_RESTART_DELAY_SECONDS = 10


def restart_delay(deaths: int) -> float:
    """Seconds to wait after this many deaths in quick succession."""
    return 0 if deaths <= 1 else min(0.25 * 2.0 ** min(deaths - 2, 10), MAX_RESTART_DELAY_SECONDS)


def describe_exit(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"


class Signals:
    """Turns a child's exit, or a request to stop, into a wake-up."""

    def __init__(self) -> None:
        self.stop_requested = False
        self._wakeups, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in {signal.SIGCHLD, *STOP_SIGNALS}:
            under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not under_nohup:
                signal.signal(number, self._note)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def _note(self, number: int, _frame: object) -> None:
        self.stop_requested |= number in STOP_SIGNALS

    def wait(self, seconds: float) -> None:
        if select.select([self._wakeups], [], [], max(0, seconds))[0]:
            os.read(self._wakeups, 4096)


@dataclass
class Part:
    name: str
    starter: parts.Starter
    child: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    log_offset: int = 0
    deaths: int = 0
    restart_at: float = 0


class Supervisor:
    def __init__(self, home: Home, plan: Plan) -> None:
        self._home = home
        self._plan = plan
        self._signals = Signals()
        self._parts = [Part(name, start) for name, start in parts.starters(home, plan).items()]
        self._state = State(Process.current(), parts={p.name: PartState() for p in self._parts})

    def run(self, on_ready: Callable[[], None]) -> None:
        """Run until asked to stop. Raises ServerError if the server cannot start."""
        try:
            if self._start_all():
                self._state.ready = True
                self._state.shim = PartState(local_agent.find_shim(self._home))
                self._state.save(self._home)
                on_ready()
                self._keep_running()
                self._note("Stopping")
        finally:
            # Jobs are not to pay for a failure of ours, unless this start alone can have made them.
            is_new = not (self._state.ready or self._plan.inherits_jobs)
            tear_down(self._home, self._state, end_jobs=self._signals.stop_requested or is_new)
            for part in self._parts:
                if part.child:
                    part.child.wait()

    def _start_all(self) -> bool:
        """Return True once runs can be applied, or False if asked to stop first."""
        for part in self._parts:
            try:
                self._start(part)
            except OSError as error:
                raise ServerError(f"{part.name} could not start: {error}") from error
        # In a process of its own, so that gRPC stays out of this one's memory.
        command = [sys.executable, "-P", "-m", "skerry_embedded.readiness", str(self._home.root)]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
        ) as check:
            try:
                while check.poll() is None and not self._signals.stop_requested:
                    self._signals.wait(ROUND_SECONDS)
                    self._refuse_dead_parts()
            finally:
                check.kill()
            complaint = check.communicate()[0].decode(errors="replace").strip()
        if check.returncode != 0 and not self._signals.stop_requested:
            raise ServerError(complaint or f"The readiness check {describe_exit(check.returncode)}")
        return not self._signals.stop_requested

    def _refuse_dead_parts(self) -> None:
        for part in self._parts:
            if part.child and (code := part.child.poll()) is not None:
                ending = logs.quote_end(self._home.log(part.name), part.log_offset)
                raise ServerError(
                    f"{part.name} could not start: it {describe_exit(code)}. {ending}"
                )

    def _keep_running(self) -> None:
        while not self._signals.stop_requested:
            for part in self._parts:
                self._tend(part)
            self._watch_shim()
            for name in [*self._state.parts, "supervisor"]:
                logs.trim(self._home.log(name))
            now = time.monotonic()
            delays = [part.restart_at - now for part in self._parts if part.child is None]
            self._signals.wait(min([ROUND_SECONDS, *delays]))

    def _tend(self, part: Part) -> None:
        if part.child and (code := part.child.poll()) is not None:
            self._schedule_restart(part, describe_exit(code))
        if part.child is None and part.restart_at <= time.monotonic():
            self._state.parts[part.name].restarts += 1
            try:
                self._start(part)
            except (OSError, ServerError) as error:
                self._schedule_restart(part, f"could not start: {error}")

    def _schedule_restart(self, part: Part, what_happened: str) -> None:
        now = time.monotonic()
        part.child = None
        part.deaths = 1 if now - part.started_at > STEADY_SECONDS else part.deaths + 1
        delay = restart_delay(part.deaths)
        part.restart_at = now + delay
        self._note(f"{part.name} {what_happened}; restarting it in {delay:g} s")

    def _start(self, part: Part) -> None:
        part.started_at = time.monotonic()
        self._home.logs.mkdir(mode=0o700, exist_ok=True)
        with self._home.log(part.name).open("ab") as log:
            part.log_offset = log.tell()
            part.child = part.starter(log)
        self._state.parts[part.name].process = Process.find(part.child.pid)
        self._record()

    def _watch_shim(self) -> None:
        shim = self._state.shim.succeeded_by(local_agent.find_shim(self._home))
        if shim != self._state.shim:
            self._state.shim = shim
            self._record()

    def _record(self) -> None:
        try:
            self._state.save(self._home)
        except OSError as error:  # The parts run all the same, and a full disk may pass.
            self._note(f"Cannot record which processes are running: {error}")

    def _note(self, message: str) -> None:
        line = f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {message}\n"
        with suppress(OSError), self._home.log("supervisor").open("a") as log:
            log.write(line)
        with suppress(OSError):  # The terminal may be gone.
            os.write(sys.stdout.fileno(), line.encode())
