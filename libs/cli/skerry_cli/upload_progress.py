"""Shows how uploads are going: a bar on a terminal, and plain lines elsewhere."""

import math
import sys
import time
from typing import TYPE_CHECKING, Self

from skerry_cli import output
from skerry_cli.views.uploads import upload_bar, upload_line

if TYPE_CHECKING:
    from skerry.inputs import Progress

REDRAW_SECONDS = 0.1


class UploadProgress:
    """A `progress` callback. On leaving its `with`, no bar is left for an error to run into."""

    def __init__(self) -> None:
        self._screen = output.Screen.of(sys.stderr)
        self._last: tuple[str, str] | None = None
        self._drawn_at = -math.inf
        self._bar_is_shown = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._erase()

    def __call__(self, progress: "Progress") -> None:
        step = (progress.label, progress.stage)
        is_new, self._last = step != self._last, step
        if progress.stage in ("skipped", "done"):
            self._erase()
            output.note(upload_line(progress))
        elif self._screen.columns is None:
            if is_new and progress.stage == "uploading":
                output.note(upload_line(progress))
        elif is_new or time.monotonic() - self._drawn_at >= REDRAW_SECONDS:
            output.overwrite(upload_bar(progress, self._screen))
            self._drawn_at, self._bar_is_shown = time.monotonic(), True

    def _erase(self) -> None:
        if self._bar_is_shown:
            output.overwrite("")
            self._bar_is_shown = False
