"""What the parts of `Client` share."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import grpc
from google.protobuf.message import Message

from skerry.connection import Connection


class _PageRequest(Protocol):
    page_token: str


class _Page(Protocol):
    next_page_token: str


class _Configured(Protocol):
    yaml: str

    @property
    def spec(self) -> Message: ...


PageRequest = TypeVar("PageRequest", bound=_PageRequest)
Page = TypeVar("Page", bound=_Page)


def configure(request: _Configured, spec: Message | str) -> None:
    if isinstance(spec, str):
        request.yaml = spec
    else:
        request.spec.CopyFrom(spec)


class Calls:
    project: str
    _connection: Connection

    def _pages(
        self,
        method: "Callable[[grpc.Channel], grpc.UnaryUnaryMultiCallable[PageRequest, Page]]",
        request: PageRequest,
    ) -> Iterator[Page]:
        while True:
            page = self._connection.call(method, request)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
