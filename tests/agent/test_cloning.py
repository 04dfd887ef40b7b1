import base64
import functools
import http.server
import os
import subprocess
import threading

import psutil
import pytest

from skerry_agent import cloning
from skerry_agent.shell import StartFailed
from tests.agent.archives import archive, member
from tests.agent.driver import input_of, is_alive, kill, start_of, until
from tests.support.system import files_under

PASSWORD = "s3cret/pa ss"


def git(folder, *arguments):
    settings = ["user.name=A", "user.email=a@example.com", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *(f for s in settings for f in ("-c", s)), *arguments]
    environment = {"PATH": os.environ["PATH"]}
    return subprocess.check_output(command, env=environment, text=True).strip()


def commit(repository, text):
    (repository / "version").write_text(text)
    git(repository, "add", ".")
    git(repository, "commit", "-qm", text)
    return git(repository, "rev-parse", "HEAD")


class Origin:
    """A repository with two branches, a commit on neither, and a submodule."""

    def __init__(self, root):
        self.root, self.path, self.url = root, root / "main", f"file://{root}/main"
        for name in ("library", "main", "empty"):
            git(root, "init", "-q", "--initial-branch=main", name)
        commit(root / "library", "+library")
        git(self.path, "submodule", "-q", "add", "../library", "lib")
        self.commits = {name: commit(self.path, name) for name in ("old", "main")}
        git(self.path, "checkout", "-qb", "side")
        self.commits |= {name: commit(self.path, name) for name in ("side", "proposed")}
        git(self.path, "update-ref", "refs/pull/1/head", "HEAD")
        git(self.path, "checkout", "-q", "main")
        git(self.path, "branch", "-f", "side", self.commits["side"])


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    return Origin(tmp_path_factory.mktemp("origin"))


