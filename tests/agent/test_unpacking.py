import gzip
import io
import os
import tarfile

import pytest

from skerry_agent.protocol import MAX_UPLOAD_ENTRIES
from tests.agent.archives import archive, folder, hard_link, member, symlink
from tests.agent.driver import Agent, input_of
from tests.support.tools import tool


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """On the oldest Python, whose tarfile guards against the least."""
    old = Agent(tmp_path_factory.mktemp("old") / "agent", tool("python3.9"))
    old.up()
    yield old
    old.down()
    assert "Traceback" not in (old.folder / "shim.log").read_text()


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def outside(tmp_path, work):
    """A folder beside the job's, which must come through unchanged."""
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    yield outside
    assert sorted(os.listdir(tmp_path)) == ["outside", "work"]
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "kept"}
    assert (outside / "kept").stat().st_nlink == 1


@pytest.fixture
def unpack(agent, work):
    """Runs a job with these archives, and returns why it did not start: nothing, if it did."""

    def run(*contents, limit=1 << 20, **fields):
        inputs = [input_of(upload=agent.upload(content), **fields) for content in contents]
        state, log = agent.run(
            "echo ran", inputs=inputs, working_dir=str(work), unpack_limit_bytes=limit
        )
        outcome = (state["cause"], state["started_us"] is None, log)
        failed = bool(state["message"])
        assert outcome == (("start_failed", True, b"") if failed else ("exited", False, b"ran\n"))
        return state["message"]

    return run


def test_a_folder_arrives_whole_without_owners_or_special_modes(unpack, work):
    odd, long = os.fsdecode(b"caf\xe9 $(x)"), "é" * 120
    content = archive(
        folder("top"),
        member("top/run", b"#!/bin/sh", mode=0o6777, uid=4321),
        member(f"top/deep/er/{odd}", b"odd", mode=0),
        member(f"./top/{long}", b"long"),
        folder("top/empty"),
        symlink("top/link", "/no/such/place"),
        hard_link("top/deep/again", "top/run"),
    )

    assert unpack(content, path="a/b") == ""

    top = work / "a" / "b"
    assert sorted(os.listdir(top)) == ["deep", "empty", "link", "run", long]
    assert ((top / "run").stat().st_mode, (top / "run").stat().st_uid) == (0o100755, os.getuid())
    assert (top / "deep/er" / odd).stat().st_mode == 0o100644
    assert (top / "deep/again").read_bytes() == b"#!/bin/sh"
    assert os.readlink(top / "link") == "/no/such/place"


def test_inputs_are_merged_in_order_into_the_jobs_own_folder(agent):
    first = archive(member("x/a", b"1"), member("x/sub/b", b"2"))
    second = archive(member("y/a", b"3"), member("y/sub/c", b"4"))
    file = archive(member("name", b"5"))
    places = [(first, "."), (second, "."), (file, "sub"), (file, "renamed"), (file, "new/")]
    inputs = [input_of(path, upload=agent.upload(content)) for content, path in places]

    _, log = agent.run("cat a sub/b sub/c sub/name renamed new/name; ls -A", inputs=inputs)

    assert log == b"324555a\nnew\nrenamed\nsub\n"


def test_what_tar_writes_by_default_is_read(unpack, work, tmp_path):
    (tmp_path / "données").write_text("text")
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        tar.add(tmp_path / "données", "données")

    assert unpack(buffer.getvalue()) == ""
    assert (work / "données").read_text() == "text"


def test_if_exists_decides_about_a_folder_that_is_not_empty(unpack, work):
    old, new = archive(member("top/a", b"old")), archive(member("top/a", b"new"))

    assert unpack(old, if_exists="error") == ""
    assert "`if_exists: skip`" in unpack(new, if_exists="error")
    assert unpack(new, if_exists="skip") == ""
    assert (work / "a").read_text() == "old"


def test_a_file_and_a_folder_do_not_replace_each_other(unpack):
    assert unpack(archive(member("top/file"), folder("top/folder"))) == ""

    assert "'file' is a file" in unpack(archive(member("top/file/a")))
    assert "'folder' is a folder" in unpack(archive(member("top/folder")))


