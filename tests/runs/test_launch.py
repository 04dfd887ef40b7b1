import subprocess

import pytest

from skerry_runs.launch import script_of


@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize(
    ("commands", "output", "code"),
    [
        (["cd /", "x=1", "echo $x $PWD"], "1 /\n", 0),
        (["echo a # note", "# only a note", "echo b"], "a\nb\n", 0),
        (["sleep 0 &", "wait", "echo b"], "b\n", 0),
        (["echo \"it's\" '$x'"], "it's $x\n", 0),
        (["cat <<END\nline\nEND", "echo b"], "line\nb\n", 0),
        (["(exit 3)", "echo b"], "", 3),
        (["false && true", "echo b"], "", 1),
        (["! true", "echo b"], "", 1),
        (["false || echo a", "echo b"], "a\nb\n", 0),
        (["set -e\nfalse\necho a", "echo b"], "", 1),
        (["echo a", "echo 'open", "echo b'"], "a\n", 2),
        (["-x"], "", 127),
    ],
)
def test_commands_run_in_one_shell_until_one_fails(shell, commands, output, code):
    done = subprocess.run([shell, "-c", script_of(commands)], capture_output=True, text=True)

    assert (done.stdout, done.returncode) == (output, code)
