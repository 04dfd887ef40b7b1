import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from skerry.common.v1.internal_pb2 import Ack
from skerry_chassis import discovery, outages
from skerry_chassis.peers import Peer
from tests.support.services import running
from tests.support.waiting import PATIENCE, eventually


def feeding_server():
    def feed(acks, context):
        yield b"news"
        for _ in acks:
            pass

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


async def test_streams_follow_the_addresses_that_a_name_resolves_to(monkeypatch):
    (first, first_port), (second, second_port) = feeding_server(), feeding_server()
    ports, heard = {first_port}, []

    async def look_up(host, port):
        if not ports:
            raise socket.gaierror("no such name")
        return {f"ipv4:127.0.0.1:{one}" for one in ports}

    async def commit(batch):
        heard.append(batch)

    monkeypatch.setattr(discovery, "_look_up", look_up)
    monkeypatch.setattr(discovery, "LOOKUP_SECONDS", 0.01)
    peer = Peer("localhost:1", "token")
    watch = peer.channel.stream_stream("/Feed/Watch", Ack.SerializeToString)
    async with peer.channel, running(peer.consume("news", watch, commit)):
        await eventually(lambda: heard.count(b"news") == 1)
        ports.add(second_port)
        await eventually(lambda: heard.count(b"news") == 2)
        ports.remove(first_port)
        # A server stops only when its streams have ended.
        assert await asyncio.to_thread(first.stop(2 * PATIENCE).wait, PATIENCE)
    second.stop(None)

    assert heard.count(b"news") == 2


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("runs.skerry:7430", "dns:///runs.skerry:7430"),
        ("127.0.0.1:1, 127.0.0.2:2", "ipv4:127.0.0.1:1,127.0.0.2:2"),
        ("[::1]:1", "ipv6:[::1]:1"),
    ],
)
def test_an_address_setting_becomes_a_target(text, target):
    assert discovery.Replicas.parse(text).target == target


@pytest.mark.parametrize(
    "text", ["a:1,b:1", "127.0.0.1:1,[::1]:1", "a", "a:0", "http://a:1", "a:1,"]
)
def test_an_address_setting_that_cannot_be_balanced_over_is_refused(text):
    with pytest.raises(ValueError, match=r"one name|HOST:PORT"):
        discovery.Replicas.parse(text)
