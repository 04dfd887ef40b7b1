import hashlib
import os
import stat
import subprocess

import pytest

from skerry_agent.sessions import sftp_wire as wire
from tests.agent.session_jobs import in_containers
from tests.agent.session_jobs import job as job


@pytest.fixture
def sftp(job, tmp_path):
    """Runs the real client. A command that starts with "-" may fail."""

    def run(*commands, to=job):
        result = subprocess.run(
            ["sftp", "-q", "-b", "-", "-D", to.bridge(tmp_path)],
            input="\n".join(commands),
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == 0, result.stderr
        return result

    return run


def test_scp_copies_a_tree_both_ways_with_its_modes_and_times(job, tmp_path):
    tree = tmp_path / "tree"
    (tree / "deep").mkdir(parents=True)
    files = {"deep/large": os.urandom(9 << 20), "empty": b"", os.fsdecode(b"a \xff"): b"odd"}
    files.update((f"deep/{number}", b"x") for number in range(150))
    for name, content in files.items():
        (tree / name).write_bytes(content)
    (tree / "empty").chmod(0o751)
    os.utime(tree / "empty", (1_000_000_000, 1_000_000_000))

    for ends in (["tree", "job:copy"], ["job:copy", "back"]):
        command = ["scp", "-rp", "-D", job.bridge(tmp_path), *ends]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=60)

    digest = hashlib.sha256(files["deep/large"]).hexdigest()
    assert job.output("sha256sum < copy/deep/large").split()[0] == digest
    assert job.output("stat -c %u copy/empty") == job.output("id -u")
    assert all((tmp_path / "back" / name).read_bytes() == files[name] for name in files)
    found = (tmp_path / "back/empty").stat()
    assert (stat.S_IMODE(found.st_mode), found.st_mtime) == (0o751, 1_000_000_000)


def test_sftp_manages_files(job, sftp, tmp_path):
    (tmp_path / "half").write_text("12")
    (tmp_path / "whole").write_text("1234")
    result = sftp(
        *("pwd", "mkdir box", "cd box", "mkdir gone", "rmdir gone", "df ."),
        *("put whole a", "put -f half a", "reput whole a", "put half b", "-rename -l a b"),
        *("rename a b", "ln -s b soft", "ln b hard", "put half c", "rm c", "chmod 600 b"),
        *("ln -s new dangling", "put half dangling", "get soft got", "-get missing", "ls -l"),
    )
    assert f"directory: {job.output('pwd')}\n" in result.stdout
    assert "-rw-------" in result.stdout
    assert "rename" in result.stderr and "not found" in result.stderr
    assert job.output("cd box; echo *; readlink soft; cat hard new").split() == [
        *("b", "dangling", "hard", "new", "soft", "b", "123412")
    ]
    assert (tmp_path / "got").read_text() == "1234"


def test_bad_packets_get_an_error_and_never_a_crash(job):
    job.output("mkfifo pipe")
    packets = [
        (b"\x63", b"", wire.UNSUPPORTED),
        (b"\x11", wire.number(99), wire.BAD_MESSAGE),
        (b"\x11", wire.string(b"a\0b"), wire.BAD_MESSAGE),
        (b"\x05", wire.string(b"7") + bytes(12), wire.FAILURE),
        (b"\x03", wire.string(b"pipe") + wire.number(1) + bytes(4), wire.FAILURE),
        (b"\x03", wire.string(b"/dev/zero") + wire.number(1) + bytes(4), wire.FAILURE),
    ]
    with job.open("sftp") as session:
        for kind, body, status in packets:
            session.write(wire.string(kind + b"name" + body))
            session.expect(bytes([wire.STATUS]) + b"name" + wire.number(status))
        assert session.finish(wire.number(1 << 30)).code == 1


@in_containers
def test_no_path_or_link_leads_to_the_hosts_files(job, sftp, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("the host's")
    job.output(f"ln -s {secret} absolute; ln -s {'../' * 20}{secret} relative; ln -s / top")
    paths = ["absolute", "relative", f"top/..{secret}", f"/proc/1/root{secret}", secret]
    paths.append(f"/proc/self/root{secret}")
    with job.another(user="root") as as_root:
        as_root.output(f"ln -s {secret} absolute; ln -s {'../' * 20}{secret} relative")
        for each in (job, as_root):
            commands = [f"-get {path} stolen" for path in paths] + ["-put bridge absolute"]
            sftp(*commands, "get /etc/passwd accounts", to=each)
            assert "worker:x:1234" in (tmp_path / "accounts").read_text()
    assert not (tmp_path / "stolen").exists()
    assert secret.read_text() == "the host's"


@in_containers
def test_sftp_has_the_users_rights_and_sees_the_mounts(job, sftp, tmp_path):
    mounted = job.agent.folder.parent / "mounted"
    mounted.mkdir()
    mounted.chmod(0o777)
    for name, mode in (("open", 0o644), ("private", 0o640)):
        (mounted / name).write_text(name)
        (mounted / name).chmod(mode)
    with job.another(volumes=[{"instance_path": str(mounted), "path": "/data"}]) as other:
        result = sftp(
            *("get /data/open", "put open /data/new"),
            *("-get /data/private", "-put open /etc/new", "-chown 0 /data/new"),
            to=other,
        )
    assert result.stderr.count("Permission denied") == 3
    assert ((mounted / "new").read_text(), (mounted / "new").stat().st_uid) == ("open", 1234)