ESCAPES = {
    "absolute": (lambda out: [member(f"{out}/new")], "leads out"),
    "parent": (lambda out: [member("top/../../outside/new")], "leads out"),
    "through a link": (lambda out: [symlink("top/l", out), member("top/l/new")], "symbolic link"),
    "folder on a link": (lambda out: [symlink("top/l", out), folder("top/l")], "symbolic link"),
    "link at the top": (lambda out: [symlink("top", out), member("top/new")], "at its top"),
    "top replaced": (lambda out: [folder("top"), symlink("top", out)], "top-level"),
    "two tops": (lambda out: [member("top/a"), member("outside/new")], "top-level"),
    "hard link out": (lambda out: [hard_link("top/h", out / "kept")], "hard link"),
    "hard link up": (lambda out: [hard_link("top/h", "top/../outside/kept")], "hard link"),
    "hard link through a link": (
        lambda out: [symlink("top/l", out), hard_link("top/h", "top/l/kept")],
        "hard link",
    ),
    "device": (lambda out: [member("top/d", type=tarfile.CHRTYPE)], "device"),
    "pipe": (lambda out: [member("top/p", type=tarfile.FIFOTYPE)], "pipe"),
}


@pytest.mark.parametrize(("members", "cause"), ESCAPES.values(), ids=ESCAPES)
def test_an_archive_cannot_leave_the_jobs_folder(unpack, outside, members, cause):
    assert cause in unpack(archive(*members(outside)))


def test_a_path_cannot_leave_the_jobs_folder(unpack, outside):
    content = archive(member("new"))

    assert "leads out" in unpack(content, path=str(outside))
    assert "leads out" in unpack(content, path="a/../../outside")
    assert unpack(archive(symlink("top/link", outside))) == ""
    assert "symbolic link" in unpack(content, path="link/new")
    assert "symbolic link" in unpack(archive(member("top/new")), path="link")


def test_a_file_replaces_a_link_and_is_not_written_through_it(unpack, work, outside):
    (work / "soft").symlink_to(outside / "kept")
    (work / "hard").hardlink_to(outside / "kept")

    assert "hard link" in unpack(archive(hard_link("top/another", "top/hard")))
    assert unpack(archive(member("top/soft", b"new"), member("top/hard", b"new"))) == ""
    assert [path.read_text() for path in work.iterdir()] == ["new", "new"]


SOUND = member("top/a", b"a" * 600) + member("top/b", b"b")
DAMAGED = {
    "not gzip": b"plain text",
    "not tar": gzip.compress(b"plain text" * 100),
    "empty": archive(),
    "cut gzip": archive(SOUND)[:-20],
    "wrong checksum": archive(SOUND)[:-8] + bytes(8),
    "cut in a file": gzip.compress(SOUND[:700]),
    "cut between files": gzip.compress(SOUND[:1536]),
    "damaged header": archive(SOUND[:1536], b"x" * 512),
    "negative size": archive(member("top/a", size=-512)),
    "huge header": archive(member("x", size=1 << 40, type=tarfile.GNUTYPE_LONGNAME)),
    "endless headers": archive(member("x", b"top/a", type=tarfile.GNUTYPE_LONGNAME) * 2000),
}


@pytest.mark.parametrize("content", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_archive_fails_the_start(unpack, content):
    assert "Upload it again" in unpack(content)


def test_unpacking_stops_at_the_limit(unpack, work):
    content = archive(member("top/a", bytes(600)), member("top/b", bytes(400)))

    assert "limit of 999 bytes" in unpack(content, limit=999)
    assert os.listdir(work) == ["a"]
    assert unpack(content, limit=1000) == ""


@pytest.mark.faults
def test_unpacking_stops_at_the_number_of_entries(unpack):
    assert "200,000 entries" in unpack(archive(folder("top") * (MAX_UPLOAD_ENTRIES + 1)))
