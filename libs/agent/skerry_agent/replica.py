"""What a runner does for a service's replica: hold its port, and pass on what its prober finds."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Container

from skerry_agent import children, link, ports, processes
from skerry_agent.job_context import JobContext
from skerry_agent.protocol import Health, Serving, Start
from skerry_agent.shim_line import ShimLine


class Replica:
    def __init__(self, start: Start, serving: Serving, line: ShimLine) -> None:
        self._checks = serving["checks"]
        self._line = line
        outer, self._lock = ports.reserve(0 if start.get("container") else serving["port"])
        # The job's own, and the one on the host's loopback.
        self.ports = (serving["port"] or outer, outer)
        start["env"]["PORT"] = str(self.ports[0])
        self._health: Health = {
            "port": outer,
            "version": 1,
            "streaks": [{"passes": 0, "failures": 0, "error": ""} for _ in self._checks],
        }
        self._context: JobContext | None = None
        self._prober = 0
        self._results: int | None = None
        self._decoder = link.Decoder()

    def watch(self, context: JobContext) -> None:
        self._context = context
        self.keep_probing()
        self.tell()

    def keep_probing(self) -> None:
        """A prober that was killed has judged nothing, so another goes on from its streaks."""
        if self._prober or self._results is not None or (context := self._context) is None:
            return

        def probe() -> None:
            from skerry_agent import prober  # Only here, so that runners stay small.

            prober.run(self._checks, self._health, context, inlet)

        with contextlib.suppress(OSError):
            self._results, inlet = os.pipe()
            self._decoder = link.Decoder()
            try:
                self._prober = children.fork("Probing", probe, [inlet])
            finally:
                os.close(inlet)

    def stop_probing(self) -> None:
        self._context = None
        if self._prober:
            processes.send(processes.descendants([self._prober], processes.scan()), signal.SIGKILL)
            os.kill(self._prober, signal.SIGKILL)
            self._prober = 0

    def note_exits(self, pids: Container[int]) -> None:
        if self._prober in pids:
            self._prober = 0

    def sources(self) -> list[int]:
        return [] if self._results is None else [self._results]

    def read(self) -> None:
        for results in self.sources():
            if not (data := os.read(results, link.RECEIVE_BYTES)):
                os.close(results)
                self._results = None
            if found := self._decoder.feed(data):
                for position, streak in found:
                    self._health["streaks"][position] = streak
                self._health["version"] += 1
                self.tell()

    def tell(self) -> None:
        if self._context is not None:
            self._line.tell(link.HEALTH, self._health)
