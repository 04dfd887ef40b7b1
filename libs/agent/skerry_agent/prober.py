"""A runner's child that repeats a replica's checks, and tells of streaks that may still matter."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable

from skerry_agent import checks, link
from skerry_agent.job_context import JobContext
from skerry_agent.protocol import Check, Health, Streak

_ERROR_CHARACTERS = 200
# How soon a port that has never been open is tried again: at first, and at the most.
_FIRST_KNOCK_SECONDS, _LAST_KNOCK_SECONDS = 0.02, 0.2


def run(all_checks: list[Check], health: Health, context: JobContext, results: int) -> None:
    def repeat(position: int, check: Check) -> None:
        def tell(streak: Streak) -> None:
            os.write(results, link.encode(position, streak))

        _Probe(check, health["port"], context, health["streaks"][position], tell).run()

    for pair in enumerate(all_checks):
        threading.Thread(target=repeat, args=pair, daemon=True).start()
    # Also when every check is over, or it would be started again. The runner ends it.
    threading.Event().wait()


class _Probe:
    def __init__(
        self,
        check: Check,
        port: int,
        context: JobContext,
        streak: Streak,
        tell: Callable[[Streak], None],
    ) -> None:
        self._check = check
        self._port = port
        self._context = context
        self._streak = streak
        self._tell = tell

    def run(self) -> None:
        check = self._check
        if check["type"] != "exec" and not (self._streak["passes"] or self._streak["failures"]):
            self._await_port()
        while not (check["until_ready"] and self._streak["passes"] >= check["most_passes"]):
            self._record(self._next_streak())
            time.sleep(check["interval_ms"] / 1000)

    def _await_port(self) -> None:
        """So that the first check comes as the replica starts, and not an interval later."""
        began = time.monotonic()
        while error := checks.knock(self._port, self._context, 1):
            waited = time.monotonic() - began
            if waited > 1:
                self._record({**self._streak, "error": error})
            time.sleep(min(_LAST_KNOCK_SECONDS, max(_FIRST_KNOCK_SECONDS, waited / 50)))

    def _next_streak(self) -> Streak:
        check, streak = self._check, self._streak
        try:
            error = checks.execute(check, self._port, self._context)
        except checks.NotExecuted as cause:
            return {**streak, "error": f"It could not be executed: {cause}"}
        if not error:
            passes = min(streak["passes"] + 1, check["most_passes"])
            return {"passes": passes, "failures": 0, "error": ""}
        if streak["failures"] >= check["most_failures"]:
            # What follows the colon is the job's own output, which may differ every time.
            is_same = error.partition(":")[0] == streak["error"].partition(":")[0]
            return streak if is_same else {**streak, "error": error}
        return {"passes": 0, "failures": streak["failures"] + 1, "error": error}

    def _record(self, streak: Streak) -> None:
        streak["error"] = streak["error"][:_ERROR_CHARACTERS]
        if streak != self._streak:
            self._streak = streak
            self._tell(streak)
