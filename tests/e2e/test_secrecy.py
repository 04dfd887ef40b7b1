"""A secret and an env value reach their job, and nothing else."""

import base64
import contextlib
import hashlib
import secrets

import psutil
import pytest

from tests.support.jobs import gate
from tests.support.system import System, files_under
from tests.support.waiting import until

pytestmark = pytest.mark.journeys

TASK = """
type: task
name: marked
env:
  FROM_SECRET: ${{{{ secrets.MARKED }}}}
  PLAIN: {plain}
commands:
  - printf %s "$FROM_SECRET$PLAIN" | sha256sum
  - |
    {gate}
"""


def spellings(marker):
    """The marker as text, as hex, and as base64 at each alignment."""
    data = marker.encode()
    encoded = [base64.b64encode(data[shift:])[:-4] for shift in range(3)]
    return [data, data.hex().encode(), *encoded]


def processes(marked_run):
    """Every command line, and the environment of every process but the job's own."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            yield f"command line of {process}", " ".join(process.cmdline()).encode(errors="replace")
            if (environment := process.environ()).get("SKERRY_RUN_NAME") != marked_run:
                yield f"environment of {process}", repr(environment).encode()


def replies(system):
    for command in ("get marked", "ps -a", "events", "secret list", "fleet get local", "status"):
        for arguments in (command.split(), [*command.split(), "--json"]):
            done = system.skerry(*arguments)
            yield str(arguments), done.stdout + done.stderr


def test_a_marker_is_found_nowhere(tmp_path):
    secret, plain = secrets.token_hex(16), secrets.token_hex(16)
    text = TASK.format(plain=plain, gate=gate(tmp_path / "go")).encode()
    found = []

    def search(places):
        for place, content in places:
            found.extend(place for one in spellings(secret) + spellings(plain) if one in content)

    system = System(tmp_path / "home")
    system.environment["SKERRY_LOG_LEVEL"] = "debug"
    with system:
        system.skerry("secret", "set", "MARKED", stdin=secret.encode())
        apply = ("apply", "-f", "-", "-y", "-d", "--json")
        applied = system.skerry(*apply, stdin=text)
        run = system.client.get_run("marked")
        printed = until(lambda: system.log(run))
        assert printed.split()[0].decode() == hashlib.sha256((secret + plain).encode()).hexdigest()
        refusals = [
            system.skerry(*apply, stdin=bad, check=False)
            for bad in (text, text + b"unknown: 1", text.replace(b"PLAIN: ", b'PLAIN: "'))
        ]
        assert all(refusal.returncode for refusal in refusals)

        search(("apply", done.stdout + done.stderr) for done in [applied, *refusals])
        search(replies(system))
        search(processes("marked"))
        search(files_under(system.home))
        stopped = system.client.stop_run("marked")
        search(
            [("stop", stopped.SerializeToString()), ("end", system.finish(run).SerializeToString())]
        )
        assert list(run.spec.env.values()) == ["", ""]
    search(files_under(system.home))

    assert found == []
    # The search does see what is stored in the clear.
    assert any(b"MARKED" in content for _, content in files_under(system.home))
