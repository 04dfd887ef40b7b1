"""What is said on an attempt's session socket. A frame is a type, a length and a payload."""

from __future__ import annotations

import struct
from typing import Final

HEADER: Final = struct.Struct(">BI")
MAX_PAYLOAD: Final = 256 * 1024

OPEN: Final = 1
READY: Final = 2
REFUSED: Final = 3
DATA: Final = 4
STDERR: Final = 5
EOF: Final = 6
RESIZE: Final = 7
SIGNAL: Final = 8
EXIT: Final = 9


def encode(kind: int, payload: bytes = b"") -> bytes:
    if len(payload) > MAX_PAYLOAD:
        raise ValueError(f"A frame holds at most {MAX_PAYLOAD} bytes, not {len(payload)}.")
    return HEADER.pack(kind, len(payload)) + payload
