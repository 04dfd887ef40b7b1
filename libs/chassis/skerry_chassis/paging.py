"""Pages of lists, with opaque tokens."""

import base64
import json
import zlib
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from skerry_chassis.errors import invalid

T = TypeVar("T")
Position = TypeVar("Position", int, str)

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000


class PagedRequest(Protocol):
    page_size: int
    page_token: str


class Page(Generic[Position]):
    """One page of the list that `query` names. A token is good for that list only."""

    def __init__(self, request: PagedRequest, start: Position, *query: object) -> None:
        if request.page_size < 0:
            raise invalid("page_size", f"must not be negative; use 1 to {MAX_PAGE_SIZE}")
        self._size = min(request.page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
        self._query = repr((type(request).__name__, *query)).encode()
        # One row more than the page holds tells whether another page follows.
        self.fetch = self._size + 1
        self.after: Position = self._decode(request.page_token) if request.page_token else start

    def shrink(self, size: int) -> None:
        """For rows that turn out to be large."""
        self._size = max(1, min(self._size, size))

    def cut(self, rows: Sequence[T], position: Callable[[T], Position]) -> tuple[Sequence[T], str]:
        """The page's rows, and the token of the next page."""
        if len(rows) <= self._size:
            return rows, ""
        body = json.dumps(position(rows[self._size - 1])).encode()
        return rows[: self._size], base64.urlsafe_b64encode(self._checksum(body) + body).decode()

    def _checksum(self, body: bytes) -> bytes:
        return zlib.crc32(self._query + body).to_bytes(4)

    def _decode(self, token: str) -> Position:
        try:
            data = base64.urlsafe_b64decode(token)
            if data[:4] == self._checksum(data[4:]):
                position: Position = json.loads(data[4:])
                return position
        except ValueError:
            pass
        raise invalid("page_token", "is not from this list; pass its last `next_page_token`")
