"""Code, files and secrets reach the job."""

import hashlib
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from skerry.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from skerry.runs.v1 import runs_pb2 as api
from tests.support.jobs import gate, whole_host
from tests.support.system import PRICED, System, last_attempt, task, unique_name
from tests.support.tools import REPOSITORY
from tests.support.uploads import Archive
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

MB = 2**20


def git(folder, *arguments):
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    done = subprocess.run(
        ["git", "-C", folder, *author, *arguments], check=True, capture_output=True
    )
    return done.stdout.decode().strip()


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "work")
    return git(folder, "rev-parse", "HEAD")


def test_the_example_runs_uncommitted_code_on_an_uploaded_file_with_a_secret(system, tmp_path):
    example = shutil.copytree(REPOSITORY / "examples/train", tmp_path / "my é project")
    commit_all(example / "code")
    script = example / "code/train.py"
    script.write_text(script.read_text().replace("After", "Uncommitted, after"))
    system.skerry("secret", "set", "HUB_TOKEN", stdin=b"my-token\n")

    done = system.skerry("apply", "-f", example / "train.yml", "-y", "--", "--epochs", "300")

    assert done.stdout.decode().splitlines() == [
        "Uncommitted, after 300 epochs: y = 2.00x + 1.00",
        "HUB_TOKEN has 8 characters",
    ]


def test_a_url_is_cloned_at_its_hash(system, tmp_path):
    (tmp_path / "version").write_text("first")
    first = commit_all(tmp_path)
    (tmp_path / "version").write_text("second")
    commit_all(tmp_path)

    run = system.run(task("cat version", repos=[{"url": f"file://{tmp_path}", "hash": first}]))

    assert system.log(run) == b"first"


def test_many_jobs_get_one_large_upload_whole(system):
    content = random.Random(2).randbytes(5 * MB)
    entry = Archive(system, content).send()

    runs = [system.client.apply_run(task("sha256sum < file", files=[entry])) for _ in range(6)]

    for run in runs:
        assert (
            system.log(system.finish(run)).split()[0].decode()
            == hashlib.sha256(content).hexdigest()
        )


def test_an_upload_resumes_and_takes_repeated_and_concurrent_pieces(system):
    archive = Archive(system, random.Random(3).randbytes(3 * MB))

    assert archive.write(0, archive.data[:100]) == 100
    assert archive.write(0, archive.data[:100]) == 100
    assert archive.write(500, archive.data[500:600]) == 100
    with pytest.raises(FailedPreconditionError, match="no such upload"):
        system.client.apply_run(task("true", files=[{"path": "file", "upload": archive.digest}]))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: archive.send(), range(3)))

    assert archive.write() == len(archive.data)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"digest": "../x"}, "SHA-256"),
        ({"size_bytes": 256 * MB + 1}, "limit of 256MB"),
        ({"size_bytes": 3, "data": b"four"}, "outside the archive"),
        ({"size_bytes": 5, "data": b"wrong"}, "does not match"),
    ],
)
def test_a_bad_upload_is_refused(system, fields, words):
    archive = Archive(system, unique_name().encode())

    with pytest.raises(grpc.RpcError, match=words):
        archive.write(**fields)

    assert archive.write() == 0


def test_an_upload_is_collected_once_no_active_run_needs_it(tmp_path):
    with System(tmp_path / "home", PRICED + "upload_retention: 5s\n") as system:
        blocker = system.start(task(gate(tmp_path / "go"), resources=whole_host(system)))
        needed, unused = Archive(system, b"needed"), Archive(system, b"unused")
        queued = system.client.apply_run(task("cat file", files=[needed.send()]))
        unused.send()

        # Asking the API would count as a use.
        until(lambda: system.sql("SELECT digest FROM runs.uploads") == [(needed.digest,)])
        (tmp_path / "go").touch()
        system.finish(blocker)

        assert system.log(system.finish(queued)) == b"needed"
        until(lambda: system.sql("SELECT FROM runs.upload_chunks") == [])
        assert system.logged_errors() == []


@pytest.mark.parametrize(
    "text",
    ["files: [/etc/passwd:copy]", "repos: [/etc]", "env: [HOME]"],
)
def test_the_server_reads_nothing_of_its_own_machine_for_a_caller(system, text):
    with pytest.raises(InvalidArgumentError, match="server"):
        system.client.apply_run(f"type: task\ncommands: 'true'\n{text}")


@pytest.mark.parametrize("path", ["../out", "/tmp/out", "a/../../out"])
def test_a_destination_outside_the_jobs_folder_needs_a_container(system, path):
    entry = {**Archive(system, b"x").send(), "path": path}

    with pytest.raises(FailedPreconditionError, match="no Docker engine, which `files` needs"):
        system.client.apply_run(task("true", files=[entry]))


def test_a_secret_arrives_exactly_and_is_not_expanded_again(system):
    name, value = unique_name("KEY"), "a$$b ${{ secrets.other }} $(false) 'é'\nline"
    system.client.set_secret(name, value)
    env = {"A": f"<${{{{ secrets.{name} }}}}>", "B": "$${{ secrets.literal }}"}

    run = system.run(task('printf "%s|%s" "$A" "$B"', env=env))

    assert system.log(run).decode() == f"<{value}>|${{{{ secrets.literal }}}}"


def test_a_missing_secret_is_refused_at_apply(system):
    spec = task("true", env={"A": "${{ secrets.absent }}"})

    with pytest.raises(FailedPreconditionError, match="skerry secret set absent"):
        system.client.apply_run(spec)

    with pytest.raises(NotFoundError):
        system.client.get_run(spec.name)


def test_secrets_are_resolved_when_the_attempt_starts(system, tmp_path):
    changed, deleted = unique_name("changed"), unique_name("deleted")
    blocker = system.start(task(gate(tmp_path / "go"), resources=whole_host(system)))
    runs = []
    for name in (changed, deleted):
        system.client.set_secret(name, "old")
        runs.append(
            system.client.apply_run(task("echo $A", env={"A": f"${{{{ secrets.{name} }}}}"}))
        )

    system.client.set_secret(changed, "new")
    system.client.delete_secret(deleted)
    (tmp_path / "go").touch()
    system.finish(blocker)

    assert system.log(system.finish(runs[0])) == b"new\n"
    failed = system.finish(runs[1])
    assert failed.status == api.RUN_STATUS_FAILED
    assert last_attempt(failed).reason == api.ATTEMPT_REASON_START_FAILED
    assert f"{deleted} was deleted" in failed.message
    until(lambda: system.client.get_fleet("local").instances[0].job_count == 0)


def test_a_secret_repeated_past_all_reason_fails_only_its_own_run(system):
    name = unique_name("large")
    system.client.set_secret(name, "x" * 60_000)

    run = system.run(task("true", env={"A": f"${{{{ secrets.{name} }}}}" * 2000}))

    assert (run.status, "more than 1 MiB" in run.message) == (api.RUN_STATUS_FAILED, True)


def test_a_secret_that_a_later_document_lacks_stops_the_whole_file(system):
    first = unique_name()
    text = f"type: task\nname: {first}\ncommands: 'true'\n---\ntype: task\ncommands: 'true'\n"

    done = system.skerry(
        "apply", "-f", "-", "-y", stdin=text.encode() + b"env: A=${{ secrets.no }}", check=False
    )

    assert (done.returncode, b"<stdin>:7: env.A" in done.stderr) == (1, True), done.stderr
    assert first not in {run.name for run in system.client.list_runs()}
