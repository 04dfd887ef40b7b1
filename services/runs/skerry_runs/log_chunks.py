"""Cutting output into stored chunks, and joining stored chunks into what a reader is sent."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

CHUNK_BYTES = 256 * 2**10


class Chunk(NamedTuple):
    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


def cut(piece: Chunk, stored_end: int, head_end: int) -> Iterator[Chunk]:
    """The part of a piece that is not stored yet. No chunk straddles the end of the kept head."""
    if not piece.data and piece.start > stored_end:
        yield piece  # It marks a gap at the very end.
    start = max(piece.start, stored_end)
    size = min(CHUNK_BYTES, max(1, head_end // 16))  # Chunks are dropped whole, so keep them small.
    while start < piece.end:
        end = min(start + size, piece.end)
        if start < head_end < end:
            end = head_end
        yield Chunk(start, piece.data[start - piece.start : end - piece.start])
        start = end


def join(chunks: Iterable[Chunk], offset: int) -> Iterator[Chunk]:
    """Unbroken stretches of output from `offset` on. Stored chunks may overlap."""
    start, parts = offset, list[bytes]()
    for chunk in chunks:
        if chunk.start > offset:
            if parts:
                yield Chunk(start, b"".join(parts))
            start, offset, parts = chunk.start, chunk.start, []
        parts.append(chunk.data[offset - chunk.start :])
        offset = max(offset, chunk.end)
    if parts:
        yield Chunk(start, b"".join(parts))