@pytest.fixture
def site(origin):
    """Serves the repositories over HTTP on loopback, to those who have the password."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            expected = base64.b64encode(f"alice:{PASSWORD}".encode()).decode()
            if self.headers["Authorization"] == f"Basic {expected}":
                self.path = self.path.replace("/main/", "/main/.git/", 1)
                self.path = self.path.replace("/library/", "/library/.git/", 1)
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

    for name in ("main", "library"):
        git(origin.root / name, "update-server-info")
    handler = functools.partial(Handler, directory=origin.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


class SlowGit:
    """A git that waits until it is released, and then does nothing."""

    def __init__(self, folder):
        self._folder = folder
        self.fields = {
            "env": {"PATH": f"{folder}:/usr/bin:/bin"},
            "inputs": [input_of(url="file:///unused")],
        }
        (folder / "git").write_text(
            f"#!/bin/sh\ncd {folder}; echo $$ >new; mv new pid\n"
            "until [ -e released ]; do sleep 0.01; done\n"
        )
        (folder / "git").chmod(0o755)

    def process(self):
        until((self._folder / "pid").exists)
        return psutil.Process(int((self._folder / "pid").read_text()))

    def release(self):
        (self._folder / "released").touch()


@pytest.fixture
def slow_git(tmp_path):
    slow = SlowGit(tmp_path)
    yield slow
    slow.release()


def failure(agent, env=None, **fields):
    state, log = agent.run("echo ran", env=env or {}, inputs=[input_of(**fields)])
    assert (state["cause"], state["started_us"], log) == ("start_failed", None, b"")
    assert os.listdir(agent.attempt_folder(state["attempt_id"]) / "work") == []
    return state["message"]


@pytest.mark.parametrize(
    ("branch", "name", "digits"),
    [
        ("", "main", 0),
        ("side", "side", 0),
        ("main", "old", 8),
        ("", "side", 40),
        ("", "proposed", 40),
        ("", "proposed", 8),
    ],
)
def test_a_url_is_cloned_at_its_branch_or_hash(agent, origin, branch, name, digits):
    entry = input_of("src", url=origin.url, branch=branch, hash=origin.commits[name][:digits])

    state, log = agent.run("cd src; cat version lib/version; git status -s", inputs=[entry])

    assert (state["message"], log) == ("", f"{name}+library".encode())


def test_a_clone_is_merged_into_a_folder_unless_it_is_to_be_skipped(agent, origin, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "version").write_text("mine")

    def run(if_exists):
        entry = input_of(url=origin.url, if_exists=if_exists)
        return agent.run("cat version", inputs=[entry], working_dir=str(tmp_path))

    assert "something there already" in run("error")[0]["message"]
    assert run("skip")[1] == b"mine"
    assert run("replace")[1] == b"main"
    assert (tmp_path / "lib" / "version").read_text() == "+library"


def test_a_failed_clone_says_why(agent, origin):
    assert "Check `branch`" in failure(agent, url=origin.url, branch="none")
    assert "has no commit abcdef12" in failure(agent, url=origin.url, hash="abcdef12")
    assert "Check the URL" in failure(agent, url=f"{origin.url}-none")
    assert "is empty" in failure(agent, url=f"file://{origin.root}/empty")


def test_git_is_sought_beyond_the_jobs_path(origin, tmp_path, monkeypatch):
    entry, env = input_of(url=origin.url), {"PATH": "/opt/x/bin"}
    own_path = os.environ["PATH"]
    monkeypatch.setenv("PATH", "/nowhere")
    cloning.clone(entry, env, tmp_path / "standard")

    monkeypatch.setattr(cloning, "STANDARD_PATH", "/nowhere")
    with pytest.raises(StartFailed, match="has no git"):
        cloning.clone(entry, env, tmp_path / "none")

    monkeypatch.setenv("PATH", own_path)
    cloning.clone(entry, env, tmp_path / "own")
    assert {(tmp_path / name / "version").read_text() for name in ("standard", "own")} == {"main"}


def test_common_words_in_env_leave_gits_words_whole(agent, origin):
    env = {"MODE": "branch", "FROM": "upstream", "RUN": "nope-12"}
    message = failure(agent, env, url=origin.url, branch="nope-12")
    assert "Remote branch nope-12 not found in upstream" in message


def test_nothing_is_taken_for_an_option_or_a_command(agent, origin, tmp_path):
    command = f"touch {tmp_path}/ran"

    for url in (f"--upload-pack={command}", f"ext::{command}", "ssh://-oX/r", str(origin.path), ""):
        assert "URL is malformed" in failure(agent, url=url)
    assert "not the name" in failure(agent, url=origin.url, branch=f"--upload-pack={command}")
    assert "not a commit's" in failure(agent, url=origin.url, hash=f"--upload-pack={command}")
    assert "Check `branch`" in failure(agent, url=origin.url, branch=f"$({command})")
    assert os.listdir(tmp_path) == []


def test_credentials_reach_the_server_and_nothing_else(agent, site, tmp_path):
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")
    env = {"HOME": str(tmp_path)}
    entry = input_of(url=f"http://alice:s3cret%2Fpa%20ss@{site}/main")

    state, log = agent.run("cat version lib/version; env | grep 3cret", env=env, inputs=[entry])
    refusal = failure(agent, env, url=f"http://alice:s3cret-wrong@{site}/main")

    assert (state["message"], log) == ("", b"main+library")
    assert "Authentication failed" in refusal and "alice" not in refusal
    assert "prompts disabled" in failure(agent, env, url=f"http://{site}/main")
    assert "s3cret" not in failure(agent, env, url=f"http://alice:s3cret/x@{site}/main")
    files = [*files_under(agent.folder), *files_under(tmp_path)]
    assert [path for path, data in files if b"s3cret" in data] == []


def test_env_values_are_kept_out_of_gits_words(agent, tmp_path):
    (tmp_path / "git").write_text(
        '#!/bin/sh\necho "bad $TOKEN $X: No space left on device"; exit 1'
    )
    (tmp_path / "git").chmod(0o755)

    env = {"PATH": str(tmp_path), "TOKEN": "swordfish", "X": "hidden-value"}
    message = failure(agent, env, url="file:///unused")

    assert "bad *** ***:" in message and "disk is full" in message


@pytest.mark.parametrize(("abort", "cause"), [(False, "stopped"), (True, "aborted")])
def test_a_stop_ends_a_clone_and_the_script_never_runs(agent, slow_git, abort, cause):
    attempt_id = agent.start("echo ran", stop_duration_ms=None, **slow_git.fields)
    process = slow_git.process()

    agent.stop(attempt_id, abort)

    state = agent.exited(attempt_id)
    assert (state["cause"], state["started_us"], state["log_size"]) == (cause, None, 0)
    assert not is_alive(process)


def test_an_attempt_runs_only_once_its_inputs_are_in_place(own_agent, slow_git):
    digest = own_agent.upload(archive(member("a", b"ready")))
    slow_git.fields["inputs"].append(input_of(upload=digest))
    start = start_of("cat a; sleep 600", **slow_git.fields)
    assert own_agent.send([start]) == {}
    slow_git.process()

    kill(own_agent.shim())
    (own_agent.folder / "uploads" / digest).unlink()
    own_agent.up()
    assert own_agent.send([start]) == {}
    assert own_agent.states() == {}

    slow_git.release()
    own_agent.await_output(start["attempt_id"], b"ready")
    state = until(lambda: own_agent.states().get(start["attempt_id"]))
    assert state["phase"] == "running" and state["started_us"] is not None


def test_max_duration_does_not_count_the_inputs(agent, slow_git):
    attempt_id = agent.start("sleep 600", max_duration_ms=1, **slow_git.fields)
    process = slow_git.process()
    assert agent.run("sleep 600", max_duration_ms=50)[0]["cause"] == "max_duration"
    assert is_alive(process)

    slow_git.release()

    state = agent.exited(attempt_id)
    assert state["cause"] == "max_duration" and state["started_us"] is not None


def test_a_killed_runner_takes_its_clone_with_it(agent, slow_git):
    attempt_id = agent.start("echo ran", **slow_git.fields)
    process = slow_git.process()

    kill(process.parent().parent())

    state = agent.exited(attempt_id)
    assert (state["cause"], state["started_us"]) == ("interrupted", None)
    assert not is_alive(process)
