"""Shells, SFTP and forwards into a running attempt. The gateway imports this for `frames`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket

    from skerry_agent.job_context import JobContext


def serve(connection: socket.socket, job: JobContext) -> None:
    """Serve one session. Call it in a process that exits afterwards: it may change its root."""
    from skerry_agent.sessions import opening

    opening.serve(connection, job)
