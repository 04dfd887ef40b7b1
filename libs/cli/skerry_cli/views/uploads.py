"""An upload's progress."""

from typing import TYPE_CHECKING

from skerry_cli.output import Screen
from skerry_cli.text import printable, width
from skerry_cli.views.values import byte_count

if TYPE_CHECKING:
    from skerry.inputs import Progress

BAR_COLUMNS = 20


def upload_line(progress: "Progress") -> str:
    size = byte_count(progress.total_bytes)
    news = {"skipped": "the server has it already", "done": f"uploaded {size}"}
    return f"{progress.label}: {news.get(progress.stage, f'uploading {size}')}"


def upload_bar(progress: "Progress", screen: Screen) -> str:
    """Never as wide as the screen, since a line that has wrapped cannot be drawn over."""
    done, total = progress.done_bytes, progress.total_bytes
    state = f"{progress.stage} {byte_count(done)}"
    if total:
        bar = ("#" * (BAR_COLUMNS * min(done, total) // total)).ljust(BAR_COLUMNS, ".")
        state = f"[{bar}] {state} of {byte_count(total)}"
    room = (screen.columns or 80) - 1
    label = _ending(printable(progress.label, screen.encoding), room - len(state) - 1)
    return f"{label} {state}" if label else state[:room]


def _ending(text: str, columns: int) -> str:
    """As much of a path's end as fits."""
    if width(text) <= columns:
        return text
    ends = (f"...{text[-length:]}" for length in range(columns, 0, -1))
    return next((end for end in ends if width(end) <= columns), "")
