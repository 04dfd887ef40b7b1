import contextlib
import json
import os
import subprocess

import pytest

from skerry_agent.sessions import frames
from tests.agent.session_driver import Refusal
from tests.agent.session_jobs import in_process, where
from tests.agent.session_jobs import job as job
from tests.support.waiting import until

# The engine runs a command in a container, whoever the agent is.
everywhere = where("process", "container-of-ordinary-user")


@everywhere
def test_a_command_has_the_jobs_environment_folder_and_user(job):
    folder = job.agent.states()[job.id]["working_dir"]
    assert job.output('echo "$GREETING"; pwd') == f"it's me\n{folder}"
    assert job.output("id -u") == ("1234" if job.container else str(job.folder.stat().st_uid))


@everywhere
def test_output_errors_and_the_exit_code_stay_apart(job):
    result = job.run("cat; echo trouble >&2; exit 7", b"in")
    assert (result.stdout, result.stderr, result.code) == (b"in", b"trouble\n", 7)


@everywhere
def test_only_harmless_variables_come_from_the_client(job):
    offered = {"LC_TIME": "C", "LANG": "../x", "GREETING": "no", "BASH_ENV": "x", "LC_X": 1}
    result = job.run('echo "$LC_TIME,$GREETING,$BASH_ENV,$LC_X,$LANG"', env=offered)
    assert result.stdout.startswith(b"C,it's me,,,")
    assert b"../x" not in result.stdout


@everywhere
def test_binary_data_passes_while_both_directions_are_full(job):
    data = os.urandom(12 << 20)
    result = job.run("cat", data)
    assert result.code == 0
    assert result.stdout == data


@everywhere
def test_input_still_arrives_after_the_output_is_closed(job):
    assert job.run("exec >&- 2>&-; read -r code; exit $code", b"9\n").code == 9


@everywhere
def test_a_command_that_reads_no_input_loses_no_output(job):
    result = job.run("echo done", bytes(4 << 20))
    assert (result.stdout, result.code) == (b"done\n", 0)


@everywhere
def test_a_login_shell_reads_the_profile_and_keeps_the_jobs_path(job):
    path = job.output("echo $PATH")
    if job.container:
        job.output("echo 'export PROFILE=read PATH=/elsewhere' > $HOME/.profile")
    result = job.run(None, b'echo "<$PATH" "$PROFILE>"; exit 3\n')
    assert result.code == 3
    assert f"<{path}".encode() in result.stdout
    assert not job.container or b":/elsewhere read>" in result.stdout


@everywhere
def test_a_terminal_has_its_size_from_the_start_and_can_be_resized(job):
    with job.start('stty size; echo "$TERM"; read -r _; stty size', tty=True) as session:
        assert session.expect(b"vt100\r\n") == b"30 100\r\nvt100\r\n"
        session.send(frames.RESIZE, json.dumps({"columns": 50, "rows": 20}).encode())
        assert session.finish(b"\n").stdout.endswith(b"20 50\r\n")
        assert session.code == 0


@everywhere
def test_ctrl_c_ends_the_foreground_command_and_spares_the_shell(job):
    with job.start(tty=True) as session:
        session.write(b"sh -c 'echo sleep$((1+1)); exec sleep 1000'\n")
        session.expect(b"sleep2")
        session.write(b"\x03")
        session.expect(b"^C")
        assert session.finish(b"exit $?\n").code == 130


@everywhere
def test_ctrl_p_is_not_held_back(job):
    with job.start("stty raw -echo; echo raw; head -c 1 | od -An -tx1", tty=True) as session:
        session.expect(b"raw")
        assert session.finish(b"\x10").stdout.split() == [b"10"]


@pytest.mark.parametrize("tty", [False, True])
@everywhere
def test_a_signal_reaches_the_command(job, tty):
    with job.start("echo up; exec sleep 1000", tty=tty) as session:
        session.expect(b"up")
        session.send(frames.SIGNAL, b"NONSENSE")
        session.send(frames.RESIZE, b"nonsense")
        session.send(frames.SIGNAL, b"TERM")
        assert session.finish().code == 143


@pytest.mark.parametrize("tty", [False, True])
@everywhere
def test_a_hang_up_ends_the_foreground_and_spares_what_was_detached(job, tty):
    script = """
        rm -f kept; touch kept
        setsid sh -c 'echo $$ >> kept; exec sleep 1000' </dev/null >/dev/null 2>&1 &
        sh -c 'trap "" HUP; echo $$ >> kept; exec sleep 1000' </dev/null >/dev/null 2>&1 &
        [ -w kept ] || exit
        until [ $(wc -l < kept) = 2 ]; do sleep 0.01; done
        sh -c 'echo $PPID $$ $(cat kept) .; exec sleep 1000'; true
    """
    with job.start(script, tty=tty) as session:
        shell, child, *detached = map(int, session.expect(b" .").split()[:4])
    until(lambda: not job.is_running(shell) and not job.is_running(child))
    assert all(map(job.is_running, detached))


@everywhere
def test_a_hang_up_is_noticed_while_both_directions_are_full(job):
    with job.start("echo $$ .; exec yes") as session:
        pid = int(session.expect(b" .").split()[0])
        session.socket.settimeout(0.3)
        with contextlib.suppress(TimeoutError):
            while True:
                session.write(bytes(65536))
    until(lambda: not job.is_running(pid))


@everywhere
def test_sessions_and_what_they_detached_end_with_the_job(job):
    before = job.container and {each["Id"] for each in job.engine.containers()}
    with job.another() as other:
        detach = "setsid sleep 1000 </dev/null >/dev/null 2>&1 & echo $! .; exec sleep 1000"
        with other.start(detach) as shell, other.open("sftp") as files:
            pid = int(shell.expect(b" .").split()[0])
            other.end()
            for session in (shell, files):
                while session.collect() is not None:
                    pass
    if job.container:
        until(lambda: {each["Id"] for each in job.engine.containers()} <= before)
    else:
        assert not job.is_running(pid)


@in_process
def test_presence_stays_open_until_the_gateway_closes(job):
    with job.open("presence") as session:
        assert job.output("echo meanwhile") == "meanwhile"
        session.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            session.socket.recv(1)


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"kind": "dance"}, "no session of kind 'dance'"),
        ({"kind": "exec", "command": "a\0b"}, "without a NUL"),
        ({"kind": "exec", "command": "true", "tty": 1}, "must be objects"),
        ({"kind": "connect", "port": 70000}, "from 1 to 65535"),
        ({"kind": "connect", "path": "\0abstract"}, "a socket's path"),
    ],
)
@in_process
def test_a_bad_request_is_refused_with_its_reason(job, request_, reason):
    with pytest.raises(Refusal, match=reason):
        job.open(**request_)


@in_process
def test_rsync_works_both_ways(job, tmp_path):
    data = os.urandom(4 << 20)
    (tmp_path / "sent").write_bytes(data)
    for ends in (["sent", "job:synced"], ["job:synced", "back"]):
        command = ["rsync", "-e", job.bridge(tmp_path), *ends]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "back").read_bytes() == data
