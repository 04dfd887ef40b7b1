import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc

from skerry.common.v1.stream_pb2 import Ack
from skerry_chassis import outages
from skerry_chassis.peers import Peer
from tests.support.services import running


def feeding_server():
    def feed(acks, context):
        yield b"news"
        yield from acks

    server = grpc.server(ThreadPoolExecutor(1))
    handlers = {"Watch": grpc.stream_stream_rpc_method_handler(feed)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Feed", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, port


async def test_a_peer_that_dies_before_the_acknowledgement_is_an_outage(monkeypatch):
    server, port = feeding_server()
    peer, reported = Peer(f"127.0.0.1:{port}", "token"), asyncio.Queue()
    monkeypatch.setattr(outages, "report", lambda _, error: reported.put_nowait(error))

    async def commit(_):
        # This blocks, so that gRPC knows that the connection is lost before the event loop does.
        server.stop(None).wait()
        while peer.channel.get_state() is grpc.ChannelConnectivity.READY:
            pass

    watch = peer.channel.stream_stream("/Feed/Watch", Ack.SerializeToString)
    async with peer.channel, running(peer.consume("news", watch, commit)):
        error = await reported.get()

    assert outages.is_outage(error), error
