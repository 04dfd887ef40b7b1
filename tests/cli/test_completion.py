import os
import socket
import subprocess

import pytest

from tests.support.system import SKERRY, task, unique_name


def tab(shell, *lines: str, **env: str) -> list[str]:
    """Type each line into an interactive bash, press Tab, and return what the lines became."""
    # Ctrl-A goes to the start of the line.
    typed = "".join(f"{line}\t\x01echo \n" for line in lines)
    path = f"{SKERRY.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "--norc", "-i"],
        input=f'eval "$(skerry completion bash)"\n{typed}',
        capture_output=True,
        text=True,
        cwd=shell.folder,
        env=shell.env | {"PATH": path, "HISTFILE": "", "INPUTRC": os.devnull} | env,
        start_new_session=True,
    )
    assert not any(word in done.stderr for word in ("Error", "Warning", "Traceback")), done.stderr
    return done.stdout.splitlines()


def test_bash_completes_commands_options_and_files(offline):
    (offline.folder / "my task.yml").touch()

    assert tab(offline, "skerry secret del", "skerry logs --fol", "skerry apply -f my") == [
        "skerry secret delete",
        "skerry logs --follow",
        "skerry apply -f my task.yml",
    ]


def test_bash_completes_names_from_the_server(system, shell):
    run, secret = unique_name("tabbed"), unique_name("TABBED")
    system.run(task("true", name=run))
    system.client.set_secret(secret, "value")

    completed = {
        "skerry logs tabb": f"skerry logs {run}",
        "skerry stop tabb": "skerry stop tabb",
        "skerry fleet get l": "skerry fleet get local",
        "skerry secret set TABB": f"skerry secret set {secret}",
    }

    for _ in range(5):  # Tab offers nothing when the server is slow to answer.
        if (lines := tab(shell, *completed)) == [*completed.values()]:
            break
    system.client.delete_secret(secret)

    assert lines == [*completed.values()]


def test_with_no_server_no_name_is_offered(offline):
    assert tab(offline, "skerry logs a") == ["skerry logs a"]


def test_a_server_that_never_answers_is_given_up_on(offline):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        lines = tab(offline, "skerry logs a", SKERRY_ADDRESS=address, SKERRY_TOKEN="token")

    assert lines == ["skerry logs a"]


@pytest.mark.parametrize("name", ["zsh", "fish"])
def test_other_shells_get_a_script_of_their_own(offline, name):
    assert f"_SKERRY_COMPLETE={name}_complete" in offline.run("completion", name).out
