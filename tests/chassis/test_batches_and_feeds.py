import asyncio

import pytest
from google.protobuf.wrappers_pb2 import BytesValue

from skerry.common.v1.internal_pb2 import Ack
from skerry_chassis.batching import CALL_BYTES, Batcher, in_calls
from skerry_chassis.feed import Feed
from tests.support.services import running


async def test_calls_that_pile_up_share_a_batch_within_its_capacity():
    batches = []

    async def double(items):
        batches.append(items)
        return [item * 2 for item in items]

    batcher = Batcher(double, capacity=5)
    async with running(batcher.run()):
        results = await asyncio.gather(*(batcher.submit(n, weight=n) for n in (1, 2, 2, 3, 9)))

    assert results == [2, 4, 4, 6, 18]
    assert batches == [[1, 2, 2], [3], [9]]


async def test_one_bad_item_fails_alone():
    async def invert(items):
        return [1 / item for item in items]

    batcher = Batcher(invert, capacity=10)
    async with running(batcher.run()):
        good, bad = await asyncio.gather(
            batcher.submit(2), batcher.submit(0), return_exceptions=True
        )

    assert good == 0.5
    assert isinstance(bad, ZeroDivisionError)


async def acks():
    while True:
        yield Ack()


async def test_a_batch_is_delivered_only_once_it_is_acknowledged():
    feed = Feed()
    delivery = asyncio.create_task(feed.deliver("news"))
    stream = feed.serve(acks())

    assert await anext(stream) == "news"
    assert not delivery.done()

    async with running(anext(stream)):
        assert await delivery is None


async def test_a_consumer_that_leaves_without_acknowledging_fails_the_delivery():
    feed = Feed()
    delivery = asyncio.create_task(feed.deliver("news"))
    stream = feed.serve(acks())
    await anext(stream)

    await stream.aclose()

    with pytest.raises(ConnectionError):
        await delivery


def test_a_batch_is_split_only_where_a_call_would_be_too_large():
    third, whole = (BytesValue(value=bytes(size)) for size in (CALL_BYTES // 3 - 9, CALL_BYTES))

    parts = in_calls([whole, third, third, third, third])

    assert [len(part) for part in parts] == [1, 3, 1]
