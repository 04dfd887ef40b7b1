"""The time in which a rented machine is expected to come up, while a job waits for it."""

import time

LONGEST_BOOT_SECONDS = 20 * 60


class Boot:
    def __init__(self, is_expected: bool) -> None:
        self._deadline = time.monotonic() + LONGEST_BOOT_SECONDS if is_expected else None

    @property
    def is_awaited(self) -> bool:
        return self._deadline is not None and time.monotonic() < self._deadline

    def end(self) -> None:
        self._deadline = None
