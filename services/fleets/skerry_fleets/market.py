"""Asking the offers service what fleets could rent."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import grpc

from skerry.offers.v1.offers_pb2 import CatalogStatus
from skerry_fleets.quotes import Question, Quotes, match_request

if TYPE_CHECKING:
    from skerry.offers.v1.internal_pb2_grpc import MatchServiceAsyncStub

# A plan may ask twice, and both must end within the deadline that runs gives it.
ANSWER_SECONDS = 4
CANDIDATES_IN_A_CALL = 2000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Market:
    offers: "MatchServiceAsyncStub"

    async def catalogs(self) -> Sequence[CatalogStatus]:
        """None if the offers service does not answer."""
        try:
            reply = await self.offers.MatchOffers(match_request([]), timeout=ANSWER_SECONDS)
        except grpc.aio.AioRpcError:
            return ()
        return reply.catalogs

    async def quote(self, questions: Sequence[Question], quotes: Quotes) -> None:
        """Add the answers to `quotes`. A question that gets none is answered as not known."""
        try:
            for some in _calls(questions):
                reply = await self.offers.MatchOffers(match_request(some), timeout=ANSWER_SECONDS)
                quotes.record(some, reply)
        except grpc.aio.AioRpcError as error:
            _log.warning("The offers service did not answer: %s", error.details())
            quotes.record_failure(questions)


def _calls(questions: Sequence[Question]) -> Iterator[list[Question]]:
    """One, unless there are so many questions that its reply might be too large."""
    some: list[Question] = []
    candidates = 0
    for question in questions:
        some.append(question)
        candidates += len(question.fleets)
        if candidates >= CANDIDATES_IN_A_CALL:
            yield some
            some, candidates = [], 0
    if some:
        yield some
