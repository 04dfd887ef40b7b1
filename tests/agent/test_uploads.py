import os
import time
from concurrent.futures import ThreadPoolExecutor

from skerry_agent.upload_cache import KEEP_SECONDS
from tests.agent.archives import archive, member
from tests.agent.driver import digest_of, input_of, kill, start_of, until

MIB = 1 << 20


def test_a_start_waits_for_its_uploads_and_is_not_recorded_meanwhile(agent):
    content = archive(member("a", b"late"))
    start, plain = start_of("cat a", inputs=[input_of(upload=digest_of(content))]), start_of("")

    assert agent.order([start, plain]) == {"errors": {}, "lacking_uploads": [start["attempt_id"]]}
    assert not agent.attempt_folder(start["attempt_id"]).exists()
    assert agent.exited(plain["attempt_id"])["exit_code"] == 0

    digest = agent.upload(content)
    assert agent.send([start]) == {}
    agent.await_output(start["attempt_id"], b"late")

    (agent.folder / "uploads" / digest).unlink()
    assert agent.order([start]) == {"errors": {}, "lacking_uploads": []}


def test_only_the_next_piece_counts_and_an_upload_outlives_the_shim(own_agent):
    digest = digest_of(b"abcdef")

    def stored_after(offset, data):
        return own_agent.send_piece(digest, 6, offset, data)[1]["stored"]

    assert [stored_after(0, b""), stored_after(3, b"def"), stored_after(0, b"abc")] == [0, 0, 3]
    kill(own_agent.shim())
    own_agent.up()
    assert [stored_after(0, b"abc"), stored_after(3, b"def"), stored_after(0, b"")] == [3, 6, 6]
    assert own_agent.send_piece(digest, 7, 0, b"")[0] == 400


def test_an_upload_that_does_not_match_its_digest_is_dropped(agent):
    digest = digest_of(b"right")

    status, reply = agent.send_piece(digest, 5, 0, b"wrong")

    assert status == 400 and "does not match" in reply["error"]
    assert agent.send_piece(digest, 5, 0, b"") == (200, {"stored": 0})
    assert agent.send_piece(digest, 2 * MIB, 0, bytes(MIB + 1))[0] == 400


def test_a_full_disk_refuses_the_piece_plainly(agent):
    digest = digest_of(b"full")
    (agent.folder / "uploads" / f"{digest}.4.part").symlink_to("/dev/full")

    status, reply = agent.send_piece(digest, 4, 0, b"full")

    assert status == 507 and "No space left" in reply["error"]
    assert agent.upload(b"full") == digest


def test_senders_cooperate_on_a_large_upload_and_the_shim_does_not_hold_it(agent):
    content = os.urandom(64 * MIB)
    before = agent.shim().memory_info().rss

    with ThreadPoolExecutor() as pool:
        (digest,) = set(pool.map(agent.upload, [content] * 2))

    assert (agent.folder / "uploads" / digest).read_bytes() == content
    assert agent.shim().memory_info().rss < before + 24 * MIB


def test_unused_uploads_are_removed(own_agent):
    cache = own_agent.folder / "uploads"
    own_agent.upload(b"old")
    own_agent.send_piece(digest_of(b"abandoned"), 9, 0, b"aban")
    for path in cache.iterdir():
        os.utime(path, (0, time.time() - KEEP_SECONDS))
    recent = own_agent.upload(b"recent")

    kill(own_agent.shim())
    own_agent.up()

    until(lambda: os.listdir(cache) == [recent])
