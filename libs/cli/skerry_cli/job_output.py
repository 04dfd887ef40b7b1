"""Passes on what a job wrote."""

import os
import sys
from collections.abc import Iterable
from typing import TextIO

from skerry.runs.v1.runs_pb2 import LogChunk
from skerry_cli import output


class JobOutput:
    """Copies exact bytes to a stream, and keeps Skerry's own lines from running into them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._mid_line = False

    def copy(self, chunks: Iterable[LogChunk]) -> None:
        for chunk in chunks:
            if chunk.dropped_bytes:
                self.end_line()
                output.warn(
                    f"{chunk.dropped_bytes} bytes were dropped here, "
                    "because the output passed its limit."
                )
            if chunk.data:
                output.write_bytes(chunk.data, self._stream)
                self._mid_line = not chunk.data.endswith(b"\n")

    def end_line(self) -> None:
        """Finish the job's last line, on standard error, if both are shown in one place."""
        if self._mid_line and os.path.sameopenfile(self._stream.fileno(), sys.stderr.fileno()):
            output.note("")
        self._mid_line = False
