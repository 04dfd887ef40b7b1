"""Each mistake gets one clear message, and creates nothing."""

import pytest

from tests.support.system import System

GOOD = "type: task\nname: mistaken\ncommands: [echo hi]\n"


def assert_one_message(done, exit_code, *words):
    complaint = done.stderr.decode()
    assert done.returncode == exit_code, complaint
    assert done.stdout == b""
    assert "Traceback" not in complaint
    assert all(word in complaint for word in words), complaint


@pytest.mark.parametrize(
    ("text", "exit_code", "words"),
    [
        ("type: task\nname: mistaken\ncommands: [echo\n", 2, ["task.yml:"]),
        (GOOD + "max_duraton: 1h\n", 2, ["task.yml:4", "max_duration"]),
        (GOOD + "resources: {cpu: 5000}\n", 1, ["No fleet could ever hold", "5000 CPUs"]),
    ],
    ids=["malformed", "unknown key", "never fits"],
)
def test_a_bad_file(system, tmp_path, text, exit_code, words):
    (tmp_path / "task.yml").write_text(text)

    done = system.skerry("apply", "-f", tmp_path / "task.yml", "-y", check=False)

    assert_one_message(done, exit_code, *words)
    assert "mistaken" not in {run.name for run in system.client.list_runs()}


@pytest.mark.parametrize("command", ["get", "logs", "events", "stop -y", "wait --for finished"])
def test_an_unknown_run(system, command):
    done = system.skerry(*command.split(), "no-such-run", check=False)

    assert_one_message(done, 1, "no-such-run", "skerry ps")


@pytest.mark.parametrize("command", ["ps", "status", "apply -y -f -"])
def test_a_server_that_is_not_up(tmp_path, command):
    done = System(tmp_path).skerry(*command.split(), stdin=GOOD.encode(), check=False)

    assert_one_message(done, 1, "skerry up")
