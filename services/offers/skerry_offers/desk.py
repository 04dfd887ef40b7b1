"""Answering a request: from what another replica has just worked out, or else from the table."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from typing import TypeVar

from skerry.offers.v1.internal_pb2 import MarkOffersRequest, MatchOffersRequest, MatchOffersResponse
from skerry.offers.v1.offers_pb2 import ListOffersRequest, ListOffersResponse
from skerry_chassis.backends import closed_to
from skerry_offers.library import Edition, Library
from skerry_offers.listing import list_offers
from skerry_offers.marks import Marks, marks_for, merged, renewed
from skerry_offers.search import Search
from skerry_offers.sharing import Shared

Reply = TypeVar("Reply", MatchOffersResponse, ListOffersResponse)

MOST_PENDING_WRITES = 64


class Desk:
    def __init__(
        self, library: Library, shared: Shared, clock: Callable[[], float] = time.time
    ) -> None:
        self._library = library
        self._shared = shared
        self._clock = clock
        self._marks: Marks = {}
        self._search: Search | None = None
        self._writes: set[asyncio.Task[None]] = set()

    async def match(self, request: MatchOffersRequest) -> MatchOffersResponse:
        return await self._answer(request, MatchOffersResponse, lambda it: it.answer(request))

    async def list(self, request: ListOffersRequest) -> ListOffersResponse:
        return await self._answer(request, ListOffersResponse, lambda it: list_offers(it, request))

    async def mark(self, request: MarkOffersRequest) -> None:
        now = self._clock()
        if new := marks_for(request.offers, request.message, now, request.walk):
            new = {**renewed(self._marks, request.walk, now), **new}
            self._marks = merged(self._marks, new, now)
            await self._shared.add_marks(new)

    async def _answer(
        self,
        request: MatchOffersRequest | ListOffersRequest,
        kind: type[Reply],
        work_out: Callable[[Search], Reply],
    ) -> Reply:
        edition = await self._library.edition()
        # Replicas that are being restarted may differ in which projects a backend is open to.
        limits = {one.name: list(one.projects) for one in self._library.backends}
        heading = f"{edition.version} {limits} {kind.__name__} "
        question = heading.encode() + request.SerializeToString()
        key = hashlib.sha256(question).hexdigest()
        theirs, result = await self._shared.marks_and_result(key)
        marks = self._marks = merged(self._marks, theirs or {}, self._clock())
        # A result holds only while the marks are those that it was worked out with.
        seal = hashlib.sha256(repr(marks).encode()).digest()
        if result and result.startswith(seal):
            reply = kind.FromString(result[len(seal) :])
        else:
            reply = work_out(self._search_of(edition, marks))
            if theirs is not None and len(self._writes) < MOST_PENDING_WRITES:
                write = self._shared.keep_result(key, seal + reply.SerializeToString())
                self._writes.add(task := asyncio.create_task(write))
                task.add_done_callback(self._writes.discard)
        if theirs is not None and marks.keys() - theirs.keys():  # Redis has lost them.
            await self._shared.add_marks(marks)
        hidden = {
            name for one in _projects(request) for name in closed_to(self._library.backends, one)
        }
        statuses = self._library.statuses(edition)
        reply.catalogs.extend(one for one in statuses if one.backend not in hidden)
        return reply

    def _search_of(self, edition: Edition, marks: Marks) -> Search:
        search = self._search
        is_current = search and (search.filters, search.sold_out) == (
            edition.filters,
            edition.sold_out,
        )
        if search is None or not is_current or search.marks != marks:
            unread = [one for one in self._library.backends if one.name not in edition.snapshots]
            search = self._search = Search(
                edition.filters, marks, unread, edition.sold_out, self._library.backends
            )
        return search


def _projects(request: MatchOffersRequest | ListOffersRequest) -> set[str]:
    if isinstance(request, ListOffersRequest):
        return {request.project}
    named = {one.project for one in request.fleets} | {one.project for one in request.demands}
    return named - {""}
