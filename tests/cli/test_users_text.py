"""Whatever a user writes arrives as text: it is not run, and a terminal does not act on it."""

import json

import pytest

from tests.support.system import unique_name

# It has no `/` or `:`, so that it can also be a file's name.
NASTY = "a b'c\"d $(touch run) `touch run`; touch run \x1b[2J\u202e\r\nError [bold]*"
SPELLED_OUT = "\\x1b[2J\\u202e\\r\\nError"


def assert_inert(shown: str) -> None:
    assert all(line.isprintable() for line in shown.split("\n")), shown
    assert "\nError [bold]" not in shown


def test_arguments_env_values_and_paths_reach_the_job_unchanged(shell):
    name, work = unique_name(), shell.folder / f"work {NASTY}"
    (shell.folder / NASTY).write_text("content")
    spec = {
        "type": "task",
        "working_dir": str(work),
        "files": [NASTY],
        "env": {"A": NASTY},
        "commands": ['printf "%s\\0" "$A" "$B" "$C" ${{ run.args }} * "$(cat -- *)"'],
    }
    flags = ["--name", name, "-e", f"B={NASTY}", "-e", "C", "--", NASTY, ""]

    result = shell.run("apply", "-yf", "-", *flags, stdin=json.dumps(spec), C=NASTY)

    assert result.out.split("\0") == [NASTY, NASTY, NASTY, NASTY, "", NASTY, "content", ""]
    assert not list(shell.folder.rglob("run"))
    for shown in (result.err, shell.run("get", name).out):
        assert SPELLED_OUT in shown
        assert_inert(shown)


@pytest.mark.parametrize(
    "args",
    [
        ["validate", NASTY],
        ["apply", "-yf", "-", "--name", NASTY],
        ["apply", "-yf", "-", "--gpu", NASTY],
        ["apply", "-yf", "-", "-e", f"{NASTY}=value"],
        ["apply", "-yf", "missing.yml"],
        ["ps", NASTY],
        ["get", NASTY],
        ["secret", "set", NASTY],
        ["secret", "delete", NASTY],
    ],
    ids=lambda args: " ".join(arg for arg in args if NASTY not in arg),
)
def test_no_text_can_garble_an_error(shell, args):
    task = {"type": "task", "commands": ["true"]}
    (shell.folder / "missing.yml").write_text(json.dumps(task | {"files": [NASTY]}))

    result = shell.run(*args, stdin=json.dumps(task))

    assert result.code in (1, 2)
    assert result.err.startswith("Error: ")
    assert_inert(result.err)
    assert not list(shell.folder.rglob("run"))
